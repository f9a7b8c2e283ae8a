"""DuckDB over a lake. It takes no lock and writes nothing."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from jobtide.lake import catalog
from jobtide.lake.layout import Lake
from jobtide.lake.schemas import SCHEMAS
from jobtide_connectors.errors import JobtideError, UsageError

_USERS_MISTAKE = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[dict[str, Any]]


def connect(lake: Lake) -> duckdb.DuckDBPyConnection:
    """The tables and views, over the files that the lake holds at this moment."""
    return _connect(lake, _listing(lake))


def query(lake: Lake, sql: str, parameters: Sequence[object] = (), *, ordered: bool = False) -> Answer:
    """An `ordered` query has read all its files before its first row, so its rows need not all be held here."""
    while True:
        files = _listing(lake)
        try:
            return _answer(_connect(lake, files, sql).execute(sql, parameters or None), ordered)
        except duckdb.Error as error:
            if all(path.exists() for paths in files.values() for path in paths):
                raise (UsageError if isinstance(error, _USERS_MISTAKE) else JobtideError)(str(error)) from error
            time.sleep(0.02)  # a day was merged under the query


def _answer(result: duckdb.DuckDBPyConnection, ordered: bool) -> Answer:
    names = [column[0] for column in result.description or ()]
    unique = [f"{name}_{count}" if (count := names[:place].count(name)) else name for place, name in enumerate(names)]
    later: Iterator[list[Any]] = iter(lambda: result.fetchmany(5000), [])
    rows = chain(next(later, []), chain.from_iterable(later)) if ordered else result.fetchall()
    return Answer(unique, (dict(zip(unique, row, strict=True)) for row in rows))


def _listing(lake: Lake) -> dict[str, list[Path]]:
    return {family: lake.files(family) for family in SCHEMAS}


def _connect(lake: Lake, files: dict[str, list[Path]], sql: str = "") -> duckdb.DuckDBPyConnection:
    lake.check_version()
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "parquet_metadata_cache": True})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    statements = catalog.statements({family: catalog.table(family, paths) for family, paths in files.items()})
    for name in catalog.needed(statements, sql):
        connection.execute(statements[name])
    return connection
