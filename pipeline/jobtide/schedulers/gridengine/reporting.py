"""Parses the reporting file, which has every change of a job if `joblog` is on, and the accounting records."""

import re
from collections.abc import Iterator
from functools import partial

from jobtide.model.observations import JobReport, Notice, Observation, Rank, SuspensionMark
from jobtide.parsing import secrets
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.lines import each_line
from jobtide.schedulers.gridengine import accounting, json_lines, record, suspension, values
from jobtide.schedulers.gridengine.drafts import QueueState
from jobtide.schedulers.gridengine.json_lines import Change

_PASSED_OVER = ["new_job", "host", "queue_consumable", "host_consumable", "sharelog", "online_usage"]
_PASSED_OVER += ["new_ar", "ar_attr", "ar_attribute", "ar_log", "ar_acct"]
_TYPES = "|".join(("acct", "job_log", "queue", *_PASSED_OVER))
_START = rf'\d{{10}}(?:\d{{3}})?:(?:{_TYPES}):|\{{"time": ?\d+, ?"type": ?"(?:{_TYPES})"'
_DAEMONS = ("scheduler", "execution daemon", "master")
_STATES = {"delivered": "RUNNING", "suspended": "SUSPENDED", "unsuspended": "RUNNING"}
_STATES |= {"restart": "REQUEUED", "migrate": "REQUEUED", "error": "FAILED", "deleted": "CANCELLED"}
# A submission does not say whether the job is an array, or which tasks it has. An accounting record says how it ended.
_OTHER_EVENTS = ("pending", "sent", "resent", "running", "held", "released", "finished")
_FIELDS = 18  # of a change to a job


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    is_record = re.compile(r"\{|\d+:\w+:").match
    return record.tasks_first(each_line(snapshot, partial(_read, snapshot=snapshot), is_record=is_record))


def _read(line: str, snapshot: Snapshot) -> Iterator[Observation]:
    is_json = line[0] == "{"
    if is_json:
        head = json_lines.read(line, json_lines.Kind)
        time, kind, rest = str(head.time), head.type, line
    elif found := re.fullmatch(r"(\d+):(\w+):(.*)", line):
        time, kind, rest = found.groups()
    else:
        raise ValueError("expected a time, a type and a record")
    if kind == "acct":
        run = accounting.from_json(rest) if is_json else accounting.from_fields(rest)
        yield from record.reports(run, snapshot, written_at=values.time(time))
    elif kind == "job_log":
        yield from _reports(json_lines.read(rest, Change) if is_json else _change(rest.split(":")))
    elif kind == "queue":
        queue = json_lines.read(rest, json_lines.Queue) if is_json else _queue(rest.split(":"))
        is_suspended = not set(queue.state or "").isdisjoint("sSC")  # by hand, as a subordinate, or by its calendar
        yield QueueState(queue.qname, queue.hostname, values.time(str(queue.report_time)) or 0, is_suspended)
    elif kind not in _PASSED_OVER:
        yield Notice("records of an unknown type are left out", kind[:40])


def _queue(fields: list[str]) -> json_lines.Queue:
    if len(fields) < 4:
        raise ValueError("the record is cut short")
    return json_lines.Queue(fields[0], fields[1], values.time(fields[2]) or 0, fields[3])


def _change(fields: list[str]) -> Change:
    if len(fields) < _FIELDS:
        raise ValueError("the record is cut short")
    # Both the name and the message may hold colons, but only the message has spaces.
    message = next((place for place in range(_FIELDS - 1, len(fields)) if " " in fields[place]), len(fields) - 1)
    owner, _, project = fields[message - 5 : message - 2]
    return Change(
        event_time=values.time(fields[0]) or 0,
        event=fields[1],
        job_number=int(values.job_id(fields[2], None)),
        task_number=-1 if fields[3] == "-1" else values.count(fields[3]),
        pe_taskid=fields[4],
        user=fields[6],
        submission_time=values.time(fields[10]) or 0,
        job_name=":".join(fields[11 : message - 5]),
        owner=owner,
        project=project,
        message=fields[message],
    )


def _reports(change: Change) -> Iterator[Observation]:
    event, state = change.event, _STATES.get(change.event)
    if not state and event not in _OTHER_EVENTS:
        yield Notice(f"the event {event[:40]!r} is unknown, and is left out", str(change.job_number))
    # Every job that ran is deleted by the scheduler in the end.
    is_by_daemon = event == "deleted" and change.user in _DAEMONS
    is_routine = is_by_daemon and "forced" not in (change.message or "")
    if not state or is_routine or (change.pe_taskid or "NONE").upper() != "NONE" or change.task_number == -1:
        return
    job_id, at = (
        values.job_id(str(change.job_number), str(change.task_number)),
        values.time(str(change.event_time)) or 0,
    )
    facts = record.facts_of(job_id, change.job_name or "", change.owner, change.project or "")
    facts.started_at = at if event == "delivered" else None
    facts.ended_at = at if state in ("REQUEUED", "FAILED", "CANCELLED") else None
    facts.ended_by = change.user if event == "deleted" and not is_by_daemon else None
    submitted_at = values.time(str(change.submission_time))
    report = JobReport(job_id, Rank.LOG, at, facts, state, submitted_at=submitted_at, queued_at=submitted_at)
    report.provisional = submitted_at is None
    if event in ("suspended", "unsuspended"):
        report.state_at = at
        report.suspension_marks = (SuspensionMark(at, suspension.JOB_LOG, "s" if event == "suspended" else ""),)
    yield report


FORMAT = Format(
    "gridengine-reporting",
    "gridengine",
    re.compile(f"^(?:{_START})".encode(), re.MULTILINE),
    parse,
    Framing.LOG,
    secrets=secrets.all_of(secrets.after(b":acct:", accounting.SUBMIT_COMMAND), json_lines.SECRETS),
)
