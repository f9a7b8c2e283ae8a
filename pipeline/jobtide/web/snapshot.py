"""Caches the lake's views for the page. They are computed once per change of the lake, not once per request."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb
import xxhash

from jobtide.analysis.scope import Row
from jobtide.lake import catalog
from jobtide.lake.layout import Lake
from jobtide.lake.reader import open_lake
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.errors import JobtideError

MAX_WAIT = 1.5  # seconds that a request waits for a newer snapshot before it uses the previous one
QUERIES = {path.stem: path.read_text() for path in (Path(__file__).parent / "queries").glob("*.sql")}
_KEPT = (  # the views that a snapshot stores as tables
    *("job_sources", "coverage", "gaps", "node_states", "run_aliases", "job_spans", "gpu_spans"),
    *("profiles", "managers", "worker_changes"),
)


@dataclass(frozen=True)
class Snapshot:
    version: str
    connection: duckdb.DuckDBPyConnection

    def fetch(self, sql: str) -> list[Row]:
        with self.connection.cursor() as cursor:
            result = cursor.execute(sql)
            names = [column[0] for column in result.description]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


class Snapshots:
    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._last: Snapshot | None = None
        self._taking: asyncio.Future[Snapshot] | None = None
        self._worker = ThreadPoolExecutor(1)  # not the loop's default executor, because Ctrl-C would wait for that

    async def current(self, *, wait: bool = False) -> Snapshot:
        taking = self.refresh()
        await asyncio.wait([taking], timeout=None if wait or not self._last else MAX_WAIT)
        return self._last if self._last and not taking.done() else taking.result()

    def refresh(self) -> "asyncio.Future[Snapshot]":
        if not self._taking or self._taking.done():
            self._taking = asyncio.wrap_future(self._worker.submit(self.renew))
            self._taking.add_done_callback(_log_failure)
        return self._taking

    def renew(self) -> Snapshot:
        """Takes a new snapshot if the lake has changed. It blocks, and only one thread may call it at a time."""
        while (version := _version(self._lake)) != (self._last and self._last.version):
            try:
                self._last = Snapshot(version, _prepare(self._lake))
                break
            except duckdb.Error as error:
                if _version(self._lake) == version:  # otherwise a day was merged in the meantime, so retry
                    raise JobtideError(f"cannot read the lake: {error}") from error
        assert self._last
        return self._last


def _version(lake: Lake) -> str:
    """Returns a hash of the file names. That is enough to detect a change, because files are never modified."""
    names = "\0".join(str(path) for family in FAMILIES for path in lake.files(family))
    return xxhash.xxh3_64_hexdigest(names.encode(errors="replace"))


def _prepare(lake: Lake) -> duckdb.DuckDBPyConnection:
    connection = open_lake(lake, parquet_metadata_cache="true")
    for name in (name for name in catalog.in_order(catalog.VIEWS, _KEPT) if name in _KEPT):
        connection.execute(f"CREATE TABLE kept AS FROM {name}; DROP VIEW {name}; ALTER TABLE kept RENAME TO {name}")
    connection.execute(QUERIES["prepare"])
    return connection


def _log_failure(task: "asyncio.Future[Snapshot]") -> None:
    if not task.cancelled() and (error := task.exception()):
        logging.getLogger("jobtide").warning("%s", error)
