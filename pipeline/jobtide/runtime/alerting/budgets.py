"""Measures the budgets in the lake, and gives the results to the alert rules as `budget.usage` events."""

from collections.abc import Iterator
from datetime import UTC, datetime

from jobtide.analysis.report import REPORTS, Request
from jobtide.billing import billing_notes
from jobtide.changes.context import Context
from jobtide.lake.layout import Lake
from jobtide.model.events import Event
from jobtide.queries import caveats
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Row, Scope
from jobtide.runtime.lake_watch import LakeWatch
from jobtide_connectors import clock

THRESHOLDS = (80, 100)  # percent


class BudgetWatch(LakeWatch[Event]):
    subject = "the budgets"

    @property
    def is_needed(self) -> bool:
        return bool(self._config.budget)

    def _measure(self) -> list[Event]:
        from jobtide.lake.reader import Reader

        config = self._config
        fetch = Reader(Lake(config.lake), threads="1").fetch
        clusters = fetch("SELECT cluster, jobs_known_until FROM coverage WHERE jobs_known_until IS NOT NULL")
        if not clusters:
            advice = f"the lake {config.lake} has no jobs yet: to watch budgets, the alert role needs the sink's lake"
            self._warn_once(*[advice] * bool(config.kafka))
            return []
        request = Request(fetch, Scope(), [], Tree.load(fetch, config.accounts), config.tariff, config.budgets)
        self._warn_once(
            *caveats.account_notes(fetch, request.tree, (budget.account for budget in config.budgets)),
            *billing_notes.budget_notes(fetch, config.budgets, config.keep_events, datetime.now(UTC)),
            *billing_notes.hidden_rates(config.tariff.rates),
        )
        usual = clusters[0]["cluster"] if len(clusters) == 1 else "all"
        known_until = max(row["jobs_known_until"] for row in clusters)
        rows = fetch(REPORTS["budgets"].sql(request))
        return [event for row in rows for event in _events(row, _name(row, rows), usual, known_until)]


def _name(row: Row, rows: list[Row]) -> str:
    """The size is left out where possible, so that raising a budget resolves its alert."""
    parts = ["account", "cluster", "unit", "since", "until"]
    has_twin = sum(all(other[part] == row[part] for part in parts) for other in rows) > 1
    return "/".join(str(row[part]) for part in parts + ["budget"] * has_twin)


def _events(row: Row, name: str, usual_cluster: str, known_until: datetime) -> Iterator[Event]:
    now, percent = clock.now(), row["used_percent"]
    is_over = row["until"] is not None and row["until"] < known_until
    context = Context(row["cluster"] or usual_cluster, "budgets", None, now, now)
    for threshold, following in zip(THRESHOLDS, (*THRESHOLDS[1:], float("inf")), strict=True):
        level = "below" if is_over or percent < threshold else "reached" if percent < following else "passed"
        columns = {key: row[key] for key in ("account", "unit", "used", "budget", "runs_out_on")}
        columns |= {"threshold": threshold, "level": level, "percent": int(percent)}
        identity = (context.cluster, name, threshold, level, row["budget"], int(percent), now // 3600)
        context.emit("budget.usage", identity, f"{name}/{threshold}", now, f"budget of {row['account']}", columns)
    yield from context.events
