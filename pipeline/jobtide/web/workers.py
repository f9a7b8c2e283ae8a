"""The screen of Work Queue and TaskVine managers."""

from dataclasses import replace
from datetime import timedelta
from itertools import accumulate, chain
from typing import Any

from jobtide.analysis.report import REPORTS, Request
from jobtide.queries import caveats
from jobtide.queries.scope import Row, Sql
from jobtide.web.tables import Table
from jobtide.web.visit import Visit
from jobtide.web.window import Window

MANAGERS = 8
SLICES = 60


def workers(visit: Visit) -> dict[str, Any]:
    churn = REPORTS["churn"]
    counts = Sql(churn.sql(Request(visit.fetch, visit.scope, churn.columns("run"))))
    runs = Table(visit, "runs", visit.sql("managers", churn=counts), [], MANAGERS, is_main=True)
    notes = chain(
        caveats.gap_notes(visit.fetch, visit.scope, "the period includes", "managers"),
        caveats.reach_notes(visit.fetch, visit.scope, of_jobs=False),
    )
    return {"notes": notes, "runs": runs, "charts": {run["run_key"]: _chart(visit, run) for run in runs.rows}}


def _chart(visit: Visit, run: Row) -> dict[str, Any]:
    """The level holds from one change to the next, and up to the end of the run or of the lake's data."""
    began, ended, scope = run["began_at"], run["known_until"] + timedelta(seconds=1), visit.scope
    span = Window(max(began, scope.since or began), min(ended, scope.until or ended), visit.zone)
    if span.seconds <= 0:
        return {}
    own, width = replace(scope, since=span.since, until=span.until), span.seconds / SLICES
    rows = visit.rows("churn", own, run=run["run_key"], logged=run["basis"] == "log", slices=SLICES, width=width)
    changes = {row["slice"]: row["workers"] for row in rows}  # the slice -1 is all time before the period
    levels: list[int | None] = list(
        accumulate(map(changes.get, range(-1, SLICES)), lambda old, new: old if new is None else new)
    )
    levels[0] = levels[1] if levels[0] is None else levels[0]
    times = [span.since, *(span.moment((index + 0.5) / SLICES) for index in range(SLICES)), span.until]
    slices = [row | {"at": times[row["slice"] + 1]} for row in rows if row["joined"] or row["departed"]]
    return span.frame() | {"width": width, "times": times, "levels": [*levels, levels[-1]], "slices": slices}
