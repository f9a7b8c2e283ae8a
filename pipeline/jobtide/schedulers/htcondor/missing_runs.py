"""Works out what no record says of a job's runs, from the totals that its ads state.

Between two ads, the total grows by the length of the runs between them. What the known runs leave of that belongs to
those that have no end, or no record at all. It becomes an estimate: a report that any record of the run overrides.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from jobtide.changes import by_period
from jobtide.changes.attempt import Attempt
from jobtide.changes.by_submit_time import LOG_DELAY
from jobtide.model.observations import Allocation, Detail, JobFacts, JobReport, Rank, Share, Totals
from jobtide.model.states import ENDING, stage
from jobtide.schedulers.htcondor.ads import unfinished_suspension

REASON = "estimated from the job's total run time"
_NOTICE = (
    "some runs of the job have no record, so their time is taken from RemoteWallClockTime, and their machines are"
    " unknown: the epoch history and the event log have them"
)
_CPUS_ASSUMED = "the CPUs of the runs that have no record are assumed to be those of the job's latest run"
_GPUS_ASSUMED = "the GPUs of the runs that have no record are assumed to be those that the job last asked for"


class _Run(NamedTuple):
    attempt: Attempt
    facts: JobFacts  # as records state them
    number: int | None
    totals: Totals | None


class _Gap(NamedTuple):
    number: int | None  # of the first run in it
    since: int
    until: int
    attempt: Attempt | None = None  # the estimate that it has


def is_estimate(report: JobReport) -> bool:
    return report.indirect


def locate(attempts: list[Attempt], estimate: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    """An estimate replaces the one before it, and never joins a run that merely started near it."""
    start, number = estimate.facts.started_at, estimate.facts.restarts
    possible = [
        each
        for each in attempts
        if each.facts.started_at in (None, start) or (number is not None and each.facts.restarts == number)
    ]
    found = next((each for each in possible if (each.facts.started_at, each.facts.restarts) == (start, number)), None)
    if found is None:
        found, estimate = by_period.locate(possible, estimate, cluster)
    if found and _estimate_of(found):
        found.reports = [held for held in found.reports if not is_estimate(held)]
    return found, estimate


def candidates(attempts: list[Attempt], report: JobReport) -> tuple[list[Attempt], JobReport]:
    """An estimate may stand for several runs, and a log has no numbers. So it takes a logged start only if it is sure.

    That is so if it stands for one run, begins at that time, or the log has followed the job up to it.
    """
    start = report.facts.started_at
    if report.rank != Rank.LOG or start is None or not any(map(_estimate_of, attempts)):
        return attempts, report
    runs = list(map(_run, attempts))
    place = max(
        (place for place, run in enumerate(runs) if (run.attempt.facts.started_at or inf) <= start), default=None
    )
    if place is not None and _is_unrecorded(run := runs[place]):
        is_followed = any(
            held.rank == Rank.LOG for each in attempts[max(place - 1, 0) : place + 1] for held in each.reports
        )
        is_single = run.number is not None and run.number + 1 in (each.number for each in runs[place + 1 : place + 2])
        if is_followed or is_single or start - (run.attempt.facts.started_at or 0) <= LOG_DELAY:
            return attempts, replace(report, facts=replace(report.facts, restarts=run.number))
    return [run.attempt for run in runs if not _is_unrecorded(run)], report


def make_way(attempts: list[Attempt], found: Attempt | None, report: JobReport) -> None:
    """Withdraws the estimate of a run whose end is now reported, and cuts short one that the run lies in."""
    for attempt in attempts:
        estimate = _estimate_of(attempt)
        if not (estimate and estimate.state):
            continue
        facts, start = estimate.facts, report.facts.started_at or 0
        if attempt is found and report.facts.ended_at:
            estimate.state = estimate.reason = facts.ended_at = facts.suspended_seconds = None
        elif attempt is not found and (facts.started_at or 0) <= start < (facts.ended_at or 0):
            facts.ended_at = start


def estimates(attempts: list[Attempt], has_earlier: bool) -> Iterator[JobReport]:
    """Yields those that are new or have changed. With `has_earlier`, the job's first attempts are not given."""
    if not any(held.totals and held.totals.seconds for attempt in attempts for held in attempt.reports):
        return
    runs = list(map(_run, attempts))
    previous: tuple[int, Totals] | None = None
    for place, run in enumerate(runs):
        if run.totals is None or run.number is None:
            continue
        if previous and previous[1].first_started_at == run.totals.first_started_at:
            yield from _between(runs[previous[0] : place], run, run.totals, previous[1])
        elif run.number and not has_earlier:
            first = run.totals.first_started_at
            own = [each for each in runs[:place] if (each.attempt.facts.started_at or 0) >= first]
            yield from _between(own, run, run.totals, None)
        previous = place, run.totals


