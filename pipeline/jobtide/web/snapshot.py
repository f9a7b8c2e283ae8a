"""Caches the lake's views for the page. They are computed once per change of the lake, not once per request."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb
import xxhash

from jobtide.config.settings import Config
from jobtide.lake import catalog, gpu_map, manifest
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Answer, answer, open_lake
from jobtide.model.schemas import FAMILIES
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Row, Scope, Sql
from jobtide_connectors.errors import JobtideError

MAX_WAIT = 1.5  # seconds that a request waits for a newer snapshot before it uses the previous one
QUERIES = {path.stem: path.read_text() for path in (Path(__file__).parent / "queries").glob("*.sql")}
_KEPT = (  # the views that a snapshot stores as tables
    *("job_sources", "coverage", "gaps", "node_states", "node_capacity", "run_aliases", "job_spans", "gpu_spans"),
    *("pending_spans", "accounts", "profiles", "managers", "worker_changes"),
)


@dataclass(frozen=True)
class Snapshot:
    version: str
    connection: duckdb.DuckDBPyConnection
    config: Config
    pseudonym_key: bytes | None
    tree: Tree
    warning: str | None  # that the lake has lost files

    def session(self, visible: str | None = None) -> "Session":
        """With a condition, every table that names jobs or users shows only the rows that meet it."""
        cursor = self.connection.cursor()
        if visible:
            cursor.execute(Scope().fill(QUERIES["restrict"], visible=Sql(visible)))
        return Session(cursor)


@dataclass(frozen=True)
class Session:
    cursor: duckdb.DuckDBPyConnection

    def query(self, sql: str) -> Answer:
        """The rows are read as they are needed, until the session's next query."""
        return answer(self.cursor.execute(sql), ordered=True)

    def fetch(self, sql: str) -> list[Row]:
        return list(self.query(sql).rows)


class Snapshots:
    def __init__(self, config: Config) -> None:
        self._lake, self._config, self._key = Lake(config.lake), config, config.pseudonym_key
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
                self._last = self._take(version)
                break
            except duckdb.Error as error:
                if _version(self._lake) == version:  # otherwise a day was merged in the meantime, so retry
                    raise JobtideError(f"cannot read the lake: {error}") from error
        assert self._last
        return self._last

    def _take(self, version: str) -> Snapshot:
        connection = open_lake(self._lake, parquet_metadata_cache="true")
        for name in (name for name in catalog.in_order(catalog.VIEWS, _KEPT) if name in _KEPT):
            connection.execute(f"CREATE TABLE kept AS FROM {name}; DROP VIEW {name}; ALTER TABLE kept RENAME TO {name}")
        if mapped := self._config.mapped_gpus:
            connection.execute(f"CREATE OR REPLACE VIEW gpu_map AS {gpu_map.query(mapped)}")
        connection.execute(Scope().fill(QUERIES["prepare"]))
        tree = Tree.load(Session(connection).fetch, self._config.accounts)
        return Snapshot(version, connection, self._config, self._key, tree, manifest.warning(self._lake))


def _version(lake: Lake) -> str:
    """Returns a hash of the files' names. Only `forget` and retention replace a file under the same name."""
    names = [str(path) for family in FAMILIES for path in lake.files(family)]
    if lake.forgotten.exists() or lake.job_retention.exists():
        names += [each.digest or "" for name, each in manifest.read(lake).items() if "_events/" in name]
    return xxhash.xxh3_64_hexdigest("\0".join(names).encode(errors="replace"))


def _log_failure(task: "asyncio.Future[Snapshot]") -> None:
    if not task.cancelled() and (error := task.exception()):
        logging.getLogger("jobtide").warning("%s", error)
