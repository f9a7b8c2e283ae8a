"""Turns an accounting record into a report, whether it is from a file or from qacct."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import inf
from typing import NamedTuple

from jobtide.model.observations import JobFacts, JobReport, Notice, Observation, Rank, Usage
from jobtide.parsing.format import Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.gridengine import drafts, requests, values
from jobtide.schedulers.gridengine.attempts import SLICE, TASK_DELAY
from jobtide.schedulers.gridengine.requests import Demand, Requests

# The values of `failed`. Those from 44 to 52 are Univa's and Altair's.
_BEFORE_THE_JOB, _RESCHEDULED, _HARD_LIMIT, _AFTER_THE_JOB = range(1, 12), (24, 25), 37, 100
_LIMITS = {44: "TIMEOUT", 45: "TIMEOUT", 46: "OUT_OF_MEMORY", 47: "OUT_OF_MEMORY", 52: "OUT_OF_MEMORY"}
_KNOWN_CODES = {*range(39), *_LIMITS, _AFTER_THE_JOB}
_NO_EXIT_YET = (-1, 2**32 - 1)
_SOFT_LIMIT_SIGNALS = (10, 24)  # SIGUSR1 for s_rt, and SIGXCPU for s_cpu
_DAEMONS = ("execd", "qmaster", "NONE", "")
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
    task: str | None  # of a parallel job; NONE for the job itself, and None if the source does not say
    reservation: str = "0"
    deleted_by: str = ""  # user@host


def facts_of(job_id: str, name: str, owner: str, project: str) -> JobFacts:
    array_job_id = job_id.partition(".")[0] if "." in job_id else None
    account = None if project in ("", "NONE") else project
    return JobFacts(array_job_id=array_job_id, name=name, user_name=owner, account=account)


def tasks_first(observations: Iterable[Observation]) -> Iterator[Observation]:
    """A job's record takes in those of its tasks that were read before it."""
    yield from sorted(observations, key=lambda each: not (isinstance(each, drafts.JobDraft) and each.task))


def reports(
    record: Record, snapshot: Snapshot, *, written_at: int | None = None, dst_ambiguous: bool = False
) -> Iterator[Observation]:
    """`written_at` is the time of a line of the reporting file. It stands for the end of a run that has none."""
    is_task = record.task not in (None, "NONE")
    if not (record.submitted_at or record.started_at or record.ended_at or written_at):
        if not is_task and record.failed not in _BEFORE_THE_JOB:
            yield Notice(_UNTIMED, record.job_id)
        return
    facts = facts_of(record.job_id, record.name, record.owner, record.project)
    facts.partition, facts.nodes = record.queue, (record.host,)
    facts.started_at, facts.ended_at = record.started_at, record.ended_at or written_at
    if record.reservation.isdecimal() and record.reservation != "0":
        facts.reservation = record.reservation
    as_of = facts.ended_at or record.started_at or record.submitted_at or 0
    report = JobReport(record.job_id, Rank.ACCOUNTING, as_of, facts, dst_ambiguous=dst_ambiguous)
    report.submitted_at = record.submitted_at
    usage = Usage(record.max_rss_bytes or None, record.max_vm_bytes or None, record.cpu_seconds or None)
    if record.slots == 1 and not is_task:  # ru_maxrss is only the largest process's
        usage.peak_memory_bytes = usage.max_rss_bytes
    report.usage = usage if usage != Usage() else None
    if written_at or record.exit_status in _NO_EXIT_YET:
        _recognise_slice(record, report)
    report.queued_at, report.provisional = report.submitted_at, report.submitted_at is None
    demand = _demand(record, snapshot)
    if record.exit_status in _NO_EXIT_YET and not record.failed:
        report.state, facts.ended_at = "RUNNING", None
    else:
        _describe_ending(record, report, demand)
        if not (written_at or report.rank == SLICE or record.is_parallel):  # those may state only a part
            report.stated_seconds = round(record.wall_seconds or 0) or None
    if written_at or record.is_parallel or report.rank == SLICE:
        draft = drafts.draft(report, demand)
        draft.task = record.task if is_task else None
        if record.task is None and record.slots > 1 and record.started_at:
            draft.may_be_task = True
            draft.may_be_clipped = record.started_at - (record.submitted_at or inf) <= TASK_DELAY
        yield draft
    elif not is_task:
        yield drafts.sized(report, demand)


