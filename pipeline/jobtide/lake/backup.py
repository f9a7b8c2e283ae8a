"""`jobtide backup`: copies a lake, even while a pipeline is writing to it.

Data is copied in the order in which it flows: the spool, then the state, then the files. A pipeline that starts on the
copy therefore misses no input. It may get some input twice, which it detects.
"""

import shutil
import sqlite3
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from jobtide.lake import commits, damage, forgotten, gpu_map, log_writer, manifest, modes, rules, statements
from jobtide.lake.layout import VERSION, Busy, Lake, commit_of, is_of_jobs, name_in_lake, sync
from jobtide.lake.manifest import Entries, Entry
from jobtide.lake.writer import LACKS_IDS, TABLES, LakeWriter
from jobtide_connectors.database import is_emptied, open_database
from jobtide_connectors.errors import JobtideError, UsageError

TIMEOUT = 60  # seconds for a running pipeline to move the files of its last commit into place


class Outcome(NamedTuple):
    files: int  # the number of new files
    size: int
    problems: list[str]


def back_up(lake: Lake, copy: Lake) -> Outcome:
    _check_target(lake, copy)
    modes.make_folder(copy.root, like=lake.root)
    if modes.is_open(copy.root) and not modes.is_open(lake.root):
        modes.close(copy.root, like=lake.root)
    with lake.locked("upkeep"), copy.lock("writer"):
        if manifest.identity(lake) is None and not lake.is_read_only():
            LakeWriter(lake).close()
        identity = manifest.identity(lake) or uuid.uuid4().hex
        copy.replace(copy.backup_marker, identity.encode())
        shutil.rmtree(incoming := copy.state / "incoming", ignore_errors=True)
        incoming.mkdir()
        with commits.locked(lake):
            pass  # an interrupted erasure may have a statement half replaced
        people = forgotten.read(lake)
        problems = _copy_databases(lake, incoming) + statements.copy(lake, copy, overwrite=bool(people))
        forgotten.write(copy, people)
        if lake.job_retention.exists():
            copy.replace(copy.job_retention, lake.job_retention.read_bytes())
        if lake.imports.exists():
            copy.replace(copy.imports, lake.imports.read_bytes(), 0o600)
        gpu_map.copy(lake, copy)
        rules.copy(lake, copy)
        log_writer.copy_edges(lake, copy)
        with commits.locked(lake):
            entries = _entries_of(lake)
            lost = [name for name, entry in entries.items() if manifest.size_of(lake, name) != entry.size]
            unlisted = [name_in_lake(path) for path in manifest.unknown(lake, entries)]
        problems += [f"{lake.root / name} is not in the manifest, and is not copied: see `verify`" for name in unlisted]
        held = manifest.read(copy)
        new = [
            name
            for name, entry in entries.items()
            if manifest.size_of(copy, name) != entry.size or name not in held or held[name].digest != entry.digest
        ]
        backed_up = sorted(set(lost) - set(new))
        problems += [f"{lake.root / name} is missing or damaged; the backup has it" for name in backed_up]
        for name in sorted(new, key=lambda name: not is_of_jobs(name)):  # those that the writer replaces come first
            (incoming / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy2(commits.located(lake, name) or lake.root / name, incoming / name)
            if not (incoming / name).exists() or damage.fault_of(incoming / name, entries[name]):
                problems.append(f"{lake.root / name} is missing or damaged, and is not copied")
                (incoming / name).unlink(missing_ok=True)
        arrived = [name for name in new if (incoming / name).exists()]
        failed = {*new, *unlisted} - set(arrived)
        _move_into_place(copy, incoming, _entries_to_keep(entries, held, failed), identity)
        copy.mark_version(lake.check_version())
    return Outcome(len(arrived), sum(entries[name].size for name in arrived), problems)


def _check_target(lake: Lake, copy: Lake) -> None:
    one, other = lake.root.resolve(), copy.root.resolve()
    if one.is_relative_to(other) or other.is_relative_to(one):
        raise UsageError(f"{copy.root} and the lake {lake.root} must not be inside each other")
    if not copy.backup_marker.exists():
        if not modes.is_empty(copy.root):
            raise UsageError(f"{copy.root} is neither empty nor a backup that only `jobtide backup` has written to")
    elif copy.backup_marker.read_text() != manifest.identity(lake):
        raise UsageError(f"{copy.root} is the backup of another lake: name a new folder")
    elif _last_commit(copy) > _last_commit(lake) and copy.ledger.exists():
        raise UsageError(f"{copy.root} is newer than the lake {lake.root}: name a new folder")


def _entries_of(lake: Lake) -> Entries:
    """A read-only lake that has no manifest cannot be given one, so its files are taken as they are."""
    if manifest.identity(lake) is not None:
        return manifest.read(lake)
    last = _last_commit(lake)
    return {name_in_lake(path): Entry.of(path, last) for path in lake.all_files()}


def _last_commit(lake: Lake) -> int:
    return max([manifest.last_commit(manifest.read(lake)), *map(commit_of, lake.all_files())])


def _copy_databases(lake: Lake, incoming: Path) -> list[str]:
    problems = []
    for path in (*lake.root.glob("groups/*.sqlite"), lake.spool, lake.log_spool, lake.alerts, lake.ledger):
        target = incoming / path.relative_to(lake.root)
        target.parent.mkdir(exist_ok=True)
        try:
            if path.exists() and is_emptied(path):
                problems.append(f"{path} is not copied: it is empty")
            elif path.exists():
                (_copy_ledger if path == lake.ledger else _copy_database)(lake, path, target)
        except sqlite3.Error as error:
            target.unlink(missing_ok=True)
            if path.parent.name != "groups":  # a running consumer locks its file
                problems.append(f"{path} is not copied: {error}")
    return problems


def _copy_database(lake: Lake, path: Path, target: Path) -> None:
    timeout = TIMEOUT if path.parent == lake.state else 0
    # A group's file has a write-ahead log, which SQLite would try to create.
    is_at_rest = lake.is_read_only() and path.parent != lake.state and not path.with_name(f"{path.name}-wal").exists()
    uri = path.absolute().as_uri() + ("?immutable=1" if is_at_rest else "")
    with (
        closing(sqlite3.connect(uri, timeout=timeout, uri=True)) as database,
        closing(sqlite3.connect(target)) as other,
    ):
        database.execute("BEGIN").execute("SELECT count(*) FROM sqlite_master").fetchall()
        database.backup(other)


def _copy_ledger(lake: Lake, path: Path, target: Path) -> None:
    """Copies the ledger without its ids and its shelf, which are most of it. A writer gets them from the tables."""
    with closing(sqlite3.connect(path, timeout=TIMEOUT)) as ledger:
        saved = dict(ledger.execute("SELECT name, value FROM saved"))
    with closing(open_database(target, TABLES, VERSION, "remove it")) as other, other:
        other.executemany("INSERT INTO saved VALUES (?, ?)", (saved | {LACKS_IDS: 1}).items())
    deadline = time.monotonic() + TIMEOUT
    while (lake.staging / str(saved.get("commit"))).exists():
        if not lake.is_read_only():
            with suppress(Busy):
                LakeWriter(lake).close()  # opening a writer completes the commit of a writer that has died
        elif not lake.is_locked("writer"):
            raise commits.unfinished(lake)
        if time.monotonic() > deadline:
            raise JobtideError(f"the pipeline on {lake.root} has not finished its commit: try again")
        time.sleep(0.05)


def _entries_to_keep(entries: Entries, held: Entries, failed: set[str]) -> Entries:
    """Returns the copy's new manifest. If a file was not copied, its day keeps the old files that it would replace."""
    replaced = held.keys() - entries.keys()
    days = {name.rpartition("/")[0] for name in failed} & {name.rpartition("/")[0] for name in replaced}
    kept = {name: entry for name, entry in held.items() if name.rpartition("/")[0] in days}
    return {name: entry for name, entry in entries.items() if name.rpartition("/")[0] not in days} | kept


def _move_into_place(copy: Lake, incoming: Path, entries: Entries, identity: str) -> None:
    """Moves the copied files into place. If interrupted, the copy reports missing files, but has no duplicates."""
    copy.manifest.mkdir(exist_ok=True)
    copy.replace(copy.manifest / "id", identity.encode())
    manifest.update(copy, dict.fromkeys(manifest.read(copy)) | entries)
    for path in copy.all_files():
        if name_in_lake(path) not in entries:
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()
    databases = [str(path.relative_to(incoming)) for path in sorted(incoming.glob("*/*.sqlite"))]
    names = [name for name in (*entries, *databases) if (incoming / name).exists()]
    for name in names:
        sync(incoming / name)
        (copy.root / name).parent.mkdir(parents=True, exist_ok=True)
        (incoming / name).replace(copy.root / name)
    for folder in {folder for name in names for folder in Path(name).parents}:
        sync(copy.root / folder)
    shutil.rmtree(incoming)
