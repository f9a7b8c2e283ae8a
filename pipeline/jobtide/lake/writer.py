"""Writes to a lake, so that each event is stored exactly once, even if the process dies.

Files are written to a staging folder. One ledger transaction then records their ids, the writer's state and the
commit number. Only after it are the files committed to the lake; a restart finishes that, or discards the files.
"""

import logging
import math
import shutil
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa

from jobtide import migrations
from jobtide.lake import (
    archive,
    commits,
    damage,
    forgotten,
    job_files,
    job_history,
    job_tables,
    manifest,
    parquet,
    shelf,
)
from jobtide.lake.background import Background
from jobtide.lake.freshness import Freshness
from jobtide.lake.imports import Intake
from jobtide.lake.layout import VERSION, Lake, commit_of, name_in_lake
from jobtide.model.events import Event, family_of, weight_of
from jobtide.model.rows import Row
from jobtide.model.schemas import FAMILIES
from jobtide_connectors import clock
from jobtide_connectors.database import open_database
from jobtide_connectors.errors import Damaged
from jobtide_connectors.wire import Message

BUFFERED = 20_000  # events held in memory
EVENT_SIZE = 1000  # bytes of tabulated events that weigh as much as one event
WRITES_AHEAD = 4  # files
SAVED_LIKE = "SELECT name, value FROM saved WHERE name GLOB ? || '*' ORDER BY name"
STATE_AT = "state_commit"  # ledger key: the last commit whose raw messages the processor's state includes
LACKS_IDS = "lacks_ids"  # ledger key: set in a backup, whose ledger has no event ids
REINDEX = "reindex"  # ledger key: set while it does not know where the rows of `jobs` are
RECALL = "recall"  # ledger key: set while `jobs` may know more than the processor's state
REFILL = "refill"  # ledger key: set while `jobs` lacks attempts that only the events can give
TABLES = f"""
{shelf.TABLE};
{job_tables.INDEX};
CREATE TABLE IF NOT EXISTS ids (id BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS saved (name TEXT PRIMARY KEY, value)
"""
Folder = tuple[str, int]  # a family of events, and the number of a day
log = logging.getLogger("jobtide")


