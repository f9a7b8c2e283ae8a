"""The disk queue between connectors and whatever takes their messages.

A capture and the position it advances are stored in one transaction, so a crash neither repeats nor skips input.
"""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from jobtide_connectors.capture import MIB, Capture
from jobtide_connectors.database import open_database
from jobtide_connectors.wire import Message, Sender, pack

VERSION = 2
UPGRADES = {2: "UPDATE positions SET name = CAST('poll' AS BLOB) WHERE name = CAST('dialogue' AS BLOB)"}
TABLES = """
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY AUTOINCREMENT, message BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS positions (source TEXT, name BLOB, value BLOB NOT NULL, PRIMARY KEY (source, name))
"""
IF_DAMAGED = (
    "move it away and start again. Tailed files are then read from their starts, and polls that had not reached the"
    " lake are lost: `jobtide reconcile` fetches the jobs that ended meanwhile"
)
Positions = Mapping[str, bytes | None]  # None deletes a position


class Outlet(Protocol):
    """What a connector needs of the spool."""

    def put(self, captures: Sequence[Capture], source: str = "", positions: Positions | None = None) -> None: ...

    def positions(self, source: str) -> dict[str, bytes]: ...

    def is_full(self) -> bool: ...


class Spool:
    def __init__(self, path: Path, limit: int) -> None:
        self.limit = limit
        self.delivered_at: dict[str, float] = {}  # by source
        self._database = open_database(path, TABLES, VERSION, IF_DAMAGED, UPGRADES)
        self._lock = threading.Lock()
        self._sender = Sender()
        self._has_grown = threading.Event()

    def put(self, captures: Sequence[Capture], source: str = "", positions: Positions | None = None) -> None:
        self.delivered_at |= {capture.source: capture.read_at for capture in captures if capture.data}
        self.put_messages([pack(capture) for capture in captures], source, positions)

    def put_messages(self, messages: Sequence[Message], source: str = "", positions: Positions | None = None) -> None:
        with self._lock, self._database as database:
            for message in messages:
                row = msgspec.msgpack.encode(self._sender.number(message))
                database.execute("INSERT INTO messages (message) VALUES (?)", [row])
            for name, value in (positions or {}).items():
                key = [source, name.encode(errors="surrogateescape")]
                if value is None:
                    database.execute("DELETE FROM positions WHERE source = ? AND name = ?", key)
                else:
                    database.execute("REPLACE INTO positions VALUES (?, ?, ?)", [*key, value])
        self._has_grown.set()

    def put_first(self, captures: Sequence[Capture], positions: Mapping[str, bytes]) -> None:
        """Puts the captures ahead of all waiting messages. No reader may take messages while this runs."""
        sender, last = Sender(), self.rows().stop - 1
        rows = [[msgspec.msgpack.encode(sender.number(pack(capture)))] for capture in captures]
        with self._lock, self._database as database:
            database.executemany("INSERT INTO messages (message) VALUES (?)", rows)
            database.execute(
                "INSERT INTO messages (message) SELECT message FROM messages WHERE id <= ? ORDER BY id", [last]
            )
            database.execute("DELETE FROM messages WHERE id <= ?", [last])
            database.executemany(
                "REPLACE INTO positions VALUES ('', ?, ?)", [(k.encode(), v) for k, v in positions.items()]
            )

    def positions(self, source: str) -> dict[str, bytes]:
        with self._lock:
            rows = self._database.execute("SELECT name, value FROM positions WHERE source = ?", [source])
            return {name.decode(errors="surrogateescape"): value for name, value in rows}

    def peek(self, after: int = 0) -> list[tuple[int, Message]]:
        """Returns the oldest messages after row `after`: a few megabytes, and at least one if there are any."""
        batch, size = [], 0
        with self._lock:
            cursor = self._database.execute("SELECT * FROM messages WHERE id > ? ORDER BY id LIMIT 500", [after])
            for row, message in cursor:
                batch.append((row, msgspec.msgpack.decode(message, type=Message)))
                if (size := size + len(message)) > 4 * MIB:
                    break
            cursor.close()
        return batch

    def peek_within(self, seconds: float) -> list[tuple[int, Message]]:
        """Like `peek`, but if the spool is empty it waits that long, or until this process adds a message."""
        self._has_grown.clear()
        return self.peek() or (self.peek() if self._has_grown.wait(seconds) else [])

    def release(self, through: int) -> None:
        """Drop messages that are now safe elsewhere."""
        with self._lock, self._database as database:
            database.execute("DELETE FROM messages WHERE id <= ?", [through])

    def overwrite_released(self) -> None:
        """From now on, a released message leaves no trace in the file. That doubles what is written."""
        self._one("PRAGMA secure_delete = ON")

    def compact(self) -> None:
        """Removes the traces of the messages that were released so far."""
        with self._lock:
            self._database.execute("VACUUM")

    def rows(self) -> range:
        """Returns the row ids of the waiting messages."""
        first, last = self._one("SELECT (SELECT min(id) FROM messages), (SELECT max(id) FROM messages)")
        return range(first, last + 1) if first else range(0)

    def size(self) -> int:
        return self._one(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )[0]

    def is_full(self) -> bool:
        return self.size() >= self.limit and bool(self.rows())

    def _one(self, query: str) -> tuple[int, ...]:
        with self._lock:
            return tuple(self._database.execute(query).fetchall()[0])
