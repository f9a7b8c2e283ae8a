"""Opens a lake in DuckDB. It takes no lock and writes nothing."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import duckdb

from jobtide.lake import catalog, gpu_map, sample_summary, statements, summary
from jobtide.lake.catalog import View
from jobtide.lake.layout import Lake
from jobtide.lake.sql import path_literal
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.errors import JobtideError, UsageError

ATTEMPTS = 200  # of one query, while upkeep merges day after day
_USERS_MISTAKE = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[dict[str, Any]]


def new_database(file: str = ":memory:", **settings: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(file, config={"autoinstall_known_extensions": False, **settings})
    return database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")


def open_lake(
    lake: Lake, file: str = ":memory:", *, use_summary: bool | None = None, **settings: str
) -> duckdb.DuckDBPyConnection:
    """A database with all tables, views and macros. Each query reads the files that the lake holds at that moment.

    By default it uses the summary if the lake has one. Without one, the plain views are quicker.
    """
    lake.check_version()
    root = f"coalesce(getvariable('lake'), {path_literal(lake.root)})"
    views = catalog.VIEWS | {
        f"{family}_events": View(catalog.table(family, f"{root} || '/{family}_events/day=*/*.parquet'"))
        for family in FAMILIES
    }
    views["statement_lines"] = View(catalog.scan(statements.LINES, f"{root} || '/{statements.PATTERN}'"))
    views["job_retention"] = View(catalog.scan({"ended_before": "TIMESTAMPTZ"}, f"{root} || '/job_retention*.parquet'"))
    views |= sample_summary.views(root)
    if "=" not in str(lake.root.absolute()) and (has_summary(lake) if use_summary is None else use_summary):
        views |= summary.views(root)
    creations = (views[name].statement(name) for name in catalog.in_order(views, views))
    return new_database(file, **settings).execute(";\n".join(creations))


def has_summary(lake: Lake) -> bool:
    if any(lake.summaries.glob(f"{summary.VERSION}-*")):
        with suppress(duckdb.Error), open_lake(lake, use_summary=True) as database:
            return database.execute("FROM summarised_files").fetchone() is not None
    return False


class Reader:
    """Runs jobtide's own queries, and repeats one if upkeep replaces a file under it."""

    def __init__(self, lake: Lake, **settings: str) -> None:
        self._lake = lake
        self._database = open_lake(lake, ":memory:", use_summary=None, parquet_metadata_cache="true", **settings)

    def query(self, sql: str, parameters: Sequence[object] = (), *, ordered: bool = False) -> Answer:
        """An `ordered` query has read all its files before its first row, so its rows can be streamed."""
        for _ in range(ATTEMPTS):
            try:
                return answer(self._database.execute(sql, parameters or None), ordered=ordered)
            except duckdb.Error as error:
                if not files_changed(error, self._lake):
                    raise (UsageError if isinstance(error, _USERS_MISTAKE) else JobtideError)(str(error)) from error
            time.sleep(0.02)
        raise JobtideError(f"the files of {self._lake.root} keep changing under the query: try again")

    def use_gpu_map(self, rows: Sequence[gpu_map.Mapped]) -> None:
        """A config's map, if it has one, takes the place of the lake's copy."""
        if rows:
            self._database.execute(f"CREATE OR REPLACE VIEW gpu_map AS {gpu_map.query(rows)}")

    def fetch(self, sql: str) -> list[dict[str, Any]]:
        return list(self.query(sql).rows)


def files_changed(error: duckdb.Error, lake: Lake) -> bool:
    """Whether a query failed because a file was replaced under it, or because a table got its first file meanwhile."""
    is_gone = str(lake.root.absolute()) in str(error) and "No such file" in str(error)
    return is_gone or isinstance(error, duckdb.SerializationException)


def answer(result: duckdb.DuckDBPyConnection, *, ordered: bool) -> Answer:
    names = [column[0] for column in result.description or ()]
    unique = [f"{name}_{count}" if (count := names[:place].count(name)) else name for place, name in enumerate(names)]
    later: Iterator[list[Any]] = iter(lambda: result.fetchmany(5000), [])
    rows = chain(next(later, []), chain.from_iterable(later)) if ordered else result.fetchall()
    return Answer(unique, (dict(zip(unique, row, strict=True)) for row in rows))
