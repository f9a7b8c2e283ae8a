"""Finds a report's attempt by the period that it falls into. The attempts of a job follow one another in time.

This rule is for schedulers whose sources each know only a part: a count of restarts, a start, or just a moment. An
attempt has a provisional run key until a source gives its exact submit time, and then names that key as its former one.
"""

from math import inf

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.changes.by_submit_time import LOG_DELAY
from jobtide.model.forgotten import are_different
from jobtide.model.observations import JobReport, Rank
from jobtide.model.states import ACTIVE, ENDED, stage

MINUTE, HOUR, DAY = 60, 3600, 86400


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    job = _job(attempts, report)
    found = _find(job, report)
    if not found and report.facts.started_at:
        found, report = _across_dst(job, report)
    if not found:
        return None, report if _can_begin(job, report) else replace(report, state=None, notices=())
    if _is_late_news(found, report):
        return None, replace(report, state=None, notices=())
    if report.submitted_at and (found.submitted_at is None or (found.provisional and not report.provisional)):
        found.submitted_at = report.submitted_at
    if found.provisional and not report.provisional:
        found.provisional = False
        found.rename(_run_key(cluster, report, found.began_at, attempts, is_rerun=found.requeued))
    found.began_at = min(filter(None, (found.began_at, report.facts.started_at)), default=None)
    _share_submit_time(job, found, report)
    return found, report


def begin(attempts: list[Attempt], report: JobReport, cluster: str) -> Attempt:
    job, facts, moment = _job(attempts, report), report.facts, _moment(report)
    later = [each for each in job if _is_after(each, report)]
    previous = next((each for each in reversed(job) if each not in later), None)
    is_rerun = bool(previous or facts.restarts or report.requeued)
    began_at = report.queued_at or (_requeued_at(previous, report) if is_rerun else report.submitted_at)
    began_at = max(min(began_at or moment, moment), _first_moment(previous) + 1 if previous else 0)
    key = _run_key(cluster, report, began_at, attempts, is_rerun=is_rerun, has_others=bool(job))
    new = Attempt(key, report.job_id, report.submitted_at, began_at, report.provisional, requeued=is_rerun)
    for other in later:
        other.requeued = True
        other.began_at = max(
            other.began_at or 0, min(facts.ended_at or _first_moment(other), _first_moment(other)), began_at + 1
        )
    _share_submit_time([*job, new], new, report)
    return new


def _run_key(
    cluster: str,
    report: JobReport,
    began_at: int | None,
    attempts: list[Attempt],
    *,
    is_rerun: bool,
    has_others: bool = False,
) -> str:
    """Where possible a final key depends only on the report, and not on the order of the input."""
    key = f"{cluster}/{report.job_id}/" + (f"~{began_at}" if report.provisional else str(report.submitted_at))
    if report.facts.restarts and not report.provisional:
        return f"{key}#{report.facts.restarts}"
    is_own = report.facts.restarts == 0 or report.queued_at == report.submitted_at
    taken = {name for each in attempts for name in each.keys}
    if key not in taken and not (has_others if report.provisional else is_rerun and not is_own):
        return key
    at = report.facts.started_at or began_at or 0
    return next(name for extra in range(len(taken) + 1) if (name := f"{key}@{at + extra}") not in taken)


def _job(attempts: list[Attempt], report: JobReport) -> list[Attempt]:
    """Leaves out the attempts of other jobs that have had the same id."""
    return [attempt for attempt in attempts if not _is_another_job(attempt, report)]


