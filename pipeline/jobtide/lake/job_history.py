"""Reads all of a lake's attempts, a bounded number at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from jobtide.lake import job_files
from jobtide.lake.layout import Lake
from jobtide.model.rows import Row

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

BATCH = 2000  # rows
SLICE = 300_000  # job events that are merged at a time
_SLICE = """
CREATE OR REPLACE TEMP TABLE {family}_events AS
SELECT e.* FROM memory.main.{family}_events e LEFT JOIN former_keys a ON a.former_key = e.run_key
WHERE hash(coalesce(a.job_id, e.job_id)) % {slices} = {number}
"""


def by_job(lake: Lake, cluster: str | None = None) -> Iterator[list[Row]]:
    """Yields the rows of `jobs` for `Processor.recall`: of one cluster at a time, and with no job id divided."""
    if not lake.names(["jobs"]):
        return
    with _database(lake, from_events=False) as database:
        query = "FROM stored_jobs WHERE cluster = coalesce(?, cluster) ORDER BY cluster, job_id, queued_at, attempt"
        some: list[Row] = []
        for row in (row for rows in _tables(database.sql(query, params=[cluster])) for row in job_files.rows_of(rows)):
            is_full = len(some) >= BATCH and row["job_id"] != some[-1]["job_id"]
            if is_full or (some and row["cluster"] != some[-1]["cluster"]):
                yield some
                some = []
            some.append(row)
        yield from filter(None, [some])


def from_events(lake: Lake) -> Iterator[tuple[str, pa.Table]]:
    """Yields rows of `job_sources` and `jobs`, with the table's name, for a lake that has only their events."""
    with _database(lake, from_events=True) as database:
        yield from (("job_sources", rows) for rows in _tables(database.sql("FROM stored_job_sources"), "job_sources"))
        database.execute("CREATE TEMP TABLE former_keys AS FROM former_keys")
        [(events,)] = database.execute("SELECT count(*) FROM job_events").fetchall()
        slices = events // SLICE + 1
        for number in range(slices):
            for family in ("job", "gres"):
                database.execute(_SLICE.format(family=family, slices=slices, number=number))
            database.execute(
                "CREATE TEMP TABLE found AS FROM stored_jobs" if not number else "INSERT INTO found FROM stored_jobs"
            )
        yield from (("jobs", rows) for rows in _tables(database.sql("FROM found ORDER BY ended_at")))


@contextmanager
def _database(lake: Lake, *, from_events: bool) -> Iterator["DuckDBPyConnection"]:
    from jobtide.lake.reader import open_lake

    spill = lake.scratch("history")
    with open_lake(
        lake, from_events=from_events, memory_limit="600MB", threads="2", temp_directory=str(spill)
    ) as opened:
        yield opened


def _tables(result: "DuckDBPyRelation", table: str = "jobs") -> Iterator[pa.Table]:
    types = job_files.schema(table)
    batches: Any = result.to_arrow_reader(BATCH)
    return (pa.Table.from_batches([batch]).select(types.names).cast(types) for batch in batches)