def _between(earlier: list[_Run], last: _Run, totals: Totals, before: Totals | None) -> Iterator[JobReport]:
    """`before` is the totals of the first of `earlier`, or None if they are to begin with the job's first run."""
    started = sorted((run for run in earlier if run.facts.started_at), key=_start)
    until = last.facts.started_at or last.facts.ended_at or int(last.attempt.seen_at)
    left = totals.seconds - (before.seconds if before else 0) - sum(map(_seconds, started))
    paused = totals.suspended_seconds - (before.suspended_seconds if before else 0)
    for run, limit in zip(started, [*(run.facts.started_at or 0 for run in started[1:]), until], strict=False):
        if run.facts.ended_at is None and (start := run.facts.started_at):
            end = start + max(min(left, limit - start), 0)
            left -= end - start
            yield from _if_new(
                run.attempt, _estimate(run, JobFacts(restarts=run.number, started_at=start, ended_at=end))
            )
    first_number = (earlier[0].number or 0) if before else 0
    missing = (last.number or 0) - first_number - len(started)
    if missing > 0 or any(map(_is_unrecorded, earlier)):
        since = totals.first_started_at if first_number == 0 else earlier[0].attempt.began_at or until
        paused -= sum(run.facts.suspended_seconds or 0 for run in [*started[bool(before) :], last])
        whole = _Gap(None if totals.counts_other_runs and not before else first_number, since, until)
        # A log has each start a moment late, and what that leaves over is no run.
        least = LOG_DELAY * sum(run.totals is None and run.number is None for run in started)
        for gap in _gaps(earlier, last, whole, missing):
            seconds = max(min(left, gap.until - gap.since), 0)
            suspended = min(max(paused, 0), seconds)
            left, paused = left - seconds, paused - suspended
            if seconds > least or gap.attempt:
                yield from _if_new(gap.attempt, _unrecorded(last, totals, gap, seconds, suspended))
    elif len(started) == 1 and before and _has_ended(started[0]) and _has_ended(last) and paused >= 0:
        yield from _suspension(last, paused)


def _gaps(earlier: list[_Run], last: _Run, whole: _Gap, missing: int) -> list[_Gap]:
    """Returns the times between the known runs in which others may lie: first those that have an estimate already."""
    taken, free, gap = list[_Gap](), list[_Gap](), whole
    begun = sorted((run for run in earlier if run.attempt.facts.started_at), key=_start)
    for run, following in zip([None, *begun], [*begun, last], strict=True):
        if run and _is_unrecorded(run):
            # Only its number would find an estimate again that has moved.
            since = gap.since if gap.number == run.number is not None else _start(run)
            gap = _Gap(run.number, since, whole.until, run.attempt)
        elif run:
            gap = _Gap(None if run.number is None else run.number + 1, run.attempt.facts.ended_at or 0, whole.until)
        bounded = gap._replace(until=whole.until if following is last else _start(following))
        if gap.attempt:
            taken.append(bounded)
        elif not _is_unrecorded(following) and (gap.number is None or gap.number != following.number):
            free.append(bounded)
    free = sorted((each for each in free if each.since), key=lambda each: each.since - each.until)
    return taken + free[: max(missing - len(taken), 0)]


