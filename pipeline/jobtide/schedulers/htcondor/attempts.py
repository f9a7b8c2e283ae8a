"""How HTCondor's sources complete one another."""

from msgspec.structs import replace

from jobtide.changes import by_period
from jobtide.changes.attempt import Attempt
from jobtide.model.observations import Allocation, Detail, JobReport, Rank, Share
from jobtide.model.states import ACTIVE, ENDED, stage
from jobtide.schedulers.htcondor import claims, missing_runs

_NO_TOTAL = (
    "the history has only a job's last run, and without JobStartDate and RemoteWallClockTime its earlier runs are not"
    " billed: they are in the epoch history and the event log"
)


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    if missing_runs.is_estimate(report):
        return missing_runs.locate(attempts, report, cluster)
    if not attempts and _is_release_of_further_proc(report):
        return None, replace(report, state=None)
    possible, report = missing_runs.candidates(attempts, report)
    found, report = by_period.locate(possible, _paired(possible, report), cluster)
    if report.rank == Rank.ACCOUNTING and not report.totals and report.facts.cpus != 0:
        runs = sum(attempt.facts.started_at is not None for attempt in attempts if attempt is not found)
        if runs < (report.facts.restarts or 0) - (not report.facts.started_at):
            report = replace(report, notices=(*report.notices, _NO_TOTAL))
    missing_runs.make_way(attempts, found, report)
    if report.totals:
        _drop_misplaced_log(attempts, report)
    if found:
        report = _with_models(found, _with_one_size(found, _with_all_suspensions(found, report)))
    return found, report


def _is_release_of_further_proc(report: JobReport) -> bool:
    """The log has this for each proc of a parallel job, but the submission and the end of only the first."""
    is_release = report.rank == Rank.LOG and report.state == "PENDING" and not (report.submitted_at or report.reason)
    return is_release and not report.job_id.endswith(".0")


def _logged(attempt: Attempt) -> JobReport | None:
    return next((held for held in attempt.reports if held.rank == Rank.LOG), None)


def _paired(attempts: list[Attempt], report: JobReport) -> JobReport:
    """An ad's run begins with its claim, and the log's only once the input is there, which may be just before its end.

    So a logged start within an ad's run is given that run's number, whichever of the two is read first.
    """
    start, end, number = report.facts.started_at, report.facts.ended_at, report.facts.restarts
    if start is None:
        return report
    if report.rank == Rank.LOG:
        begun = [each for each in attempts if (each.facts.started_at or start + 1) <= start]
        if number is None and begun and _logged_start(begun[-1]) is None and start <= (begun[-1].facts.ended_at or 0):
            return replace(report, facts=replace(report.facts, restarts=begun[-1].facts.restarts))
    elif end and number is not None and not any(each.facts.restarts == number for each in attempts):
        for logged in (_logged(each) for each in attempts if each.facts.restarts is None):
            if logged and start <= (logged.facts.started_at or 0) <= (logged.facts.ended_at or end + 3) <= end + 2:
                logged.facts.restarts = number
                break
    return report


def _drop_misplaced_log(attempts: list[Attempt], report: JobReport) -> None:
    """A run that a poll left open takes the next logged start for its own, until a later run turns out to have it."""
    start, number = report.facts.started_at, report.facts.restarts
    for attempt in attempts if start and number else ():
        ads = [held for held in attempt.reports if held.rank != Rank.LOG and not missing_runs.is_estimate(held)]
        is_open = any(held.facts.started_at for held in ads) and not any(held.facts.ended_at for held in ads)
        if is_open and (attempt.facts.restarts or 0) < (number or 0) and (_logged_start(attempt) or 0) >= (start or 0):
            attempt.reports = ads


def _logged_start(attempt: Attempt) -> int | None:
    logged = _logged(attempt)
    return logged.facts.started_at if logged else None


def _with_all_suspensions(attempt: Attempt, report: JobReport) -> JobReport:
    """Of a suspension that lasts until the run is stopped, the log has only the beginning, and the history nothing."""
    logged, end, seconds = _logged(attempt), report.facts.ended_at, report.facts.suspended_seconds
    if report.rank == Rank.LOG and end and logged and logged.state == "SUSPENDED" and logged.state_at:
        seconds = (logged.facts.suspended_seconds or 0) + max(end - logged.state_at, 0)
    if seconds is None:
        return report
    records = (held.facts for held in attempt.reports if not missing_runs.is_estimate(held))
    stated = [facts for facts in records if facts.ended_at and facts.suspended_seconds]
    seconds = max([seconds, *(facts.suspended_seconds or 0 for facts in stated)])
    for facts in stated:
        facts.suspended_seconds = seconds
    return replace(report, facts=replace(report.facts, suspended_seconds=seconds))


def _with_one_size(attempt: Attempt, report: JobReport) -> JobReport:
    """The log of a start describes each slot of the run. An ad, or the table at a run's end, describes only one."""
    logged, is_logged = _logged(attempt), report.rank == Rank.LOG
    if report.facts.cpus is None:
        return _as_requested(attempt, report) if claims.UNKNOWN_PROCS in report.notices else report
    if is_logged and stage(report.state) == ENDED:
        if logged and logged.facts.cpus is not None:
            facts = replace(report.facts, cpus=None, memory_bytes=None, gpus=None)
            return replace(report, facts=facts, allocation=None)
        nodes, held = attempt.facts.nodes or (), report.allocation
        if held and len(nodes) == 1:
            held = replace(held, shares=tuple(replace(share, node=nodes[0]) for share in held.shares))
        # Ads have the same GPUs, and know their machine.
        return replace(report, allocation=None if attempt.allocation and attempt.allocation.shares[0].node else held)
    if is_logged:
        attempt.reports = [
            _sized_as(report, held) if stage(held.state) >= ACTIVE and held.facts.cpus is not None else held
            for held in attempt.reports
        ]
    elif logged and logged.facts.started_at and logged.facts.cpus is not None and report.facts.started_at:
        return _sized_as(logged, report)
    return report


def _as_requested(attempt: Attempt, report: JobReport) -> JobReport:
    """A parallel job of several procs may have been polled only while it waited."""
    known = attempt.facts
    if known.cpus is None:
        return report
    is_unallocated = report.facts.started_at and not attempt.allocation
    held = Allocation(Detail.TOTAL, (Share("gpu", None, known.gpus),)) if known.gpus and is_unallocated else None
    notices = tuple(each for each in report.notices if each != claims.UNKNOWN_PROCS)
    return replace(report, allocation=held, notices=notices)


def _sized_as(logged: JobReport, report: JobReport) -> JobReport:
    size, own = logged.facts, report.facts
    if (size.cpus, size.gpus) == (own.cpus, own.gpus) or own.cpus == 0:  # only an ad is sure that a job has no slot
        return report
    facts = replace(own, cpus=size.cpus, gpus=size.gpus, memory_bytes=size.memory_bytes or own.memory_bytes)
    return replace(report, facts=facts, allocation=report.allocation if size.gpus == own.gpus else None)


def _with_models(attempt: Attempt, report: JobReport) -> JobReport:
    """Only the event log has the model of a GPU."""
    held, new = attempt.allocation, report.allocation
    if held and new and _ids(held) == _ids(new):
        if held.shares[0].type:
            return replace(report, allocation=None)
        if new.shares[0].type:
            attempt.reset_allocation()
    return report


def _ids(allocation: Allocation) -> set[str]:
    return {name for share in allocation.shares for name in share.ids or ()}
