"""Publishes the tables whose rows never change: events and GPU samples.

Only rows whose keys Iceberg lacks are added, so nothing depends on state that could be lost or restored. A day is
compared only if its files have changed since it was last published.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

import duckdb
from pyiceberg.catalog import Catalog
from pyiceberg.expressions import BooleanExpression
from pyiceberg.table import Table
from pyiceberg.transforms import DayTransform
from xxhash import xxh3_64_hexdigest

from jobtide.iceberg import tables
from jobtide.lake import catalog, manifest, sample_files
from jobtide.lake.layout import Lake
from jobtide.lake.sql import path_literal
from jobtide.model.schemas import FAMILIES
from jobtide_connectors import clock

CROWD = 24  # today's files are merged when there are more than this many
SMALL = 16 << 20  # bytes; files that are smaller on average are merged


class Day(NamedTuple):
    fingerprint: str  # of the lake's files
    has_others: bool  # Iceberg has rows that the lake lacks, as after a restored backup
    files: int  # how many small files Iceberg has


@dataclass(frozen=True)
class Records:
    name: str
    time: str  # the column that gives a row its day
    key: tuple[str, ...]
    family: str | None = None

    def query(self, files: list[Path]) -> str:
        paths = f"[{', '.join(map(path_literal, files))}]" if files else None
        if self.family:
            return catalog.table(self.family, paths)
        return sample_files.rows(paths, sample_files.PUBLISHED)


RECORDS = [Records(f"{family}_events", "observed_at", ("event_id",), family) for family in FAMILIES]
RECORDS.append(Records(sample_files.TABLE, "sampled_at", sample_files.KEY))


def publish(records: Records, lake: Lake, database: duckdb.DuckDBPyConnection, store: Catalog, namespace: str) -> int:
    """Returns the number of rows added."""
    schema = database.sql(records.query([])).to_arrow_table().schema
    table = tables.open_table(store, f"{namespace}.{records.name}", schema, records.time, DayTransform())
    in_lake, added = _files_by_day(records, lake, manifest.read(lake)), 0
    days = {day: Day(*saved) for day, saved in tables.published(table).items()}
    today = datetime.fromtimestamp(clock.now(), UTC).date().isoformat()
    # A restore must be known for all earlier days before a later day's rows are judged, hence the order.
    for day in sorted(in_lake.keys() | days.keys()):
        if day in in_lake and (day not in days or days[day].fingerprint != _fingerprint(in_lake[day])):
            doubtful = [other for other, saved in days.items() if saved.has_others or other not in in_lake]
            days[day], count = _add_day(records, lake, database, table, day, days.get(day), doubtful)
            added += count
        if days[day].files > (CROWD if day >= today else 1):
            days[day] = _merge_day(records, database, table, day, days[day])
        if len(table.snapshots()) > 50:
            tables.expire_snapshots(table)
    tables.expire_snapshots(table)
    return added


def outdated(table: Table) -> dict[str, Day]:
    """Returns the record of publications that makes the next one compare every day again."""
    return {day: Day(*saved)._replace(fingerprint="") for day, saved in tables.published(table).items()}


def _add_day(
    records: Records,
    lake: Lake,
    database: duckdb.DuckDBPyConnection,
    table: Table,
    day: str,
    before: Day | None,
    doubtful: list[str],
) -> tuple[Day, int]:
    with lake.locked("upkeep"):  # it is never held while the store is used, which may hang
        files = _files_by_day(records, lake, manifest.of_month(lake, day)).get(day, [])
        database.execute(f"CREATE OR REPLACE TABLE ours AS {records.query(files)}")
        fingerprint = _fingerprint(files)
    others = _drop_published(records, database, table, day)
    if records.family:
        # What was lost with a lake is found again on a later day, under the same id.
        [(first,)] = database.execute("SELECT (min(occurred_at) - INTERVAL 1 DAY)::DATE::TEXT FROM ours").fetchall()
        for other in (each for each in doubtful if first and each >= first and each != day):
            _drop_published(records, database, table, other)
    [(count,)] = database.execute("SELECT count(*) FROM ours").fetchall()
    after = Day(fingerprint, others > 0, (before.files if before else 0) + bool(count))
    with tables.changing(table, {day: after}) as change:
        change.append(database.table("ours"))
    return after, count


def _drop_published(records: Records, database: duckdb.DuckDBPyConnection, table: Table, day: str) -> int:
    """Removes from `ours` the rows that Iceberg has on that day. Returns how many other rows it has there."""
    database.register("keys", tables.read(table, _rows_of(records, day), records.key))
    [(theirs,)] = database.execute("CREATE OR REPLACE TABLE theirs AS FROM keys").fetchall()
    same = " AND ".join(f"ours.{name} IS NOT DISTINCT FROM theirs.{name}" for name in records.key)
    [(shared,)] = database.execute(f"DELETE FROM ours USING theirs WHERE {same}").fetchall()
    return int(theirs - shared)


def _merge_day(records: Records, database: duckdb.DuckDBPyConnection, table: Table, day: str, before: Day) -> Day:
    rows, after = _rows_of(records, day), before._replace(files=1)
    sizes = [task.file.file_size_in_bytes for task in table.scan(rows).plan_files()]
    with tables.changing(table, {day: after}) as change:
        if sum(sizes) < SMALL * len(sizes):
            database.register("stored", tables.read(table, rows))
            database.execute("CREATE OR REPLACE TABLE ours AS FROM stored")
            change.delete(rows)
            change.append(database.table("ours"))
    return after


def _files_by_day(records: Records, lake: Lake, entries: manifest.Entries) -> dict[str, list[Path]]:
    """A file that the manifest does not list may be a copy, and one of the wrong size is damaged."""
    found = defaultdict(list)
    for name, entry in sorted(entries.items()):
        if name.startswith(f"{records.name}/") and manifest.size_of(lake, name) == entry.size:
            with suppress(ValueError):
                found[date.fromisoformat(name.split("/")[1].removeprefix("day=")).isoformat()].append(lake.root / name)
    return dict(found)


def _fingerprint(files: list[Path]) -> str:
    return xxh3_64_hexdigest(" ".join(path.name for path in files).encode())


def _rows_of(records: Records, day: str) -> BooleanExpression:
    start = datetime.combine(date.fromisoformat(day), time(), UTC)
    return tables.between(records.time, start, start + timedelta(days=1))