class LakeWriter:
    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self.dirty = False
        self._lock = lake.lock("writer")
        self.forgotten = forgotten.read(lake)
        lake.backup_marker.unlink(missing_ok=True)
        self._ledger = _open_ledger(lake)
        self._ledger.execute("PRAGMA cache_size = -32768")
        self._ledger.execute("PRAGMA secure_delete = ON")  # expired jobs must not stay in free pages
        self.freshness = Freshness.load(lake)
        self._events: list[Event] = []
        self._rows: list[Row] = []
        self._tabulated: defaultdict[Folder, list[pa.Table]] = defaultdict(list)
        self._raw: archive.ArchiveFile | None = None
        self._weight = 0  # the total weight of all that is buffered
        self._writes = Background(WRITES_AHEAD)
        self.shelf = shelf.DiskShelf(self._ledger)
        _upgrade(lake)
        self._published = 0  # the last commit whose files are in the lake
        self._committed = self._resume()
        with commits.locked(lake):
            manifest.adopt(lake, self._committed)
        self._publish()
        self.intake = Intake.load(lake)
        self.tables = job_tables.JobTables(lake, self._ledger, self.draft_of, self._writes)
        if self.saved(REINDEX):
            self.tables.index_anew()
            self._save({REINDEX: None, RECALL: 1 if lake.names(["jobs"]) else None})
        if self.restore_tables():
            self.commit()
        if self.tables.widen():
            self.dirty = True
            self.commit()

    def __enter__(self) -> "LakeWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the ledger and releases the lock. Uncommitted data is discarded."""
        self._writes.close()
        self._ledger.close()
        self._lock.close()

    @property
    def committed(self) -> int:
        """The number of the last commit."""
        return self._committed

    def saved(self, name: str) -> bytes | None:
        row = self._ledger.execute("SELECT value FROM saved WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def mark(self, name: str) -> None:
        """Sets a key in the ledger, with the next commit."""
        self._ledger.execute("REPLACE INTO saved VALUES (?, 1)", [name])

    def number(self, name: str) -> int:
        return int(self.saved(name) or 0)

    def saved_like(self, prefix: str) -> dict[str, bytes]:
        """Returns the saved values whose names start with `prefix`, sorted by name."""
        return dict(self._ledger.execute(SAVED_LIKE, [prefix]))

    def knows(self, identifier: str) -> bool:
        return bool(known_keys(self._ledger, [ledger_key(identifier)]))

    def remember(self, *identifiers: str) -> None:
        self._remember(map(ledger_key, identifiers))

    def forget_ids(self, identifiers: Iterable[str]) -> None:
        self._ledger.executemany("DELETE FROM ids WHERE id = ?", zip(map(ledger_key, identifiers)))

    def keep_ids(self) -> None:
        """Commits the ids of events that are already in the lake. Nothing else may have been added before this."""
        self._ledger.commit()

    def note_input(self, message: Message, *, rejected: bool) -> None:
        """Records the input so that `ingest` skips it next time. Rejected input may be retried with other options."""
        if not rejected and (digest := message.headers.get("digest")) and "is_repeat" not in message.headers:
            self.remember(digest)

    def add_events(self, events: Iterable[Event]) -> list[Event]:
        """Adds the events that the lake does not have yet, and returns them."""
        by_key: dict[bytes, Event] = {}
        for event in map(self.forgotten.in_event, events) if self.forgotten else events:
            by_key.setdefault(ledger_key(event["event_id"]), event)
        for key in self._remember(by_key):
            del by_key[key]
        new = list(by_key.values())
        self._events += new
        self._note_buffered(sum(map(weight_of, new)))
        return new

    def add_tabulated(self, folder: Folder, events: pa.Table) -> int:
        """Like `add_events`, for distinct events that name no forgotten person. Returns how many were new."""
        keys = list(map(ledger_key, events["event_id"].to_pylist()))
        if known := set(self._remember(keys)):
            events = events.filter([key not in known for key in keys])
        if len(events):
            self._tabulated[folder].append(events)
        self._note_buffered(math.ceil(events.nbytes / EVENT_SIZE))
        return len(events)

    def add_rows(self, rows: list[Row]) -> None:
        """Takes new and changed rows of `jobs`."""
        self._rows += map(self.forgotten.in_event, rows) if self.forgotten else rows
        self._note_buffered(sum(map(weight_of, rows)))

    def restore_tables(self) -> bool:
        """Fills `jobs` from the events if it has lost files, or is not stored yet. Returns whether it did."""
        if self.tables.has_lost_files:
            if manifest.lacking(self.lake, ["job_events", "gres_events"]):
                return False  # the warning must stay until the events are back
            log.warning("the table jobs has lost files, which are rebuilt from the events")
            self.tables.drop_lost()
        elif self.saved(REFILL):
            self._ledger.execute("DELETE FROM saved WHERE name = ?", [REFILL])
        elif not self.lake.has_only_events():
            has_refilled = self.tables.refill_gpus()
            self.dirty |= has_refilled
            return has_refilled
        else:
            log.info("storing the table jobs, which takes minutes for a large lake")
            self.tables.index_anew()
            self.tables.refill_gpus()
        self.add_rows_from_events()
        return True

    def add_rows_from_events(self) -> None:
        """They replace no row that the processor has given."""
        damage.set_aside_suspects(self.lake)
        for table, rows in job_history.from_events(self.lake):
            if table == "jobs" and self.forgotten:
                self.add_rows(job_files.rows_of(rows))
            elif table == "jobs":
                self.tables.add(rows)
            else:
                self.tables.add_extents(rows)
        self.mark(RECALL)
        self.dirty = True

    def expire(self, ended_before: float, changed_before: float, before_removal: Callable[[list[str]], None]) -> None:
        """Removes old attempts from the tables and the shelf. Upkeep removes their events."""
        self._stage_events()
        has_changed = self.tables.expire(ended_before, changed_before, before_removal)
        self.dirty |= bool(self.shelf.expire(ended_before, changed_before)) or has_changed

    def add_raw(self, message: Message) -> None:
        if self._raw is None:
            self._raw = archive.ArchiveFile(self._staged(self.lake.raw, day_of(clock.now() // 86400), "zst"))
        self._raw.append(message)
        self.freshness.note(message)
        if self.intake.note(message):
            self.intake.save(self.lake, self.forgotten)  # at once, so that no kill can leave an import unlisted
        self.dirty = True

    def commit(self, **state: bytes | int | None) -> None:
        """Atomically commits everything added so far, together with the state. A value of None removes that name."""
        self._stage_events()
        self.tables.stage()
        self._writes.wait()
        if raw := self._raw:
            self._raw = None
            raw.close()
        if self._staging.exists():
            commits.sync_drafts(self._staging)
        self._record(state)
        self._publish()
        self.tables.reload()
        self.freshness.save(self.lake)
        self.intake.save(self.lake, self.forgotten)
        self.dirty = False

    def compact_ledger(self) -> None:
        """Removes the traces of earlier states from the ledger's file."""
        self._ledger.execute("VACUUM")

    def _remember(self, keys: Iterable[bytes]) -> list[bytes]:
        """Returns the keys that the ledger had already. Usually there are none, so they are looked up only then."""
        known = []
        for some in _batches(keys):
            rows = f"INTO ids VALUES {', '.join(['(?)'] * len(some))}"
            try:
                self._ledger.execute(f"INSERT OR ABORT {rows}", some)  # undoes only this statement
            except sqlite3.IntegrityError:
                known += known_keys(self._ledger, some)
                self._ledger.execute(f"INSERT OR IGNORE {rows}", some)
        return known

    @property
    def _staging(self) -> Path:
        return self.lake.staging / str(self._committed + 1)

    def _staged(self, table: Path, day: date, suffix: str) -> Path:
        return self.draft_of(f"{table.name}/day={day}/{self._committed + 1:012d}-{uuid.uuid4().hex[:8]}.{suffix}")

    def draft_of(self, name: str) -> Path:
        """Returns where to write a file that the next commit adds or replaces. An empty one removes it."""
        (path := self._staging / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def _note_buffered(self, weight: int) -> None:
        self.dirty |= weight > 0
        self._weight += weight
        if self._weight >= BUFFERED:
            self._stage_events()

    def _stage_events(self) -> None:
        for folder, events in by_folder(self._events).items():
            self._tabulated[folder].append(events)
        while self._tabulated:
            (family, day), tables = self._tabulated.popitem()
            events = pa.concat_tables(tables)
            self._writes.add(parquet.write, self._staged(self.lake.table(family), day_of(day), "parquet"), events)
            if family == "job":
                self.tables.add_extents(job_files.extents_of(events))
        if self._rows:
            self.tables.add(job_files.tabulated(self._rows))
        self._events, self._rows, self._weight = [], [], 0

    def _record(self, state: dict[str, bytes | int | None]) -> None:
        self._save(state | {"commit": self._committed + 1})
        self._committed += 1

    def _save(self, state: dict[str, bytes | int | None]) -> None:
        kept = [(name, value) for name, value in state.items() if value is not None]
        with self._ledger:
            self._ledger.executemany("DELETE FROM saved WHERE name = ?", zip(state))
            self._ledger.executemany("INSERT INTO saved VALUES (?, ?)", kept)

    def _publish(self) -> None:
        """Files that were restored with an old state are in the lake already, and may be merged by now."""
        for staged in list(self.lake.staging.glob("[0-9]*")):
            if self._published < int(staged.name) <= self._committed:
                commits.apply(self.lake, staged, int(staged.name))
            shutil.rmtree(staged, ignore_errors=int(staged.name) <= self._committed)
        self._published = self._committed

    def _resume(self) -> int:
        """Returns the last commit. A new, rebuilt or outdated ledger first loads the event ids from the files."""
        lake, saved = self.lake, self._ledger.execute("SELECT name, value FROM saved WHERE typeof(value) = 'integer'")
        numbers: dict[str, int] = dict(saved)
        entries, recorded = manifest.read(lake), numbers.get("commit", 0)
        self._published = manifest.last_commit(entries)
        last = max(recorded, self._published, *map(commit_of, lake.all_files()))
        if last > recorded or LACKS_IDS in numbers or "commit" not in numbers:
            self.mark(REINDEX)
            known = 0 if LACKS_IDS in numbers else recorded
            if 0 < known < last:
                log.warning("%s is older than the lake, and is brought up to date from the files", lake.ledger)
            for path in (path for family in FAMILIES for path in lake.files(family)):
                if not (known and (entry := entries.get(name_in_lake(path))) and entry.commit <= known):
                    self._learn(path)
        if last > recorded:
            self._published = last  # files staged by an older state are in the lake already, or were never committed
        with self._ledger:
            self._ledger.execute("DELETE FROM saved WHERE name = ?", [LACKS_IDS])
            self._ledger.execute("INSERT OR IGNORE INTO saved VALUES (?, ?)", [STATE_AT, recorded])
            self._ledger.execute("REPLACE INTO saved VALUES ('commit', ?)", [last])
        return last

    def _learn(self, path: Path) -> None:
        try:
            self.remember(*parquet.event_ids(path))
        except (ValueError, OSError):
            if not (fault := damage.fault_of(path, None)):
                raise
            damage.set_aside(self.lake, path, fault)


def by_folder(events: Iterable[Event]) -> dict[Folder, pa.Table]:
    groups: defaultdict[Folder, list[Event]] = defaultdict(list)
    for event in events:
        groups[family_of(event), event["observed_at"] // 86_400_000].append(event)
    return {(family, day): parquet.tabulated(family, some) for (family, day), some in groups.items()}


def _upgrade(lake: Lake) -> None:
    """Also finishes an interrupted commit."""
    with commits.locked(lake):
        is_old = lake.check_version() < VERSION
    if is_old:
        for drafts in migrations.lake_folder(lake.root):
            commits.apply(lake, drafts)
        lake.mark_version()


def _open_ledger(lake: Lake) -> sqlite3.Connection:
    try:
        return open_database(lake.ledger, TABLES, VERSION, "it is rebuilt from the lake's files", {2: TABLES})
    except Damaged as error:
        log.warning("%s", error)
        return new_ledger(lake)


def new_ledger(lake: Lake) -> sqlite3.Connection:
    """Replaces a damaged ledger. The writer then loads the ids from the tables, and the state from the archive."""
    draft = lake.state / "ledger.draft"
    draft.unlink(missing_ok=True)
    with closing(open_database(draft, TABLES, VERSION, "remove it")) as ledger, ledger:
        ledger.execute("INSERT INTO saved VALUES (?, 0)", [STATE_AT])
    for path in sorted(lake.state.glob(f"{lake.ledger.name}*"), reverse=True):  # its journal first
        damage.move_away(lake, path, path.name)
    draft.rename(lake.ledger)
    return _open_ledger(lake)


def known_keys(ledger: sqlite3.Connection, keys: list[bytes]) -> list[bytes]:
    return [
        key
        for some in _batches(keys)
        for (key,) in ledger.execute(f"SELECT id FROM ids WHERE id IN ({', '.join('?' * len(some))})", some)
    ]


def _batches(keys: Iterable[bytes]) -> list[list[bytes]]:
    """Splits the keys, in index order, into batches small enough for one statement in an old SQLite."""
    ordered = sorted(keys)
    return [ordered[start : start + 500] for start in range(0, len(ordered), 500)]


def day_of(number: float) -> date:
    return date(1970, 1, 1) + timedelta(days=number)


def ledger_key(identifier: str) -> bytes:
    try:
        return bytes.fromhex(identifier)
    except ValueError:
        return identifier.encode()
