"""Measures the budgets in the lake, and gives the results to the alert rules as `budget.usage` events."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future
from datetime import UTC, datetime
from threading import Thread

from jobtide.analysis import billing_notes, caveats
from jobtide.analysis.accounts import Tree
from jobtide.analysis.report import REPORTS, Request
from jobtide.analysis.scope import Row, Scope
from jobtide.changes.context import Context
from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.model.events import Event
from jobtide_connectors import clock

THRESHOLDS = (80, 100)  # percent
REST = 20  # times the duration of a measurement, so that measuring takes a twentieth of one core at most
log = logging.getLogger("jobtide")


class BudgetWatch:
    """It measures in the background, because that takes seconds on a large lake and must not delay events."""

    def __init__(self, config: Config) -> None:
        self._config, self._due_at = config, 0.0
        self._running: Future[list[Event]] | None = None
        self._warnings = set[str]()

    def take_events(self) -> list[Event]:
        """Returns the events of a measurement that has finished, and starts another when it is due."""
        if self._running and self._running.done():
            events, self._running = self._running.result(), None
            return events
        if self._config.budget and not self._running and time.monotonic() >= self._due_at:
            self._running = running = Future[list[Event]]()
            Thread(target=lambda: running.set_result(self._measure()), daemon=True).start()
        return []

    def measure_now(self) -> list[Event]:
        if self._running:
            self._running.result()
            self._running = None
        return self._measure() if self._config.budget else []

    def _measure(self) -> list[Event]:
        from jobtide.lake.reader import Reader

        config, began = self._config, time.monotonic()
        try:
            fetch = Reader(Lake(config.lake), threads="1").fetch
            clusters = fetch("SELECT cluster, jobs_known_until FROM coverage WHERE jobs_known_until IS NOT NULL")
            if not clusters:
                advice = (
                    f"the lake {config.lake} has no jobs yet: to watch budgets, the alert role needs the sink's lake"
                )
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
        except Exception as error:  # capture and the other alerts must go on
            log.warning("the budgets could not be measured, and will be tried again: %s", error)
            return []
        finally:
            self._due_at = time.monotonic() + max(config.flush, REST * (time.monotonic() - began))

    def _warn_once(self, *warnings: str) -> None:
        for warning in (each for each in warnings if each not in self._warnings):
            self._warnings.add(warning)
            log.warning("%s", warning)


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
