"""What differs between two replays of an archive, and how a lake that matches the first comes to match the second."""

from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from jobtide.lake import catalog, damage, job_files, manifest, parquet
from jobtide.lake.layout import Lake, name_in_lake
from jobtide.lake.reader import Reader, new_database
from jobtide.lake.sql import path_literal
from jobtide.lake.writer import REFILL, LakeWriter, day_of
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.errors import JobtideError

TOTALS = """
SELECT
    (SELECT count(*) FROM events) AS events,
    (SELECT count(*) FROM jobs) AS attempts,
    (SELECT coalesce(sum(cpu_hours), 0) FROM cpu_allocations) AS cpu_hours,
    (SELECT coalesce(sum(gpu_hours), 0) FROM gpu_allocations) AS gpu_hours
"""
# Events are replaced by what one snapshot said of one entity, since an older release gave some of them other ids.
_CHANGED = """
CREATE OR REPLACE TABLE changed AS
SELECT DISTINCT entity, source, observed_at
FROM (SELECT entity, source, observed_at, hash(e) AS content, true AS is_before FROM ({before}) e)
FULL JOIN (SELECT entity, source, observed_at, hash(e) AS content, true AS is_after FROM ({after}) e)
    USING (entity, source, observed_at, content)
WHERE is_after IS NULL OR is_before IS NULL
"""
_IN_FILES = """
SELECT filename, list(event_id) FROM ({events}) SEMI JOIN changed USING (entity, source, observed_at)
GROUP BY 1 ORDER BY 1
"""
_HAS_OLDER = """
FROM ({events}) ANTI JOIN ({before}) USING (cluster, source, observed_at)
WHERE cluster = ? AND job_id IN (FROM job_ids) LIMIT 1
"""


class Difference:
    def __init__(self, before: LakeWriter, after: LakeWriter) -> None:
        self._before, self._after = before, after

    def totals(self) -> list[dict[str, Any]]:
        [before], [after] = (Reader(each.lake).fetch(TOTALS) for each in (self._before, self._after))
        rows = [{"of": name, "change": after[name] - before[name]} for name in before]
        old, new = (
            pa.chunked_array([part["run_key"].combine_chunks() for part in each.tables.parts(["run_key"])], pa.string())
            for each in (self._before, self._after)
        )
        moved = len(new.filter(pc.invert(pc.is_in(new, old))))
        return rows + ([{"of": "attempts with other times", "change": moved}] if moved else [])

    def attempts_before(self, job_ids: dict[str, list[str]]) -> pa.Table:
        """Returns what identifies the attempts that these jobs had in the first replay."""
        columns = ["cluster", "job_id", "run_key", "started_at"]
        found = [_of_jobs(rows, *each) for rows in self._before.tables.parts(columns) for each in job_ids.items()]
        return pa.concat_tables(found or [job_files.tabulated([]).select(columns)])

    def apply(self, writer: LakeWriter, job_ids: dict[str, list[str]]) -> tuple[list[str], list[str]]:
        """Takes the ids of the jobs that differ, by cluster. Returns the event ids and the run keys that it removed."""
        event_ids, run_keys = list[str](), list[str]()
        with new_database(memory_limit="600MB", temp_directory=str(self._after.lake.scratch("spill"))) as database:
            for family in FAMILIES:
                event_ids += self._replace_events(database, writer, family)
            for cluster, ids in job_ids.items():
                run_keys += self._replace_rows(database, writer, cluster, ids)
        self._replace_sources(writer)
        return event_ids, run_keys

    def _replace_events(self, database: duckdb.DuckDBPyConnection, writer: LakeWriter, family: str) -> list[str]:
        def in_files(lake: Lake) -> list[tuple[Path, list[str]]]:
            found = database.execute(_IN_FILES.format(events=_events(lake, family, with_filename=True))).fetchall()
            return [(Path(name), ids) for name, ids in found]

        before, after = (_events(each.lake, family) for each in (self._before, self._after))
        database.execute(_CHANGED.format(before=before, after=after))
        if not database.execute("FROM changed LIMIT 1").fetchall():
            return []
        removed, entries = list[str](), manifest.read(writer.lake)
        for path, ids in in_files(writer.lake):
            if not damage.is_intact(writer.lake, path, entries):
                raise JobtideError("the lake has a damaged file: run `jobtide verify` first")
            draft = writer.draft_of(name_in_lake(path))
            if not parquet.rewrite(path, draft, partial(_without, pa.array(ids))):
                draft.write_bytes(b"")
            writer.forget_ids(ids)
            removed += ids
        remaining = in_files(self._after.lake)
        # Iceberg may still have events that retention has taken from the lake.
        expired = {each for _, ids in in_files(self._before.lake) for each in ids}
        expired.difference_update(removed, *(ids for _, ids in remaining))
        writer.forget_ids(expired)
        removed += sorted(expired)
        for path, ids in remaining:
            folder = family, (date.fromisoformat(path.parent.name.removeprefix("day=")) - day_of(0)).days
            for batch in parquet.batches(path):
                rows = pa.Table.from_batches([batch])
                writer.add_tabulated(folder, rows.filter(pc.is_in(rows["event_id"], pa.array(ids))))
        return removed

    def _replace_rows(
        self, database: duckdb.DuckDBPyConnection, writer: LakeWriter, cluster: str, job_ids: list[str]
    ) -> list[str]:
        removed = writer.tables.remove(cluster, job_ids)
        for rows in self._after.tables.parts():
            writer.tables.add(_of_jobs(rows, cluster, job_ids))
        database.register("job_ids", pa.table({"job_id": pa.array(job_ids, pa.string())}))
        older = _HAS_OLDER.format(events=_events(writer.lake, "job"), before=_events(self._before.lake, "job"))
        if database.execute(older, [cluster]).fetchall():  # the archive no longer has their input
            writer.mark(REFILL)
        return removed

    def _replace_sources(self, writer: LakeWriter) -> None:
        before, after = self._before.tables.sources(), self._after.tables.sources()
        changed = {(row["cluster"], row["source"]) for row in (*before, *after) if (row in before) != (row in after)}
        kept = [row for row in writer.tables.sources() if (row["cluster"], row["source"]) not in changed]
        writer.tables.replace_sources(kept + [row for row in after if (row["cluster"], row["source"]) in changed])


def _events(lake: Lake, family: str, *, with_filename: bool = False) -> str:
    files = ", ".join(map(path_literal, lake.files(family)))
    return catalog.table(family, f"[{files}]" if files else None, with_filename=with_filename)


def _of_jobs(rows: pa.Table, cluster: str, job_ids: list[str]) -> pa.Table:
    wanted = pa.array(job_ids, pa.string())
    return rows.filter(pc.and_(pc.equal(rows["cluster"], cluster), pc.is_in(rows["job_id"], wanted)))


def _without(event_ids: pa.Array, rows: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows["event_id"], event_ids)))