def _is_another_job(attempt: Attempt, report: JobReport) -> bool:
    facts, known, reported = attempt.facts, attempt.submitted_at, report.submitted_at
    if are_different(facts.user_name, report.facts.user_name):
        return True
    # Where each attempt has a submit time of its own, that time does not tell jobs apart.
    if known and reported and report.queued_at != reported:
        slack = 2 * MINUTE if attempt.provisional or report.provisional else 0
        apart = abs(known - reported)
        return apart > slack and not ((attempt.dst_ambiguous or report.dst_ambiguous) and abs(apart - HOUR) <= slack)
    began = report.queued_at or reported or _moment(report)
    if _is_over(attempt.current) and began > (facts.ended_at or attempt.seen_at) + DAY:
        return True
    is_earlier = _is_over(report) or (known is not None and not attempt.requeued)
    return is_earlier and (attempt.began_at or 0) > (report.facts.ended_at or report.as_of) + DAY


def _find(job: list[Attempt], report: JobReport) -> Attempt | None:
    if (number := report.facts.restarts) is not None:
        if same := next((attempt for attempt in job if attempt.facts.restarts == number), None):
            return same
        job = [attempt for attempt in job if attempt.facts.restarts is None]
    if report.facts.started_at:
        return _by_start(job, report, report.facts.started_at) or _not_yet_started(job, report, report.facts.started_at)
    if not job:
        return None
    if report.state == "PENDING":
        return _waiting(job, report)
    return _ending(job, report) if stage(report.state) == ENDED else _running(job, report)


def _by_start(job: list[Attempt], report: JobReport, start: int) -> Attempt | None:
    def misfit(attempt: Attempt) -> tuple[bool, int]:
        is_outlasted = (attempt.facts.ended_at or inf) + MINUTE < (report.facts.ended_at or report.as_of)
        return is_outlasted, abs((attempt.facts.started_at or 0) - start)

    same = (attempt for attempt in job if attempt.facts.started_at and _is_same_run(attempt, report, start))
    return min(same, key=misfit, default=None)


def _is_same_run(attempt: Attempt, report: JobReport, start: int) -> bool:
    timed = [held for held in attempt.reports if held.facts.started_at]
    alike = [held for held in timed if held.source_priority == report.source_priority]
    if alike and not attempt.is_restored:  # a row does not say which source gave its start
        return alike[0].facts.started_at == start
    known = attempt.facts.started_at or 0
    if known == start:
        return True
    is_rough = report.indirect or all(held.indirect for held in timed)
    if is_later := known < start:
        ended_at, seen_at, queued_at = attempt.facts.ended_at, attempt.active_at, _queued_at(report, known)
    else:
        ended_at, seen_at = report.facts.ended_at, report.as_of
        queued_at = max((_queued_at(held, start) for held in attempt.reports), default=0)
    first, second = sorted((known, start))
    if queued_at and queued_at > first + 1 and not is_rough:
        return False
    if report.rank == Rank.LOG and attempt.facts.restarts and start < known and not is_rough:
        return False  # a log is never ahead of the start that it notes, so this is an earlier run
    if second - first <= (MINUTE if is_rough else LOG_DELAY):
        return not (ended_at and ended_at <= second and second - first > 2 and not is_rough)
    if ended_at:
        return ended_at > second + 2
    # A log notes the start only after a prolog has run, or input files have been copied.
    if is_later:
        return seen_at > second or bool(queued_at) or report.rank == Rank.LOG
    is_logged = all(held.rank == Rank.LOG for held in timed)
    return seen_at > second or ((is_logged or bool(queued_at)) and (attempt.began_at or 0) <= first + 1)


def _queued_at(report: JobReport, sent_at: int = 0) -> int:
    """Returns when the run began to wait, or 0 if the report may only tell of another task's requeue.

    That changes the submit time of the whole array: while a task runs, or between its sending and its logged start.
    """
    at, start = report.queued_at or 0, report.facts.started_at or inf
    was_on_its_way = report.rank == Rank.LOG and start <= sent_at + MINUTE
    return 0 if report.facts.array_job_id and (at > start or was_on_its_way) else at


