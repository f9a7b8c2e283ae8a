"""Removes the events of the jobs that ended before `keep_jobs`, whenever they were observed."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jobtide.lake import catalog, commits, damage, manifest, parquet
from jobtide.lake.layout import Lake, name_in_lake
from jobtide.lake.sql import path_literal
from jobtide.model.states import FINAL
from jobtide_connectors import clock

# The writer removes the rows of `jobs`, so an expired attempt may have one or not.
_EXPIRED = f"""
WITH kept AS (
    SELECT unnest(list_append(former_run_keys, run_key)) AS run_key FROM stored_jobs
    WHERE state NOT IN {tuple(sorted(FINAL))} OR coalesce(ended_at, last_seen_at) >= $1
)
SELECT filename, list(DISTINCT run_key) AS keys FROM ({{events}}) ANTI JOIN kept USING (run_key)
WHERE least(reported_at, {{ended}}) < $1 GROUP BY filename
"""


def oldest_kept(keep: float | None) -> float:
    """Retention counts in whole days."""
    return (clock.now() - keep) // 86400 * 86400 if keep else 0


def ended_before(lake: Lake) -> datetime | None:
    """Returns the time before which the lake has removed jobs, if it has removed any."""
    return pq.read_table(lake.job_retention)["ended_before"][0].as_py() if lake.job_retention.exists() else None


def expire_jobs(lake: Lake, keep: float) -> None:
    oldest, entries = datetime.fromtimestamp(oldest_kept(keep), UTC), manifest.read(lake)
    with commits.changing(lake, "upkeep") as draft_of:
        for number, (path, keys) in enumerate(_files_with_expired(lake, oldest)):
            if not number:
                _note(lake, oldest)
            if damage.is_intact(lake, path, entries):
                rows_left = parquet.rewrite(path, draft_of(path), partial(_others, keys))
                if not rows_left:
                    draft_of(path).write_bytes(b"")


def _files_with_expired(lake: Lake, oldest: datetime) -> Iterator[tuple[Path, pa.Array]]:
    from jobtide.lake.reader import Reader

    if manifest.lacking(lake, ["jobs"]):
        return  # the events are needed to rebuild it
    reader = Reader(lake, memory_limit="300MB", threads="2", temp_directory=str(lake.scratch("retention")))
    for family, ended in (("gres", "released_at"), ("job", "ended_at")):
        files = [path_literal(lake.root / name) for name in reader.files if name.startswith(f"{family}_events/")]
        events = catalog.table(family, f"[{', '.join(files)}]" if files else None, with_filename=True)
        for row in reader.query(_EXPIRED.format(events=events, ended=ended), [oldest]).rows:
            yield lake.root / name_in_lake(Path(row["filename"])), pa.array(row["keys"])


def _others(keys: pa.Array, rows: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows["run_key"], keys)))


def _note(lake: Lake, oldest: datetime) -> None:
    """Reports on an earlier period warn that they are incomplete."""
    newest, out = max(oldest, ended_before(lake) or oldest), pa.BufferOutputStream()
    pq.write_table(pa.table({"ended_before": [newest]}), out)
    lake.replace(lake.job_retention, out.getvalue().to_pybytes())
