"""Finds a report's attempt, for schedulers under which a rerun keeps the job's submit time.

Attempts are distinguished by start time. An attempt always keeps the run key of its first event.
"""

from msgspec.structs import replace

from jobtide.changes import by_submit_time
from jobtide.changes.attempt import Attempt
from jobtide.changes.by_submit_time import LOG_DELAY
from jobtide.model.observations import JobReport, Rank
from jobtide.model.states import ENDED, stage

LAG = 120  # seconds by which a scheduler's times may differ from its resource manager's
HOUR, DAY = 3600, 86400


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    job = _job(attempts, report)
    if not job:
        return None, report
    if report.facts.started_at:
        found = _by_start(job, report, report.facts.started_at)
    else:
        found = (_waiting if report.state == "PENDING" else _by_moment)(job, report)
    if found:
        _learn_submit_time(found, report)
        known, reported = found.facts.started_at, report.facts.started_at
        if report.dst_ambiguous and known and reported and abs(known - reported) == HOUR:
            report = replace(report, facts=replace(report.facts, started_at=known))
    return found, report


def begin(attempts: list[Attempt], report: JobReport, cluster: str) -> Attempt:
    """Creates an attempt. The run key of a rerun also contains the time at which it began."""
    new, job = by_submit_time.begin(attempts, report, cluster), _job(attempts, report)
    if not job and not report.facts.restarts:
        return new
    new.began_at = report.facts.started_at or int(report.as_of)
    new.run_key += f"@{new.began_at}"
    new.requeued = True
    for other in job:
        new.submitted_at = new.submitted_at or other.submitted_at
        other.began_at = other.facts.started_at or other.began_at
        if (other.began_at or 0) > new.began_at:
            other.requeued = True
    return new


def _job(attempts: list[Attempt], report: JobReport) -> list[Attempt]:
    return [attempt for attempt in attempts if not _reuses_id(attempt, report)]


def _reuses_id(attempt: Attempt, report: JobReport) -> bool:
    known, reported = attempt.submitted_at or 0, report.submitted_at or 0
    if not attempt.provisional and not report.provisional:
        return known != reported and not _is_shifted(attempt, report, known - reported)
    # An inexact submit time may be the time of a move to another queue, days later, but it is never after a run.
    facts = attempt.facts
    last = attempt.current.as_of if facts.ended_at is None else facts.ended_at
    began = reported or report.facts.started_at or report.as_of - DAY
    if _is_over(attempt.current) and began > last + LAG + HOUR * report.dst_ambiguous:
        return True
    ran, runs = facts.started_at, report.facts.started_at or report.facts.ended_at
    later = (attempt.began_at or 0) if _is_over(report) else known
    return bool(ran and reported > ran + DAY) or bool(runs and later > (report.facts.ended_at or runs) + DAY)


def _is_over(report: JobReport) -> bool:
    return stage(report.state) == ENDED and report.state != "REQUEUED" and not report.inferred


def _is_shifted(attempt: Attempt, report: JobReport, apart: int) -> bool:
    """Returns whether one local time was read as both halves of the hour that repeats when DST ends."""
    return (attempt.dst_ambiguous or report.dst_ambiguous) and abs(apart) == HOUR


def _by_start(job: list[Attempt], report: JobReport, start: int) -> Attempt | None:
    def distance(attempt: Attempt) -> int:
        return abs((attempt.facts.started_at or 0) - start)

    started = [attempt for attempt in job if attempt.facts.started_at]
    if same := min((attempt for attempt in started if _is_same_run(attempt, report)), key=distance, default=None):
        return same
    last = job[-1]
    is_latest = all((attempt.facts.started_at or 0) < start for attempt in started)
    waited_since = (last.began_at or 0) if last.requeued else 0
    return last if is_latest and not last.facts.started_at and waited_since <= start + LOG_DELAY else None


def _is_same_run(attempt: Attempt, report: JobReport) -> bool:
    known, reported = attempt.facts, report.facts
    assert known.started_at and reported.started_at
    apart = known.started_at - reported.started_at
    if apart == 0 or _is_shifted(attempt, report, apart):
        return True
    if _is_over(report) and _is_over(attempt.current) and report.submitted_at == attempt.submitted_at:
        return True  # a job ends once
    if (known.ended_at or reported.started_at + 1) <= reported.started_at:
        return False
    if (reported.ended_at or known.started_at + 1) <= known.started_at and report.state == "REQUEUED":
        return False
    exact = not report.indirect and any(held.facts.started_at and not held.indirect for held in attempt.reports)
    return abs(apart) <= (LOG_DELAY if exact else LAG)


def _waiting(job: list[Attempt], report: JobReport) -> Attempt | None:
    """A job that is pending after it has run is in its next attempt, unless the report is just out of date."""
    ran = [index for index, attempt in enumerate(job) if _ran_before(attempt, report)]
    if not ran:
        return job[0]
    if following := job[ran[-1] + 1 :]:
        return following[0]
    last = job[-1]
    saw_it_run = any(held.source_priority == report.source_priority and held.facts.started_at for held in last.reports)
    again = report.requeued or report.facts.restarts or (saw_it_run and report.rank == Rank.POLL)
    return None if again and not _is_over(last.current) else last


def _ran_before(attempt: Attempt, report: JobReport) -> bool:
    facts = attempt.facts
    if facts.restarts is not None and report.facts.restarts is not None:
        return facts.restarts < report.facts.restarts
    if attempt.current.state == "REQUEUED":
        return (facts.ended_at or 0) <= report.as_of
    return facts.started_at is not None and facts.started_at < report.as_of - LOG_DELAY


def _by_moment(job: list[Attempt], report: JobReport) -> Attempt:
    begun = [attempt for attempt in job if (attempt.began_at or 0) <= report.as_of]
    if report.state == "REQUEUED":
        begun = [attempt for attempt in begun if attempt.facts.started_at] or begun
    return begun[-1] if begun else job[0]


def _learn_submit_time(attempt: Attempt, report: JobReport) -> None:
    if report.submitted_at is None:
        return
    fixes_dst = not report.dst_ambiguous and _is_shifted(
        attempt, report, (attempt.submitted_at or 0) - report.submitted_at
    )
    if attempt.submitted_at is None or fixes_dst or (attempt.provisional and not report.provisional):
        attempt.submitted_at = report.submitted_at
        attempt.provisional &= report.provisional
        if not attempt.requeued:
            attempt.began_at = min(attempt.began_at or report.submitted_at, report.submitted_at)
