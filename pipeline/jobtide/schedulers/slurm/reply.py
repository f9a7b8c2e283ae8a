"""What the JSON of Slurm's commands and of slurmrestd has in common, from v0.0.37 on."""

import re
from contextlib import suppress
from math import inf
from typing import Any

import msgspec

from jobtide.model.observations import UNLIMITED, Failed
from jobtide.parsing import documents
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Snapshot
from jobtide.parsing.limits import MAX_NUMBER
from jobtide.schedulers.slurm import tolerant, values

_NO_VALUE, _INFINITE = 0xFFFFFFFE, 0xFFFFFFFF
# Slurm prints these without quotes, which is invalid JSON. Strings are matched only so that they are skipped.
_NOT_FINITE = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|-?Infinity|NaN')


class Wrapped(msgspec.Struct):
    set: bool = True
    infinite: bool = False
    number: float | None = None


Number = float | Wrapped | None
Stated = float | Wrapped  # Slurm never prints null here, so null counts as unreadable
ABSENT = -1  # is read as an unset number


class Reply(tolerant.Record):
    jobs: list[msgspec.Raw] | None = None
    nodes: list[msgspec.Raw] | None = None
    errors: Any = None  # whatever its shape, it must not be lost
    last_update: Number = None
    meta: Any = None

    @classmethod
    def of(cls, text: str) -> "Reply":
        """It takes text, because Slurm passes on names that are not valid UTF-8."""
        with suppress(ValueError):
            return documents.decode(text, cls)
        if "Infinity" in text or "NaN" in text:
            text = _NOT_FINITE.sub(lambda found: found[1] or f'"{found[0]}"', text)
        return tolerant.decode(documents.decode(text, msgspec.Raw), cls)[0]

    @property
    def updated_at(self) -> int | None:
        return values.optional(moment, self.last_update)

    def failure(self) -> Failed | None:
        """A controller that is down gives an empty list, exit status 0, and these errors."""
        if not self.errors:
            return None
        first = self.errors[0] if isinstance(self.errors, list) else self.errors
        messages = [first.get(key) for key in ("description", "error")] if isinstance(first, dict) else [first]
        return Failed(f"Slurm reports an error: {': '.join(str(words) for words in messages if words)}")


def signature(name: str, keys: str) -> re.Pattern[bytes]:
    """Matches the list `name` where one of Slurm's own `keys` follows it, or Slurm's plugin is named near it."""
    start, plugin = rf'"{name}"\s*:\s*\[', r'"(?:openapi|data_parser)\\?/'
    after = rf'{start}(?:\s*\]\s*,\s*"errors"|(?:(?!{start}).)*?(?:"(?:{keys})"\s*:|{plugin}))'
    empty = rf'"errors"\s*:\s*\[\s*\]\s*,\s*{start}\s*\]'
    return re.compile(rf"{after}|{empty}|{plugin}(?:(?!{plugin}).)*?{start}".encode(), re.DOTALL)


def clusters(snapshot: Snapshot) -> set[str]:
    return set(re.findall(r'"cluster"\s*:\s*"([\w.-]{1,100})"', snapshot.text))


def number(value: Number) -> int | None:
    """Returns None if the value is unset, and UNLIMITED if it is infinite."""
    if isinstance(value, Wrapped):
        return UNLIMITED if value.infinite else number(value.number) if value.set else None
    if value in (_INFINITE, inf):
        return UNLIMITED
    # A field of 64 bits is unset at about 2^64, or at -2.
    return int(value) if value is not None and 0 <= value < MAX_NUMBER and value != _NO_VALUE else None


def amount(value: Number) -> int | None:
    found = number(value)
    return None if found == UNLIMITED else found


def moment(value: Number) -> int | None:
    return checked_time(at) if (at := amount(value)) else None


def label(value: Number) -> str | None:
    return None if (found := amount(value)) is None else str(found)


def group_id(value: Number) -> str | None:
    """Returns the id of an array or a heterogeneous job. Slurm prints 0 if the job belongs to none."""
    return str(found) if (found := amount(value)) else None


def minutes(value: Number) -> int | None:
    found = number(value)
    return found if found is None or found == UNLIMITED else found * 60 if found < _NO_VALUE else None


def words(value: str | list[str]) -> str:
    return (value if isinstance(value, str) else "+".join(value)).upper()


class Signal(msgspec.Struct):
    id: Number = None
    signal_id: Number = None


class Exit(Wrapped):
    return_code: Number = None
    signal: Signal | None = None
    status: str | list[str] | None = None


def exit_status(value: float | Exit | None) -> tuple[int | None, int | None]:
    """Returns the exit code and signal from a wait status up to v0.0.39, and an object later or in accounting."""
    if isinstance(value, Exit) and value.status is not None:
        signal = (amount(value.signal.id) or amount(value.signal.signal_id)) if value.signal else None
        if signal or "SIGNALED" in value.status:
            return 0, signal
        return (None, None) if (code := amount(value.return_code)) is None else (code, 0)
    status = amount(value)
    return (None, None) if status is None else (0, status & 0x7F) if status & 0x7F else (status >> 8 & 0xFF, 0)
