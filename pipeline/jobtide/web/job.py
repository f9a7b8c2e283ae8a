"""The screen of one job."""

from collections import defaultdict
from datetime import timedelta
from typing import Any

from jobtide.analysis.story import Story, find_attempts, gather, separate_jobs
from jobtide.analysis.timeline import timeline
from jobtide.queries.scope import Row, Scope, grouped, list_literal, literal
from jobtide.web import faults
from jobtide.web.tables import Table
from jobtide.web.visit import NotFound, Visit
from jobtide.web.window import Window

LINES = 32  # GPUs in the chart
SLICES = 240
_CHOICE = ["display_id", "cluster", "name", "user_name", "account", "state", "queued_at", "attempts"]
_USE = ["node", "gpu", "mean_util_percent", "sampled_hours", "idle_hours", "peak_memory_bytes", "unknown_because"]


def job(visit: Visit) -> dict[str, Any]:
    name, run = visit.filters.get("id", ""), visit.filters.get("run")
    if not (jobs := separate_jobs(find_attempts(visit.fetch, name, visit.scope.cluster))):
        raise NotFound(f"The lake has no job {name}{'' if visit.viewer.sees_all else ' that you may see'}.")
    jobs = [each for each in jobs if any(attempt["run_key"] == run for attempt in each)] or jobs
    if len(jobs) > 1:
        rows = [
            {key: (each[-1] | {"display_id": name, "attempts": len(each)})[key] for key in (*_CHOICE, "run_key")}
            for each in jobs
        ]
        return {"name": name, "choice": Table(visit, "choice", rows[::-1], _CHOICE, is_main=True)}
    attempts = Table(visit, "attempts", jobs[0], [], is_main=True)
    if not (shown := attempts.rows):
        raise NotFound(f"Job {name} has no page {attempts.page}.")
    # What the samples say of a GPU depends on who else held one, so the story is gathered from all jobs.
    everyone = visit.snapshot.session()
    story = gather(everyone.fetch, shown, visit.snapshot.lake)
    first, last = min(each["queued_at"] for each in shown), max(each["counted_until"] for each in shown)
    use = Table(visit, "use", _use(story), ["display_id"] * (len(shown) > 1) + _USE, most=LINES)
    span, tied = Window(first, max(last, first + timedelta(seconds=1)), visit.zone), faults.of_attempts(visit, shown)
    return {
        "name": name,
        "choice": None,
        "attempts": attempts,
        "job": visit.fetch(f"FROM job_list WHERE run_key = {literal(jobs[0][-1]['run_key'])}")[0],
        "is_alone": len({each["display_id"] for each in jobs[0]}) == 1,
        "span": span,
        "outlook": next(iter(story.outlooks.values()), []),
        "faults": tied,
        "marks": grouped(faults.marks(visit, tied, span, "run_key"), "run_key"),
        "steps": Table(visit, "story", timeline(story), [], most=2000),
        "profiles": [profile for history in story.attempts for profile in history.profiles],
        "use": use,
        "chart": _chart(visit, use.rows),
    }


def _use(story: Story) -> list[Row]:
    columns = ["cluster", "run_key", "display_id", "allocated_at", "counted_until", "gpu_index", "gpu_id", *_USE]
    rows = (row | {"gpu": row["gpu_id"] or row["gpu_index"]} for history in story.attempts for row in history.gpu_use)
    return [{name: row[name] for name in columns} for row in rows]


def _chart(visit: Visit, use: list[Row]) -> dict[str, Any] | None:
    """Returns a line for each GPU whose samples can be trusted. Time without samples is a break in it."""
    if not (use := [row for row in use if row["sampled_hours"] and row["unknown_because"] is None]):
        return None
    span = Window(min(row["allocated_at"] for row in use), max(row["counted_until"] for row in use), visit.zone)
    keys, hosts = [row["run_key"] for row in use], list_literal(row["node"] for row in use)
    query = visit.sql("job_samples", Scope(span.since, span.until), keys=keys, nodes=hosts, width=span.seconds / SLICES)
    wanted = {(row["run_key"], row["node"], row["gpu_index"], row["gpu_id"]) for row in use}
    lines = defaultdict[str, list[tuple[object, object]]](list)
    for row in visit.fetch(query):
        if (row["run_key"], row["node"], row["gpu_index"], row["gpu_id"]) in wanted:
            points = lines[f"{row['node']}:{row['gpu_id'] or row['position']}"]
            points += [(row["at"], None)] * row["follows_pause"] + [(row["at"], row["percent"])]
    return span.frame() | {"lines": lines}
