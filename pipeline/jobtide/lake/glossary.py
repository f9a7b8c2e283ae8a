"""The supported tables and views, with the type and meaning of every column."""

import os
import shutil
import tomllib
from collections import ChainMap
from pathlib import Path
from typing import NamedTuple

import duckdb

from jobtide.lake import modes
from jobtide.lake.layout import Lake
from jobtide.lake.reader import open_lake
from jobtide.lake.sql import quoted
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.errors import JobtideError


class Column(NamedTuple):
    name: str
    type: str
    meaning: str


class Relation(NamedTuple):
    name: str
    kind: str  # table, view or macro
    about: str
    columns: list[Column]


def relations() -> list[Relation]:
    """Returns the views, then the tables. Column names and types come from DuckDB, so they are always correct."""
    connection = open_lake(Lake(Path(os.devnull)))
    meanings: dict[str, dict[str, str]] = {}

    def describe(name: str, kind: str, about: str, own: dict[str, str], like: list[str]) -> Relation:
        known = ChainMap(own, *(meanings[other] for other in like))
        shape = connection.sql(f"FROM {name.replace('(at_time)', '(now())')}")
        meanings[name] = {column: known.get(column, "") for column in shape.columns}
        types = (str(each).replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ") for each in shape.types)
        columns = list(map(Column, shape.columns, types, meanings[name].values()))
        return Relation(name, kind, about, columns)

    schemas = {f"{name}_events": family.schema for name, family in FAMILIES.items()}
    tables = [
        describe(name, "table", schema["doc"], {field["name"]: field["doc"] for field in schema["fields"]}, [])
        for name, schema in schemas.items()
    ]
    views = [
        describe(
            view.get("call", name), "macro" if "call" in view else "view", view["about"], view["columns"], view["like"]
        )
        for name, view in tomllib.loads(Path(__file__).with_name("meanings.toml").read_text()).items()
    ]
    return views + tables


def write_views(lake: Lake, path: Path) -> None:
    """Writes a DuckDB file of commented views. It replaces the old file by a rename, so open readers keep working."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.duckdb")
    try:
        with open_lake(lake, str(draft.absolute())) as connection:
            for relation in relations():
                if relation.kind != "macro":
                    connection.execute(f"COMMENT ON VIEW {relation.name} IS {quoted(relation.about)}")
                    for name, _, meaning in relation.columns:
                        connection.execute(f'COMMENT ON COLUMN {relation.name}."{name}" IS {quoted(meaning)}')
        modes.close(draft, like=lake.root)
        if path.exists():
            shutil.copymode(path, draft)  # its readers may have been let in by hand
        draft.replace(path)
    except duckdb.Error as error:
        raise JobtideError(f"cannot write {path}: {error}") from error
    finally:
        draft.unlink(missing_ok=True)
