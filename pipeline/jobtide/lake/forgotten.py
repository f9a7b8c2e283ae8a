"""The lake's list of forgotten people, which keeps them out of all events that are written later."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from jobtide.lake.layout import Lake, sync
from jobtide.model.forgotten import Forgotten
from jobtide_connectors.database import open_to_read
from jobtide_connectors.errors import JobtideError

FORGOTTEN = "forgotten"  # a key in the ledger and in the alerts' database: see `erased_from`


def read(lake: Lake) -> Forgotten:
    try:
        return msgspec.json.decode(lake.forgotten.read_bytes(), type=Forgotten)
    except FileNotFoundError:
        return Forgotten()
    except ValueError as error:
        raise JobtideError(
            f"{lake.forgotten} is damaged ({error}): copy it back from a backup, or forgotten names would return"
        ) from None


def if_readable(lake: Lake) -> Forgotten:
    """For questions, which others than the lake's owner may ask."""
    with suppress(PermissionError, NotADirectoryError):
        return read(lake)
    return Forgotten()


def erased_at(lake: Lake) -> int:
    """Returns a value that changes when an erasure begins, and again when the tables are free of the person."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return lake.forgotten.stat().st_mtime_ns
    return 0


def note_erased(lake: Lake) -> None:
    lake.forgotten.touch()


def version(lake: Lake) -> bytes:
    """Returns a value that changes whenever someone is forgotten."""
    return lake.forgotten.read_bytes() if lake.forgotten.exists() else b""


def write(lake: Lake, forgotten: Forgotten) -> None:
    """Only the lake's owner may read it, since a guessed login can be checked against it."""
    if forgotten:
        lake.replace(lake.forgotten, msgspec.json.encode(forgotten), 0o600)
        sync(lake.root)


def erased_from(database: Path) -> int:
    """Returns how many of the forgotten people the role that owns this database knows of."""
    with suppress(sqlite3.Error), closing(open_to_read(database)) as opened:
        for (count,) in opened.execute("SELECT value FROM saved WHERE name = ?", [FORGOTTEN]).fetchall():
            return int(count)
    return 0
