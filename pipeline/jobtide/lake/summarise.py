"""Writes the lake's summary again when it has fallen behind. Only the lake's writer may do so."""

import logging
import shutil
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from jobtide.lake import catalog, summary, trash
from jobtide.lake.layout import Lake, name_in_lake, sync
from jobtide.lake.sql import path_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SMALL = 16 << 20  # bytes of events up to which a lake is quick as it is
TOLERATED = 2 << 20  # bytes that a reader may have to work through on top of the summary
TOLERATED_SHARE = 0.002  # the larger the lake, the longer its summary takes to write
SLICE = 50_000  # jobs worked out at a time
# A day that retention has removed must not live on in the summary.
_BEHIND = """
SELECT
    coalesce(sum(size) FILTER (status = 'new'), 0),
    count(DISTINCT day) > count(DISTINCT day) FILTER (status <> 'removed')
FROM file_status
"""
log = logging.getLogger("jobtide")


def summarise(lake: Lake) -> None:
    total = sum(path.stat().st_size for family in summary.FAMILIES for path in lake.files(family))
    if total <= SMALL or "=" in str(lake.root.absolute()):
        return remove(lake)
    import duckdb  # most runs never get this far

    from jobtide.lake.reader import has_summary, open_lake

    draft, target = trash.new_name(lake), lake.summaries / f"{summary.VERSION}-{uuid.uuid4().hex}"
    settings = {"memory_limit": "300MB", "threads": "2", "temp_directory": str(draft / "spill")}
    if not has_summary(lake):
        remove(lake)
    with open_lake(lake, use_summary=True, **settings) as database:
        database.execute("CREATE TEMP TABLE file_status AS FROM file_status")
        [(new_bytes, has_expired_days)] = database.execute(_BEHIND).fetchall()
        if new_bytes <= max(TOLERATED, total * TOLERATED_SHARE) and not has_expired_days and has_summary(lake):
            return None
        draft.mkdir()
        try:
            _write(database, draft, target)
        except duckdb.Error as error:
            log.warning("the lake's summary could not be written, so queries on jobs will be slow: %s", error)
            return remove(lake)
    for path in (*draft.iterdir(), draft):
        sync(path)
    remove(lake)
    lake.summaries.mkdir(exist_ok=True)
    draft.rename(target)
    return None


def _write(database: "DuckDBPyConnection", draft: Path, target: Path) -> None:
    """Temporary tables and views hide the lake's views of the same names, and so stand in for those steps."""

    def store(table: str, part: int | str, query: str) -> str:
        database.sql(query).write_parquet(str(path := draft / summary.file_name(table, part)), compression="zstd")
        return f"FROM read_parquet({path_literal(path)}, hive_partitioning = false)"

    def define(name: str, kind: str, query: str) -> None:
        database.execute(f"CREATE OR REPLACE TEMP {kind} {name} AS {query}")

    listed = "FROM file_status WHERE status <> 'removed'"
    store("watermarks", 0, "FROM file_watermarks")
    # They are sorted, so that a row group's statistics rule out most names.
    names = store("names", 0, f"SELECT DISTINCT * FROM names SEMI JOIN ({listed}) USING (day) ORDER BY name")
    is_first = not database.execute("FROM file_status WHERE status = 'covered'").fetchone()
    changed = f"SELECT DISTINCT cluster, name AS job_id {names}" if is_first else "FROM stale_jobs"
    define("changed", "TABLE", f"{changed} ORDER BY job_id")
    define("stale_jobs", "TABLE", "FROM changed")
    define("names", "VIEW", names)
    for view in summary.STORED if not is_first else ():
        store(view, "kept", summary.unchanged_rows(view))
    [(count,)] = database.execute("SELECT count(*) FROM changed").fetchall()
    steps = {name: step for name, step in summary.STEPS.items() if name not in ("names", "changed_names")}
    for start in range(0, count, SLICE):
        some = f"FROM changed WHERE rowid >= {start} AND rowid < {start + SLICE}"
        define("changed_names", "TABLE", f"SELECT cluster, job_id AS name {some}")
        for name in catalog.in_order(steps, summary.STORED):
            define(name, "VIEW" if name == "attempt_events" else "TABLE", steps[name].sql)
        for view in summary.STORED:
            store(view, start, f"FROM {view} SEMI JOIN ({some}) USING (cluster, job_id) ORDER BY job_id")
    define("parts", "TABLE", f"SELECT file, day, size {listed}")
    parts = [(name_in_lake(target / path.name), path.stat().st_size) for path in draft.glob("*.parquet")]
    database.executemany("INSERT INTO parts VALUES (?, NULL, ?)", parts)
    store("files", 0, "FROM parts")


def remove(lake: Lake) -> None:
    """Each folder goes in one step, so that no query sees a part of it."""
    for folder in lake.summaries.glob("*"):
        shutil.rmtree(folder.rename(trash.new_name(lake)), ignore_errors=True)
