"""Takes out of Iceberg what the lake has given up on purpose: undone imports, and jobs older than `keep_jobs`.

All else that the lake loses stays in Iceberg, so a row is never removed only because the lake lacks it.
"""

import json
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog
from pyiceberg.expressions import AlwaysTrue, parser
from pyiceberg.table import FileScanTask, Table
from xxhash import xxh3_64_hexdigest

from jobtide.iceberg import records, tables, views
from jobtide.lake import commits, sample_files
from jobtide.lake.layout import Lake, name_in_lake
from jobtide.lake.reader import Reader

_UNDONE = "jobtide.undone"  # a table property: hashes of the names of the files that have been applied to it
# An attempt is too old only if one of these times is, in each table that has its rows.
_TIMES = {
    "job_events": ("reported_at", "ended_at"),
    "gres_events": ("reported_at", "released_at"),
    "gpu_allocations": ("released_at",),
    "jobs": ("ended_at",),
}


def remove_all(store: Catalog, namespace: str) -> None:
    for table in _published(store, namespace).values():
        with tables.changing(table, dict.fromkeys(tables.published(table))) as change:
            change.delete(AlwaysTrue())
        tables.expire_snapshots(table, 1)


def undone_files(lake: Lake) -> list[Path]:
    """Call this before reading the lake, so that what is read has none of what these files took back."""
    return [lake.root / name for name in commits.listing(lake, ["undone"])]


def remove_undone(files: list[Path], store: Catalog, namespace: str) -> None:
    """The lake may have a row again, with other values or on another day. So all go, and it is then published anew."""
    if not files:
        return
    marks = {xxh3_64_hexdigest(name_in_lake(path).encode()): path for path in files}
    of_jobs, of_records = {view.name for view in views.VIEWS}, {each.name for each in records.RECORDS}
    for name, table in _published(store, namespace).items():
        applied = json.loads(table.properties.get(_UNDONE, "[]"))
        new = [path for mark, path in marks.items() if mark not in applied]
        if not new or not (name in of_jobs or name in of_records):
            continue
        if name == sample_files.TABLE:
            column, keys = "imports", _naming_any(table, [path.stem for path in new])
        else:
            column = "run_key" if name in of_jobs else "event_id"
            keys = pa.concat_arrays([_named(path, column) for path in new])
        outdated = views.outdated(table) if name in of_jobs else records.outdated(table)
        holding = _holding(table, column, keys)
        with tables.changing(table, outdated if holding else {}) as change:
            _remove(table, change, holding, column, keys)
            change.note(_UNDONE, json.dumps(list(marks)))
        if holding:
            tables.expire_snapshots(table, 1)


def remove_expired(oldest: datetime, reader: Reader, store: Catalog, namespace: str) -> None:
    """Removes the attempts that ended before `oldest`, once the lake has. Statistics skip the files that have none."""
    found, database, when = _published(store, namespace), reader.database, f"'{oldest.isoformat()}'"
    if "jobs" not in found:
        return
    reader.query(views.KNOWN)
    for name in (name for name in _TIMES if name in found):
        table, is_old = found[name], parser.parse(" OR ".join(f"{time} < {when}" for time in _TIMES[name]))
        database.register("old", tables.read(table, is_old, ["run_key"]))
        keys = database.sql("SELECT DISTINCT run_key FROM old ANTI JOIN known USING (run_key)").to_arrow_table()
        if not len(keys):
            continue
        # Only Iceberg may still have an attempt that began before that time, and ended after it.
        database.register("gone", keys)
        database.register("later", tables.read(found["jobs"], parser.parse(f"ended_at >= {when}"), ["run_key"]))
        expired = database.sql("FROM gone ANTI JOIN later USING (run_key)").to_arrow_table()["run_key"].drop_null()
        if holding := _holding(table, "run_key", expired):
            with tables.changing(table, {}) as change:
                _remove(table, change, holding, "run_key", expired)
            tables.expire_snapshots(table, 1)


def _published(store: Catalog, namespace: str) -> dict[str, Table]:
    """Other people's tables may be in the namespace too."""
    found = {name[-1]: store.load_table(name) for name in store.list_tables(namespace)}
    return {name: table for name, table in found.items() if tables.PUBLISHED in table.properties}


def _named(path: Path, column: str) -> pa.Array:
    return pq.ParquetFile(path).read([column])[column].cast(pa.string()).drop_null().combine_chunks()


def _naming_any(samples: Table, import_ids: list[str]) -> pa.Array:
    """Returns the values of the column `imports` that name one of these. An earlier release had no such column."""
    found = set[str]()
    if "imports" in samples.schema().column_names:
        for batch in tables.read(samples, parser.parse("imports IS NOT NULL"), ["imports"]):
            found.update(pc.unique(batch["imports"]).to_pylist())
    return pa.array([each for each in found if not set(each.split()).isdisjoint(import_ids)], pa.string())


def _holding(table: Table, column: str, keys: pa.Array) -> list[FileScanTask]:
    tasks = table.scan().plan_files() if len(keys) else ()
    return [task for task in tasks if pc.any(pc.is_in(tables.read_file(table, task, (column,))[column], keys)).as_py()]


def _remove(table: Table, change: tables.Change, holding: list[FileScanTask], column: str, keys: pa.Array) -> None:
    for task in holding:
        rows = tables.read_file(table, task)
        change.replace_file(task.file, rows.filter(pc.invert(pc.is_in(rows[column], keys))))
