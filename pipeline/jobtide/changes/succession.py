"""What the attempts under one job id say about each other: their numbers, and when each began to wait."""

from collections.abc import Iterator
from itertools import pairwise

from jobtide.changes import by_submit_time
from jobtide.changes.attempt import Attempt
from jobtide.changes.job_store import Job


def supersede(earlier: Attempt, later: Attempt) -> None:
    """Ends the earlier attempt, because two attempts with one job id cannot both be active."""
    is_only_a_run = earlier.submitted_at is None and later.submitted_at is not None
    if later.began_at is not None and (later.began_at != earlier.began_at or is_only_a_run):
        earlier.superseded = True
        ending = "REQUEUED" if by_submit_time.continues(earlier, later) else "UNKNOWN"
        earlier.inferred_endings.setdefault(ending, later.began_at)


def number(job: Job) -> None:
    """An attempt without a restart count is numbered from its neighbours. A reused id starts again at 0."""
    if len(job.attempts) == 1 and not job.earlier:
        job.attempts[0].number = job.attempts[0].facts.restarts or 0
        return
    chains = [job.attempts[:1]]
    for earlier, later in pairwise(job.attempts):
        if by_submit_time.continues(earlier, later):
            chains[-1].append(later)
        else:
            chains.append([later])
    for chain in chains:
        counts = list(_stated_numbers(chain))
        first = chain[0].number if job.earlier and chain is chains[0] else 0
        first = max([first, *(count - index for index, count in enumerate(counts) if count is not None)])
        for index, (attempt, count) in enumerate(zip(chain, counts, strict=True)):
            attempt.number = first + index if count is None else count


def _stated_numbers(chain: list[Attempt]) -> Iterator[int | None]:
    """A resize begins a new attempt too, but the scheduler counts no restart."""
    resizes = 0
    for attempt in chain:
        restarts = attempt.facts.restarts
        yield None if restarts is None else restarts + resizes
        resizes += attempt.current.state == "RESIZING"


def queued_at(attempt: Attempt, previous: Attempt | None) -> float:
    """A rerun that keeps its submit time began to wait only when the attempt before it ended."""
    facts, since = attempt.facts, attempt.submitted_at or attempt.began_at or attempt.seen_at
    if previous and attempt.number and attempt.submitted_at and attempt.submitted_at == previous.submitted_at:
        since = previous.facts.ended_at or previous.inferred_endings.get(previous.state or "", previous.seen_at)
    return min(since, facts.started_at or since, facts.ended_at or since)
