"""`jobtide verify --repair`: rebuilds the events of lost files from the raw archive.

Nothing is deleted. Damaged and unknown files are moved to `state/damaged`.
"""

import logging
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from jobtide.core.batches import BATCH, next_batch
from jobtide.core.cluster import Ports
from jobtide.core.processor import Processor
from jobtide.erasure import job_retention
from jobtide.lake import archive, commits, damage, forgotten, manifest, parquet, reader, rules, shelf, statements
from jobtide.lake.layout import Busy, Lake, is_of_jobs
from jobtide.lake.manifest import Entries, Entry
from jobtide.lake.sql import path_literal
from jobtide.lake.verification import Fault
from jobtide.lake.writer import LakeWriter, day_of, known_keys, ledger_key, new_ledger
from jobtide.model.events import Event, family_of
from jobtide.model.rows import TABLES
from jobtide.model.states import FINAL
from jobtide.wording import counted
from jobtide_connectors import spool

_IF_SAMPLES_ARE_LOST = "copy it back from a backup, or give it up with --forget and read its input again"
_SAME_EVENT = ("entity", "type", "occurred_at", "observed_at")
_IS_UPDATE = "type IN ('job.updated', 'job.usage', 'job.reason_changed', 'gres.updated')"
log = logging.getLogger("jobtide")


def repair(lake: Lake, faults: list[Fault], pseudonym_key: bytes | None) -> None:
    """The caller must hold the upkeep lock. A pipeline may be running."""
    for fault in faults:
        _clear_away(lake, fault)
    with _writer_if_free(lake) as writer:
        for fault in faults:
            if fault.problem == "unknown":
                _adopt_or_move(lake, fault.file)
        _rebuild_events(lake, writer, pseudonym_key)
        _restore_tables(lake, writer)


def _rebuild_events(lake: Lake, writer: LakeWriter | None, pseudonym_key: bytes | None) -> None:
    lost = defaultdict[str, Entries](dict)  # by table and day
    for name, entry in manifest.read(lake).items():
        if (lake.root / name).parents[1] in lake.unarchived and not (lake.root / name).exists():
            log.warning(
                "%s cannot be rebuilt, because samples and log lines are not archived: %s", name, _IF_SAMPLES_ARE_LOST
            )
        elif "_events/" in name and not (lake.root / name).exists():
            lost[name.rpartition("/")[0]][name] = entry
    if not lost:
        return
    rules.record(lake, pseudonym_key)
    scratch, problems = lake.scratch("repair"), list[str]()
    expired, events = _expired(lake, pseudonym_key), _replayed(lake, pseudonym_key, problems)
    _collect((event for event in events if event.get("run_key") not in expired), set(lost), scratch)
    for day, entries in lost.items():
        _rebuild(lake, day, entries, scratch, writer, is_archive_intact=not problems)
    lake.scratch("repair")


def forget(lake: Lake, faults: list[Fault]) -> None:
    """Removes permanently lost files from the manifest. Those of `jobs` are rebuilt from the events that are left."""
    for fault in faults:
        _clear_away(lake, fault)
    with commits.locked(lake):
        gone = [name for name in manifest.read(lake) if not is_of_jobs(name) and not (lake.root / name).exists()]
        manifest.update(lake, dict.fromkeys(gone))
    statements.give_up_lost(lake)
    for name in gone:
        log.warning("%s is removed from the manifest, and will cause no more warnings", name)
    if manifest.lacking(lake, TABLES):
        with _writer_if_free(lake) as writer:
            _restore_tables(lake, writer)


def _writer_if_free(lake: Lake) -> AbstractContextManager[LakeWriter | None]:
    try:
        return LakeWriter(lake)
    except Busy:
        return nullcontext()


def _restore_tables(lake: Lake, writer: LakeWriter | None) -> None:
    if writer and writer.restore_tables():
        writer.commit()
    elif not writer and manifest.lacking(lake, TABLES):
        log.warning("the running jobtide rebuilds the table jobs within an hour, or at once after a SIGHUP")
    if manifest.lacking(lake, TABLES) and manifest.lacking(lake, ["job_events", "gres_events"]):
        log.warning("the table jobs waits for the lost events: copy them from a backup, or give them up with --forget")


