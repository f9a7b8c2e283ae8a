"""The first page: the queue, the GPUs, and what is wrong."""

import math
from dataclasses import replace
from typing import Any

from jobtide.analysis.caveats import gaps
from jobtide.analysis.scope import Row, Sql
from jobtide.web.visit import Visit
from jobtide.web.window import Window

SLICES = 240
HOLDERS = 7
LOST = ("failed", "timeout", "requeued")


def overview(visit: Visit) -> dict[str, Any]:
    window, scope = visit.window, visit.drawn
    hours, unwatched = visit.rows("hours", scope), gaps(visit.fetch, scope)
    frame = {"range": [window.since, window.until], "gaps": shaded(unwatched, window), **_levels(visit)}
    return {
        "now": visit.rows("headline", moment=window.until)[0],
        "frame": frame,
        "gaps": unwatched,
        "holders": hours[:HOLDERS],
        "more_holders": len(hours[HOLDERS:]),
        "gpu_hours": sum(row["total"] for row in hours),
        "lost_hours": sum(row["by_outcome"].get(outcome, 0) for row in hours for outcome in LOST),
        "alerts": visit.rows("alerts"),
        "outages": visit.rows("outages", scope, nodes=Sql("true"), most=6),
        "sources": visit.rows("sources"),
    }


def shaded(unwatched: list[Row], window: Window) -> list[list[Any]]:
    """Merges the gaps that overlap, or are too close together to be drawn separately."""
    spans: list[list[Any]] = []
    for gap in unwatched:
        began, ended = max(gap["began_at"], window.since), min(gap["ended_at"] or window.until, window.until)
        if spans and (began - spans[-1][1]).total_seconds() < window.seconds / 1000:
            spans[-1][1] = max(spans[-1][1], ended)
        else:
            spans.append([began, ended])
    return spans


def _levels(visit: Visit) -> dict[str, Any]:
    """Returns the chart series, only for the period that the lake has data for. Outside it they are unknown, not 0."""
    first, last = visit.known("known_since"), visit.known("jobs_known_until")
    known = Window(max(visit.window.since, first), min(visit.window.until, last)) if first and last else None
    if not known or known.seconds <= 0:
        return {"times": [], "levels": {}}
    scope = replace(visit.scope, since=known.since, until=known.until)
    slices = SLICES if known.seconds > 2 * SLICES else math.ceil(known.seconds)
    rows = visit.rows("levels", scope, slices=slices, width=known.seconds / slices)
    return {
        "times": [known.moment(index / slices) for index in range(slices + 1)],
        "levels": {row["series"]: [*row["means"], row["means"][-1]] for row in rows},
    }
