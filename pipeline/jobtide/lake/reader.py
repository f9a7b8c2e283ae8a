"""DuckDB over a lake. It takes no lock and writes nothing."""

import time
from collections.abc import Sequence
from pathlib import Path

import duckdb
import pyarrow as pa

from jobtide.lake.layout import Lake
from jobtide.lake.parquet import arrow_schema
from jobtide.lake.schemas import COMMON, SCHEMAS
from jobtide_connectors.errors import JobtideError, UsageError

_VIEWS = Path(__file__).parent / "views"


def connect(lake: Lake) -> duckdb.DuckDBPyConnection:
    """The tables and views, over the files that the lake holds at this moment."""
    return _connect(lake, _listing(lake))


def query(lake: Lake, sql: str, parameters: Sequence[object] = ()) -> pa.Table:
    while True:
        files = _listing(lake)
        try:
            with _connect(lake, files) as connection:
                rows = connection.sql(sql, params=parameters or None)
                return pa.table({}) if rows is None else rows.to_arrow_table()
        except duckdb.Error as error:
            if all(path.exists() for paths in files.values() for path in paths):
                wrong = isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException)
                raise (UsageError if wrong else JobtideError)(str(error)) from error
            time.sleep(0.02)  # a day was merged under the query


def _listing(lake: Lake) -> dict[str, list[Path]]:
    return {family: lake.files(family) for family in SCHEMAS}


def _connect(lake: Lake, files: dict[str, list[Path]]) -> duckdb.DuckDBPyConnection:
    lake.check_version()
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "parquet_metadata_cache": True})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    for family, paths in files.items():
        # The empty table gives the view all of today's columns, whatever files there are.
        connection.register(f"no_{family}_events", arrow_schema(family).empty_table())
        listed = ", ".join(map(_literal, paths))
        stored = f"UNION ALL BY NAME FROM read_parquet([{listed}], union_by_name = true, hive_partitioning = false)"
        connection.execute(f"CREATE VIEW {family}_events AS FROM no_{family}_events {stored if paths else ''}")
    families = (f"SELECT {', '.join(COMMON)} FROM {family}_events" for family in SCHEMAS)
    connection.execute(f"CREATE VIEW events AS {' UNION ALL '.join(families)}")
    for view in sorted(_VIEWS.glob("*.sql")):
        connection.execute(view.read_text())
    return connection


def _literal(path: Path) -> str:
    """DuckDB would take brackets and stars in a name for a pattern."""
    escaped = "".join(f"[{letter}]" if letter in "[*?" else letter for letter in str(path.absolute()))
    return "'" + escaped.replace("'", "''") + "'"