def _clear_away(lake: Lake, fault: Fault) -> None:
    path = lake.root / fault.file
    if path == lake.ledger:
        with lake.lock("writer"):
            new_ledger(lake).close()
        log.warning("%s is rebuilt from the lake's files", path)
    elif path == lake.alerts:
        log.warning("%s is moved to %s, and the next run rebuilds it", path, damage.move_away(lake, path, path.name))
    elif path in (lake.spool, lake.log_spool):
        log.warning("%s cannot be rebuilt: %s", path, spool.IF_DAMAGED)
    elif path.parent == lake.statements:
        log.warning("%s cannot be rebuilt, because a closed month never changes: copy it back from a backup", path)
    elif path.parent == lake.manifest:
        with commits.locked(lake):
            manifest.adopt(lake, manifest.last_commit(manifest.read(lake)))
    elif fault.problem == "damaged" and (path.exists() or path.is_symlink()):
        damage.set_aside(lake, path, fault.detail)


def _adopt_or_move(lake: Lake, name: str) -> None:
    """Adds an unlisted file of this lake to the manifest. Moves a copy away, as its events would count twice."""
    path = lake.root / name
    if path in lake.all_files() and not damage.fault_of(path, None) and _belongs_to_lake(lake, path):
        with commits.locked(lake):
            manifest.update(lake, {name: Entry.of(path, 0)})
        log.warning("%s is intact, and is now in the manifest", path)
    else:
        log.warning("%s is moved to %s", path, damage.move_away(lake, path, name))


def _belongs_to_lake(lake: Lake, path: Path) -> bool:
    if path.suffix == ".zst":
        return True  # duplicates in the archive are skipped
    if path.parts[-3] in TABLES:
        return False  # its rows are in other files, or are rebuilt
    with suppress(duckdb.Error):
        listed = [lake.root / name for name in manifest.read(lake) if name.startswith(f"{path.parts[-3]}/")]
        ids = _ids_not_in([path], [other for other in listed if other.exists()])
        return len(_known(lake, ids)) == int(pq.read_metadata(path).num_rows)
    return False


def _replayed(lake: Lake, key: bytes | None, problems: list[str]) -> Iterator[Event]:
    with closing(sqlite3.connect("")) as database:  # a temporary file
        processor, people = Processor(ports=Ports(shelf=shelf.DiskShelf(database))), forgotten.read(lake)
        database.execute(shelf.TABLE)
        processor.forget(people)
        for message in archive.read_on(archive.with_damaged(lake, problems.append), problems.append):
            found = processor.stream(message)
            while events := next_batch(found, key):
                yield from map(people.in_event, events) if people else events


def _expired(lake: Lake, key: bytes | None) -> set[str]:
    """Returns the attempts that `keep_jobs` has removed, which must not come back in part."""
    if not (oldest := job_retention.ended_before(lake)):
        return set()
    endings = (event for event in _replayed(lake, key, []) if event.get("to_state") in FINAL)
    old = {each["run_key"] for each in endings if (each["ended_at"] or each["reported_at"]) < oldest.timestamp() * 1000}
    return old - {row["run_key"] for row in reader.Reader(lake).fetch("SELECT DISTINCT run_key FROM job_events")}


def _collect(events: Iterable[Event], days: set[str], scratch: Path) -> None:
    """Writes the events of the given tables and days to `scratch`, without duplicates."""
    seen, waiting = set[bytes](), defaultdict[str, list[Event]](list)

    def write(day: str) -> None:
        (scratch / day).mkdir(parents=True, exist_ok=True)
        some = waiting.pop(day)
        parquet.write_events(scratch / day / f"{len(seen):012d}.parquet", family_of(some[0]), some)

    for event in events:
        day = f"{family_of(event)}_events/day={day_of(event['observed_at'] // 86_400_000)}"
        if day in days and (key := ledger_key(event["event_id"])) not in seen:
            seen.add(key)
            waiting[day].append(event)
            if len(waiting[day]) >= BATCH:
                write(day)
    for day in list(waiting):
        write(day)


