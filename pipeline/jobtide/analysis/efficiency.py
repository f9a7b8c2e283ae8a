"""The parts of the report `efficiency` that depend on the lake and on the grouping."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from jobtide.billing.charges import Tariff
from jobtide.queries.periods import UNITS, Unit, periods
from jobtide.queries.scope import Fetch, Row, Scope, Sql, Value, table
from jobtide.schedulers.folders import BY_NAME

_SAVED = {"cpu": "CPU-hours", "gib": "GiB-hours", "limit": "hours of time limits"}
BACKTEST = ("backtest_jobs", "backtest_killed", *(f"backtest_saved_{name}_hours" for name in _SAVED))
_FLAGS = dict.fromkeys(
    ("scheduler", "cpus_flag", "total_cpus_flag", "memory_flag", "time_flag", "separator"), "VARCHAR"
)
_ADVISED = f""",
    new_cpus AS suggested_cpus, new_memory AS suggested_memory_bytes, new_time AS suggested_time_limit_seconds,
    coalesce(totals.name, 'it') || ' uses ' || CASE
        WHEN cuts_cpus THEN format('{{:.0f}}% of {{}} CPUs', 100 * mean_cpus / asked_cpus, asked_cpus)
        WHEN mib IS NOT NULL THEN format('{{:.0f}}% of its memory', 100 * memory_efficiency)
        ELSE format('{{:.0f}}% of its time limit', 100 * time_limit_share)
    END || '; ask for ' || flags AS advice,
    {", ".join(BACKTEST)}
FROM totals LEFT JOIN advice ON """


def of_efficiency(
    fetch: Fetch, scope: Scope, unit: Unit | None, columns: Sequence[str], tariff: Tariff
) -> dict[str, Value]:
    has_samples = bool(fetch("FROM gpu_sample_files LIMIT 1"))  # measuring takes long, even with nothing to measure
    unsampled = "gpu_spans_within($since, $until) JOIN periods ON meets(allocated_at, counted_until, since, until)"
    parts = {
        "periods": periods(fetch, scope, unit, tariff.edges),
        "rate_number": tariff.rate_number(fetch),
        "prices": tariff.prices,
        "gpu_prices": tariff.gpu_prices,
        "wasted_cost": tariff.rounded("round(sum(cost) * 3600000)::HUGEINT"),
        "held_gpus": "gpu_use('periods', NULL::VARCHAR[])" if has_samples else scope.fill(unsampled),
        "unused": "idle_hours + coalesce(spinning_hours, 0)" if has_samples else "NULL::DOUBLE",
        "advice": "",
        "advised": "\nFROM totals",
    }
    if advises(columns):
        flags = table("flags", _FLAGS, ((name, *dialect.flags) for name, dialect in BY_NAME.items()))
        template = Path(__file__).with_name("advice.sql").read_text().rstrip()
        parts["advice"] = scope.fill(template, by=Sql(", ".join(_of_history(columns))), flags=flags)
        parts["advised"] = _ADVISED + " AND ".join(
            f"totals.{each} IS NOT DISTINCT FROM advice.{each}" for each in _of_history(columns)
        )
    return {name: Sql(text) for name, text in parts.items()}


def advises(columns: Sequence[str]) -> bool:
    return {"user_name", "name"} <= set(columns)


def _of_history(columns: Sequence[str]) -> list[str]:
    """A name has one history, in however many periods or levels of the tree it is shown."""
    return [column for column in columns if column not in (*UNITS, "tree")]


def notes(rows: list[Row], columns: Sequence[str]) -> Iterator[str]:
    if rows and all(row["cpu_efficiency"] is None and row["memory_efficiency"] is None for row in rows):
        yield "no job's use of CPUs or memory is known: it comes from accounting, and under Slurm from the jobs' steps"
    if any(row["gpu_hours"] for row in rows) and all(row["wasted_gpu_hours"] is None for row in rows):
        yield "the waste of GPUs is unknown, as there are no usable samples of them"
    if not advises(columns):
        return
    if any(row["advice"] for row in rows):
        yield "the advice is for the whole job: one with several tasks or chunks must divide it among them"
    histories = {tuple(row[column] for column in _of_history(columns)): row for row in rows}.values()
    jobs, killed, *saved = (sum(row[name] or 0 for row in histories) for name in BACKTEST)
    if jobs:
        savings = ", ".join(f"{hours:,.0f} {what}" for hours, what in zip(saved, _SAVED.values(), strict=True))
        yield (
            f"back-test: advice from the earlier two thirds of each history would have killed {killed:,} of the"
            f" {jobs:,} later jobs that completed ({killed / jobs:.1%}), and saved {savings}"
        )
    elif rows:
        yield "no history is long and steady enough to back-test the advice"
