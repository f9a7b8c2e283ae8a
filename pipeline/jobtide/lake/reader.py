"""DuckDB over a lake. It takes no lock and writes nothing."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import duckdb

from jobtide.lake import catalog, shortcuts
from jobtide.lake.layout import Lake
from jobtide.lake.schemas import SCHEMAS
from jobtide.lake.summary import Summary
from jobtide_connectors.errors import JobtideError, UsageError

T = TypeVar("T")
ATTEMPTS = 200  # of one query, while upkeep merges day after day
_USERS_MISTAKE = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[dict[str, Any]]


def empty(**settings: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    return database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET parquet_metadata_cache = true")


class Reader:
    """Queries over the files that a lake holds at one moment. Views are made as needed, since each takes time.

    One that asks about the events of some `jobs` only, by any of their ids, is spared the days that mention none.
    """

    def __init__(self, lake: Lake, jobs: Sequence[str] = ()) -> None:
        lake.check_version()
        self._lake, self._jobs = lake, jobs
        self._list()

    def query(self, sql: str, parameters: Sequence[object] = (), *, ordered: bool = False) -> Answer:
        """An `ordered` query has read all its files before its first row, so its rows need not all be held here."""
        return self._attempt(sql, lambda: _answer(self._database.execute(sql, parameters or None), ordered))

    def ask(self, sql: str) -> list[dict[str, Any]]:
        return list(self.query(sql).rows)

    def connection(self) -> duckdb.DuckDBPyConnection:
        """With all tables and views."""
        return self._attempt("", lambda: self._database)

    def _list(self) -> None:
        self._files = {family: self._lake.files(family) for family in SCHEMAS}
        self._summary, self._database = Summary.find(self._lake, self._files), empty()
        self._statements: dict[str, str] = {}
        self._created: set[str] = set()
        self._is_quickened = False

    def _attempt(self, sql: str, use: Callable[[], T]) -> T:
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                self._create_views(sql)
                return use()
            except duckdb.Error as error:
                listed = chain(*self._files.values(), self._summary.parts if self._summary else ())
                if not (gone := next((path for path in listed if not path.exists()), None)):
                    raise (UsageError if isinstance(error, _USERS_MISTAKE) else JobtideError)(str(error)) from error
                if gone.is_symlink() or not attempts_left:
                    break
            time.sleep(0.02)  # a day was merged under the query
            self._list()
        raise JobtideError(f"{gone} lies in the lake, but cannot be opened: `jobtide verify` says what to do")

    def _create_views(self, sql: str) -> None:
        database, summary, files = self._database, self._summary, self._files
        if not self._statements:
            read = shortcuts.files_of_jobs(database, summary, files, self._jobs) if summary and self._jobs else files
            self._statements = catalog.statements({name: catalog.table(name, paths) for name, paths in read.items()})
        if summary and not self._is_quickened and shortcuts.QUICKER.intersection(catalog.needed(self._statements, sql)):
            # Whether a profile is a job's depends on the other jobs too.
            only = () if files["profile"] else self._jobs
            self._statements = shortcuts.quickened(database, summary, files, self._statements, only)
            self._is_quickened = True
        for name in catalog.needed(self._statements, sql):
            if name not in self._created:
                database.execute(self._statements[name])
                self._created.add(name)


def _answer(result: duckdb.DuckDBPyConnection, ordered: bool) -> Answer:
    names = [column[0] for column in result.description or ()]
    unique = [f"{name}_{count}" if (count := names[:place].count(name)) else name for place, name in enumerate(names)]
    later: Iterator[list[Any]] = iter(lambda: result.fetchmany(5000), [])
    rows = chain(next(later, []), chain.from_iterable(later)) if ordered else result.fetchall()
    return Answer(unique, (dict(zip(unique, row, strict=True)) for row in rows))
