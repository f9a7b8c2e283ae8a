"""Which attempt a report is about.

An attempt is a raw job id and a submit time. A report that lacks either is provisional, and attaches by id and
time. The view `run_aliases` does the same for attempts that the state no longer holds.
"""

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.changes.states import ENDED, stage
from jobtide.reading.observations import JobReport, Rank

LOG_DELAY = 5  # seconds by which a log line may trail what it reports
AFTERMATH = 120  # seconds after its end in which an attempt may still be mentioned


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    """The attempt, now under the better of the two identities, and the report as it applies to it."""
    if not attempts:
        return None, report
    if report.rank == Rank.LOG and report.facts.ended_at and report.state != "CANCELLED":
        # Only an attempt that ran can end so. After a requeue, the log still tells of the one before.
        ran = [attempt for attempt in attempts if not _awaits_restart(attempt, report.facts.ended_at)]
        if len(ran) < len(attempts) and report.facts.signal and _by_moment(attempts, report) not in ran:
            return None, replace(report, state=None)  # the script, killed for the requeue
        attempts = ran
    if report.rank > Rank.POLL and any(_is_resized_into(attempt, report) for attempt in attempts):
        report = replace(report, submitted_at=report.facts.started_at)
    if not report.provisional:
        firm = [attempt for attempt in attempts if not attempt.provisional]
        if same := next((attempt for attempt in firm if attempt.submitted_at == report.submitted_at), None):
            return same, report
        if same := next((attempt for attempt in firm if _is_shifted(attempt, report)), None):
            return same, _keeping_start(same, report)
    candidates = attempts if report.provisional else [attempt for attempt in attempts if attempt.provisional]
    found = (_by_submission if report.submitted_at else _by_moment)(candidates, report)
    found = found or next((attempt for attempt in candidates if _is_later_part(attempt, report)), None)
    if found and not report.provisional:
        found.run_key, found.job_id, found.provisional = run_key(cluster, report), report.job_id, False
        found.submitted_at = found.began_at = report.submitted_at
    elif found and found.submitted_at is None:
        found.submitted_at = report.submitted_at
        found.began_at = min(filter(None, (found.began_at, _began(report))), default=None)
    return found, report


def begin(report: JobReport, cluster: str) -> Attempt:
    key = run_key(cluster, report)
    return Attempt(key, report.job_id, report.submitted_at, _began(report), report.provisional, has_later_columns=True)


def run_key(cluster: str, report: JobReport) -> str:
    when = report.submitted_at or f"~{_began(report) or ''}"
    return f"{cluster}/{report.job_id}/{when}"


def continues(earlier: Attempt, later: Attempt) -> bool:
    """Whether `later` is the same job requeued, and not another that reuses the id."""
    before, after = earlier.facts, later.facts
    if before.user_name and after.user_name and before.user_name != after.user_name:
        return False
    if after.restarts is not None:
        return after.restarts > 0
    if later.requeued or earlier.state == "REQUEUED":
        return True
    soon = before.ended_at is None or (later.began_at or 0) - before.ended_at <= 3600
    return soon and after.name is not None and after.name == before.name


def _began(report: JobReport) -> int | None:
    return report.submitted_at or report.facts.started_at or report.facts.ended_at or report.state_at


def _awaits_restart(attempt: Attempt, at: int) -> bool:
    facts = attempt.facts
    # With no start logged, as under backfill in Slurm 26.05, an ending long after the requeue is this attempt's own.
    waits = facts.started_at > at if facts.started_at else at <= (attempt.began_at or at) + AFTERMATH
    return bool(attempt.requeued or facts.restarts or attempt.number) and waits


def _is_resized_into(attempt: Attempt, report: JobReport) -> bool:
    """Accounting closes a record when a job is resized, and dates the next from then; jobcomp keeps the old date."""
    resized = attempt.state == "RESIZING" and attempt.submitted_at == report.submitted_at
    return resized and report.state != "RESIZING" and report.facts.started_at == attempt.facts.ended_at


def _is_shifted(attempt: Attempt, report: JobReport) -> bool:
    """The same submit time, read on the other side of a daylight-saving change."""
    apart = abs((attempt.submitted_at or 0) - (report.submitted_at or 0))
    counts = {attempt.facts.restarts, report.facts.restarts} - {None}
    return (attempt.shifty or report.shifty) and apart == 3600 and len(counts) < 2


def _keeping_start(attempt: Attempt, report: JobReport) -> JobReport:
    known, told = attempt.facts.started_at, report.facts.started_at
    if known and told and abs(known - told) == 3600:
        return replace(report, facts=replace(report.facts, started_at=known))
    return report


def _by_submission(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    submitted_at = report.submitted_at or 0

    def distance(attempt: Attempt) -> int:
        return abs((attempt.submitted_at or 0) - submitted_at)

    def fits(attempt: Attempt) -> bool:
        # A requeued job waits for a while: an attempt that had started by then is the one before.
        started_at = attempt.facts.started_at if report.requeued else None
        ended_at = report.facts.ended_at if attempt.requeued and report.state == "REQUEUED" else None
        is_before = started_at is not None and started_at <= submitted_at
        is_after = ended_at is not None and submitted_at < (attempt.submitted_at or 0) >= ended_at
        return distance(attempt) <= LOG_DELAY and not is_before and not is_after

    return min(filter(fits, attempts), key=distance, default=None)


def _by_moment(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    moment = _began(report)
    earlier = [attempt for attempt in attempts if moment is None or (attempt.began_at or 0) <= moment]
    if not earlier or moment is None:
        return earlier[-1] if earlier else None
    facts, started_at = earlier[-1].facts, report.facts.started_at
    if started_at and facts.started_at and started_at > facts.started_at + LOG_DELAY:
        return None
    over = facts.ended_at and stage(earlier[-1].current.state) == ENDED
    return None if over and moment > (facts.ended_at or 0) + (0 if started_at else AFTERMATH) else earlier[-1]


def _is_later_part(attempt: Attempt, report: JobReport) -> bool:
    """Whether an attempt whose beginning was missed is the one that the report knows from earlier on."""
    if attempt.submitted_at is not None or attempt.began_at is None:
        return attempt.submitted_at is None
    if report.submitted_at is None and attempt.facts.started_at and report.facts.started_at:
        return abs(attempt.facts.started_at - report.facts.started_at) <= LOG_DELAY
    slack = 0 if attempt.facts.started_at else AFTERMATH
    ended_at = report.facts.ended_at
    return (_began(report) or 0) <= attempt.began_at and (ended_at is None or attempt.began_at <= ended_at + slack)
