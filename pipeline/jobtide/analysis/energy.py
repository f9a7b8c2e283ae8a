"""A site's factors for energy, and the parts of the report `energy` that depend on them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from jobtide.billing.charges import EXACT_PER_UNIT, Tariff
from jobtide.queries.periods import Unit, periods
from jobtide.queries.scope import Fetch, Row, Scope, Sql, Value, literal, table
from jobtide.schedulers.folders import BY_NAME

_FACTORS = {"factor_number": "INTEGER"} | dict.fromkeys(("price_per_kwh", "co2e_kg_per_kwh", "pue"), "DOUBLE")
_NEEDS = {"energy_cost": "price_per_kwh", "co2e_kg": "co2e_kg_per_kwh"}


class Factors(NamedTuple):
    cluster: str | None
    since: datetime | None
    until: datetime | None
    price_per_kwh: float | None
    co2e_kg_per_kwh: float | None
    pue: float
    metered_by: str | None

    @property
    def condition(self) -> str:
        tests = {"cluster =": self.cluster, "periods.since >=": self.since, "periods.until <=": self.until}
        return " AND ".join(f"{test} {literal(value)}" for test, value in tests.items() if value) or "true"


def of_energy(
    fetch: Fetch, scope: Scope, unit: Unit | None, factors: Sequence[Factors], tariff: Tariff
) -> dict[str, Value]:
    numbered = list(enumerate(factors))
    choice = " ".join(f"WHEN {each.condition} THEN {number}" for number, each in numbered)
    stated = "".join(f"WHEN {number} THEN {each.metered_by == 'node'} " for number, each in numbered if each.metered_by)
    by_node = scope.fill("scheduler IN $names", names=[name for name, each in BY_NAME.items() if each.meters_nodes])
    no_gpus = "(SELECT *, NULL::DOUBLE AS energy_joules, 0 AS sampled_hours FROM gpu_spans, periods LIMIT 0)"
    parts = {
        "periods": periods(fetch, scope, unit, [at for each in factors for at in (each.since, each.until) if at]),
        "factor_number": f"CASE {choice} END" if choice else "NULL::INTEGER",
        "factors": table("factors", _FACTORS, ((number, *each[3:6]) for number, each in numbered)),
        "by_node": f"CASE factor_number {stated}ELSE {by_node} END" if stated else by_node,
        "held_gpus": "gpu_use('periods', NULL::VARCHAR[])" if fetch("FROM gpu_sample_files LIMIT 1") else no_gpus,
        "cost": tariff.rounded(f"round(sum(own_kwh * pue * price_per_kwh) * {EXACT_PER_UNIT}::DOUBLE)::HUGEINT"),
    }
    return {name: Sql(text) for name, text in parts.items()}


def notes(rows: list[Row], factors: Sequence[Factors]) -> Iterator[str]:
    counts = {name: sum(row["notes"][name] or 0 for row in rows) for name in ("divided", *_NEEDS)}
    if rows and all(row["kwh"] is None for row in rows):
        yield "no job's energy is known: it comes from the scheduler's accounting, or from samples of the GPUs' power"
    elif rows and not factors:
        yield "there is no [[energy]], so cost and CO2e are unknown"
    for column, factor in _NEEDS.items():
        if counts[column] and any(getattr(each, factor) is not None for each in factors):
            yield f"{column} leaves out {counts[column]:,} of the attempts, as no [[energy]] gives them a {factor}"
    if divided := counts["divided"]:
        yield f"{divided:,} of the attempts shared a node and its meter, so each counts only its part"
    if any(row["gpu_kwh"] for row in rows):
        yield "gpu_kwh is of the GPUs alone, for jobs that have no energy in accounting"
