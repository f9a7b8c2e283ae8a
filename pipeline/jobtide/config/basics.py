"""Loads the config file. Questions check only the part that they use, since the rest needs every scheduler."""

import re
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from jobtide.analysis.report import Request
from jobtide.billing.audit.evidence import Oversubscription
from jobtide.billing.budgets import Budget
from jobtide.billing.charges import Tariff
from jobtide.config.billing import AccountSettings, BudgetSettings, RateSettings, aliases_for, check_billing
from jobtide.config.capacity import CapacitySettings, without_overlaps
from jobtide.config.choice import DEFAULT_LAKE, read_table
from jobtide.config.energy import EnergySettings
from jobtide.config.gpu_map import GpuMapSettings
from jobtide.config.oversubscription import OversubscriptionSettings
from jobtide.config.section import Duration, Located, Name, Section
from jobtide.config.values import folder_mode, listen_address
from jobtide.lake.gpu_map import Mapped
from jobtide.lake.layout import Lake
from jobtide.model.conditions import listed
from jobtide.queries.accounts import Account, Tree
from jobtide.queries.scope import Fetch, Scope
from jobtide_connectors.errors import JobtideError, UsageError
from jobtide_connectors.secret import Secret

_PLAIN_KEYS: tuple[str, ...] = ("lake", "flush", "keep_raw", "keep_events", "metrics", "currency", "currency_decimals")
_PLAIN_KEYS += ("keep_samples", "keep_jobs", "keep_logs", "log_programs", "gpu_idle_after", "lake_mode", "audit_every")
_OF_SERVICES = (
    "kafka",
    "iceberg",
    "page",
    "source",
    "rule",
    "route",
    "fault",
    "digest",
)  # the sections that `Config` adds
_REPEATED: tuple[str, ...] = (
    "source",
    "rule",
    "route",
    "rate",
    "budget",
    "account",
    "gpu_map",
    "oversubscription",
    "fault",
    "energy",
)
_REPEATED += ("capacity", "digest")
_MISPLACED = "this key belongs at the top of the file, above the first section"


class Basics(Section, validate_default=True):
    lake: Located = DEFAULT_LAKE
    lake_mode: Annotated[int, BeforeValidator(folder_mode)] | None = None
    flush: Duration = 60
    spool_size: ByteSize = ByteSize(1 << 30)
    keep_raw: Duration | None = None
    keep_events: Duration | None = None
    keep_samples: Duration | None = None
    keep_jobs: Duration | None = None
    keep_logs: Duration | None = None
    log_programs: Annotated[list[Name], BeforeValidator(listed)] = []
    gpu_idle_after: Annotated[Duration, Field(le=86400)] = 3600
    audit_every: Duration = 3600
    metrics: Annotated[str, BeforeValidator(str), AfterValidator(listen_address)] | None = None
    pseudonym_key_file: Located | None = None
    pseudonym_key_env: str | None = None
    currency: Annotated[str, Field(min_length=1, max_length=20)] | None = None
    currency_decimals: Annotated[int, Field(ge=0, le=6)] = 2
    rate: list[RateSettings] = []
    budget: list[BudgetSettings] = []
    account: list[AccountSettings] = []
    energy: list[EnergySettings] = []
    capacity: Annotated[list[CapacitySettings], AfterValidator(without_overlaps)] = []
    gpu_map: list[GpuMapSettings] = []
    oversubscription: list[OversubscriptionSettings] = []

    @model_validator(mode="after")
    def _has_usable_billing(self) -> Self:
        has_key = bool(self.pseudonym_key_file or self.pseudonym_key_env)
        check_billing(self.rate, self.budgets, self.accounts, has_pseudonyms=has_key)
        return self

    @property
    def tariff(self) -> Tariff:
        aliases = aliases_for(self.rate, self.budgets, Lake(self.lake), lambda: self.pseudonym_key)
        rates = [rate.compiled(number, aliases) for number, rate in enumerate(self.rate, 1)]
        return Tariff(rates, self.currency, self.currency_decimals, aliases)

    @property
    def budgets(self) -> list[Budget]:
        return [budget.compiled() for budget in self.budget]

    @property
    def accounts(self) -> list[Account]:
        return [account.compiled() for account in self.account]

    @property
    def mapped_gpus(self) -> list[Mapped]:
        return [row for section in self.gpu_map for row in section.compiled()]

    @property
    def oversubscribed(self) -> list[Oversubscription]:
        return [section.compiled() for section in self.oversubscription]

    def request(self, fetch: Fetch, scope: Scope, columns: list[str], tree: Tree) -> Request:
        factors = [section.compiled() for section in self.energy]
        capacity = [section.compiled() for section in self.capacity]
        return Request(fetch, scope, columns, tree, self.tariff, self.budgets, self.mapped_gpus, factors, capacity)

    @property
    def pseudonym_key(self) -> bytes | None:
        secret = Secret(self.pseudonym_key_file, self.pseudonym_key_env)
        return secret.read().encode() if secret else None

    @property
    def has_key(self) -> bool:
        """On Kafka, hosts may share a config, while only those of the workers have its pseudonym key."""
        try:
            return self.pseudonym_key is not None
        except JobtideError:
            return False


Part = TypeVar("Part", bound=Basics)


def load(part: type[Part], path: Path | None) -> Part:
    """Without a path, returns the defaults."""
    table = read_table(path) if path else {}
    try:
        for name in _OF_SERVICES:
            if name not in part.model_fields and (key := _misplaced_key(table.pop(name, None))):
                raise UsageError(f"{path}: {name}.{key}: {_MISPLACED}")
        return part.model_validate(table, context={"folder": path.parent if path else Path(), "file": path})
    except pydantic.ValidationError as error:
        raise UsageError("\n".join(f"{path}: {_explain(problem, table)}" for problem in error.errors())) from None


def _misplaced_key(sections: object) -> str | None:
    tables = (section for section in listed(sections) if isinstance(section, dict))
    return next((key for section in tables for key in _PLAIN_KEYS if key in section), None)


def _explain(problem: Any, table: dict[str, Any]) -> str:
    where, message = _place(problem["loc"], table), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = _MISPLACED if len(problem["loc"]) > 1 and problem["loc"][-1] in _PLAIN_KEYS else "unknown key"
    elif problem["type"] == "list_type" and where.endswith("command"):
        message = 'must be a list of arguments, such as ["scontrol", "show", "job"]'
    elif problem["type"] == "list_type" and where in _REPEATED:
        message = f"write it as [[{where}]], with two brackets"
    return f"{where}: {message}" if where else message


def _place(keys: tuple[Any, ...], table: dict[str, Any]) -> str:
    """Sections are counted from 1, and those that have a name are called by it."""
    where = ".".join(f"[{key + 1}]" if isinstance(key, int) else key for key in keys).replace(".[", "[")
    named = re.match(r"(rule|route|rate|budget|account)\[(\d+)\]\.?", where)
    if not (named and isinstance(section := table[named[1]][int(named[2]) - 1], dict)):
        return where
    if named[1] in ("rule", "route"):
        return f"{named[1]} {section.get('name', named[2])!r}: {where[named.end() :]}".removesuffix(": ")
    label = section.get("account" if named[1] == "budget" else "name")
    return where.replace(".*", "") + (f" ({label})" if label else "")
