"""The shelf of jobs in an SQLite database. Its owner commits."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from jobtide.changes.shelf import Shelf, Shelved, Stored

TABLE = "CREATE TABLE IF NOT EXISTS shelf (key TEXT PRIMARY KEY, ended_at REAL, changed_at REAL, packed BLOB)"
PAGE = 2000  # entries


class DiskShelf(Shelf):
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, key: str) -> Stored | None:
        row = self._database.execute("SELECT ended_at, changed_at, packed FROM shelf WHERE key = ?", (key,)).fetchone()
        return Stored(*row) if row else None

    def known(self, keys: list[str]) -> list[str]:
        query = "SELECT key FROM shelf WHERE key IN (SELECT value FROM json_each(?))"
        return [key for (key,) in self._database.execute(query, [json.dumps(keys)])]

    def put(self, entries: Iterable[Shelved]) -> None:
        self._database.executemany("REPLACE INTO shelf VALUES (?, ?, ?, ?)", entries)

    def rewrite(self, change: Callable[[bytes], bytes]) -> None:
        for page in self.pages():
            changed = ((new, key) for key, _, _, packed in page if (new := change(packed)) != packed)
            self._database.executemany("UPDATE shelf SET packed = ? WHERE key = ?", changed)

    def expire(self, ended_before: float, changed_before: float) -> int:
        """Removes the ended jobs that retention removes from the lake. Returns their number."""
        condition = "ended_at < ? OR (changed_at < ? AND ended_at < 1e999)"
        return self._database.execute(f"DELETE FROM shelf WHERE {condition}", (ended_before, changed_before)).rowcount

    def differences(self, other: "DiskShelf", prefix: str) -> Iterator[str]:
        """Yields each key with the prefix, less that, whose attempts differ on the other shelf."""
        for key, _, _, packed in chain.from_iterable(self.pages()):
            if key.startswith(prefix) and ((theirs := other.get(key)) is None or theirs.packed != packed):
                yield key.removeprefix(prefix)
        for key, *_ in chain.from_iterable(other.pages()):
            if key.startswith(prefix) and self.get(key) is None:
                yield key.removeprefix(prefix)

    def pages(self) -> Iterator[list[Shelved]]:
        query, last = f"SELECT * FROM shelf WHERE key > ? ORDER BY key LIMIT {PAGE}", ""
        while page := self._database.execute(query, (last,)).fetchall():
            yield page
            last = page[-1][0]
