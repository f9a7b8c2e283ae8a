"""Opens a lake in DuckDB. It takes no lock and writes nothing."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from itertools import chain
from math import inf
from typing import Any, NamedTuple, Self

import duckdb

from jobtide import migrations
from jobtide.lake import billing_tables, catalog, commits, gpu_map, log_files, sample_summary, statements
from jobtide.lake.catalog import View
from jobtide.lake.layout import TABLES, UNDONE, Lake, lacks_tables
from jobtide.lake.sql import path_literal, pattern_literal
from jobtide.model import rows
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.errors import JobtideError, UsageError

ATTEMPTS = 200  # of one query, while upkeep merges day after day
_USERS_MISTAKE = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[dict[str, Any]]


def new_database(file: str = ":memory:", **settings: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(file, config={"autoinstall_known_extensions": False, **settings})
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has no bar, and no such setting
        database.execute("SET enable_progress_bar = false")
    return database.execute("SET GLOBAL TimeZone = 'UTC'")


def open_lake(
    lake: Lake, file: str = ":memory:", *, from_events: bool | None = None, live: bool = False, **settings: str
) -> duckdb.DuckDBPyConnection:
    """A database with all tables, views and macros. Each query reads the files that the lake holds at that moment.

    Only if it is `live` can it be used while a flush replaces files. Then it works in this process alone.
    """
    lake.check_version()
    if from_events is None:
        from_events = lake.has_only_events()
    root = f"coalesce(getvariable('lake'), {path_literal(lake.root)})"
    database, files = new_database(file, **settings), {table: f"{root} || '/{table}/*=*/*.parquet'" for table in TABLES}
    if live:
        from jobtide.lake.live_files import LiveFiles

        database.register_filesystem(LiveFiles(lake))
        files |= {table: f"'{LiveFiles.protocol}://{table}/*'" for table in rows.TABLES}
    views = _views(root, files.get, from_events=from_events)
    return database.execute(";\n".join(views[name].statement(name) for name in catalog.in_order(views, views)))


def _views(root: str, files_of: Callable[[str], str | None], *, from_events: bool) -> dict[str, View]:
    """`root` is SQL for the lake's path, and `files_of` gives SQL for the files of a table."""
    views = catalog.VIEWS | sample_summary.views(root, files_of("gpu_samples"))
    views |= {f"{family}_events": View(catalog.table(family, files_of(f"{family}_events"))) for family in FAMILIES}
    views["statement_lines"] = View(catalog.scan(statements.LINES, f"{root} || '/{statements.PATTERN}'"))
    views["job_retention"] = View(catalog.scan({"ended_before": "TIMESTAMPTZ"}, f"{root} || '/job_retention*.parquet'"))
    views |= {name: View(catalog.scan(types, files_of(name))) for name, types in billing_tables.COLUMNS.items()}
    views[log_files.TABLE] = View(catalog.scan(log_files.COLUMNS, files_of(log_files.TABLE)))
    views["undone"] = View(catalog.scan(dict.fromkeys(UNDONE, "VARCHAR"), files_of("undone")))
    if from_events:
        return views | catalog.load(migrations.JOBS_FROM_EVENTS)
    return views | {f"stored_{table}": View(catalog.stored_table(table, files_of(table))) for table in rows.TABLES}


