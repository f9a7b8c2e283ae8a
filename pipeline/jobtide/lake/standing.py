"""Views that look for the lake's files anew in every query, for connections and files that stay open."""

import logging
import os
from pathlib import Path

import duckdb

from jobtide.lake import catalog, manifest
from jobtide.lake.glossary import relations
from jobtide.lake.layout import Lake
from jobtide.lake.schemas import SCHEMAS, columns
from jobtide_connectors.errors import JobtideError


def connect(lake: Lake, database: str = ":memory:") -> duckdb.DuckDBPyConnection:
    if not lake.root.is_dir():
        raise FileNotFoundError(f"there is no lake at {lake.root}")
    lake.check_version()
    if warning := manifest.warning(lake):
        logging.getLogger("jobtide").warning("%s", warning)
    connection = duckdb.connect(database, config={"autoinstall_known_extensions": False})
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    for statement in catalog.statements({family: _table(lake, family) for family in SCHEMAS}).values():
        connection.execute(statement)
    return connection


def write_views(lake: Lake, path: Path) -> None:
    """By rename, so that those who have the old file open are not disturbed."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.duckdb")
    try:
        with connect(lake, str(draft.absolute())) as connection:
            for relation in relations():
                if relation.kind != "macro":
                    connection.execute(f"COMMENT ON VIEW {relation.name} IS {catalog.quoted(relation.about)}")
                    for name, _, meaning in relation.columns:
                        connection.execute(f'COMMENT ON COLUMN {relation.name}."{name}" IS {catalog.quoted(meaning)}')
        draft.replace(path)
    except duckdb.Error as error:
        raise JobtideError(f"cannot write {path}: {error}") from error
    finally:
        draft.unlink(missing_ok=True)


def _table(lake: Lake, family: str) -> str:
    """A family with no files yet has no columns of its own, so it takes them from an empty table."""
    root = f"coalesce(getvariable('lake'), {catalog.literal(lake.root)})"
    files = catalog.scan(family, f"{root} || '/{lake.table(family).name}/day=*/*.parquet', allow_empty = true")
    names = ", ".join(f'"{name}"' for name in columns(family))
    return f"SELECT {names} FROM ({catalog.table(family, [])} UNION ALL BY NAME {files})"
