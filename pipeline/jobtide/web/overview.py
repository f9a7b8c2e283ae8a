"""The first page: the queue, the GPUs, and what is wrong."""

import math
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from typing import Any

from jobtide.web import alerts, nodes, recency, watching
from jobtide.web.tables import Table
from jobtide.web.visit import Visit
from jobtide.web.window import Window

SLICES = 240
LOST = ("failed", "timeout", "requeued")
_SOURCE_STATES = ["failing", "stale", "no data", "ok"]


def overview(visit: Visit) -> dict[str, Any]:
    window, scope = visit.window, visit.drawn
    hours, present = visit.rows("hours", scope), nodes.totals(visit)
    now = visit.rows("headline", scope, moment=window.until, oldest=window.until - recency.OUTDATED)
    polled = {row["cluster"] for row in present if row["gpus"] is not None}
    unavailable = nodes.listing(visit, "unavailable", "state <> 'UP'", most=6)
    return {
        "notes": chain(watching.notes(visit, scope), recency.job_notes(visit), nodes.left_out(visit)),
        "knows_end": knows_end(visit),
        "now": {name: sum(row[name] for row in now) for name in ("running", "waiting", "gpus_held")},
        "suspended": sum(row["suspended"] for row in now),
        # A total would mislead if it left out a cluster whose GPUs are in use.
        "gpus": all(row["cluster"] in polled for row in now if row["gpus_held"])
        and sum(row["gpus"] or 0 for row in present),
        "nodes": sum(row["nodes"] for row in present),
        "nodes_out": sum(row["nodes"] for row in present if row["state"] != "UP"),
        "running_link": _running_link(visit),
        "frame": frame(visit),
        "hours": Table(visit, "hours", hours, ["account", "gpu_hours"], most=7),
        "gpu_hours": sum(row["gpu_hours"] for row in hours),
        "lost_hours": sum(row["by_outcome"].get(outcome, 0) for row in hours for outcome in LOST),
        "alerts": alerts.open_alerts(visit, most=8),
        "unavailable": unavailable,
        "sources": _sources(visit) if visit.viewer.sees_all else None,
    }


def frame(visit: Visit) -> dict[str, Any]:
    """Returns the data of the charts of levels."""
    return visit.window.frame() | {"gaps": watching.in_all(watching.unwatched(visit)), **_levels(visit)}


def knows_end(visit: Visit) -> bool:
    """Whether the jobs of any chosen cluster are known at the period's end."""
    first, last, end = visit.known("known_since"), visit.known("jobs_known_until"), visit.window.until
    return bool(first and last and first <= end <= last + recency.OUTDATED)


def _running_link(visit: Visit) -> str:
    """An outcome is a job's latest, so those that ran at a past moment are chosen by their times."""
    if not (until := visit.scope.until):
        return visit.link("jobs", outcome="running", since=None, last="24h")
    after = until + timedelta(seconds=1)
    return visit.link("jobs", which="ran", since=visit.stamp(until), until=visit.stamp(after), last=None)


def _sources(visit: Visit) -> Table:
    rows = sorted(recency.sources(visit), key=lambda row: _SOURCE_STATES.index(row["state"]))
    return Table(visit, "sources", rows, ["source"], most=12)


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
