"""Parsers for Slurm's numbers, sizes, durations and host lists. Each raises ValueError on anything else."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar

from jobtide.model.observations import UNLIMITED
from jobtide.parsing import host_lists
from jobtide.parsing.format import PARSE_ERRORS, Arguments
from jobtide.parsing.limits import MAX_NUMBER, bounded

T = TypeVar("T")
# Matches keys that a later Slurm may add. It cannot connect fake fields in a job name to the real fields.
SLUID = r"s[0-9A-Z]{13}"
ADDED_KEYS = r"(?:\s++(?!UserId=|JobState=)[A-Z][\w/:]{0,40}+=\S{0,256}+){0,8}?"
# Matches such keys after the id on a jobcomp line. scontrol's lines start the same way, but have the name there.
BEFORE_OWNER = r"(?: (?!UserId=|JobName=|Name=)[A-Z]\w{0,40}+=\S{0,256}+){0,4}+ UserId="
_NOTHING = {"", "(null)", "N/A", "None", "Unknown", "None assigned", "n/a"}
_SIZE = re.compile(r"(\d++(?:\.\d*+)?)([KMGTPkmgtp]?)")
_POWERS = {letter: power for power, letters in enumerate(("Kk", "Mm", "Gg", "Tt", "Pp"), 1) for letter in letters}
_DURATION = re.compile(r"(?:(\d++)-)?(?:(\d++):)?(\d++):(\d++(?:\.\d++)?)")
_NEXT_KEY = re.compile(r"\s[A-Z][\w/:]*+=")
_CLUSTER = re.compile(r"\w[\w.-]{0,99}")


def optional(reader: Callable[[*Arguments], T], *args: *Arguments) -> T | None:
    """Reads a field that billing does not need. An unreadable value becomes None, and the record is kept."""
    try:
        return reader(*args)
    except PARSE_ERRORS:
        return None


def before_keys(value: str) -> str:
    """Returns the part of a value, which may hold spaces, before any keys that follow it."""
    return (_NEXT_KEY.split(value, 1)[0] if "=" in value else value).rstrip()


def text(value: str | None) -> str | None:
    return None if value is None or value in _NOTHING else value


def job_name(value: str | None) -> str | None:
    """Strips the spaces around the name, because not every source keeps them."""
    return (value or "").strip() or None


@lru_cache(maxsize=1024)
def cluster(value: str | None) -> str | None:
    if (name := text((value or "").strip())) and not _CLUSTER.fullmatch(name):
        raise ValueError(f"cannot read the cluster name {name[:40]!r}")
    return name


@lru_cache(maxsize=1024)
def count(value: str | None) -> int | None:
    """Reads a count, or the lower end of a range such as `2-4`. Slurm shortens large counts, as in `2K`."""
    return size((value or "").partition("-")[0])


@lru_cache(maxsize=256)
def size(value: str | None, unit: int = 1) -> int | None:
    """Reads a size. `unit` applies if there is no suffix."""
    if value is None or value in _NOTHING:
        return None
    if not (match := _SIZE.fullmatch(value)):
        raise ValueError(f"cannot read the number {value[:40]!r}")
    number, suffix = match.groups()
    return bounded(float(number) * (1 << 10 * _POWERS[suffix] if suffix else unit))


def energy(value: str | None) -> int | None:
    """Reads joules, with K for 1,000. If energy is not measured, Slurm prints 0 or a number near 2^64."""
    match = value and _SIZE.fullmatch(value)
    joules = float(match[1]) * 1000 ** _POWERS.get(match[2], 0) if match else 0
    return round(joules) if 0 < joules < MAX_NUMBER else None


def sluid(value: object) -> str | None:
    return value if isinstance(value, str) and re.fullmatch(SLUID, value) and value.strip("s0") else None


def wckey(value: str | None) -> str | None:
    """A star marks the user's default key. A star alone means that there is no key."""
    return None if value == "*" else text(value)


@lru_cache(maxsize=256)
def duration(value: str | None) -> float | None:
    if value is None or value in _NOTHING or value == "INVALID":
        return None
    if not (match := _DURATION.fullmatch(value)):
        raise ValueError(f"cannot read the duration {value[:40]!r}")
    days, hours, minutes, seconds = match.groups("0")
    return bounded(((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60) + min(float(seconds), 1e9)


@lru_cache(maxsize=1024)
def time_limit(value: str | None) -> int | None:
    """A bare number is minutes."""
    if value is None or value.lower() == "partition_limit":
        return None
    if value.upper() in ("UNLIMITED", "INFINITE"):
        return UNLIMITED
    seconds = bounded(int(value) * 60) if value.isdecimal() else duration(value)
    return None if seconds is None else int(seconds)


@lru_cache(maxsize=1024)
def exit_status(value: str | None) -> tuple[int | None, int | None]:
    """Returns the exit code and the signal in `3:0`."""
    if value is None or value in _NOTHING:
        return None, None
    code, _, signal = value.partition(":")
    if not (code.isdecimal() and signal.isdecimal()):
        raise ValueError(f"cannot read the exit code {value[:40]!r}")
    return bounded(int(code)), bounded(int(signal))


def ids_in(keys: Mapping[str, str]) -> tuple[str | None, str | None, str | None, str | None]:
    """Returns the id and tasks of an array, and the id and offset of a heterogeneous job, once called a pack."""
    het, offset = keys.get("HetJobId") or keys.get("PackJobId"), keys.get("HetJobOffset") or keys.get("PackJobOffset")
    return keys.get("ArrayJobId"), keys.get("ArrayTaskId"), het, offset


def hosts(value: str | None) -> tuple[str, ...]:
    return () if value is None or value in _NOTHING else host_lists.expand(value)
