"""Parses the reporting file, which has every change of a job if `joblog` is on, and the accounting records."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from jobtide.model.observations import JobReport, Observation, Rank
from jobtide.parsing import secrets
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.lines import each_line
from jobtide.schedulers.gridengine import accounting, record, requests

_START = r"\d{10}(?:\d{3})?:(?:acct|job_log|new_job|queue|host|queue_consumable|host_consumable|sharelog):"
_DAEMONS = ("scheduler", "execution daemon", "master")
_STATES = {"delivered": "RUNNING", "suspended": "SUSPENDED", "unsuspended": "RUNNING"}
_STATES |= {"restart": "REQUEUED", "error": "FAILED", "deleted": "CANCELLED"}
_FIELDS = 18  # of a change to a job


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    return each_line(snapshot, partial(_read, snapshot=snapshot), is_record=re.compile(_START).match)


def _read(line: str, snapshot: Snapshot) -> Iterator[Observation]:
    if not (found := re.fullmatch(r"(\d+):(\w+):(.*)", line)):
        raise ValueError("expected a time, a type and a record")
    if found[2] == "acct":
        yield from accounting.read(found[3], snapshot, accounting.time(found[1]))
    elif found[2] == "job_log":
        yield from _change(found[3].split(":"))


def _change(fields: list[str]) -> Iterator[JobReport]:
    """A submission is left out, because it does not say whether the job is an array, or which tasks it has."""
    if len(fields) < _FIELDS:
        raise ValueError("the record is cut short")
    time, event, number, task, pe_task, _, user, _, _, _, submitted, name, owner, _, project = fields[:15]
    at = accounting.time(time) or 0
    # Every job that ran is deleted by the scheduler in the end.
    is_routine = event == "deleted" and user in _DAEMONS
    if event not in _STATES or is_routine or pe_task != "NONE" or task == "-1":
        return
    job_id = requests.job_id(number, task)
    facts = record.facts_of(job_id, name, owner, project)
    facts.started_at = at if event == "delivered" else None
    facts.ended_at = at if event in ("restart", "error", "deleted") else None
    facts.ended_by = user if event == "deleted" else None
    submitted_at = accounting.time(submitted)
    report = JobReport(job_id, Rank.LOG, at, facts, _STATES[event], submitted_at=submitted_at, queued_at=submitted_at)
    yield replace(report, state_at=at if "suspended" in event else None, provisional=submitted_at is None)


FORMAT = Format(
    "gridengine-reporting",
    "gridengine",
    re.compile(f"^{_START}".encode(), re.MULTILINE),
    parse,
    Framing.LOG,
    secrets=secrets.after(b":acct:", accounting.SUBMIT_COMMAND),
)
