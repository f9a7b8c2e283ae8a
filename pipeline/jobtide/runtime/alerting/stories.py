"""Reads the stories of jobs for mail. A query costs about the same for many jobs as for one."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, tzinfo

from jobtide.alerts.message import one_line
from jobtide.analysis.story import gather
from jobtide.analysis.timeline import timeline
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.model.events import Event
from jobtide.queries.scope import Row, Scope
from jobtide.wording import ending

STEPS = 40  # the most steps of a story that a message has
_IDS = "SELECT job_id FROM jobs WHERE job_id IN $names UNION SELECT job_id FROM jobs WHERE display_id IN $names"
_ATTEMPTS = "FROM job_spans WHERE job_id IN $ids ORDER BY queued_at, attempt"


def stories(lake: Lake, alerts: Sequence[Event], zone: tzinfo = UTC) -> dict[str, list[str]]:
    """Returns the story of each alert's first job, by the alert's id."""
    if not (told := [alert for alert in alerts if alert.get("display_ids") and alert.get("user_name")]):
        return {}
    fetch, names = Reader(lake).fetch, sorted({alert["display_ids"][0] for alert in told})
    ids = [row["job_id"] for row in fetch(Scope().fill(_IDS, names=names))]
    attempts = fetch(Scope().fill(_ATTEMPTS, ids=ids)) if ids else []
    jobs = {alert["event_id"]: _attempts_of(alert, attempts) for alert in told}
    if not (wanted := {job["run_key"]: job for each in jobs.values() for job in each}):
        return {}
    story = gather(fetch, list(wanted.values()))
    histories, found = dict(zip(wanted, story.attempts, strict=True)), {}
    for alert in told:
        own = [histories[job["run_key"]] for job in jobs[alert["event_id"]]]
        if lines := [_line(step, zone) for step in timeline(replace(story, attempts=own))]:
            found[alert["event_id"]] = ["", f"The story of job {one_line(alert['display_ids'][0])}:", *lines[-STEPS:]]
    return found


def _attempts_of(alert: Event, attempts: list[Row]) -> list[Row]:
    """Only the recipient's own attempts count, because the id may have belonged to someone else before."""
    own = [
        job
        for job in attempts
        if alert["display_ids"][0] in (job["job_id"], job["display_id"])
        and (job["cluster"], job["user_name"]) == (alert["cluster"], alert["user_name"])
    ]
    return own[max((place for place, job in enumerate(own) if job["attempt"] == 0), default=0) :]


def _line(step: Row, zone: tzinfo) -> str:
    what = ending(step["state"]) if step["step"] == "ended" else step["step"]
    at = step["occurred_at"].astimezone(zone)
    return one_line(f"{at:%Y-%m-%d %H:%M:%S %Z}  {what}: {step['detail']}", 500)
