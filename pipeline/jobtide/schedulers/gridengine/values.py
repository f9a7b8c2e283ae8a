"""Reads Grid Engine's ids, numbers, sizes and times."""

import re
from functools import lru_cache

from jobtide.model.observations import UNLIMITED
from jobtide.parsing.clock import checked_time
from jobtide.parsing.limits import bounded

_SIZE = re.compile(r"(\d+(?:\.\d*)?) ?([KMGT]?)B?", re.IGNORECASE)
# A resource map may be followed by the ids or the kind of device that will do.
_AMOUNT = re.compile(r"(-?\d{1,15}(?:\.\d*)?|\.\d+)(?:[(\[].*)?")


def job_id(number: str, task: str | None) -> str:
    if not (number.isdecimal() and len(number) < 19 and (task or "0").isdecimal()):
        raise ValueError(f"cannot read the job's number {number[:40]!r}")
    return f"{int(number)}.{bounded(int(task))}" if task and int(task[:19]) else str(int(number))


def time(text: str) -> int | None:
    """Univa's and Altair's versions write milliseconds, and Open Cluster Scheduler microseconds."""
    if not text.isdecimal():
        raise ValueError(f"cannot read the time {text[:40]!r}")
    return checked_time(int(text[:10] if len(text) in (13, 16) else text[:20])) or None


@lru_cache(maxsize=256)
def count(text: str) -> int:
    try:
        return bounded(float(text))
    except ValueError:
        raise ValueError(f"cannot read the count {text[:40]!r}") from None


@lru_cache(maxsize=256)
def amount(text: str) -> float | None:
    """Returns how much of a resource the text stands for, or None if it is a name or a pattern."""
    found = _AMOUNT.fullmatch(text)
    return float(found[1]) if found else {"true": 1, "false": 0}.get(text.lower())


@lru_cache(maxsize=256)
def size(text: str | None) -> int | None:
    """In a request, a small letter stands for a power of 1,000."""
    if not (found := _SIZE.fullmatch(text or "")):
        return None
    return bounded(float(found[1]) * (1000 if found[2].islower() else 1024) ** " KMGT".index(found[2].upper() or " "))


@lru_cache(maxsize=256)
def seconds(text: str | None) -> int | None:
    if text is None or not re.fullmatch(r"(\d*:){0,3}\d*(\.\d*)?", text):
        return UNLIMITED if (text or "").upper() == "INFINITY" else None
    parts = [float(part or 0) for part in reversed(text.split(":"))]
    return bounded(sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False)))
