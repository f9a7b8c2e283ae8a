"""Parsers for numbers, sizes and durations as PBS writes them. Each raises ValueError on anything else."""

import re
from collections.abc import Mapping
from functools import lru_cache

from jobtide.parsing.clock import checked_time
from jobtide.parsing.limits import bounded

Attributes = dict[str, str]  # by lower-case name, because Torque and OpenPBS capitalise differently
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([kmgtp]?)([bw]?)", re.I)
_DURATION = re.compile(r"(?:(?:(?:(\d++):)?(\d++):)?(\d++):)?(\d++)(?:\.\d++)?")


def count(value: str | None) -> int | None:
    if value is not None and not value.isdecimal():
        raise ValueError(f"cannot read the number {value[:40]!r}")
    return None if value is None else bounded(int(value))


def moment(epoch: int | None) -> int | None:
    """PBS writes 0 for never."""
    return checked_time(epoch) if epoch else None


@lru_cache(maxsize=256)
def size(value: str | None) -> int | None:
    if value is None:
        return None
    if not (match := _SIZE.fullmatch(value)):
        raise ValueError(f"cannot read the size {value[:40]!r}")
    unit = 1024 ** " kmgtp".index(match[2].lower() or " ") * (8 if match[3].lower() == "w" else 1)
    return bounded(float(match[1]) * unit)


@lru_cache(maxsize=256)
def duration(value: str | None) -> int | None:
    if value is None:
        return None
    if not (match := _DURATION.fullmatch(value)):
        raise ValueError(f"cannot read the duration {value[:40]!r}")
    days, hours, minutes, seconds = map(int, match.groups("0"))
    return bounded(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def flatten(record: Mapping[str, object]) -> Attributes:
    """Converts a JSON record to the attributes of the text form. PBS guesses the JSON types, so they are ignored."""
    attributes: Attributes = {}
    for name, value in record.items():
        if isinstance(value, dict):
            attributes |= {f"{name}.{inner}".lower(): str(item) for inner, item in value.items() if item is not None}
        elif value is not None:
            attributes[name.lower()] = str(value)
    return attributes
