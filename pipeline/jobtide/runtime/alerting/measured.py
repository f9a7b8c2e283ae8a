"""The events that the alert role finds by measuring the lake: `budget.usage`, and those of the family `gpu`."""

from collections.abc import Callable
from datetime import datetime

from jobtide.analysis.report import REPORTS, Request
from jobtide.billing import billing_notes
from jobtide.changes.context import Context
from jobtide.config.settings import Config
from jobtide.gpus.idle_gpus import Idle, changes_now
from jobtide.gpus.spinning_gpus import spinning_now
from jobtide.lake.layout import Lake
from jobtide.model.events import Event
from jobtide.queries import caveats
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Fetch, Row, Scope
from jobtide_connectors import clock

THRESHOLDS = (80, 100)  # percent


def idle_gpus(config: Config, announced: Idle, warn: Callable[[str], None]) -> tuple[list[Event], Idle]:
    """Returns the changes to the GPUs that were announced as idle, and the GPUs that are idle after those changes."""
    lake, idle = Lake(config.lake), dict(announced)
    if not lake.has_samples():
        if any(source.prometheus for source in config.source) and not lake.ledger.exists():
            warn(f"the lake {lake.root} has no GPU samples: for gpu_idle, the alert role needs the sink's lake")
        return [], idle
    return changes_now(_with_gpu_map(config), idle, config.gpu_idle_after, clock.now()), idle


def spinning_gpus(config: Config) -> list[Event]:
    has_samples = Lake(config.lake).has_samples()
    return spinning_now(_with_gpu_map(config), config.gpu_idle_after, clock.now()) if has_samples else []


def _with_gpu_map(config: Config) -> Fetch:
    from jobtide.lake.reader import Reader

    reader = Reader(Lake(config.lake), threads="1")
    reader.use_gpu_map(config.mapped_gpus)
    return reader.fetch


def budget_usage(config: Config, warn: Callable[[str], None]) -> list[Event]:
    from jobtide.lake.reader import Reader

    fetch = Reader(Lake(config.lake), threads="1").fetch
    clusters = fetch("SELECT cluster, jobs_known_until FROM coverage WHERE jobs_known_until IS NOT NULL")
    if not clusters:
        if config.kafka:
            warn(f"the lake {config.lake} has no jobs yet: to watch budgets, the alert role needs the sink's lake")
        return []
    request = Request(fetch, Scope(), [], Tree.load(fetch, config.accounts), config.tariff, config.budgets)
    for note in (
        *caveats.account_notes(fetch, request.tree, (budget.account for budget in config.budgets)),
        *billing_notes.budget_notes(fetch, config.budgets, request.tariff.aliases),
        *billing_notes.hidden_rates(request.tariff.rates),
    ):
        warn(note)
    usual = clusters[0]["cluster"] if len(clusters) == 1 else "all"
    known_until = max(row["jobs_known_until"] for row in clusters)
    rows = fetch(REPORTS["budgets"].sql(request))
    return [event for row in rows for event in _events(row, _name(row, rows), usual, known_until)]


def _name(row: Row, rows: list[Row]) -> str:
    """The size is left out where possible, so that raising a budget resolves its alert. So does a renewal."""
    parts = ["account", "cluster", "unit", *(["renews"] if row["renews"] else ["since", "until"])]
    has_twin = sum(all(other.get(part) == row.get(part) for part in (*parts, "user_name")) for other in rows) > 1
    parts += ["user_name"] * bool(row.get("user_name")) + ["budget"] * has_twin
    return "/".join(str(row[part]) for part in parts)


def _events(row: Row, name: str, usual_cluster: str, known_until: datetime) -> list[Event]:
    now, percent = clock.now(), row["used_percent"]
    is_over = row["until"] is not None and row["until"] < known_until
    context = Context(row["cluster"] or usual_cluster, "budgets", None, now, now)
    for threshold, following in zip(THRESHOLDS, (*THRESHOLDS[1:], float("inf")), strict=True):
        level = "below" if is_over or percent < threshold else "reached" if percent < following else "passed"
        columns = {key: row.get(key) for key in ("account", "user_name", "unit", "used", "budget", "runs_out_on")}
        columns |= {"threshold": threshold, "level": level, "percent": int(percent)}
        identity = (context.cluster, name, threshold, level, row["budget"], int(percent), now // 3600)
        context.emit("budget.usage", identity, f"{name}/{threshold}", now, f"budget of {row['account']}", columns)
    return context.events
