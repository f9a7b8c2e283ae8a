"""Prices runs. Amounts are whole numbers of a very small unit until they are rounded, so nothing depends on floats."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from jobtide.billing.conditions import condition_on_jobs
from jobtide.erasure.aliases import Aliases, logins_in
from jobtide.queries.periods import Unit, periods
from jobtide.queries.scope import Fetch, Scope, Sql, Value, literal, table

PRICE_DECIMALS = 12
EXACT_PER_UNIT = 10**PRICE_DECIMALS * 3_600_000  # an exact amount is a whole-number price times milliseconds
# They recognise an attempt that retention has removed, and do not name it.
DIGESTS = Sql("md5(run_key)[:20] AS key_digest, start_digest(cluster, job_id, started_at) AS start_digest")
_LOGINS = "SELECT lower(user_name) AS name FROM jobs UNION SELECT lower(ended_by) FROM jobs"
_RESOURCES = ("cpu_hour", "billing_hour", "gib_hour", "node_hour")
_PRICE_COLUMNS = {"rate_number": "INTEGER", "rate": "VARCHAR"}
_PRICE_COLUMNS |= dict.fromkeys(("has_gpu_prices", "charges_gpus", "prices_types"), "BOOLEAN")
_PRICE_COLUMNS |= dict.fromkeys(_RESOURCES, "HUGEINT")


class Rate(msgspec.Struct, omit_defaults=True):
    """Closed statements store it, so a new field needs a default."""

    name: str
    match: dict[str, Any] = {}
    since: datetime | None = None
    until: datetime | None = None
    gpu_hour: dict[str, Decimal] = {}  # by type in lower case; "*" is any other type
    cpu_hour: Decimal | None = None
    billing_hour: Decimal | None = None
    gib_hour: Decimal | None = None
    node_hour: Decimal | None = None

    @property
    def condition(self) -> str:
        """Periods are cut at every rate's edges, so each lies either inside or outside."""
        limits = {"periods.since >=": self.since, "periods.until <=": self.until}
        in_force = (f"{test} {literal(at)}" for test, at in limits.items() if at)
        return " AND ".join([condition_on_jobs(self.match), *in_force])


@dataclass(frozen=True)
class Tariff:
    rates: Sequence[Rate] = ()
    currency: str | None = None
    decimals: int = 2
    aliases: Aliases = field(default_factory=Aliases)

    def as_in_lake(self, fetch: Fetch, rates: Sequence[Rate]) -> list[Rate]:
        """Returns the rates with their users named as the lake names them, and with no login that it hides."""
        names_users = self.aliases and any(logins_in(rate.match) for rate in rates)
        return self._renamed(rates, {row["name"] for row in fetch(_LOGINS)} if names_users else ())

    def prices_alike(self, one: Sequence[Rate], other: Sequence[Rate]) -> bool:
        first, second = ([replace(rate, name="") for rate in self._renamed(each, ())] for each in (one, other))
        return first == second

    def _renamed(self, rates: Sequence[Rate], present: Container[str]) -> list[Rate]:
        return [
            replace(
                rate,
                name=self.aliases.in_text(rate.name, logins_in(rate.match)),
                match=self.aliases.in_match(rate.match, present),
            )
            for rate in rates
        ]

    def within(self, since: datetime, until: datetime) -> list[Rate]:
        """Returns the rates that can apply in a period, without any of their edges that lie outside it."""
        return [
            replace(
                rate,
                since=rate.since if rate.since and rate.since > since else None,
                until=rate.until if rate.until and rate.until < until else None,
            )
            for rate in self.rates
            if (rate.since or since) < until and (rate.until or until) > since
        ]

    @property
    def edges(self) -> list[datetime]:
        return [at for rate in self.rates for at in (rate.since, rate.until) if at]

    def rate_number(self, fetch: Fetch) -> Sql:
        """SQL for the first rate that fits an attempt and a row of `periods`."""
        numbered = enumerate(self.as_in_lake(fetch, self.rates))
        choice = "".join(f"\n            WHEN {rate.condition} THEN {number}" for number, rate in numbered)
        return Sql(f"CASE{choice}\n        END" if choice else "NULL::INTEGER")

    @property
    def prices(self) -> Sql:
        numbered = enumerate(self._renamed(self.rates, ()))
        return table("prices", _PRICE_COLUMNS, [(number, *_prices(rate)) for number, rate in numbered])

    @property
    def gpu_prices(self) -> Sql:
        numbered = enumerate(self.rates)
        rows = [(number, kind, _whole(price)) for number, rate in numbered for kind, price in rate.gpu_hour.items()]
        return table("listed", {"rate_number": "INTEGER", "kind": "VARCHAR", "price": "HUGEINT"}, rows)

    def rounded(self, exact: str) -> str:
        """Returns SQL that rounds an exact amount, with a half going up, to a decimal number of the currency."""
        step = EXACT_PER_UNIT // 10**self.decimals
        return f"((({exact}) + {step // 2}) // {step})::DECIMAL(18, 0) * {Decimal(1).scaleb(-self.decimals):f}"

    @property
    def charge(self) -> Sql:
        """SQL for what `exact_charge` adds to the rounded running `total`."""
        return Sql(f"{self.rounded('total')}\n        - {self.rounded('total - exact_charge')}")

    def lines(
        self,
        fetch: Fetch,
        scope: Scope,
        unit: Unit | None,
        order: Sequence[str],
        edges: Iterable[datetime] = (),
        *,
        with_expired: bool = False,
    ) -> Sql:
        """Returns common table expressions. The last, `lines`, has a row for each attempt and period.

        A group of lines that are adjacent in `order` is less than one minor unit from its exact amount in any month.
        `with_expired` adds lines for what retention has removed, which have little but an account and figures.
        """
        cut, counted = periods(fetch, scope, unit, [*edges, *self.edges], with_expired=with_expired), "priced"
        if with_expired:
            expired = scope.fill(
                Path(__file__).with_name("expired_lines.sql").read_text(), periods=cut, digests=DIGESTS
            )
            counted = f"(FROM priced UNION ALL BY NAME (\n{expired}))"
        return Sql(
            scope.fill(
                Path(__file__).with_name("charge_lines.sql").read_text(),
                periods=cut,
                counted=Sql(counted),
                rate_number=self.rate_number(fetch),
                prices=self.prices,
                gpu_prices=self.gpu_prices,
                order=Sql(", ".join(dict.fromkeys((*order, "run_key", "since")))),
                charge=self.charge,
            )
        )


def _prices(rate: Rate) -> list[Value]:
    of_gpus = bool(rate.gpu_hour), any(rate.gpu_hour.values()), bool(rate.gpu_hour.keys() - {"*"})
    return [rate.name, *of_gpus, *(_whole(getattr(rate, each)) for each in _RESOURCES)]


def _whole(price: Decimal | None) -> int:
    return int((price or Decimal()).scaleb(PRICE_DECIMALS))
