"""Decodes Slurm's JSON so that a value of an unexpected type affects only its own field."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec

from jobtide.parsing.format import PARSE_ERRORS


class Record(msgspec.Struct):
    """A struct whose unreadable fields are dropped one by one, so each field needs a default.

    Any other struct, and any list, is dropped entirely, because a part of it would have a different meaning.
    """


R = TypeVar("R", bound=Record)
T = TypeVar("T")
V = TypeVar("V")


class Losses(dict[str, str]):
    """Why each field could not be read, by a path such as `time.start`."""

    def read(self, path: str, reader: Callable[[V], T], value: V) -> T | None:
        """Returns None if the field could not be decoded, or if the reader rejects its value."""
        try:
            return None if path in self else reader(value)
        except PARSE_ERRORS as error:
            self[path] = str(error)
            return None

    def insist_on(self, *paths: str) -> None:
        for path in paths:
            if path in self:
                raise ValueError(f"cannot read its {path}: {self[path]}")

    def among(self, paths: frozenset[str]) -> "Losses":
        return Losses({path: why for path, why in self.items() if path in paths}) if self else self


def decode(raw: msgspec.Raw | str, shape: type[R]) -> tuple[R, Losses]:
    """Returns the record and its unreadable fields. Raises only if the text is not JSON."""
    lost = Losses()
    try:
        return _decoder(shape).decode(raw), lost
    except msgspec.ValidationError:
        return _salvage(raw, shape, "", lost), lost


def _salvage(raw: msgspec.Raw | str, shape: type[R], prefix: str, lost: Losses) -> R:
    try:
        members = _decoder(dict[str, msgspec.Raw]).decode(raw)
    except msgspec.ValidationError as error:
        lost.update(dict.fromkeys(_paths(shape, prefix), str(error)))
        return shape()
    found: dict[str, object] = {}
    for name, kind in _fields(shape):
        if name in members:
            try:
                found[name] = _decoder(kind).decode(members[name])
            except msgspec.ValidationError as error:
                if _is_record(kind):
                    found[name] = _salvage(members[name], kind, f"{prefix}{name}.", lost)
                else:
                    lost[prefix + name] = str(error)
    return shape(**found)


def _paths(shape: type[Record], prefix: str) -> Iterator[str]:
    for name, kind in _fields(shape):
        yield from _paths(kind, f"{prefix}{name}.") if _is_record(kind) else (prefix + name,)


def _is_record(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Record)


@cache
def _fields(shape: type[Record]) -> list[tuple[str, Any]]:
    return [(field.name, field.type) for field in msgspec.structs.fields(shape)]


@cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    """The decoder accepts numbers in quotes, because `--json=v0.0.42+complex` prints "Infinity"."""
    return msgspec.json.Decoder(kind, strict=False)
