"""Removes the jobs that ended before `keep_jobs`, with all their events, whenever those were observed."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jobtide.lake import catalog, manifest, parquet, rewriting, summarise, trash
from jobtide.lake.layout import Lake, name_in_lake, sync
from jobtide.lake.sql import path_literal
from jobtide.model.states import FINAL
from jobtide_connectors import clock

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_FAMILIES = ("gres", "job")
_EXPIRED = f"""
CREATE TEMP TABLE expired AS
WITH ended AS (
    SELECT run_key FROM job_facts WHERE state IN {tuple(sorted(FINAL))} AND coalesce(ended_at, last_seen) < $1
)
FROM ended UNION SELECT provisional_key FROM run_aliases SEMI JOIN ended USING (run_key)
"""
_PLACES = """
CREATE OR REPLACE TEMP TABLE places AS SELECT DISTINCT filename, run_key FROM ({}) SEMI JOIN expired USING (run_key)
"""


def ended_before(lake: Lake) -> datetime | None:
    """Returns the time before which the lake has removed jobs, if it has removed any."""
    return pq.read_table(lake.job_retention)["ended_before"][0].as_py() if lake.job_retention.exists() else None


def expire_jobs(lake: Lake, keep: float) -> None:
    from jobtide.lake.reader import open_lake

    oldest = datetime.fromtimestamp((clock.now() - keep) // 86400 * 86400, UTC)
    (scratch := trash.new_name(lake)).mkdir()
    with open_lake(lake, memory_limit="300MB", threads="2", temp_directory=str(scratch / "spill")) as database:
        if database.execute(_EXPIRED, [oldest]).fetchall() == [(0,)]:
            return
        _note(lake, oldest)
        entries = manifest.read(lake)
        with rewriting.rewriting(lake) as draft_of:
            for path, keys in _files_with_expired(lake, database):
                others = partial(_others, keys)
                if rewriting.intact(lake, path, entries) and not parquet.rewrite(path, draft_of(path), others):
                    draft_of(path).write_bytes(b"")
            summarise.remove(lake)


def _files_with_expired(lake: Lake, database: "DuckDBPyConnection") -> Iterator[tuple[Path, pa.Array]]:
    for family in _FAMILIES:
        pattern = f"{path_literal(lake.table(family))} || '/day=*/*.parquet'"
        database.execute(_PLACES.format(catalog.table(family, pattern, by_day=True)))
        for (name,) in database.execute("SELECT DISTINCT filename FROM places").fetchall():
            keys = database.execute("SELECT run_key FROM places WHERE filename = ?", [name]).fetchall()
            yield lake.root / name_in_lake(Path(name)), pa.array([key for (key,) in keys])


def _others(keys: pa.Array, rows: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows["run_key"], keys)))


def _note(lake: Lake, oldest: datetime) -> None:
    """Reports on an earlier period warn that they are incomplete."""
    draft = lake.state / "job_retention.draft"
    pq.write_table(pa.table({"ended_before": [max(oldest, ended_before(lake) or oldest)]}), draft)
    sync(draft)
    draft.replace(lake.job_retention)