def _unrecorded(last: _Run, totals: Totals, gap: _Gap, seconds: int, suspended: int) -> JobReport:
    """One attempt stands for all the runs in the gap."""
    job = last.facts
    facts = JobFacts(array_job_id=job.array_job_id, name=job.name, user_name=job.user_name, account=job.account)
    facts.wckey, facts.restarts, facts.suspended_seconds = job.wckey, gap.number, suspended or None
    facts.started_at, facts.ended_at = gap.since, gap.since + seconds
    facts.cpus, facts.memory_bytes, facts.gpus = totals.cpus, job.memory_bytes, totals.gpus
    held = Allocation(Detail.TOTAL, (Share("gpu", None, totals.gpus),)) if totals.gpus else None
    # While the job is in the queue, the record is most likely just on its way.
    is_final = last.attempt.current.rank == Rank.ACCOUNTING
    notices = [_NOTICE]
    if not totals.are_cpus_stated:
        notices.append(_CPUS_ASSUMED)
    if totals.gpus:
        notices.append(_GPUS_ASSUMED)
    return replace(_estimate(last, facts), allocation=held, notices=tuple(notices) if is_final else ())


def _suspension(run: _Run, seconds: int) -> Iterator[JobReport]:
    """A rerun's ad states its suspensions only together with those of the runs before it."""
    start, end = run.facts.started_at or 0, run.facts.ended_at or 0
    seconds += unfinished_suspension(run.totals.suspended_at if run.totals else None, start, end)
    if run.facts.suspended_seconds is None and seconds <= end - start and (seconds or _estimate_of(run.attempt)):
        facts = JobFacts(restarts=run.number, started_at=start, suspended_seconds=seconds or None)
        yield from _if_new(run.attempt, _estimate(run, facts))


def _estimate(like: _Run, facts: JobFacts) -> JobReport:
    attempt, at = like.attempt, facts.ended_at or facts.started_at or 0
    report = JobReport(attempt.job_id, Rank.POLL, at, facts, submitted_at=attempt.submitted_at, indirect=True)
    report.provisional = attempt.provisional
    return replace(report, state="REQUEUED", reason=REASON) if facts.ended_at else report


def _if_new(attempt: Attempt | None, estimate: JobReport) -> Iterator[JobReport]:
    held = attempt and _estimate_of(attempt)
    if not held or held.facts != estimate.facts:
        yield estimate


def _estimate_of(attempt: Attempt) -> JobReport | None:
    return next(filter(is_estimate, attempt.reports), None)


def _run(attempt: Attempt) -> _Run:
    records = [held for held in attempt.reports if not is_estimate(held)]
    stated = replace(attempt, reports=records).facts
    # An ad may be from just before the schedd added a run to its totals, and they only grow.
    totals = [held.totals for held in sorted(records, key=lambda held: -stage(held.state)) if held.totals]
    best = max(totals, key=lambda each: (each.seconds, each.suspended_seconds), default=None)
    return _Run(attempt, stated, attempt.facts.restarts, best)


def _is_unrecorded(run: _Run) -> bool:
    return run.facts.started_at is None and run.attempt.facts.started_at is not None


def _start(run: _Run) -> int:
    return run.attempt.facts.started_at or 0


def _has_ended(run: _Run) -> bool:
    """Returns whether an ad has its totals as they were at its end."""
    reports = run.attempt.reports
    return bool(run.facts.started_at) and any(held.totals and stage(held.state) >= ENDING for held in reports)


def _seconds(run: _Run) -> int:
    start, end = run.facts.started_at, run.facts.ended_at
    return max(end - start, 0) if start and end else 0
