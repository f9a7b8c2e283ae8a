"""Slurm's exceptions to finding an attempt by its submit time: requeues in the log, and runaway jobs."""

from math import inf

from msgspec.structs import replace

from jobtide.changes import by_submit_time
from jobtide.changes.attempt import Attempt
from jobtide.changes.by_submit_time import AFTERMATH, LOG_DELAY, by_moment
from jobtide.model.observations import JobFacts, JobReport, Rank
from jobtide.model.states import CONTINUED, STARTED
from jobtide.schedulers.slurm.job import STARTS_AT_SUBMIT, outlasts_script


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    if report.rank == Rank.LOG and report.facts.ended_at and report.state != "CANCELLED":
        # Only an attempt that ran can end this way. After a requeue, the log still reports on the previous one.
        ran = [attempt for attempt in attempts if not _awaits_restart(attempt, report.facts.ended_at)]
        if len(ran) < len(attempts) and report.facts.signal and by_moment(attempts, report) not in ran:
            return None, replace(report, state=None)  # this is the script being killed for the requeue
        attempts = ran
    elif report.rank == Rank.LOG and report.facts.started_at and not report.submitted_at:
        attempts = [attempt for attempt in attempts if not _is_requeued_since(attempt, report.facts.started_at)]
    if report.notices and any(each.state == "RESIZING" for each in attempts):
        report = replace(report, notices=tuple(each for each in report.notices if each != STARTS_AT_SUBMIT))
    if other := _other_run_under_its_key(attempts, report):
        start = report.facts.started_at or 0
        if start < (other.facts.started_at or 0):
            other.began_at = report.facts.ended_at or other.facts.started_at
        attempts = [each for each in attempts if each.provisional and not _is_apart(each, start)]
        report = replace(report, submitted_at=None, provisional=True)
    found, report = by_submit_time.locate(attempts, report, cluster)
    if found and found.current.state == "RESIZING" and _awaits_rerun(found, report):
        found = attempts[-1] if attempts[-1].submitted_at == attempts[-1].facts.started_at else None
        report = report if found else replace(report, state=None)
    if found and found.facts.started_at:
        report = _without_later_wait(found, _as_requeue(found, report))
    is_open_record = report.rank == Rank.ACCOUNTING and report.state in (*STARTED, "PENDING")
    if found and is_open_record and any(held.rank == Rank.POLL for held in found.reports):
        # Accounting shows a job whose end it has missed as running for ever, so polls decide how long it runs.
        report = replace(report, as_of=report.facts.started_at or report.submitted_at or report.as_of)
    return found, report


def _other_run_under_its_key(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    """22.05 sometimes lets a job run again under its old submit time. The run that is read second stays provisional."""
    if report.provisional or not report.facts.started_at or any(each.state == "RESIZING" for each in attempts):
        return None
    known = (each for each in attempts if each.submitted_at == report.submitted_at)
    start = report.facts.started_at
    runs = (each for each in known if _is_apart(each, start))
    if any(each.provisional and each.facts.started_at == start for each in attempts):
        return next(runs, None)
    return next((each for each in runs if _precedes(each.current, report) or _precedes(report, each.current)), None)


def _is_apart(run: Attempt, start: int) -> bool:
    began = run.facts.started_at or start
    is_exact = any(held.rank > Rank.LOG and held.facts.started_at for held in run.reports)
    return abs(began - start) > (0 if is_exact else LOG_DELAY) and not began < start < (run.facts.ended_at or 0)


def _precedes(first: JobReport, second: JobReport) -> bool:
    start, end, restarts = first.facts.started_at, first.facts.ended_at, first.facts.restarts
    if not (start and second.facts.started_at and start < second.facts.started_at):
        return False
    is_recounted = restarts is not None and restarts < (second.facts.restarts or 0)
    has_waited_since = first.state == "RUNNING" and first.as_of < (second.facts.eligible_at or 0)
    return is_recounted or has_waited_since or (first.state in CONTINUED and (end or inf) <= second.facts.started_at)


def _awaits_rerun(run: Attempt, report: JobReport) -> bool:
    """22.05 sometimes leaves a requeued job with the submit time of the run that has ended."""
    is_waiting = report.rank == Rank.POLL and report.state == "PENDING"
    return is_waiting and run.facts.restarts is not None and (report.facts.restarts or 0) > run.facts.restarts


def _as_requeue(run: Attempt, report: JobReport) -> JobReport:
    if not _awaits_rerun(run, report):
        return report
    ended_at = run.facts.ended_at or max(int(run.active_at), run.facts.started_at or 0)
    return replace(report, state="REQUEUED", reason=None, facts=JobFacts(ended_at=ended_at))


def _without_later_wait(run: Attempt, report: JobReport) -> JobReport:
    """If it is then cancelled, that record has no start or the run's, and an end long after the run's."""
    reports = [*run.reports, report]
    ends = [each.facts.ended_at for each in reports if each.facts.started_at or each.state in CONTINUED]
    was_requeued = any(each.state == "REQUEUED" and each.rank == Rank.COMPLETION_LOG for each in reports)
    if ran_until := min(filter(None, ends), default=None):
        for place, each in enumerate(reports):
            is_later = was_requeued or not each.facts.started_at
            has_waited = each.state == "CANCELLED" and each.rank >= Rank.POLL and is_later
            if has_waited and outlasts_script(each.facts.ended_at, ran_until):
                reports[place] = replace(each, facts=replace(each.facts, ended_at=ran_until, nodes=None))
    *run.reports, report = reports
    return report


def _is_requeued_since(attempt: Attempt, start: int) -> bool:
    """A run may start and be requeued in one second. The rerun then has that second as its submit time."""
    is_rerun = attempt.requeued or attempt.facts.restarts or attempt.number
    is_first_submission = any(
        held.rank == Rank.LOG and held.submitted_at == start and not held.requeued for held in attempt.reports
    )
    return bool(is_rerun) and attempt.submitted_at == start != attempt.facts.started_at and not is_first_submission


def _awaits_restart(attempt: Attempt, at: int) -> bool:
    facts = attempt.facts
    # If no start was logged, as with backfill in Slurm 26.05, an ending long after the requeue is this attempt's.
    waits = facts.started_at > at if facts.started_at else at <= (attempt.began_at or at) + AFTERMATH
    return bool(attempt.requeued or facts.restarts or attempt.number) and waits
