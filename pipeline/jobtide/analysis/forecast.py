"""How much longer a job will wait, going by the jobs like it that had waited as long."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from math import ceil, log
from typing import NamedTuple

LOOKBACK = 5000  # attempts that were queued last
ENOUGH, MOST = 20, 60  # like jobs
_SHARES = (0.5, 0.95)  # long waits come in bursts, so the bound that 19 in 20 have kept holds for 9 in 10 of the next


class Wait(NamedTuple):
    seconds: float  # so far
    is_over: bool  # it has started. Otherwise it still waits, or has left the queue
    cpus: int | None
    gpus: int | None
    time_limit_seconds: int | None


class Forecast(NamedTuple):
    median: float  # further seconds
    bound: float  # that nine in ten kept
    jobs: int


@cache
def _class(amount: int | None, factor: int) -> int | None:
    return ceil(round(log(amount, factor), 6)) if amount else None


# From the closest likeness to the loosest.
_LIKENESSES: tuple[Callable[[Wait], object], ...] = (
    lambda each: (_class(each.cpus, 2), _class(each.gpus, 2), _class(each.time_limit_seconds, 2)),
    lambda each: (_class(each.cpus, 4), _class(each.gpus, 4), _class(each.time_limit_seconds, 4)),
    lambda each: (bool(each.gpus), _class(each.time_limit_seconds, 4)),
    lambda each: bool(each.gpus),
)


def forecast(job: Wait, others: Sequence[Wait]) -> Forecast | None:
    """`others` are of its partition, newest first. Returns None if too few of them have waited as long."""
    for likeness in _LIKENESSES:
        own = likeness(job)
        alike = list(islice((each for each in others if each.seconds >= job.seconds and likeness(each) == own), MOST))
        if sum(each.is_over for each in alike) >= ENOUGH:
            curve = list(_shares_started(alike))
            median, bound = (next((at for at, share in curve if share >= each), curve[-1][0]) for each in _SHARES)
            return Forecast(median - job.seconds, bound - job.seconds, len(alike))
    return None


def _shares_started(waits: list[Wait]) -> Iterator[tuple[float, float]]:
    """Kaplan and Meier's estimate. Leaving out the jobs that still wait would make it too hopeful."""
    waiting = 1.0
    for place, each in enumerate(sorted(waits, key=lambda each: (each.seconds, not each.is_over))):
        waiting *= 1 - each.is_over / (len(waits) - place)
        yield each.seconds, 1 - waiting
