"""A job's peak memory, from that of its steps. Slurm records none for the job itself."""

from itertools import accumulate
from math import inf
from typing import NamedTuple

from jobtide.schedulers.slurm.resources import Tres

OF_ONE_TASK = ("batch", "extern", "interactive")  # these steps last as long as the job, and mostly wait for the others


class StepMemory(NamedTuple):
    total: int | None  # the sum of its tasks' peaks, or None if only the largest task is known
    start: int | None = None  # None for a step that is not added to others
    end: int | None = None


def of_killed_step(sampled: int | None, held: Tres | None) -> int | None:
    """A step that ran out of memory had reached its limit, though samples mostly miss that."""
    return max(held.memory_bytes, sampled or 0) if held and held.memory_bytes and held.nodes == 1 else sampled


def peak(steps: list[StepMemory]) -> int | None:
    """Returns the most that the steps held. Those that ran side by side add up."""
    largest, changes = None, list[tuple[float, int]]()
    for total, start, end in steps:
        if total is None:
            return None
        largest = max(total, largest or 0)
        if start and start < (end or inf):
            changes += (start, total), (end or inf, -total)
    if len(changes) <= 2:
        return largest
    return max(largest or 0, *accumulate(change for _, change in sorted(changes)))
