"""Checks a lake's files against its manifest, and the integrity of its databases."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from jobtide.lake import commits, damage, manifest, statements
from jobtide.lake.layout import TABLES, Lake, is_of_jobs
from jobtide_connectors.database import is_damage, is_emptied


class Fault(NamedTuple):
    file: str  # relative to the lake's folder
    problem: Literal["missing", "damaged", "unknown"]
    detail: str


def faults(lake: Lake, track: Callable[[list[str]], Iterable[str]] = iter) -> Iterator[Fault]:
    """Reads every file. The caller holds the upkeep lock, so that no file is merged away meanwhile."""
    with commits.locked(lake):
        entries, is_kept = manifest.read(lake), manifest.identity(lake) is not None
        patterns = [*(f"{table}/**/*.parquet" for table in TABLES), f"{lake.raw.name}/**/*.zst"]
        present = {str(path.relative_to(lake.root)) for pattern in patterns for path in lake.root.glob(pattern)}
    unlisted = {path.stem for path in manifest.unreadable(lake)}
    for path in manifest.unreadable(lake):
        yield Fault(str(path.relative_to(lake.root)), "damaged", "it is not a valid manifest")
    for name in track(sorted(entries.keys() | present)):
        entry, path = entries.get(name), lake.root / name
        if is_of_jobs(name) and entry and name in present:
            path = commits.located(lake, name) or path  # the writer may have replaced it by now
        if name not in present and (aside := lake.damaged / name).exists():
            yield Fault(name, "damaged", f"it was set aside as {aside}")
        elif name not in present:
            kind = "events" if "_events/" in name else "samples" if name.startswith(lake.samples.name) else "rows"
            yield Fault(name, "missing", f"it held {entry.rows:,} {kind}" if entry and entry.rows else "it is gone")
        elif not entry and is_kept and path.parent.name.partition("=")[2][:7] not in unlisted:
            yield Fault(name, "unknown", "the manifest does not list it, and queries may read it")
        elif detail := damage.fault_of(path, entry):
            yield Fault(name, "damaged", detail)
    for month, detail in statements.faults(lake):
        is_there = month in statements.months(lake)
        yield Fault(f"{lake.statements.name}/{month}", "damaged" if is_there else "missing", detail)
    # Skip databases in use: a check would block the writing process, which detects damage itself.
    for path, role in (
        (lake.ledger, "writer"),
        (lake.spool, "connector"),
        (lake.log_spool, "connector"),
        (lake.alerts, "alerter"),
    ):
        if path.exists() and not lake.is_locked(role) and (detail := _fault_of_database(path)):
            yield Fault(str(path.relative_to(lake.root)), "damaged", detail)


def _fault_of_database(path: Path) -> str | None:
    if is_emptied(path):
        return "it is empty"
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            [(verdict,)] = database.execute("PRAGMA quick_check(1)")
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        return str(error)
    return None if verdict == "ok" else " ".join(verdict.split())