def _rebuild(
    lake: Lake, day: str, lost: Entries, scratch: Path, writer: LakeWriter | None, *, is_archive_intact: bool
) -> None:
    """Rebuilds one day of one table, using only the events whose ids are in the ledger.

    An archive with no beginning yields events that the lake never had. A rebuilt ledger lacks the lost ids, so all
    events are accepted if their number is the expected one.
    """
    family, parts = day.partition("_events/")[0], sorted((scratch / day).glob("*"))
    expected = sum(entry.rows or 0 for entry in lost.values())
    is_counted = all(entry.rows is not None for entry in lost.values())
    others = lake.files(family)
    ids = _known(lake, _ids_not_in(parts, others))
    # An older release gave some events other ids, so an unknown id may be that of an event that the lake still has.
    twins = _SAME_EVENT if family in ("job", "gres") else ("event_id",)
    everything, updates = (list({*ids, *_ids_not_in(parts, others, twins, only)}) for only in ("true", _IS_UPDATE))
    if writer and (len(everything) == expected or not is_counted):
        ids = everything
    elif len(ids) < expected:
        ids = updates if len(updates) <= expected else list({*ids, *_undisputed(parts, updates, everything)})
    if writer:
        writer.remember(*ids)
        writer.keep_ids()
    first, entry = next(iter(lost.items()))
    if len(ids) < expected or not (is_counted or (is_archive_intact and archive.files(lake))):
        log.warning("%s: the raw archive has only %s of those that were lost", day, counted(len(ids), "event"))
        if not ids:
            return
        rest = replace(entry, rows=expected - len(ids) if is_counted else None, digest=None)
        with commits.locked(lake):
            manifest.update(lake, {f"{first.removesuffix('.parquet')}-rest.parquet": rest})
    wanted = pa.array(ids, pa.string())
    for part in parts:
        table = pq.ParquetFile(part).read()
        pq.write_table(table.filter(pc.is_in(table["event_id"], wanted)), part)
    with commits.changing(lake, "upkeep") as draft_of:
        if ids:
            parquet.concatenate(draft_of(lake.root / day / f"rebuilt-{uuid.uuid4().hex}.parquet"), family, parts)
        for name in lost:
            draft_of(lake.root / name).touch()
    log.info("%s: %s rebuilt", day, counted(len(ids), "event"))


def _undisputed(parts: list[Path], updates: list[str], everything: list[str]) -> list[str]:
    """Where the archive gives an attempt a change that the lake never had, only its usage is sure to be lost."""
    tables = (pq.ParquetFile(part).read(["event_id", "entity", "type"]) for part in parts)
    events = {row["event_id"]: row for table in tables for row in table.to_pylist()}
    disputed = {events[each]["entity"] for each in set(everything) - set(updates)}
    return [each for each in updates if events[each]["entity"] not in disputed or events[each]["type"] == "job.usage"]


def _ids_not_in(
    files: list[Path], others: list[Path], columns: Sequence[str] = ("event_id",), condition: str = "true"
) -> list[str]:
    """Returns the ids of the events in `files` that meet the condition, and whose like is not among `others`."""

    def events(paths: list[Path]) -> str:
        listed = ", ".join(map(path_literal, paths))
        names = ", ".join(dict.fromkeys(("event_id", "type", *columns)))
        return f"SELECT {names} FROM read_parquet([{listed}], hive_partitioning = false, union_by_name = true)"

    if not files:
        return []
    unlike = f"ANTI JOIN ({events(others)}) USING ({', '.join(columns)})" if others else ""
    with reader.new_database() as database:
        found = database.execute(f"SELECT event_id FROM ({events(files)}) {unlike} WHERE {condition}").fetchall()
    return [event_id for (event_id,) in found]


def _known(lake: Lake, ids: list[str]) -> list[str]:
    by_key = {ledger_key(each): each for each in ids}
    with closing(sqlite3.connect(lake.ledger, timeout=60)) as ledger:
        return [by_key[key] for key in known_keys(ledger, list(by_key))]
