"""A copy of a Kafka group's positions, in a file. The broker drops its own when the group has been idle for a week."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from aiokafka import TopicPartition

from jobtide.lake.layout import Lake
from jobtide_connectors.bookmarks import Bookmark, Bookmarks
from jobtide_connectors.database import open_database

VERSION = 1
IF_DAMAGED = "move it away, and the group has only the broker's offsets"
_TABLES = """
CREATE TABLE IF NOT EXISTS bookmarks (topic TEXT, part INT, next INT, stamp INT, PRIMARY KEY (topic, part))
"""
log = logging.getLogger("jobtide")


class KeptOffsets:
    def __init__(self, lake: Lake, group: str) -> None:
        self._lake, self._path = lake, lake.root / "groups" / f"{group}@kafka.sqlite"
        self._has_warned = False

    def read(self) -> Bookmarks:
        found: Bookmarks = {}
        with self._tolerating_errors(), closing(self._open()) as database:
            for topic, part, offset, stamp in database.execute("SELECT * FROM bookmarks"):
                found[TopicPartition(topic, part)] = Bookmark(offset, stamp)
        return found

    def write(self, bookmarks: Bookmarks) -> None:
        rows = [(*tp, each.offset, each.stamp) for tp, each in bookmarks.items()]
        with self._tolerating_errors(), closing(self._open()) as database, database:
            database.executemany("REPLACE INTO bookmarks VALUES (?, ?, ?, ?)", rows)

    def _open(self) -> sqlite3.Connection:
        self._lake.root.mkdir(0o700, parents=True, exist_ok=True)
        self._path.parent.mkdir(exist_ok=True)
        return open_database(self._path, _TABLES, VERSION, IF_DAMAGED)

    @contextmanager
    def _tolerating_errors(self) -> Iterator[None]:
        """A reader of Kafka may have no folder that it can write to."""
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            if not self._has_warned:
                log.warning("cannot use %s, so the group starts anew if the broker forgets it: %s", self._path, error)
            self._has_warned = True
