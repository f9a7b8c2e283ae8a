"""What the JSON of Slurm's commands and of slurmrestd has in common, from v0.0.37 on."""

from typing import Any

import msgspec

from jobtide.reading import documents
from jobtide.reading.clock import checked_time
from jobtide.reading.format import Snapshot
from jobtide.reading.limits import bounded
from jobtide.reading.observations import UNLIMITED, Failed

_NO_VALUE, _INFINITE = 0xFFFFFFFE, 0xFFFFFFFF


class Wrapped(msgspec.Struct):
    set: bool = True
    infinite: bool = False
    number: float = 0


Number = float | Wrapped | None


class Reply(msgspec.Struct):
    jobs: list[msgspec.Raw] | None = None
    nodes: list[msgspec.Raw] | None = None
    errors: list[dict[str, Any]] | None = None
    last_update: Number = None

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Reply":
        # From text, as Slurm passes names through that are not UTF-8.
        return documents.decode(snapshot.text, cls)

    def failure(self) -> Failed | None:
        """A controller that is down gives an empty list, exit status 0, and these errors."""
        if not self.errors:
            return None
        said = (self.errors[0].get(key) for key in ("description", "error"))
        return Failed(f"Slurm reports an error: {': '.join(str(words) for words in said if words)}")


def number(value: Number) -> int | None:
    """None where unset, UNLIMITED where infinite."""
    if isinstance(value, Wrapped):
        return UNLIMITED if value.infinite else number(value.number) if value.set else None
    return (
        None
        if value is None or value == _NO_VALUE or value < 0
        else UNLIMITED
        if value == _INFINITE
        else bounded(value)
    )


def amount(value: Number) -> int | None:
    found = number(value)
    return None if found == UNLIMITED else found


def moment(value: Number) -> int | None:
    return checked_time(at) if (at := amount(value)) else None


def label(value: Number) -> str | None:
    return None if (found := amount(value)) is None else str(found)


def group_id(value: Number) -> str | None:
    """Of an array or a heterogeneous job, where 0 means that the job is in none."""
    return str(found) if (found := amount(value)) else None


def minutes(value: Number) -> int | None:
    found = number(value)
    return found if found is None or found == UNLIMITED else bounded(found * 60)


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
    """Up to v0.0.39 a wait status; later, and in accounting, an object."""
    if isinstance(value, Exit) and value.status is not None:
        signal = value.signal or Signal()
        return amount(value.return_code) or 0, amount(signal.id) or amount(signal.signal_id) or 0
    status = amount(value)
    return (None, None) if status is None else (0, status & 0x7F) if status & 0x7F else (status >> 8 & 0xFF, 0)
