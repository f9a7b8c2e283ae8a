"""Writes to a lake, so that each event lands exactly once whenever the process dies.

Files are written to a staging folder. One ledger transaction then records their ids, the writer's state and the
commit number. Only after it do the files move into place; a restart finishes the moves, or discards the files.
"""

import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path

from jobtide.changes.events import Event, family_of
from jobtide.lake import archive, parquet
from jobtide.lake.freshness import Freshness
from jobtide.lake.layout import VERSION, Lake, sync
from jobtide.lake.schemas import SCHEMAS
from jobtide_connectors.database import open_database
from jobtide_connectors.wire import Message

BUFFERED = 20_000  # events held in memory
SAVED_LIKE = "SELECT name, value FROM saved WHERE name GLOB ? || '*' ORDER BY name"
_TABLES = """
CREATE TABLE IF NOT EXISTS ids (id BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS saved (name TEXT PRIMARY KEY, value)
"""


class LakeWriter:
    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.dirty = False
        self._lock = lake.lock("writer")
        self._ledger = open_database(lake.state / "ledger.sqlite", _TABLES, VERSION)
        self._ledger.execute("PRAGMA cache_size = -32768")
        self._freshness = Freshness.load(lake)
        self._events: list[Event] = []
        self._raw: archive.ArchiveFile | None = None
        row = self._ledger.execute("SELECT value FROM saved WHERE name = 'commit'").fetchone()
        self._committed: int = row[0] if row else self._rebuild_ledger()
        self._publish()

    def __enter__(self) -> "LakeWriter":
        return self

    def __exit__(self, *_: object) -> None:
        """What was not committed is dropped."""
        self._ledger.close()
        self._lock.close()

    def saved(self, name: str) -> bytes | None:
        row = self._ledger.execute("SELECT value FROM saved WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def saved_like(self, prefix: str) -> dict[str, bytes]:
        """In the order of their names."""
        return dict(self._ledger.execute(SAVED_LIKE, [prefix]))

    def knows(self, identifier: str) -> bool:
        return bool(self._known([_key(identifier)]))

    def remember(self, *identifiers: str) -> None:
        self._remember(map(_key, identifiers))

    def note_input(self, message: Message, *, rejected: bool) -> None:
        """So that `ingest` skips it the next time. What was rejected may be given again, with better options."""
        if not rejected and (digest := message.headers.get("digest")):
            self.remember(digest)

    def add_events(self, events: Iterable[Event]) -> list[Event]:
        """Returns those that the lake did not hold."""
        by_key: dict[bytes, Event] = {}
        for event in events:
            by_key.setdefault(_key(event["event_id"]), event)
        for key in self._known(list(by_key)):
            del by_key[key]
        self._remember(by_key)
        new = list(by_key.values())
        self._events += new
        self.dirty |= bool(new)
        if len(self._events) >= BUFFERED:
            self._stage_events()
        return new

    def add_raw(self, message: Message) -> None:
        if self._raw is None:
            self._raw = archive.ArchiveFile(self._staged(self.lake.raw, _day(time.time() // 86400), "zst"))
        self._raw.append(message)
        self._freshness.note(message)
        self.dirty = True

    def commit(self, **state: bytes | None) -> None:
        """Make everything added so far, and the state that goes with it, durable as one. None removes a name."""
        self._stage_events()
        if raw := self._raw:
            self._raw = None
            raw.close()
        if self._staging.exists():
            for path in (*self._staging.rglob("*"), self._staging, self._staging.parent):
                sync(path)
        self._record(state)
        self._publish()
        self._freshness.save(self.lake)
        self.dirty = False

    def _known(self, keys: list[bytes]) -> list[bytes]:
        return [
            key
            for some in _batches(keys)
            for (key,) in self._ledger.execute(f"SELECT id FROM ids WHERE id IN ({', '.join('?' * len(some))})", some)
        ]

    def _remember(self, keys: Iterable[bytes]) -> None:
        for some in _batches(keys):
            self._ledger.execute(f"INSERT OR IGNORE INTO ids VALUES {', '.join(['(?)'] * len(some))}", some)

    @property
    def _staging(self) -> Path:
        return self.lake.state / "staging" / str(self._committed + 1)

    def _staged(self, table: Path, day: date, suffix: str) -> Path:
        folder = self._staging / table.name / f"day={day}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{self._committed + 1:012d}-{uuid.uuid4().hex[:8]}.{suffix}"

    def _stage_events(self) -> None:
        groups: defaultdict[tuple[str, int], list[Event]] = defaultdict(list)
        for event in self._events:
            groups[family_of(event), event["observed_at"] // 86_400_000].append(event)
        for (family, day), events in groups.items():
            path = self._staged(self.lake.table(family), _day(day), "parquet")
            parquet.write_events(path, family, events)
        self._events = []

    def _record(self, state: dict[str, bytes | None]) -> None:
        kept = [(name, value) for name, value in state.items() if value is not None]
        with self._ledger:
            self._ledger.executemany("DELETE FROM saved WHERE name = ?", zip(state))
            self._ledger.executemany("REPLACE INTO saved VALUES (?, ?)", [*kept, ("commit", self._committed + 1)])
        self._committed += 1

    def _publish(self) -> None:
        for staged in self._staging.parent.glob("*"):
            if int(staged.name) <= self._committed:
                self._move_into_place(staged)
            shutil.rmtree(staged)

    def _move_into_place(self, staged: Path) -> None:
        """With no pause between the moves, so that a follower sees a commit's files together."""
        targets = {path: self.lake.root / path.relative_to(staged) for path in sorted(staged.glob("*/*/*"))}
        days = {target.parent for target in targets.values()}
        with self.lake.turn("days"):
            for day in days:
                day.mkdir(parents=True, exist_ok=True)
            for path, target in targets.items():
                path.rename(target)
            for folder in days | {day.parent for day in days}:
                sync(folder)

    def _rebuild_ledger(self) -> int:
        """For a new lake, or one that was copied without its state."""
        for path in (path for family in SCHEMAS for path in self.lake.files(family)):
            self.remember(*parquet.event_ids(path))
        last = max((int(path.name[:12]) for path in archive.files(self.lake)), default=0)
        with self._ledger:
            self._ledger.execute("INSERT INTO saved VALUES ('commit', ?)", [last])
        return last


def _batches(keys: Iterable[bytes]) -> list[list[bytes]]:
    """In the index's own order, and no larger than an old SQLite takes in one statement."""
    ordered = sorted(keys)
    return [ordered[start : start + 500] for start in range(0, len(ordered), 500)]


def _day(number: float) -> date:
    return date(1970, 1, 1) + timedelta(days=number)


def _key(identifier: str) -> bytes:
    try:
        return bytes.fromhex(identifier)
    except ValueError:
        return identifier.encode()
