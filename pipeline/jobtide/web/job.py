"""The screen of one job."""

from collections import defaultdict
from datetime import timedelta
from typing import Any

from jobtide.analysis.story import Story, find_as_typed, gather, separate_jobs
from jobtide.analysis.timeline import summary, timeline, why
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
    cluster, notes = visit.cluster, []
    found = find_as_typed(visit.fetch, name, cluster)
    if cluster and not found and (found := find_as_typed(visit.fetch, name, None)):
        notes.append(f"no job {name} was found on {cluster}, so this is another cluster's")
    if not (jobs := separate_jobs(found)):
        raise NotFound(f"The lake has no job {name}{'' if visit.viewer.sees_all else ' that you may see'}.")
    jobs = [each for each in jobs if any(attempt["run_key"] == run for attempt in each)] or jobs
    if len(jobs) > 1:
        rows = [_as_choice(name, each) for each in reversed(jobs)]
        return {"name": name, "notes": notes, "choice": Table(visit, "choice", rows, _CHOICE, is_main=True)}
    attempts = Table(visit, "attempts", jobs[0], [], is_main=True)
    if not (shown := attempts.rows):
        raise NotFound(f"Job {name} has no page {attempts.page}.")
    # What the samples say of a GPU depends on who else held one, so the story is gathered from all jobs.
    everyone = visit.snapshot.session()
    story = gather(everyone.fetch, shown, visit.snapshot.lake)
    first, last = min(each["queued_at"] for each in shown), max(each["counted_until"] for each in shown)
    use = Table(visit, "use", _use(story), ["display_id"] * (len(shown) > 1) + _USE, most=LINES)
    span, tied = Window(first, max(last, first + timedelta(seconds=1)), visit.zone), faults.of_attempts(visit, shown)
    is_alone = _is_alone(jobs[0])
    place = next((place for place, each in enumerate(jobs[0]) if is_alone and each["run_key"] == run), len(jobs[0]) - 1)
    [chosen] = visit.fetch(f"FROM job_list WHERE run_key = {literal(jobs[0][place]['run_key'])}")
    events = next((each.events for each in story.attempts if each.job["run_key"] == chosen["run_key"]), [])
    return {
        "name": name,
        "notes": notes,
        "choice": None,
        "attempts": attempts,
        "job": chosen,
        "why": why(chosen, events),
        "place": place + 1,
        "latest": jobs[0][-1],
        "is_alone": is_alone,
        "tasks": [] if is_alone else summary(jobs[0]),
        "span": span,
        "outlook": next(iter(story.outlooks.values()), []),
        "faults": tied,
        "marks": grouped(faults.marks(visit, tied, span, "run_key"), "run_key"),
        "steps": Table(visit, "story", timeline(story), [], most=2000),
        "profiles": [profile for history in story.attempts for profile in history.profiles],
        "use": use,
        "chart": _chart(visit, use.rows),
    }


def _is_alone(attempts: list[Row]) -> bool:
    """Whether they are one job's, and not those of an array's tasks or of a heterogeneous job's parts."""
    return len({each["display_id"] for each in attempts}) == 1


def _as_choice(name: str, attempts: list[Row]) -> Row:
    row = attempts[-1] | {"display_id": name, "attempts": len(attempts)}
    if not _is_alone(attempts):
        row["state"] = ", ".join(f"{each['tasks']} {each['state']}" for each in summary(attempts))
    return {key: row[key] for key in (*_CHOICE, "run_key")}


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
