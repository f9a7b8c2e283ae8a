"""DuckDB over a lake. It takes no lock and writes nothing."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import duckdb

from jobtide.lake import catalog, shortcuts
from jobtide.lake.layout import Lake
from jobtide.lake.schemas import SCHEMAS
from jobtide.lake.summary import VIEWS, Listing, Summary
from jobtide_connectors.errors import JobtideError, UsageError

T = TypeVar("T")
_USERS_MISTAKE = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[dict[str, Any]]


def empty(**settings: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    return database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET parquet_metadata_cache = true")


def connect(lake: Lake) -> duckdb.DuckDBPyConnection:
    """The tables and views, over the files that the lake holds at this moment."""
    return _attempt(lake, "", None, lambda database: database)


def query(
    lake: Lake, sql: str, parameters: Sequence[object] = (), *, ordered: bool = False, job: str | None = None
) -> Answer:
    """An `ordered` query has read all its files before its first row, so its rows need not all be held here.

    One that asks only about a `job`, by any of its ids, is spared the days that do not mention it.
    """
    return _attempt(lake, sql, job, lambda database: _answer(database.execute(sql, parameters or None), ordered))


def _attempt(lake: Lake, sql: str, job: str | None, use: Callable[[duckdb.DuckDBPyConnection], T]) -> T:
    lake.check_version()
    while True:
        files = {family: lake.files(family) for family in SCHEMAS}
        summary = Summary.find(lake, files)
        try:
            return use(_open(files, summary, sql, job))
        except duckdb.Error as error:
            if all(path.exists() for path in chain(*files.values(), summary.parts if summary else ())):
                raise (UsageError if isinstance(error, _USERS_MISTAKE) else JobtideError)(str(error)) from error
            time.sleep(0.02)  # a day was merged under the query


def _open(files: Listing, summary: Summary | None, sql: str, job: str | None) -> duckdb.DuckDBPyConnection:
    database = empty()
    if summary and job:
        files, summary = shortcuts.files_of_job(database, summary, files, job), None
    statements = catalog.statements({family: catalog.table(family, paths) for family, paths in files.items()})
    if summary and not set(VIEWS).isdisjoint(catalog.needed(statements, sql)):
        stored = shortcuts.views(database, summary, files)
        statements |= {view: f"CREATE VIEW {view} AS {rows}" for view, rows in stored.items()}
    for name in catalog.needed(statements, sql):
        database.execute(statements[name])
    return database


def _answer(result: duckdb.DuckDBPyConnection, ordered: bool) -> Answer:
    names = [column[0] for column in result.description or ()]
    unique = [f"{name}_{count}" if (count := names[:place].count(name)) else name for place, name in enumerate(names)]
    later: Iterator[list[Any]] = iter(lambda: result.fetchmany(5000), [])
    rows = chain(next(later, []), chain.from_iterable(later)) if ordered else result.fetchall()
    return Answer(unique, (dict(zip(unique, row, strict=True)) for row in rows))
