"""Loads and validates the config file."""

import os
import re
import tomllib
from pathlib import Path
from string import Template
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationInfo, model_validator

from jobtide.analysis.report import Request
from jobtide.billing.budgets import Budget
from jobtide.billing.charges import Tariff
from jobtide.config.alerts import Route, RuleSettings, check_names, with_builtins
from jobtide.config.billing import AccountSettings, BudgetSettings, RateSettings, check_billing
from jobtide.config.gpu_map import GpuMapSettings
from jobtide.config.iceberg import Iceberg
from jobtide.config.kafka import Kafka
from jobtide.config.page import Page
from jobtide.config.section import Duration, Located, Name, Section
from jobtide.config.values import (
    base_url,
    column_names,
    folder_mode,
    format_name,
    listen_address,
    resource_name,
    zone_name,
)
from jobtide.lake.gpu_map import Mapped
from jobtide.queries.accounts import Account, Tree
from jobtide.queries.scope import Fetch
from jobtide.queries.scope import Scope as ReportScope
from jobtide.schedulers.preset import PresetSource
from jobtide.schedulers.registry import PRESETS
from jobtide_connectors.capture import Scope
from jobtide_connectors.errors import UsageError
from jobtide_connectors.secret import Secret

_KINDS = ("tail", "command", "url", "topic", "preset", "prometheus")
_PLAIN_KEYS: tuple[str, ...] = ("lake", "flush", "keep_raw", "keep_events", "metrics", "currency", "currency_decimals")
_PLAIN_KEYS += ("keep_samples", "keep_jobs", "gpu_idle_after", "lake_mode")
_ONLY_FOR = {"env": ("command", "preset"), "skip": ("preset",), "timeout": ("command", "url", "preset", "prometheus")}
_ONLY_FOR |= dict.fromkeys(("token_file", "token_env", "ca_file"), ("url", "prometheus"))
_ONLY_FOR |= dict.fromkeys(("columns", "node"), ("tail", "command", "url", "topic"))
_ONLY_FOR["labels"] = ("prometheus",)


class Source(Section):
    name: Name
    cluster: Name = "default"
    tail: Annotated[str, Field(min_length=1)] | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    topic: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    preset: str | None = None
    prometheus: Annotated[str, AfterValidator(base_url)] | None = None
    labels: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str] = {}
    node: Name | None = None
    gpu_resource: Annotated[str, AfterValidator(resource_name)] | None = None
    tz: Annotated[str, AfterValidator(zone_name)] | None = None
    format: Annotated[str, AfterValidator(format_name)] | None = None
    columns: Annotated[str, BeforeValidator(column_names)] | None = None
    every: Duration | None = None
    scope: Scope | None = None
    timeout: Duration = 60
    env: dict[str, str] = {}
    skip: list[str] = []
    token_file: Located | None = None
    token_env: str | None = None
    ca_file: Located | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [kind for kind in _KINDS if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_KINDS)}")
        for key in self.model_fields_set & _ONLY_FOR.keys():
            if kinds[0] not in _ONLY_FOR[key]:
                raise ValueError(f"{key} applies only to {' or '.join(_ONLY_FOR[key])}")
        if self.preset is not None and self.preset not in PRESETS:
            raise ValueError(f"unknown preset {self.preset!r}: choose from {', '.join(PRESETS)}")
        if self.preset and not set(self.skip) < set(polls := [poll.name for poll in PRESETS[self.preset].sources]):
            raise ValueError(f"`skip` may list some, but not all, of {', '.join(polls)}")
        return self

    @property
    def interval(self) -> float:
        return self.every or (0.25 if self.tail else 60 if self.prometheus else 30)

    def expanded(self) -> list["Source"]:
        """Returns the sources that a preset expands to, or else this source."""
        parts = (
            [part for part in PRESETS[self.preset].sources if part.applies(os.environ | self.env)]
            if self.preset
            else []
        )
        return [self._part(part) for part in parts if part.name not in self.skip] or [self]

    def _part(self, part: PresetSource) -> "Source":
        env = self.env | part.env
        variables = part.defaults | dict(os.environ) | env
        url, tail = (text and Template(text).safe_substitute(variables) for text in (part.url, part.tail))
        own = {"name": f"{self.name}.{part.name}", "command": list(part.command) or None, "url": url, "tail": tail}
        every = None if tail else self.interval * part.slower
        return self.model_copy(
            update=own | {"format": part.format, "every": every, "env": env, "tz": part.tz or self.tz}
        )


