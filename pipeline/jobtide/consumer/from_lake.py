"""Reads new events from a lake, without taking any of its locks.

Files never change, but a day's files may be merged into one at any time, and old days can gain files. So the group's
bookmark stores the ids that it has handled. It stores the names of finished files only to avoid reading them again.
"""

import fcntl
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from sqlite3 import connect

import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_128_digest

from jobtide.consumer.day_order import DayBatch, batches_of
from jobtide.lake.layout import Busy, Lake, name_in_lake
from jobtide.model.events import Event
from jobtide.model.order import places_in_order
from jobtide_connectors.database import open_database
from jobtide_connectors.errors import JobtideError

VERSION = 1
PAUSE = 0.25  # the minimum seconds between two scans of the lake
SETTLE = 0.02  # seconds between two listings that must agree
ROWS = 2000  # rows converted to Python objects at a time
_ORDER_BY = ["type", "event_id", "entity", "revision", "occurred_at", "reported_at"]
IF_DAMAGED = "move it away, and the group starts again at the oldest event"
_TABLES = """
CREATE TABLE IF NOT EXISTS handled (day TEXT, id BLOB, PRIMARY KEY (day, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS finished (name TEXT PRIMARY KEY) WITHOUT ROWID
"""


class LakeFeed:
    def __init__(self, lake: Lake, families: list[str], group: str | None, since: float) -> None:
        lake.check_version()
        self._lake, self._families, self._since = lake, families, since
        with ExitStack() as stack:
            self._bookmark = _Bookmark(lake, group, stack)
            self._opened = stack.pop_all()
        self._round: Iterator[tuple[str, Event]] = iter(())
        self._current: tuple[str, Event] | None = None
        self.is_drained = False  # the last scan found no new file
        self._next_scan = 0.0

    def take(self) -> Event | None:
        self._current = next(self._round, None)
        if self._current is None:
            if self.is_drained:
                time.sleep(min(max(self._next_scan - time.monotonic(), 0), PAUSE))
                if time.monotonic() < self._next_scan:
                    return None
            self._round = self._scan()
            self._current = next(self._round, None)
        return self._current[1] if self._current else None

    def handled(self) -> None:
        if self._current:
            self._bookmark.add(self._current[0], self._current[1]["event_id"])

    def close(self) -> None:
        self._opened.close()

    def _scan(self) -> Iterator[tuple[str, Event]]:
        began, files = time.monotonic(), self._new_files()
        self.is_drained = not files
        # A large lake is listed less often.
        self._next_scan = began + min(max(10 * (time.monotonic() - began), PAUSE), 5)
        if files:
            with suppress(FileNotFoundError):  # a day was merged meanwhile
                yield from self._events(self._settled(files))
                self._bookmark.forget_all_but(self._lake)

    def _new_files(self) -> list[Path]:
        listed = (path for family in self._families for path in self._lake.files(family))
        return [path for path in listed if name_in_lake(path) not in self._bookmark.finished]

    def _settled(self, files: list[Path]) -> list[Path]:
        """Lists the files until two listings agree. One made during a commit may miss an entity's earlier event."""
        for _ in range(5):
            time.sleep(SETTLE)
            if files == (files := self._new_files()):
                break
        return files

    def _events(self, files: list[Path]) -> Iterator[tuple[str, Event]]:
        """Yields events one day at a time. An event that must follow one from a later day is postponed to that day."""
        batches = batches_of(files)
        for index, batch in enumerate(batches):
            tables = [self._unhandled(path, batch) for path in batch.files]
            days = [path.parent.name for path, table in zip(batch.files, tables, strict=True) if len(table)]
            for number, event in _in_order([table for table in tables if len(table)]):
                yield days[number], event
            needed = {path for later in batches[index + 1 :] for path in later.files}
            self._bookmark.finish({name_in_lake(path) for path in batch.files if path not in needed})

    def _unhandled(self, path: Path, batch: DayBatch) -> pa.Table:
        day = path.parent.name
        try:
            with pq.ParquetFile(path) as file:
                keys = _with_millis(file.read(["event_id", "occurred_at"])).to_pydict()
                wanted = [
                    at >= self._since and batch.takes(day, identifier) and not self._bookmark.has(day, identifier)
                    for identifier, at in zip(keys["event_id"], keys["occurred_at"], strict=True)
                ]
                return _with_millis(file.read().filter(wanted)) if any(wanted) else pa.table({})
        except pa.ArrowInvalid as error:
            raise JobtideError(f"cannot read {path}: {error}") from error


class _Bookmark:
    def __init__(self, lake: Lake, group: str | None, stack: ExitStack) -> None:
        if group is None:
            self._database = connect("", check_same_thread=False)  # a temporary file
            self._database.executescript(_TABLES)
        else:
            path = lake.root / "groups" / f"{group}.sqlite"
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                fcntl.flock(stack.enter_context(path.with_suffix(".lock").open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Busy(f"the group {group} already has a consumer on the lake {lake.root}") from None
            self._database = open_database(path, _TABLES, VERSION, IF_DAMAGED)
        stack.enter_context(closing(self._database))
        # A commit for each event must be cheap. With no other reader, a write-ahead log also works on NFS.
        self._database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
        )
        self.finished: set[str] = {name for (name,) in self._database.execute("SELECT name FROM finished")}

    def has(self, day: str, identifier: str) -> bool:
        query = "SELECT 1 FROM handled WHERE day = ? AND id = ?"
        return bool(self._database.execute(query, [day, xxh3_128_digest(identifier.encode())]).fetchall())

    def add(self, day: str, identifier: str) -> None:
        with self._database as database:
            database.execute("INSERT OR IGNORE INTO handled VALUES (?, ?)", [day, xxh3_128_digest(identifier.encode())])

    def finish(self, names: set[str]) -> None:
        with self._database as database:
            database.executemany("INSERT OR IGNORE INTO finished VALUES (?)", zip(names))
        self.finished |= names

    def forget_all_but(self, lake: Lake) -> None:
        """Forgets the files that were merged, and the ids of the days that retention has removed."""
        gone = {name for name in self.finished if not (lake.root / name).exists()}
        days = {day for day in {name.split("/")[1] for name in gone} if not any(lake.root.glob(f"*_events/{day}"))}
        with self._database as database:
            database.executemany("DELETE FROM finished WHERE name = ?", zip(gone))
            database.executemany("DELETE FROM handled WHERE day = ?", zip(days))
        self.finished -= gone


def _in_order(tables: list[pa.Table]) -> Iterator[tuple[int, Event]]:
    """Yields the events in order, each with the index of its table."""
    if not tables:
        return
    # Families share column names but not always column types, so the tables are not concatenated.
    rows = [
        key | {"table": number, "row": row}
        for number, table in enumerate(tables)
        for row, key in enumerate(table.select([name for name in _ORDER_BY if name in table.column_names]).to_pylist())
    ]
    rows.sort(key=lambda key: (key.get("revision") or 0, key["occurred_at"]))
    order = [(rows[index]["table"], rows[index]["row"]) for index in places_in_order(rows)]
    del rows
    for start in range(0, len(order), ROWS):
        wanted = defaultdict[int, list[int]](list)
        for number, row in order[start : start + ROWS]:
            wanted[number].append(row)
        events = {number: iter(tables[number].take(taken).to_pylist()) for number, taken in wanted.items()}
        yield from ((number, next(events[number])) for number, _ in order[start : start + ROWS])


def _with_millis(table: pa.Table) -> pa.Table:
    fields = [field.with_type(pa.int64()) if pa.types.is_timestamp(field.type) else field for field in table.schema]
    return table.cast(pa.schema(fields))