def _not_yet_started(job: list[Attempt], report: JobReport, start: int) -> Attempt | None:
    """Finds an attempt with no known start, which was waiting or running when this run began."""
    slack = MINUTE if report.indirect else LOG_DELAY
    later = next((place for place, each in enumerate(job) if (each.facts.started_at or 0) > start), len(job))
    # One that began after the start is not meant if the one before it still ran then.
    while (
        later > 1
        and (job[later - 1].began_at or 0) > start <= job[later - 2].active_at
        and _has_run_by(job[later - 2], inf)
    ):
        later -= 1
    for attempt in reversed(job[:later]):
        facts, has_run = attempt.facts, stage(attempt.current.state) >= ACTIVE
        if facts.started_at:
            return None
        is_early = stage(attempt.current.state) == ENDED and (facts.ended_at or attempt.seen_at) < start
        is_first_sight = has_run and not (attempt.requeued or report.facts.ended_at or report.requeued)
        latest = max(start, (report.facts.ended_at or report.as_of) - slack if has_run else 0) + slack
        is_passed = (report.facts.restarts or report.requeued) and not attempt.requeued and attempt.submitted_at
        if not (is_early or is_passed) and ((attempt.began_at or 0) <= latest or is_first_sight):
            return attempt
    return None


def _waiting(job: list[Attempt], report: JobReport) -> Attempt | None:
    """A job that waits after it has run is in its next attempt, unless the report is just out of date."""
    if found := next((attempt for attempt in job if not _ran_before(attempt, report)), None):
        return found
    return job[-1] if _is_over(job[-1].current) and not report.requeued else None


def _ran_before(attempt: Attempt, report: JobReport) -> bool:
    moment, ended_at = report.as_of, attempt.facts.ended_at
    if not _has_run_by(attempt, moment):
        return False
    ran_at = _first_moment(attempt)
    if ended_at is not None and ended_at <= moment:
        return ran_at < moment or attempt.current.state == "REQUEUED"
    if any(
        held.rank == report.rank and stage(held.state) >= ACTIVE and held.as_of < moment for held in attempt.reports
    ):
        return True
    is_rerun = report.requeued or bool(report.facts.restarts)
    return is_rerun and (not attempt.requeued or ran_at < max(report.queued_at or 0, moment - LOG_DELAY))


def _running(job: list[Attempt], report: JobReport) -> Attempt | None:
    attempt = _at(job, report.as_of + 1)
    if any(report.as_of + LOG_DELAY < _queued_at(held) for held in attempt.reports):
        return None  # it ran before its first known attempt began to wait
    has_ended = (attempt.facts.ended_at or inf) < report.as_of - LOG_DELAY and attempt.current.state == "REQUEUED"
    is_rerun = report.requeued and not attempt.requeued and stage(attempt.current.state) >= ACTIVE
    return None if has_ended or (is_rerun and attempt is job[-1] and _has_reported(attempt, report)) else attempt


def _ending(job: list[Attempt], report: JobReport) -> Attempt | None:
    moment = report.facts.ended_at or report.as_of
    if logged := _run_left_open(job, report, moment):
        return logged
    current = _at(job, moment)
    is_waiting = stage(current.current.state) < ACTIVE
    near = [attempt for attempt in job if abs((attempt.facts.ended_at or inf) - moment) <= LOG_DELAY]
    if near and not (is_waiting and report.state != "REQUEUED" and report.facts.restarts is None and current.requeued):
        return min(near, key=lambda attempt: abs((attempt.facts.ended_at or 0) - moment))
    if report.state == "REQUEUED":
        # The next run may have started in the same second.
        running = [each for each in job if _has_run_by(each, moment) and each.facts.ended_at is None]
        begun = [each for each in running if _first_moment(each) < moment] or running
        return (
            begun[-1] if begun and not (_is_over(begun[-1].current) and begun[-1].seen_at < moment - MINUTE) else None
        )
    return None if current.current.state == "REQUEUED" and (current.facts.ended_at or inf) < moment else current


