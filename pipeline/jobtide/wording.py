"""Formats durations, sizes, counts and times for messages."""

from datetime import UTC, datetime
from decimal import Decimal
from itertools import groupby

_ENDINGS = {
    "COMPLETED": "finished",
    "FAILED": "stopped with an error",
    "TIMEOUT": "ran out of time",
    "OUT_OF_MEMORY": "ran out of memory",
    "CANCELLED": "was cancelled",
    "DEADLINE": "missed its deadline",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "had a node that did not start",
    "PREEMPTED": "had to give way to another job",
    "REQUEUED": "went back to the queue",
}


class Money(Decimal):
    """An amount that is printed with all its decimals, as in 12.50."""


def duration(seconds: float) -> str:
    """Formats a duration with its two largest units, such as 3 h 12 min."""
    seconds = round(seconds)
    for large, name, small, part in ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")):
        if seconds >= large:
            rest = seconds % large // small
            return f"{seconds // large} {name}" + (f" {rest} {part}" if rest else "")
    return f"{seconds} s"


def size(amount: int) -> str:
    power = min(max(amount.bit_length() - 1, 0) // 10, 4)
    return f"{amount / 1024**power:.1f}".removesuffix(".0") + " " + ("B", "KiB", "MiB", "GiB", "TiB")[power]


def ending(state: str) -> str:
    """Says what became of a job, for someone who does not know the scheduler's word. That word follows."""
    return f"{_ENDINGS[state]} ({state})" if state in _ENDINGS else f"ended as {state}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def some(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def ranges(numbers: list[int]) -> str:
    """Formats numbers as ranges, such as 0-3,6."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def stamp_millis(millis: float) -> str:
    return stamp(datetime.fromtimestamp(millis / 1000, UTC))
