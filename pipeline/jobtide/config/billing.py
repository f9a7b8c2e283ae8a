"""The config's [[rate]], [[budget]] and [[account]] sections."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from jobtide.billing.budgets import Budget
from jobtide.billing.charges import PRICE_DECIMALS, Rate
from jobtide.billing.conditions import condition_on_jobs
from jobtide.config.section import Name, Section
from jobtide.config.values import zone_name
from jobtide.erasure.aliases import Aliases, logins_in, patterns_in
from jobtide.lake import forgotten
from jobtide.lake.layout import Lake
from jobtide.parsing.user_times import read_time
from jobtide.queries.accounts import Account, Tree

_PRICES = ("gpu_hour", "cpu_hour", "billing_hour", "gib_hour", "node_hour")
_SIZES = ("amount", "billing_hours", "gpu_hours", "cpu_hours")


def _moment(value: object) -> datetime:
    if isinstance(value, str):
        # A time such as "2h ago" would move, and so would the prices.
        value, other = (read_time(value, datetime(year, 1, 1, tzinfo=UTC), None) for year in (2001, 2002))
        value = value if value == other else None
    if not isinstance(value, date):
        raise ValueError("expected a date such as 2026-01-01, or a time such as 2026-01-01T00:00:00+01:00")
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, BeforeValidator(_moment)]
Price = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=PRICE_DECIMALS, allow_inf_nan=False)]
Size = Annotated[Decimal, Field(gt=0, le=10**15, allow_inf_nan=False)]
ByType = Annotated[
    dict[str, Price],
    Field(min_length=1),
    BeforeValidator(lambda given: given if isinstance(given, dict) else {"*": given}),
]


class Dated(Section):
    since: Moment | None = None
    until: Moment | None = None

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.since and self.until and self.since >= self.until:
            raise ValueError("`since` must be before `until`")
        return self


class RateSettings(Dated):
    name: Name | None = None
    match: dict[str, Any] = {}
    gpu_hour: ByType | None = None
    cpu_hour: Price | None = None
    billing_hour: Price | None = None
    gib_hour: Price | None = None
    node_hour: Price | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if all(getattr(self, price) is None for price in _PRICES):
            raise ValueError(f"needs at least one of {', '.join(_PRICES)}; a price of 0 makes these jobs free")
        if len({kind.lower() for kind in self.gpu_hour or ()}) < len(self.gpu_hour or ()):
            raise ValueError("gpu_hour: a type has two prices")
        try:
            condition_on_jobs(self.match)
        except ValueError as error:
            raise ValueError(f"match: {error}") from None
        return self

    def compiled(self, number: int, aliases: Aliases) -> Rate:
        by_type = {kind.lower(): price for kind, price in (self.gpu_hour or {}).items()}
        name = aliases.in_text(self.name, logins_in(self.match)) if self.name else f"rate {number}"
        given: dict[str, Any] = dict(self) | {"name": name, "gpu_hour": by_type}
        return Rate(**given)


class BudgetSettings(Dated):
    account: Name
    user: Name | None = None
    cluster: Name | None = None
    every: Literal["month", "quarter", "year"] | None = None
    tz: Annotated[str, AfterValidator(zone_name)] = "UTC"  # in which it renews
    amount: Size | None = None
    billing_hours: Size | None = None
    gpu_hours: Size | None = None
    cpu_hours: Size | None = None

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if len(self.model_fields_set.intersection(_SIZES)) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_SIZES)}")
        return self

    def compiled(self) -> Budget:
        [unit] = self.model_fields_set.intersection(_SIZES)
        return Budget(
            self.account,
            unit,
            getattr(self, unit),
            self.since,
            self.until,
            self.cluster,
            self.every,
            self.tz,
            self.user,
        )


class AccountSettings(Section):
    name: Name
    parent: Name | None = None
    description: Annotated[str, Field(max_length=1000)] | None = None
    cluster: Name | None = None
    cost_centre: Annotated[str, BeforeValidator(str), Field(min_length=1, max_length=100)] | None = None

    def compiled(self) -> Account:
        return Account(self.cluster, self.name, self.parent, self.description)


def aliases_for(
    rates: Sequence[RateSettings], budgets: Sequence[Budget], lake: Lake, read_key: Callable[[], bytes | None]
) -> Aliases:
    """Not everyone who asks for a report may read the key, so it is read only if a rate or a budget names a user."""
    if any(logins_in(rate.match) for rate in rates) or any(budget.user for budget in budgets):
        return Aliases(read_key(), forgotten.if_readable(lake))
    return Aliases()


def check_billing(
    rates: Sequence[RateSettings], budgets: Sequence[Budget], accounts: Sequence[Account], *, has_pseudonyms: bool
) -> None:
    for number, rate in enumerate(rates, 1):
        if has_pseudonyms and set(patterns_in(rate.match)) - {"*"}:
            raise ValueError(f"rate[{number}]: no pattern can fit a login that has a pseudonym: list the logins")
    for number, budget in enumerate(budgets, 1):
        if set(budget.user or "") & set("*?,"):
            raise ValueError(f"budget[{number}], of {budget.account}: `user` is one login; give each their own section")
        if budget.unit == "amount" and not rates:
            raise ValueError(f"budget[{number}], of {budget.account}: an amount of money needs a [[rate]]")
    keys = Counter((account.cluster, account.name.lower()) for account in accounts)
    for account in accounts:
        if keys[account.cluster, account.name.lower()] > 1:
            raise ValueError(f"two accounts are named {account.name!r}")
    if looped := Tree(accounts).looped():
        raise ValueError(f"account {looped!r} is below itself")
