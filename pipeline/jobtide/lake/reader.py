"""DuckDB over a lake. It takes no lock and writes nothing."""

import re
import time
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from jobtide.lake.layout import Lake
from jobtide.lake.schemas import COMMON, SCHEMAS
from jobtide_connectors.errors import JobtideError, UsageError

_SCRIPT = "".join(path.read_text() for path in sorted((Path(__file__).parent / "views").glob("*.sql")))
_VIEWS = dict(re.findall(r"^CREATE VIEW (\w+) AS(.*?);$", _SCRIPT, re.MULTILINE | re.DOTALL))
_TYPES = {"string": "VARCHAR", "int": "INTEGER", "long": "BIGINT", "double": "DOUBLE", "boolean": "BOOLEAN"}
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
    views = {f"{family}_events": _table(family, paths) for family, paths in files.items()}
    views["events"] = " UNION ALL ".join(f"SELECT {', '.join(COMMON)} FROM {table}" for table in views)
    views |= _VIEWS
    for name in _needed(views, sql):
        connection.execute(f"CREATE VIEW {name} AS {views[name]}")
    return connection


def _needed(views: dict[str, str], sql: str) -> list[str]:
    """Those that the query builds on, as each takes time to create; all of them where it names none."""
    words = set(re.findall(r"\w+", sql.lower()))
    for name in reversed(views):
        if name in words:
            words.update(re.findall(r"\w+", views[name]))
    return [name for name in views if name in words] or list(views)


def _table(family: str, paths: list[Path]) -> str:
    """With today's columns, whichever schemas the files were written with, and without opening them all to see."""
    types = {field["name"]: _sql_type(field["type"]) for field in SCHEMAS[family]["fields"]}
    if not paths:
        return "SELECT " + ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in types.items()) + " WHERE false"
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in types.items()
    )
    return (
        f"FROM read_parquet([{', '.join(map(_literal, paths))}], schema = MAP {{{schema}}}, hive_partitioning = false)"
    )


def _sql_type(avro: Any) -> str:
    if isinstance(avro, list):
        return _sql_type(avro[1])
    if isinstance(avro, dict):
        return f"{_sql_type(avro['items'])}[]" if avro["type"] == "array" else "TIMESTAMPTZ"
    return _TYPES[avro]


def _literal(path: Path) -> str:
    """DuckDB would take brackets and stars in a name for a pattern."""
    return "'" + re.sub(r"[\[*?]", r"[\g<0>]", str(path.absolute())).replace("'", "''") + "'"
