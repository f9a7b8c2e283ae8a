"""The commit of the lake that the page shows. Its small views are computed once, and not for each request."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xxhash

from jobtide.config.settings import Config
from jobtide.lake import catalog, commits, forgotten, manifest
from jobtide.lake.layout import TABLES, Lake
from jobtide.lake.reader import Reader
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Row, Scope, Sql, grouped
from jobtide.service.source_health import Problems, problems_by_source
from jobtide.web import allowed
from jobtide_connectors.errors import JobtideError

MAX_WAIT = 1.5  # seconds that a request waits for a newer snapshot before it uses the previous one
QUERIES = {path.stem: path.read_text() for path in (Path(__file__).parent / "queries").glob("*.sql")}
_TABLES = """
SELECT table_name AS name FROM information_schema.tables
UNION SELECT function_name FROM duckdb_functions() WHERE function_type = 'table_macro' AND NOT internal
"""
_KEPT = (
    "job_sources",
    "coverage",
    "gaps",
    "node_states",
    "node_capacity",
    "nodes_heard",
    "accounts",
    "profiles",
    "managers",
    "worker_changes",
    "faults",
    "job_faults",
    "node_failures",
)


@dataclass(frozen=True)
class Snapshot:
    version: str
    erased_at: int
    lake: Lake
    reader: Reader
    config: Config
    pseudonym_key: bytes | None
    tree: Tree
    warning: str | None  # that the lake has lost files
    tables: frozenset[str]  # the names of all that gives rows
    problems: Problems
    subjects: dict[tuple[str, str], list[Row]]  # by cluster and source
    contents: frozenset[str]  # the kinds of data that the lake and the config have

    def session(self, visible: str | None = None) -> Reader:
        """With a condition, every table that names jobs or users shows only the rows that meet it."""
        session = self.reader.session()
        if visible:
            session.fetch(Scope().fill(QUERIES["restrict"], visible=Sql(visible)))
            session.check = partial(allowed.check, known=self.tables)
        return session


class Snapshots:
    def __init__(self, config: Config) -> None:
        self._lake, self._config, self._key = Lake(config.lake), config, config.pseudonym_key
        self._last: Snapshot | None = None
        self._taking: asyncio.Future[Snapshot] | None = None
        self._worker = ThreadPoolExecutor(1)  # not the loop's default executor, because Ctrl-C would wait for that

    async def current(self, *, wait: bool = False) -> Snapshot:
        """A snapshot from before an erasure is never returned, however long the next one takes."""
        while True:
            taking, may_be_old = self.refresh(), not wait and self._last and self._is_erased(self._last)
            await asyncio.wait([taking], timeout=MAX_WAIT if may_be_old else None)
            snapshot = self._last if self._last and not taking.done() else taking.result()
            if self._is_erased(snapshot):
                return snapshot

    def _is_erased(self, snapshot: Snapshot) -> bool:
        return snapshot.erased_at == forgotten.erased_at(self._lake)

    def refresh(self) -> "asyncio.Future[Snapshot]":
        if not self._taking or self._taking.done():
            self._taking = asyncio.wrap_future(self._worker.submit(self.renew))
            self._taking.add_done_callback(_log_failure)
        return self._taking

    def renew(self) -> Snapshot:
        """Takes a new snapshot if the lake has changed. It blocks, and only one thread may call it at a time."""
        erased_at = forgotten.erased_at(self._lake)
        version = _version(self._lake, erased_at)
        if not self._last or version != self._last.version:
            try:
                self._last = self._take(version, erased_at)
            except JobtideError as error:
                raise JobtideError(f"cannot read the lake: {error}") from error
        return self._last

    def _take(self, version: str, erased_at: int) -> Snapshot:
        (reader := Reader(self._lake)).define()
        reader.use_gpu_map(self._config.mapped_gpus)  # first, because it decides which job a GPU's fault is tied to
        for name in (name for name in catalog.in_order(catalog.VIEWS, _KEPT) if name in _KEPT):
            reader.keep(name)
        reader.fetch(Scope().fill(QUERIES["prepare"]))
        tree = Tree.load(reader.fetch, self._config.accounts)
        warning, tables = manifest.warning(self._lake), frozenset(row["name"] for row in reader.fetch(_TABLES))
        problems, subjects = problems_by_source(reader.fetch), reader.fetch(QUERIES["subjects"])
        return Snapshot(
            *(version, erased_at, self._lake, reader, self._config, self._key, tree, warning, tables),
            problems=problems,
            subjects=dict(grouped(subjects, "cluster", "source")),
            contents=self._contents(reader, problems),
        )

    def _contents(self, reader: Reader, problems: Problems) -> frozenset[str]:
        [has], config = reader.fetch(QUERIES["contents"]), self._config
        has |= {"samples": self._lake.has_samples(), "rates": config.rate, "budgets": config.budget}
        has["live"] = config.source or any(row["beat_at"] for row in problems.values())
        has["alerts"] = has["alerts"] or has["live"]
        has["energy"] = has["energy"] or has["samples"]
        has["capacity"] = has["capacity"] or config.capacity
        return frozenset(name for name, found in has.items() if found)


def _version(lake: Lake, erased_at: int) -> str:
    """Returns a hash of the files' names. Only `forget` and retention replace a file under the same name."""
    names = [str(erased_at), *commits.listing(lake, TABLES)]
    if erased_at or lake.job_retention.exists():
        names += [each.digest or "" for name, each in manifest.read(lake).items() if "_events/" in name]
    return xxhash.xxh3_64_hexdigest("\0".join(names).encode(errors="replace"))


def _log_failure(task: "asyncio.Future[Snapshot]") -> None:
    if not task.cancelled() and (error := task.exception()):
        logging.getLogger("jobtide").warning("%s", error)
