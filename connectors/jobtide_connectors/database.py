"""The small SQLite files in which jobtide keeps what must change atomically."""

import sqlite3
from pathlib import Path

from jobtide_connectors.errors import JobtideError


def open_database(path: Path, tables: str, version: int) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The default rollback journal, unlike WAL, also works on NFS.
    database = sqlite3.connect(path, timeout=60, check_same_thread=False, isolation_level="IMMEDIATE")
    database.execute("PRAGMA secure_delete = OFF")  # some builds would write each freed page once more
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found > version:
        database.close()
        raise JobtideError(f"{path} has format version {found}, and this jobtide reads up to {version}: upgrade it")
    if found == 0:
        database.executescript(f"BEGIN IMMEDIATE; {tables}; PRAGMA user_version = {version}; COMMIT")
    return database
