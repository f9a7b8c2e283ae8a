"""The small SQLite files in which jobtide keeps what must change atomically."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path

from jobtide_connectors.errors import Damaged, JobtideError


def open_database(
    path: Path, tables: str, version: int, advice: str, upgrades: Mapping[int, str] | None = None
) -> sqlite3.Connection:
    """Opens or creates the database. `advice` tells the user what to do if the file is damaged.

    `upgrades` has, for each version, the SQL that makes it from the one before.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        _creation_marker(path).touch()
    elif is_emptied(path):
        raise Damaged(f"{path} is damaged (it is empty): {advice}")
    # The default rollback journal, unlike WAL, also works on NFS.
    database = sqlite3.connect(path, timeout=60, check_same_thread=False, isolation_level="IMMEDIATE")
    try:
        database.execute("PRAGMA secure_delete = OFF")  # some builds would write each freed page once more
        # A commit removes the journal. Without EXTRA, a power cut could undo that removal.
        database.execute("PRAGMA synchronous = EXTRA")
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if found == 0:
            database.executescript(f"BEGIN IMMEDIATE; {tables}; PRAGMA user_version = {version}; COMMIT")
        for step, change in (upgrades or {}).items():
            if 0 < found < step:
                database.executescript(f"BEGIN IMMEDIATE; {change}; PRAGMA user_version = {step}; COMMIT")
        database.execute("SELECT count(*) FROM sqlite_master").fetchall()
    except sqlite3.DatabaseError as error:
        database.close()
        if is_damage(error):
            raise Damaged(f"{path} is damaged ({error}): {advice}") from error
        raise
    _creation_marker(path).unlink(missing_ok=True)
    if found > version:
        database.close()
        raise JobtideError(f"{path} has format version {found}, and this jobtide reads up to {version}: upgrade it")
    return database


def is_emptied(path: Path) -> bool:
    """Checks the size twice, because another process may finish creating the file in between."""
    return not (path.stat().st_size or _creation_marker(path).exists() or path.stat().st_size)


def _creation_marker(path: Path) -> Path:
    """A database is empty while it is being created. This file distinguishes that from one that lost its content."""
    return path.with_name(f"{path.name}-new")


def is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def open_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=60)
