"""Turns the accounting record of one run into a report, whether it is from the file or from qacct."""

import re
from collections.abc import Iterator
from functools import lru_cache
from math import inf
from typing import NamedTuple

from jobtide.model.observations import JobFacts, JobReport, Notice, Observation, Rank, Usage
from jobtide.parsing.format import Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.gridengine import requests

_RESCHEDULED, _HARD_LIMIT, _AFTER_THE_JOB = (24, 25), 37, 100
_SOFT_LIMIT_SIGNALS = (10, 24)  # SIGUSR1 for s_rt, and SIGXCPU for s_cpu
_UNTIMED = "a rescheduled run has no times in accounting, so only the reporting file or a poll can bill it"


class Record(NamedTuple):
    job_id: str
    queue: str
    host: str
    owner: str
    name: str
    project: str
    submitted_at: int | None  # of this attempt: a requeue changes it
    started_at: int | None
    ended_at: int | None
    failed: int
    exit_status: int
    is_parallel: bool
    slots: int
    category: str | None  # the request, as options of qsub
    wall_seconds: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None
    max_vm_bytes: int | None


def facts_of(job_id: str, name: str, owner: str, project: str) -> JobFacts:
    array_job_id = job_id.partition(".")[0] if "." in job_id else None
    account = None if project in ("", "NONE") else project
    return JobFacts(array_job_id=array_job_id, name=name, user_name=owner, account=account)


def reports(record: Record, snapshot: Snapshot, *, dst_ambiguous: bool = False) -> Iterator[Observation]:
    if not (record.submitted_at or record.started_at or record.ended_at):
        yield Notice(_UNTIMED, record.job_id)
        return
    facts = facts_of(record.job_id, record.name, record.owner, record.project)
    facts.partition, facts.nodes = record.queue, (record.host,)
    facts.started_at, facts.ended_at = record.started_at, record.ended_at
    as_of = record.ended_at or record.started_at or record.submitted_at or 0
    report = JobReport(record.job_id, Rank.ACCOUNTING, as_of, facts, "FAILED", dst_ambiguous=dst_ambiguous)
    report.submitted_at = report.queued_at = record.submitted_at
    report.provisional = record.submitted_at is None
    asked = _requests(record.category or "")
    is_spread = record.is_parallel and record.slots > 1
    requests.apply(report, asked, {None if is_spread else record.host: record.slots}, snapshot)
    if record.category is None:
        facts.gpus = None
    if not (record.started_at or record.failed in _RESCHEDULED):
        report.allocation = None
    usage = Usage(record.max_rss_bytes or None, record.max_vm_bytes or None, record.cpu_seconds or None)
    report.usage = usage if usage != Usage() else None
    if record.failed in (_HARD_LIMIT, _AFTER_THE_JOB) and 128 < record.exit_status < 256:
        facts.signal = record.exit_status - 128
    elif record.started_at and not _was_forced_out(record):
        facts.exit_code = bounded(record.exit_status)
    report.state, report.native_state = _outcome(record, report, asked), f"failed {record.failed}"
    yield report


@lru_cache(maxsize=256)
def _requests(category: str) -> requests.Requests:
    lists = re.findall(r"(?:^| )-l (\S+)", category.partition("-soft")[0])
    return {
        name.lower(): value for each in lists for name, _, value in (item.partition("=") for item in each.split(","))
    }


def _was_forced_out(record: Record) -> bool:
    """After `qdel -f`, the master writes a record in which everything that the host would have reported is zero."""
    has_run = (record.ended_at or 0) > (record.started_at or inf) + 2
    return has_run and record.wall_seconds == 0 and not (record.failed or record.exit_status or record.max_rss_bytes)


def _outcome(record: Record, report: JobReport, asked: requests.Requests) -> str:
    if record.failed in _RESCHEDULED:
        return "REQUEUED"
    if _was_forced_out(record):
        return "CANCELLED"
    ran = (record.ended_at or 0) - (record.started_at or 0)
    if record.failed == _HARD_LIMIT:
        limits = (ran, "h_rt"), (record.cpu_seconds or 0, "h_cpu")
        if any(0 < (requests.seconds(asked.get(name)) or 0) <= used + 1 for used, name in limits):
            return "TIMEOUT"
        memory = requests.size(asked.get("h_vmem"))
        return "OUT_OF_MEMORY" if memory and (record.max_vm_bytes or 0) >= 0.9 * memory else "FAILED"
    if report.facts.signal in _SOFT_LIMIT_SIGNALS and 0 < (requests.seconds(asked.get("s_rt")) or 0) <= ran + 1:
        return "TIMEOUT"
    return "FAILED" if record.failed or record.exit_status else "COMPLETED"