class Reader:
    """Runs jobtide's own queries, all on the commit that was the last when it was opened.

    Only if upkeep removes files of that commit does it move on to a later one. A view is defined when a query names it.
    """

    def __init__(self, lake: Lake, **settings: str) -> None:
        lake.check_version()
        self._lake, self._lock = lake, threading.Lock()
        self.database = new_database(parquet_metadata_cache="true", **settings)
        self._shared = self.database
        self.deadline = inf  # of all queries, also in later sessions, as `time.monotonic` counts
        self.check: Callable[[str], None] | None = None  # may refuse a query
        self.files = commits.listing(lake, TABLES)
        self._defined: dict[str, View | None] = {}  # None for one that the caller has replaced
        self._views = self._views_of(f"{lake.root.absolute()}/{name}" for name in self.files)

    def session(self) -> Self:
        """Returns a reader of the same commit for another thread. Its temporary tables are its own."""
        other = copy(self)
        other.database = self._shared.cursor()
        return other

    def query(self, sql: str, parameters: object = None, *, ordered: bool = False) -> Answer:
        """An `ordered` query has read all its files before its first row, so its rows can be streamed."""
        if self.check:
            self.check(sql)
        for _ in range(ATTEMPTS):
            self.define(re.findall(r"\w+", sql.lower()))
            try:
                with self._in_time():
                    return _answer(self.database.execute(sql, parameters), ordered=ordered)
            except duckdb.Error as error:
                if not _is_file_gone(error, self._lake):
                    raise (UsageError if isinstance(error, _USERS_MISTAKE) else JobtideError)(str(error)) from error
            self._follow_files()
        raise JobtideError(f"the files of {self._lake.root} keep changing under the query: try again")

    def fetch(self, sql: str) -> list[dict[str, Any]]:
        return list(self.query(sql).rows)

    def define(self, names: Iterable[str] | None = None) -> None:
        """Defines these views and all that they build on, or else every view."""
        with self._lock:
            views = self._views
            wanted = catalog.in_order(views, views if names is None else views.keys() & names)
            if new := [name for name in wanted if self._defined.get(name, "") not in (None, views[name])]:
                self._shared.cursor().execute(";\n".join(views[name].statement(name) for name in new))
                self._defined |= {name: views[name] for name in new}

    def keep(self, name: str) -> None:
        """Computes a view once, for all later queries."""
        self.fetch(f"CREATE TABLE kept AS FROM {name}")
        self.database.execute(f"DROP VIEW {name}; ALTER TABLE kept RENAME TO {name}")
        self._defined[name] = None

    def use_gpu_map(self, mapped: Sequence[gpu_map.Mapped]) -> None:
        """A config's map, if it has one, takes the place of the lake's copy."""
        if mapped:
            self.database.execute(f"CREATE OR REPLACE VIEW gpu_map AS {gpu_map.query(mapped)}")
            self._defined["gpu_map"] = None

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        timer = threading.Timer(self.deadline - time.monotonic(), self.database.interrupt)
        if timer.interval <= 0:
            raise TimeoutError
        if self.deadline < inf:
            timer.start()
        try:
            yield
        except duckdb.InterruptException as error:
            raise TimeoutError if self.deadline <= time.monotonic() else error from None
        finally:
            timer.cancel()

    def _follow_files(self) -> None:
        with self._lock:
            if not all(paths := [commits.located(self._lake, name) for name in self.files]):
                self.files[:] = commits.listing(self._lake, TABLES)
                paths = [commits.located(self._lake, name) for name in self.files]
            self._views |= self._views_of(str(path.absolute()) if path else "" for path in paths)
        self.define(list(self._defined))

    def _views_of(self, paths: Iterable[str]) -> dict[str, View]:
        found = defaultdict[str, list[str]](list)
        for name, path in zip(self.files, paths, strict=True):
            if path:
                found[name.partition("/")[0]].append(pattern_literal(path))
        lists = {table: f"[{', '.join(files)}]" for table, files in found.items()}
        return _views(path_literal(self._lake.root), lists.get, from_events=lacks_tables(lists))


def _is_file_gone(error: duckdb.Error, lake: Lake) -> bool:
    is_missing = any(words in str(error) for words in ("No such file", "No files found", "Stale file handle"))
    return (is_missing and str(lake.root.absolute()) in str(error)) or isinstance(error, duckdb.SerializationException)


def _answer(result: duckdb.DuckDBPyConnection, *, ordered: bool) -> Answer:
    names = [column[0] for column in result.description or ()]
    unique = [f"{name}_{count}" if (count := names[:place].count(name)) else name for place, name in enumerate(names)]
    later: Iterator[list[Any]] = iter(lambda: result.fetchmany(5000), [])
    found = chain(next(later, []), chain.from_iterable(later)) if ordered else result.fetchall()
    return Answer(unique, (dict(zip(unique, row, strict=True)) for row in found))
