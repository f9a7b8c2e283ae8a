"""Decides whether a job, an array or a heterogeneous job has ended for good."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from jobtide.analysis.story import spellings
from jobtide.model.states import CONTINUED, FINAL, MAY_BE_RERUN
from jobtide.queries.scope import Row
from jobtide.schedulers.dialect import Dialect
from jobtide.schedulers.folders import BY_NAME, DIALECTS
from jobtide_connectors.errors import UsageError

# If a cluster's data has gone on for this long with no rerun, outcome or further task, none will come.
SETTLES_WITHIN = timedelta(minutes=10)


class Cluster(NamedTuple):
    known_until: datetime | None = None
    is_polled: bool = False  # so tasks that waited or ran for long would have been seen


def subject(name: str) -> str:
    """Returns the id whose attempts decide on this one. A task that shared a row may never get its own."""
    shared = (each.ids.fallback_id(name) for each in DIALECTS.values() if each.ids.tasks(name))
    return next(filter(None, shared), name)


def outcomes(name: str, attempts: list[Row], cluster: Cluster) -> dict[str, str] | None:
    """Returns the last state of each of its tasks, by display id, or None while that may change.

    Each attempt of its subject has columns of `job_spans`. From its events it has `is_final`, `shows_array`, and in
    `shown_as` all its display ids. The newest comes last.
    """
    ids = BY_NAME.get(attempts[0]["scheduler"], Dialect()).ids
    last = {each["job_id"]: each for each in attempts}

    def tasks(display_ids: Iterable[str]) -> set[str]:
        return {task for each in display_ids for task in ids.tasks(each)}

    def has_settled(attempt: Row) -> bool:
        return bool(cluster.known_until and cluster.known_until > attempt["counted_until"] + SETTLES_WITHIN)

    def is_over(attempt: Row) -> bool:
        if attempt["state"] in (*MAY_BE_RERUN, "UNKNOWN"):
            return has_settled(attempt) if attempt["is_final"] is None else bool(attempt["is_final"])
        return attempt["state"] in FINAL - CONTINUED

    wanted = ids.tasks(name)
    if subject(name) != name and not wanted:
        return None  # this scheduler has no such ids
    chosen = [each for each in last.values() if not wanted or wanted & ids.tasks(each["display_id"])]
    if not all(map(is_over, chosen)):
        return None
    states = {each["display_id"]: each["state"] for each in chosen}
    is_array = not wanted and attempts[0]["array_job_id"] in spellings(name)
    announced = tasks({shown for each in attempts for shown in each["shown_as"]}) if wanted or is_array else set()
    # A task that is cancelled while it waits leaves no record.
    lost = (wanted or announced) - tasks(states)
    if lost - announced:
        return None
    # An ending may be reported before anything has listed the other tasks.
    may_have_more = is_array and not (
        any(each["shows_array"] for each in attempts)
        or ids.is_whole_array(name, {job_id: each["display_id"] for job_id, each in last.items()})
    )
    if (lost or may_have_more) and not all(is_over(each) and has_settled(each) for each in last.values()):
        return None
    if may_have_more and not cluster.is_polled:
        raise UsageError(f"no source shows how many tasks the array {name} has: name its tasks, or poll the queue")
    return states | dict.fromkeys(sorted(lost), "UNKNOWN")