class Config(Section, validate_default=True):
    lake: Located = Path("lake")
    lake_mode: Annotated[int, BeforeValidator(folder_mode)] | None = None
    flush: Duration = 60
    spool_size: ByteSize = ByteSize(1 << 30)
    keep_raw: Duration | None = None
    keep_events: Duration | None = None
    keep_samples: Duration | None = None
    keep_jobs: Duration | None = None
    gpu_idle_after: Annotated[Duration, Field(le=86400)] = 3600
    metrics: Annotated[str, BeforeValidator(str), AfterValidator(listen_address)] | None = None
    pseudonym_key_file: Located | None = None
    pseudonym_key_env: str | None = None
    kafka: Kafka | None = None
    iceberg: Iceberg | None = None
    page: Page = Page()
    source: list[Source] = []
    rule: list[RuleSettings] = []
    route: list[Route] = []
    currency: Annotated[str, Field(min_length=1, max_length=20)] | None = None
    currency_decimals: Annotated[int, Field(ge=0, le=6)] = 2
    rate: list[RateSettings] = []
    budget: list[BudgetSettings] = []
    account: list[AccountSettings] = []
    gpu_map: list[GpuMapSettings] = []
    _folder: Path = pydantic.PrivateAttr(Path())

    @model_validator(mode="after")
    def _has_distinct_sources(self, info: ValidationInfo) -> Self:
        self._folder = (info.context or {}).get("folder", Path())
        names = [source.name for source in self.sources]
        if duplicate := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two sources are named {duplicate!r}")
        if not self.kafka and any(source.topic for source in self.source):
            raise ValueError("a source with a topic needs a [kafka] section")
        check_names(self.rule, self.route)
        check_billing(self.tariff.rates, self.budgets, self.accounts)
        return self

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def retention(self) -> tuple[float | None, float | None, float | None, float | None]:
        return self.keep_raw, self.keep_events, self.keep_samples, self.keep_jobs

    @property
    def sources(self) -> list[Source]:
        return [each for source in self.source for each in source.expanded()]

    def sharing_with(self, source: Source) -> str | None:
        """Returns the other clusters whose sources read the same file or topic, separated by commas."""
        same = (other for other in self.sources if (other.tail, other.topic) == (source.tail, source.topic))
        others = {other.cluster for other in same if source.tail or source.topic} - {source.cluster}
        return ",".join(sorted(others)) or None

    @property
    def rules(self) -> list[RuleSettings]:
        """The enabled rules, including the built-in ones."""
        return [rule for rule in with_builtins(self.rule, self.route) if rule.enabled]

    @property
    def tariff(self) -> Tariff:
        rates = [rate.compiled(number) for number, rate in enumerate(self.rate, 1)]
        return Tariff(rates, self.currency, self.currency_decimals)

    @property
    def budgets(self) -> list[Budget]:
        return [budget.compiled() for budget in self.budget]

    @property
    def accounts(self) -> list[Account]:
        return [account.compiled() for account in self.account]

    @property
    def mapped_gpus(self) -> list[Mapped]:
        return [row for section in self.gpu_map for row in section.compiled()]

    def request(self, fetch: Fetch, scope: ReportScope, columns: list[str], tree: Tree) -> Request:
        return Request(fetch, scope, columns, tree, self.tariff, self.budgets, self.mapped_gpus, self.keep_events)

    @property
    def pseudonym_key(self) -> bytes | None:
        secret = Secret(self.pseudonym_key_file, self.pseudonym_key_env)
        return secret.read().encode() if secret else None


def load_config(path: Path | None, lake: Path | None = None) -> Config:
    """Without a path, returns the defaults. `lake` overrides the lake in the file."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        config = Config.model_validate(table, context={"folder": path.parent if path else Path()})
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; `jobtide init` writes a config") from error
    except pydantic.ValidationError as error:
        raise UsageError("\n".join(f"{path}: {_explain(problem, table)}" for problem in error.errors())) from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    return config.model_copy(update={"lake": lake}) if lake else config


def _explain(problem: Any, table: dict[str, Any]) -> str:
    where = ".".join(f"[{part + 1}]" if isinstance(part, int) else part for part in problem["loc"]).replace(".[", "[")
    if (named := re.match(r"(rule|route)\[(\d+)\]\.?", where)) and isinstance(
        section := table[named[1]][int(named[2]) - 1], dict
    ):
        where = f"{named[1]} {section.get('name', named[2])!r}: {where[named.end() :]}".removesuffix(": ")
    elif (named := re.match(r"(rate|budget|account)\[(\d+)\]", where)) and isinstance(
        section := table[named[1]][int(named[2]) - 1], dict
    ):
        label = section.get("account" if named[1] == "budget" else "name")
        where = where.replace(".*", "") + f" ({label})" * bool(label)
    message = "unknown key" if problem["type"] == "extra_forbidden" else re.sub("^Value error, ", "", problem["msg"])
    if problem["type"] == "extra_forbidden" and len(problem["loc"]) > 1 and problem["loc"][-1] in _PLAIN_KEYS:
        message = "this key belongs at the top of the file, above the first section"
    elif problem["type"] == "list_type" and where.endswith("command"):
        message = 'must be a list of arguments, such as ["scontrol", "show", "job"]'
    elif problem["type"] == "list_type" and where in (
        "source",
        "rule",
        "route",
        "rate",
        "budget",
        "account",
        "gpu_map",
    ):
        message = f"write it as [[{where}]], with two brackets"
    return f"{where}: {message}" if where else message
