"""The tables, views and macros of a lake, as DuckDB statements."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jobtide.lake.schemas import COMMON, SCHEMAS

_SCRIPT = "".join(path.read_text() for path in sorted((Path(__file__).parent / "views").glob("*.sql")))
_DEFINED = {found[1]: found[0] for found in re.finditer(r"(?ms)^CREATE (?:VIEW|MACRO) (\w+).*?;$", _SCRIPT)}
_PATHS = re.compile(r"\['/.*?\.parquet'\]")  # a table's name in a path is no use of that table
_TYPES = {"string": "VARCHAR", "int": "INTEGER", "long": "BIGINT", "double": "DOUBLE", "boolean": "BOOLEAN"}


def statements(tables: dict[str, str]) -> dict[str, str]:
    """By name, each after those that it builds on. `tables` has a query for each family's events."""
    views = {f"{family}_events": query for family, query in tables.items()}
    views["events"] = " UNION ALL ".join(f"SELECT {', '.join(COMMON)} FROM {table}" for table in views)
    return {name: f"CREATE VIEW {name} AS {query}" for name, query in views.items()} | _DEFINED


def needed(views: dict[str, str], sql: str) -> list[str]:
    """Those that the query builds on, as each takes time to create; all of them where it names none."""
    words = set(re.findall(r"\w+", sql.lower()))
    for name in reversed(views):
        if name in words:
            words.update(re.findall(r"\w+", _PATHS.sub("", views[name])))
    return [name for name in views if name in words] or list(views)


def table(family: str, paths: Sequence[Path]) -> str:
    if paths:
        return scan(family, f"[{', '.join(map(literal, paths))}]")
    return "SELECT " + ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in _types(family).items()) + " WHERE false"


def scan(family: str, files: str) -> str:
    """With today's columns, whichever schemas the files were written with, and without opening them all to see."""
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in _types(family).items()
    )
    return f"FROM read_parquet({files}, schema = MAP {{{schema}}}, hive_partitioning = false)"


def _types(family: str) -> dict[str, str]:
    return {field["name"]: sql_type(field["type"]) for field in SCHEMAS[family]["fields"]}


def sql_type(avro: Any) -> str:
    if isinstance(avro, list):
        return sql_type(avro[1])
    if isinstance(avro, dict):
        return f"{sql_type(avro['items'])}[]" if avro["type"] == "array" else "TIMESTAMPTZ"
    return _TYPES[avro]


def literal(path: Path) -> str:
    """DuckDB would take brackets and stars in a name for a pattern."""
    return quoted(re.sub(r"[\[*?]", r"[\g<0>]", str(path.absolute())))


def quoted(text: str) -> str:
    return "'" + text.encode(errors="replace").decode().replace("\0", "\ufffd").replace("'", "''") + "'"
