"""Slurm's exceptions to finding an attempt by its submit time: requeues in the log, and runaway jobs."""

from msgspec.structs import replace

from jobtide.changes import by_submit_time
from jobtide.changes.attempt import Attempt
from jobtide.changes.by_submit_time import AFTERMATH, by_moment
from jobtide.model.observations import JobReport, Rank
from jobtide.model.states import STARTED
from jobtide.schedulers.slurm import kept_submit
from jobtide.schedulers.slurm.job import STARTS_AT_SUBMIT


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
    if other := kept_submit.other_run(attempts, report):
        if report.state == "CONFIGURING":
            return None, replace(report, state=None)  # its start is not the run's yet, so nothing would identify it
        start = report.facts.started_at or 0
        if start < (other.facts.started_at or 0):
            other.began_at = report.facts.ended_at or other.facts.started_at
        attempts = [each for each in attempts if each.provisional and not kept_submit.is_apart(each, start)]
        report = replace(report, submitted_at=None, provisional=True)
    found, report = by_submit_time.locate(attempts, report, cluster)
    if found and found.current.state == "RESIZING" and kept_submit.awaits_rerun(found, report):
        found = attempts[-1] if attempts[-1].submitted_at == attempts[-1].facts.started_at else None
        report = report if found else replace(report, state=None)
    if found and found.facts.started_at:
        report = kept_submit.without_later_wait(found, kept_submit.as_requeue(found, report))
    is_open_record = report.rank == Rank.ACCOUNTING and report.state in (*STARTED, "PENDING")
    if found and is_open_record and any(held.rank == Rank.POLL for held in found.reports):
        # Accounting shows a job whose end it has missed as running for ever, so polls decide how long it runs.
        report = replace(report, as_of=report.facts.started_at or report.submitted_at or report.as_of)
    return found, report


def _is_requeued_since(attempt: Attempt, start: int) -> bool:
    """A run may start and be requeued in one second. The rerun then has that second as its submit time."""
    is_rerun = attempt.requeued or attempt.facts.restarts or attempt.number
    is_logged = any(held.rank == Rank.LOG and held.submitted_at == start for held in attempt.reports)  # before this
    return bool(is_rerun) and attempt.submitted_at == start != attempt.facts.started_at and not is_logged


def _awaits_restart(attempt: Attempt, at: int) -> bool:
    facts = attempt.facts
    # If no start was logged, as with backfill in Slurm 26.05, an ending long after the requeue is this attempt's.
    waits = facts.started_at > at if facts.started_at else at <= (attempt.began_at or at) + AFTERMATH
    return bool(attempt.requeued or facts.restarts or attempt.number) and waits
