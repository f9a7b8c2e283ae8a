"""Expands lists of hosts and ranges of numbers, such as `n[01-04,07],gpu1`."""

import re
from itertools import product
from math import prod

from jobtide.parsing.limits import MAX_HOSTS

_HOST = re.compile(r"(?:[^,\[\]\s]++|\[[\d,-]++\])++")
_BRACKET = re.compile(r"\[([^\]]*)\]")


def expand(value: str) -> tuple[str, ...]:
    """Returns the names in the order given. Raises ValueError."""
    patterns = _HOST.findall(value)
    if ",".join(patterns) != value:
        raise ValueError(f"cannot read the host list {value[:40]!r}")
    if "[" not in value and len(patterns) <= MAX_HOSTS:
        return tuple(patterns)
    names: list[str] = []
    for pattern in patterns:
        parts = _BRACKET.split(pattern)
        choices = [numbers(part, MAX_HOSTS) if odd % 2 else [part] for odd, part in enumerate(parts[:17])]
        if len(parts) > 17 or len(pattern) - sum(map(len, parts[1::2])) > 255:
            raise ValueError("a host name is too long")
        if len(names) + prod(map(len, choices)) > MAX_HOSTS:
            raise ValueError(f"the host list is past the limit of {MAX_HOSTS:,} hosts")
        names += map("".join, product(*choices))
    return tuple(names)


def numbers(ranges: str, limit: int) -> list[str]:
    """Returns the members of `01-04,07`, with their zero padding."""
    members: list[str] = []
    for part in ranges.split(","):
        first, dash, last = part.partition("-")
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and len(first) <= 18 >= len(last) and int(first) <= int(last)):
            raise ValueError(f"cannot read the range {ranges[:40]!r}")
        if len(members) + int(last) - int(first) >= limit:
            raise ValueError(f"the range {ranges[:40]!r} is past the limit of {limit:,} members")
        members += (str(number).zfill(len(first)) for number in range(int(first), int(last) + 1))
    return members
