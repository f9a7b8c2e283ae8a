"""Serialises the processor's state as a full checkpoint, or as the changes since the previous checkpoint.

Both kinds hold the small parts of the state in full. The tables that grow with a cluster are written in pieces, so
that no copy of a whole table is ever in memory.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
import zstandard

from jobtide import migrations
from jobtide.changes.shelf import Stored
from jobtide.changes.tracked import Table
from jobtide.core.time_outliers import Series
from jobtide.model.forgotten import Forgotten
from jobtide.parsing.framing import Framer
from jobtide_connectors.errors import JobtideError

STATE_VERSION = 3
PIECE = 10_000  # entries


class Checkpoint(NamedTuple):
    data: bytes
    is_whole: bool


class Piece(msgspec.Struct, array_like=True):
    table: str
    replaces: bool  # the table is cleared before this piece is applied
    entries: bytes  # a compressed map, in which null removes an entry


class Saved(msgspec.Struct):
    """The saved state of one cluster."""

    framers: dict[str, Framer] = {}
    trackers: dict[str, msgspec.Raw] = {}
    pieces: list[Piece] = []
    series: dict[str, Series] = {}


class Amendment(msgspec.Struct):
    """Takes an import back from one cluster. A large one comes as several."""

    saved: Saved = msgspec.field(default_factory=Saved)  # of a cluster that never had the import
    fields: list[tuple[str, str]] = []  # what to take from it: the key of a tracker, and the name of a field
    jobs: dict[str, Stored | None] = {}


class Inbox(msgspec.Struct):
    """Tracks the messages received from one sender for one cluster."""

    done: int  # the sequence number of the last complete message
    done_at: float | None = None
    collecting: int = 0
    chunks: dict[int, bytes] = {}


class Versioned(msgspec.Struct):
    version: int = STATE_VERSION


class State(Versioned):
    inboxes: dict[str, Inbox] = {}
    clusters: dict[str, Saved] = {}
    forgotten: Forgotten = msgspec.field(default_factory=Forgotten)

    def pack(self) -> bytes:
        return zstandard.compress(msgspec.msgpack.encode(self), 1)

    @classmethod
    def unpack(cls, saved: bytes) -> "State":
        data = zstandard.decompress(saved)
        if (version := msgspec.msgpack.decode(data, type=Versioned).version) > STATE_VERSION:
            raise JobtideError(
                f"the state has format version {version}, and this jobtide reads up to {STATE_VERSION}: upgrade it"
            )
        return msgspec.msgpack.decode(migrations.checkpoint(data) if version < STATE_VERSION else data, type=cls)


def pieces_of(name: str, table: Table, *, whole: bool) -> Iterator[Piece]:
    """Yields the table, or its changes, in pieces. Change tracking then starts again."""
    entries, changed = table.entries, None if whole else table.entries.changed
    keys, replaces = iter(entries if changed is None else changed), changed is None
    while (some := {key: entries.get(key) for key in islice(keys, PIECE)}) or replaces:
        # The copy drops the unused capacity of the compressor's result.
        yield Piece(name, replaces, bytes(memoryview(zstandard.compress(msgspec.msgpack.encode(some), 1))))
        replaces = False
    entries.changed = set()


def apply(piece: Piece, table: Table) -> None:
    entries = table.entries
    if piece.replaces:
        entries.clear()
    shape = dict[str, table.value_type | None]  # type: ignore[name-defined]
    entries.update(some := msgspec.msgpack.decode(zstandard.decompress(piece.entries), type=shape))
    for key in [key for key, value in some.items() if value is None]:
        entries.pop(key)
    entries.changed = set()
