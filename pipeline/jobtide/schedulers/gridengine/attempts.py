"""How Grid Engine's sources complete one another."""

from msgspec.structs import replace

from jobtide.changes import by_period
from jobtide.changes.attempt import Attempt
from jobtide.changes.by_submit_time import LOG_DELAY
from jobtide.model.forgotten import are_different
from jobtide.model.observations import JobReport, Rank
from jobtide.model.states import ACTIVE, stage
from jobtide.schedulers.gridengine import suspension

IN_ERROR = "Error"  # the reason of a job that waits in the state Eqw
SLICE = Rank.COMPLETION_LOG  # of the records into which the reporting file cuts a run at each midnight
SLACK = 2  # seconds by which the clocks of hosts may differ
TASK_DELAY = 60  # seconds that a job or a task of a parallel one may take to start, or a task to end after its job
_FINAL_CODES = ("failed 0", "failed 37", "failed 100")  # no other run follows these


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    if report.state is None:
        return _counted_late(attempts, report), report
    report = replace(report, facts=replace(report.facts))
    if report.reason == IN_ERROR and attempts and stage(attempts[-1].current.state) >= ACTIVE:
        # The run has failed, and no other follows unless someone clears the error.
        report = replace(report, state="FAILED", queued_at=None, submitted_at=None, provisional=True)
    if report.rank > Rank.POLL and len(attempts) > 1 and _outlived_requeue(attempts[-2], attempts[-1], report):
        report.facts.started_at, report.may_be_clipped = attempts[-1].facts.started_at, False
    elif report.rank == SLICE:
        _join_slice(attempts, report)
    elif report.rank == Rank.ACCOUNTING and attempts and (run := _latest_run_by(attempts, report)):
        if _is_task_of(run, report):
            return None, replace(report, state=None, notices=())
        _take_over_from_task(run, report)
    report.may_be_clipped = False  # the parsers use it to say that the record may be a slice or a task
    found, report = by_period.locate(attempts, report, cluster)
    if found:
        everything = [*found.reports, report]
        for held in found.reports if stage(report.state) >= ACTIVE else ():
            held.state = "FAILED" if held.reason == IN_ERROR else held.state
        _keep_all_hosts(everything)
        _recognise_deletion(everything)
        _keep_suspension(everything)
    suspension.add_up(found.reports if found else [], report)
    return found, report


def _counted_late(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    """Finds the attempt that took in an earlier report, whose GPUs could not be counted then."""
    holders = (each for each in attempts for held in each.reports if held.rank == report.rank)
    return next((each for each in holders if _as_of(each, report.rank) >= report.as_of), None)


def _as_of(attempt: Attempt, rank: Rank) -> float:
    return max(held.as_of for held in attempt.reports if held.rank == rank)


def _outlived_requeue(first: Attempt, second: Attempt, report: JobReport) -> bool:
    """A job that is sent back to its host before it has died there runs on. One record then covers both attempts."""
    start, end = report.facts.started_at, report.facts.ended_at
    began, began_again = first.facts.started_at, second.facts.started_at
    if not (start and end and began and began_again) or report.state == "REQUEUED":
        return False
    is_same_end = abs((second.facts.ended_at or end) - end) <= LOG_DELAY
    covers_both = abs(began - start) <= SLACK and start + SLACK < began_again <= end
    return first.state == "REQUEUED" and covers_both and is_same_end


def _join_slice(attempts: list[Attempt], report: JobReport) -> None:
    """Gives a slice and its run the same start. A slice does not say whether the job is suspended."""
    start = report.facts.started_at
    run = next((each for each in reversed(attempts) if _includes(each, report)), None)
    if not (run and start):
        return
    known = run.facts.started_at or start
    if report.may_be_clipped and known <= start:
        report.facts.started_at = start = known
    for held in run.reports:
        if held.rank == SLICE:
            held.facts.started_at = start
    if report.state == "RUNNING" and run.current.state == "SUSPENDED":
        report.state = "SUSPENDED"


def _includes(attempt: Attempt, report: JobReport) -> bool:
    facts, start = attempt.facts, report.facts.started_at
    if not (start and facts.started_at) or facts.started_at >= report.as_of:
        return False
    if are_different(facts.user_name, report.facts.user_name):
        return False
    if facts.ended_at:
        return facts.ended_at > start + SLACK or abs(facts.ended_at - report.as_of) <= SLACK
    was_requeued_since = (report.queued_at or 0) > facts.started_at + SLACK
    return attempt.active_at >= start - SLACK or not (was_requeued_since or attempt.superseded)


def _latest_run_by(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    own = (each for each in reversed(attempts) if not are_different(each.facts.user_name, report.facts.user_name))
    begun = (each for each in own if 0 < (each.facts.started_at or 0) <= report.as_of)
    return next(begun, None) if report.facts.started_at else None


def _is_task_of(run: Attempt, report: JobReport) -> bool:
    """Old versions of qacct print a parallel job's tasks as if each were a run, submitted just before it started."""
    first, last, start = run.facts.started_at or 0, run.facts.ended_at, report.facts.started_at or 0
    if not report.may_be_clipped or start < first or (last and (last <= start or last + TASK_DELAY < report.as_of)):
        return False
    is_shorter = run.current.rank == Rank.ACCOUNTING and (first < start or report.as_of < (last or 0))
    return is_shorter or first < (report.submitted_at or start) - SLACK


def _take_over_from_task(run: Attempt, report: JobReport) -> None:
    """If a task's record was taken for the run, the job's own record replaces it, and another task's extends it."""
    held, start = run.current, report.facts.started_at or 0
    first, last = held.facts.started_at, held.facts.ended_at
    if held.rank != Rank.ACCOUNTING or not (first and last and (held.facts.cpus or 0) > 1):
        return
    if first - (held.queued_at or first) > TASK_DELAY or (first, last, held.queued_at) == (
        start,
        report.as_of,
        report.queued_at,
    ):
        return
    is_next_task = report.may_be_clipped and held.native_state in _FINAL_CODES and start < last + by_period.DAY
    if is_next_task or (start <= first and report.as_of + TASK_DELAY >= last):
        report.facts.started_at = min(start, first)
        run.reports[run.reports.index(held)] = replace(report, usage=None, allocation=None, may_be_clipped=False)
        if report.submitted_at and report.submitted_at < (run.submitted_at or 0):
            run.provisional = True  # its submit time was the task's


def _keep_all_hosts(reports: list[JobReport]) -> None:
    """Most sources name only the first host of a parallel job."""
    hosts = max((report.facts.nodes or () for report in reports), key=len)
    for report in reports:
        if report.facts.nodes and set(report.facts.nodes) < set(hosts):
            report.facts.nodes = hosts


def _keep_suspension(reports: list[JobReport]) -> None:
    """A job may be suspended on the way to its host. The log of its arrival does not resume it."""
    for poll in (each for each in reports if each.rank == Rank.POLL and each.state == "SUSPENDED"):
        for report in reports:
            if report.rank == Rank.LOG and report.state == "RUNNING" and report.state_at is None:
                report.as_of = min(report.as_of, poll.as_of - 0.5)


def _recognise_deletion(reports: list[JobReport]) -> None:
    """Accounting has only the signal that killed a job. The reporting file says whether someone deleted it."""
    if any(report.state == "CANCELLED" for report in reports):
        for report in reports:
            if report.rank > Rank.POLL and report.state == "FAILED" and report.facts.signal:
                report.state = "CANCELLED"