def _run_left_open(job: list[Attempt], report: JobReport, moment: float) -> Attempt | None:
    """A log's ending is that of the run whose start it gave last, however soon after another run it comes."""
    logged = [(attempt, held) for attempt in job for held in attempt.reports if held.rank == report.rank == Rank.LOG]
    if any((held.state, held.facts.ended_at) == (report.state, moment) for _, held in logged):
        return None  # another log has given it already
    begun = [(attempt, held) for attempt, held in logged if (held.facts.started_at or inf) <= moment]
    return begun[-1][0] if begun and len(job) > 1 and stage(begun[-1][1].state) != ENDED else None


def _has_run_by(attempt: Attempt, moment: float) -> bool:
    return stage(attempt.current.state) >= ACTIVE and _first_moment(attempt) <= moment


def _at(job: list[Attempt], moment: float) -> Attempt:
    return next((attempt for attempt in reversed(job) if (attempt.began_at or 0) <= moment), job[0])


def _has_reported(attempt: Attempt, report: JobReport) -> bool:
    return any(held.rank == report.rank and held.as_of < report.as_of for held in attempt.reports)


def _can_begin(job: list[Attempt], report: JobReport) -> bool:
    """A requeue that names no run is about a running attempt, or about none."""
    return report.state != "REQUEUED" or report.facts.started_at is not None


def _is_late_news(attempt: Attempt, report: JobReport) -> bool:
    """A log mentions an attempt again after it has ended, such as when a job that failed is deleted."""
    if report.rank != Rank.LOG or stage(report.state) != ENDED or not _is_over(attempt.current):
        return False
    has_logged_end = any(held.rank == Rank.LOG and _is_over(held) for held in attempt.reports)
    return has_logged_end or (attempt.facts.ended_at or inf) < report.as_of - MINUTE


def _across_dst(job: list[Attempt], report: JobReport) -> tuple[Attempt | None, JobReport]:
    """A local time in the hour that repeats may have been read as the wrong one of the two."""
    start = report.facts.started_at or 0
    for attempt in (each for each in job if each.dst_ambiguous or report.dst_ambiguous):
        if (known := attempt.facts.started_at) and abs(abs(known - start) - HOUR) <= MINUTE:
            return attempt, replace(
                report, facts=replace(report.facts, started_at=known if report.dst_ambiguous else start)
            )
    return None, report


def _is_over(report: JobReport) -> bool:
    return stage(report.state) == ENDED and report.state != "REQUEUED"


def _moment(report: JobReport) -> int:
    return report.facts.started_at or report.facts.ended_at or int(report.as_of)


def _first_moment(attempt: Attempt) -> int:
    """Returns its start, or else the earliest time at which it is known to have run, or else to have waited."""
    ran = (int(held.facts.ended_at or held.as_of) for held in attempt.reports if stage(held.state) >= ACTIVE)
    return attempt.facts.started_at or min(ran, default=attempt.began_at or 0)


def _is_after(attempt: Attempt, report: JobReport) -> bool:
    known, number = attempt.facts.restarts, report.facts.restarts
    return known > number if known is not None and number is not None else _first_moment(attempt) > _moment(report)


def _requeued_at(previous: Attempt | None, report: JobReport) -> int | None:
    if previous is None:
        return None
    known, number = previous.facts.restarts, report.facts.restarts
    return previous.facts.ended_at if known is None or number in (None, known + 1) else None


def _share_submit_time(job: list[Attempt], reported: Attempt, report: JobReport) -> None:
    """Every attempt has the time at which the job was first submitted."""
    exact = [attempt.submitted_at for attempt in job if attempt.submitted_at and not attempt.provisional]
    first = min(exact or filter(None, (attempt.submitted_at for attempt in job)), default=None)
    for attempt in job:
        # If only the time of a requeue is known, the runs before it have no submit time.
        slack = HOUR + MINUTE if report.dst_ambiguous or any(each.dst_ambiguous for each in job) else 2
        reports = [*attempt.reports, report] if attempt is reported else attempt.reports
        starts = (at + MINUTE * held.indirect for held in reports if (at := held.facts.started_at))
        attempt.submitted_at = first if first and first <= max(starts, default=inf) + slack else None
