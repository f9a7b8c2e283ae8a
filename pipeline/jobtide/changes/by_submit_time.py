"""Finds a report's attempt, for schedulers that give a requeued job a new submit time.

An attempt is identified by its raw job id and its submit time. A report that lacks either is provisional, and is
matched by id and time.
"""

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.model.forgotten import are_different
from jobtide.model.observations import JobReport, Rank
from jobtide.model.states import CONTINUED, ENDED, stage

LOG_DELAY = 5  # seconds by which a log line may be later than what it reports
AFTERMATH = 120  # seconds after its end in which an attempt may still be mentioned


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    """Finds the attempt. A provisional one gets its final run key from the first non-provisional report."""
    if not attempts:
        return None, report
    if not report.provisional:
        firm = [attempt for attempt in attempts if not attempt.provisional]
        if same := next((attempt for attempt in firm if attempt.submitted_at == report.submitted_at), None):
            return same, report
        if same := next((attempt for attempt in firm if _is_shifted(attempt, report)), None):
            return same, _keeping_start(same, report)
    candidates = attempts if report.provisional else [attempt for attempt in attempts if attempt.provisional]
    found = next((attempt for attempt in candidates if _is_clipped_from(attempt, report)), None)
    found = found or (_by_submission if report.submitted_at else by_moment)(candidates, report)
    found = found or next((attempt for attempt in candidates if _is_later_part(attempt, report)), None)
    if found and not report.provisional:
        found.rename(run_key(cluster, report))
        found.job_id, found.provisional = report.job_id, False
        found.submitted_at = found.began_at = report.submitted_at
    elif found and found.submitted_at is None:
        found.submitted_at = report.submitted_at
        found.began_at = min(filter(None, (found.began_at, _began(report))), default=None)
    return found, report


def begin(attempts: list[Attempt], report: JobReport, cluster: str) -> Attempt:
    key = run_key(cluster, report)
    return Attempt(key, report.job_id, report.submitted_at, _began(report), report.provisional)


def run_key(cluster: str, report: JobReport) -> str:
    when = report.submitted_at or f"~{_began(report) or ''}"
    return f"{cluster}/{report.job_id}/{when}"


def continues(earlier: Attempt, later: Attempt) -> bool:
    """Returns whether `later` is the same job requeued or resized, and not a new job that reuses the id."""
    before, after = earlier.facts, later.facts
    if are_different(before.user_name, after.user_name):
        return False
    if earlier.current.state == "RESIZING":
        return True
    if after.het_job_id and after.het_job_id == before.het_job_id and not (before.started_at or before.ended_at):
        return True  # its start was undone, which counts as no restart
    if after.restarts is not None:
        return after.restarts > 0
    if later.requeued or earlier.state == "REQUEUED":
        return True
    if before.ended_at is None:
        return after.name is not None and after.name == before.name
    names = {before.name, after.name} - {None}
    return len(names) < 2 and (later.began_at or 0) - before.ended_at <= 3600


def _began(report: JobReport) -> int | None:
    return report.submitted_at or report.facts.started_at or report.facts.ended_at or report.state_at


def _is_shifted(attempt: Attempt, report: JobReport) -> bool:
    """Returns whether both have the same local submit time, read on opposite sides of a daylight-saving change."""
    apart = abs((attempt.submitted_at or 0) - (report.submitted_at or 0))
    counts = {attempt.facts.restarts, report.facts.restarts} - {None}
    return (attempt.dst_ambiguous or report.dst_ambiguous) and apart == 3600 and len(counts) < 2


def _keeping_start(attempt: Attempt, report: JobReport) -> JobReport:
    known, reported = attempt.facts.started_at, report.facts.started_at
    if known and reported and abs(known - reported) == 3600:
        return replace(report, facts=replace(report.facts, started_at=known))
    return report


def _by_submission(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    submitted_at = report.submitted_at or 0

    def distance(attempt: Attempt) -> int:
        return abs((attempt.submitted_at or 0) - submitted_at)

    def fits(attempt: Attempt) -> bool:
        # A requeued job waits for a while, so an attempt that had already started is the previous one.
        started_at = attempt.facts.started_at if report.requeued else None
        ran_at = report.facts.started_at or (report.facts.ended_at if report.state in CONTINUED else None)
        is_before = started_at is not None and started_at <= submitted_at
        is_after = attempt.requeued and ran_at is not None and submitted_at < (attempt.submitted_at or 0) >= ran_at
        return distance(attempt) <= LOG_DELAY and not is_before and not is_after

    return min(filter(fits, attempts), key=distance, default=None)


def by_moment(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    moment = _began(report)
    earlier = [attempt for attempt in attempts if moment is None or (attempt.began_at or 0) <= moment]
    if not earlier or moment is None:
        return earlier[-1] if earlier else None
    facts, started_at = earlier[-1].facts, report.facts.started_at
    if started_at and facts.started_at and started_at > facts.started_at + LOG_DELAY:
        return None
    over = facts.ended_at and stage(earlier[-1].current.state) == ENDED
    start_delay = 1 if report.rank == Rank.LOG else 0  # a start may be logged in the next second
    is_later = moment > (facts.ended_at or 0) + (start_delay if started_at else AFTERMATH)
    return None if over and is_later else earlier[-1]


def _is_later_part(attempt: Attempt, report: JobReport) -> bool:
    """Returns whether the report describes the earlier part of an attempt whose beginning was missed."""
    if attempt.submitted_at is not None or attempt.began_at is None:
        return attempt.submitted_at is None
    if report.submitted_at is None and attempt.facts.started_at and report.facts.started_at:
        return abs(attempt.facts.started_at - report.facts.started_at) <= LOG_DELAY
    start_delay = 1 if attempt.current.rank == Rank.LOG else 0
    slack = start_delay if attempt.facts.started_at else AFTERMATH
    ended_at = report.facts.ended_at
    return (_began(report) or 0) <= attempt.began_at and (ended_at is None or attempt.began_at <= ended_at + slack)


def _is_clipped_from(attempt: Attempt, report: JobReport) -> bool:
    """Returns whether two records are parts of one run, where one of them lacks the submit time that would tell."""
    current, known, reported = attempt.current, attempt.facts, report.facts
    if not (report.may_be_clipped or current.may_be_clipped) or (attempt.submitted_at and report.submitted_at):
        return False
    if not (known.started_at and reported.started_at):
        return False
    ends = (known.ended_at or attempt.seen_at, reported.ended_at or report.as_of)
    overlap = min(ends) - max(known.started_at, reported.started_at)
    first, second = (current, report) if known.started_at < reported.started_at else (report, current)
    is_one_run = first.state in ("RUNNING", second.state) and first.state not in CONTINUED
    return overlap > LOG_DELAY or (overlap >= -1 and is_one_run)