def _recognise_slice(record: Record, report: JobReport) -> None:
    """At each midnight, the reporting file has a record of the run so far. The next one starts where that one ends."""
    start, end = record.started_at, record.ended_at
    if not (start and end):
        return
    true_start = round(end - (record.wall_seconds or 0))
    # Some versions add up the wall-clock times of a parallel job's tasks.
    is_possible = true_start >= (record.submitted_at or 0) - 60 or "." in record.job_id
    if true_start < start - 30 and is_possible:
        report.rank, report.facts.started_at = SLICE, true_start
    elif record.exit_status in _NO_EXIT_YET or (record.wall_seconds == 0 and end > start + 2):
        report.rank, report.may_be_clipped = SLICE, True
    # The submit time of a slice is that of the whole array, which the requeue of any task changes.
    if report.rank == SLICE and (record.submitted_at or 0) > min(start, true_start) + 2:
        report.submitted_at = None


def _demand(record: Record, snapshot: Snapshot) -> Demand:
    asked = None if record.category is None else _requests(record.category, snapshot.gpu_resource)
    is_spread = record.is_parallel and record.slots > 1
    has_run = bool(record.started_at or record.failed in _RESCHEDULED)
    slots_by_host = {} if is_spread else {record.host: record.slots}
    return Demand(asked, record.slots, snapshot.gpu_resource, has_run, slots_by_host, (record.host,), record.host)


@lru_cache(maxsize=256)
def _requests(category: str, gpu_resource: str | None) -> Requests:
    asked, scope, is_hard = [], "global", True
    for option, value in re.findall(r"(?:^| )-(scope|hard|soft|l)(?: ([^\s-]\S*))?(?= |$)", category):
        if option == "scope":
            scope, is_hard = value, True
        elif option != "l":
            is_hard = option == "hard"
        elif is_hard:
            pairs = re.findall(r"([^=,]+)=((?:[(\[][^)\]]*|[^,])*+)", value)
            asked += [(scope, name.lower(), text) for name, text in pairs]
    return requests.collect(asked, gpu_resource)


def _describe_ending(record: Record, report: JobReport, demand: Demand) -> None:
    facts = report.facts
    if record.failed in (_HARD_LIMIT, _AFTER_THE_JOB, *_LIMITS) and 128 < record.exit_status < 256:
        facts.signal = record.exit_status - 128
    elif record.started_at and not _was_forced_out(record) and record.exit_status not in _NO_EXIT_YET:
        facts.exit_code = bounded(record.exit_status)
    report.state, report.native_state = _outcome(record, facts, demand), f"failed {record.failed}"
    deleter = record.deleted_by.partition("@")[0]
    if report.state in ("FAILED", "CANCELLED") and deleter not in _DAEMONS:
        report.state, facts.ended_by = "CANCELLED", deleter
    if record.failed not in _KNOWN_CODES:
        report.notices += (f"the code `failed {record.failed}` is unknown, so such runs are FAILED",)


def _was_forced_out(record: Record) -> bool:
    """After `qdel -f`, the master writes a record in which everything that the host would have reported is zero."""
    has_run = (record.ended_at or 0) > (record.started_at or inf) + 2
    return has_run and record.wall_seconds == 0 and not (record.failed or record.exit_status or record.max_rss_bytes)


def _outcome(record: Record, facts: JobFacts, demand: Demand) -> str:
    is_turned_back = record.failed in _BEFORE_THE_JOB and not (record.submitted_at or record.started_at)
    if record.failed in _RESCHEDULED or is_turned_back:
        return "REQUEUED"
    if _was_forced_out(record):
        return "CANCELLED"
    if record.failed in _LIMITS:
        return _LIMITS[record.failed]
    ran = (facts.ended_at or 0) - (facts.started_at or 0)
    if record.failed == _HARD_LIMIT:
        limits = (ran, "h_rt"), (record.cpu_seconds or 0, "h_cpu")
        if any(0 < (values.seconds(demand.asked(name)) or 0) <= used + 1 for used, name in limits):
            return "TIMEOUT"
        memory = values.size(demand.asked("h_vmem"))
        return "OUT_OF_MEMORY" if memory and (record.max_vm_bytes or 0) >= 0.9 * memory else "FAILED"
    if facts.signal in _SOFT_LIMIT_SIGNALS and 0 < (values.seconds(demand.asked("s_rt")) or 0) <= ran + 1:
        return "TIMEOUT"
    return "FAILED" if record.failed or record.exit_status else "COMPLETED"
