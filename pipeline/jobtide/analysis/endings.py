"""Decides whether a job, an array or a heterogeneous job has ended for good."""

from datetime import datetime, timedelta

from jobtide.model.states import CONTINUED, FINAL, MAY_BE_RERUN
from jobtide.queries.scope import Row
from jobtide.schedulers.dialect import Dialect
from jobtide.schedulers.folders import BY_NAME

# If a cluster's data has gone on for this long with no rerun, outcome or further task, none will come.
SETTLES_WITHIN = timedelta(minutes=10)


def outcomes(name: str, attempts: list[Row], known_until: datetime | None) -> dict[str, str] | None:
    """Returns the last state of each of its tasks, by display id, or None while that may change.

    Each attempt has columns of `job_spans`, and `is_final` as its events have it. The newest comes last.
    """
    last = {each["job_id"]: each for each in attempts}
    if not last:
        return None

    def has_settled(attempt: Row) -> bool:
        return bool(known_until and known_until > attempt["counted_until"] + SETTLES_WITHIN)

    def is_over(attempt: Row) -> bool:
        if attempt["state"] in (*MAY_BE_RERUN, "UNKNOWN"):
            return has_settled(attempt) if attempt["is_final"] is None else bool(attempt["is_final"])
        return attempt["state"] in FINAL - CONTINUED

    ids = BY_NAME.get(attempts[0]["scheduler"], Dialect()).ids
    may_have_more = attempts[0]["array_job_id"] == name and not ids.has_last_task(name, last)
    if not all(map(is_over, last.values())) or (may_have_more and not all(map(has_settled, last.values()))):
        return None
    return {each["display_id"]: each["state"] for each in last.values()}
