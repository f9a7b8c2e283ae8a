"""Adds up the time for which a run was suspended, which no record of Grid Engine states.

The reporting file has the suspensions of jobs and of queues, to the second. Polls see those and all others, but late.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from math import inf

from jobtide.model.observations import JobReport, Rank, SuspensionMark
from jobtide.model.states import ACTIVE, stage

JOB_LOG, QUEUE_LOG, POLL, RESTORED = "job", "queue", "poll", "row"
OTHER_QUEUE = SuspensionMark(0, "host", "")  # withdraws the marks of the queue that the run was thought to be in
_CAUSES = "sST"  # the job itself, its queue, and the load of its host
Period = tuple[float, float]


def with_mark(marks: Sequence[SuspensionMark], mark: SuspensionMark) -> list[SuspensionMark]:
    """Keeps the marks in order of time, and leaves out one that repeats what its witness said before."""
    place = bisect_right(marks, mark.at, key=lambda each: each.at)
    before = next((each for each in reversed(marks[:place]) if each.witness == mark.witness), None)
    if mark in marks or (before and before.causes == mark.causes):
        return list(marks)
    return [*marks[:place], mark, *marks[place:]]


def add_up(held: list[JobReport], report: JobReport) -> None:
    """Gives the attempt's reports and the new one the same marks, and the total that follows from them."""
    marks = next((list(each.suspension_marks) for each in held if each.suspension_marks), [])
    if not (marks or report.suspension_marks or any(each.state == "SUSPENDED" for each in held)):
        return
    everything = sorted([*held, report], key=lambda each: each.rank, reverse=True)
    start = next((each.facts.started_at for each in everything if each.facts.started_at), 0)
    end = next((each.facts.ended_at for each in everything if each.facts.ended_at), inf)
    if not marks:
        if any(each.facts.suspended_seconds and report.as_of <= each.as_of + 1 for each in held):
            return  # a row has the total, but not the suspensions, and this may be one of them
        marks = sorted(_restored(held, start), key=lambda mark: mark.at)
    if OTHER_QUEUE in report.suspension_marks:
        marks = [mark for mark in marks if mark.witness != QUEUE_LOG]
    for mark in report.suspension_marks:
        marks = with_mark(marks, mark)
    for poll in (each for each in everything if each.rank == Rank.POLL and stage(each.state) == ACTIVE):
        if poll.state == "RUNNING" and any(mark.witness == POLL and mark.at < poll.as_of for mark in marks):
            marks = with_mark(marks, SuspensionMark(poll.as_of, POLL, ""))
    total = _length([(max(since, start), min(until, end)) for since, until in _periods(marks) if min(until, end) < inf])
    for each in everything:
        each.suspension_marks, each.facts.suspended_seconds = tuple(marks), total


def _restored(held: list[JobReport], start: int) -> Iterator[SuspensionMark]:
    """Stands in for the marks of an attempt that was made from its row."""
    total = max((each.facts.suspended_seconds or 0 for each in held), default=0)
    if total:
        yield from (SuspensionMark(start, RESTORED, "s"), SuspensionMark(start + total, RESTORED, ""))
    for each in held:
        if each.state == "SUSPENDED":
            yield SuspensionMark(each.state_at or each.as_of, POLL if each.rank == Rank.POLL else JOB_LOG, "s")


def _periods(marks: list[SuspensionMark]) -> Iterator[Period]:
    for cause in _CAUSES:
        logged = [each for witness in (JOB_LOG, QUEUE_LOG, RESTORED) for each in _seen_by(witness, cause, marks)]
        yield from logged
        for since, until in _seen_by(POLL, cause, marks):
            if not any(first <= until and since <= last + 1 for first, last in logged):
                yield since, until


def _seen_by(witness: str, cause: str, marks: list[SuspensionMark]) -> Iterator[Period]:
    since = None
    for mark in (each for each in marks if each.witness == witness):
        if cause in mark.causes:
            since = since or mark.at
        elif since:
            yield since, mark.at
            since = None
    if since:
        yield since, inf


def _length(periods: list[Period]) -> int | None:
    """Counts overlapping periods once. Returns None if there are none."""
    total, reached = 0.0, 0.0
    for since, until in sorted(periods):
        total += max(until - max(since, reached), 0)
        reached = max(reached, until)
    return round(total) if periods else None
