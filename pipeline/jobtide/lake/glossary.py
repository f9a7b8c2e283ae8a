"""The supported tables and views, with the type and meaning of every column."""

import tomllib
from collections import ChainMap
from pathlib import Path
from typing import NamedTuple

import duckdb

from jobtide.lake import catalog
from jobtide.lake.schemas import SCHEMAS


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
    """The views first. Names and types are DuckDB's own word, so they cannot drift."""
    connection = duckdb.connect()
    for statement in catalog.statements({family: catalog.table(family, []) for family in SCHEMAS}).values():
        connection.execute(statement)
    meanings: dict[str, dict[str, str]] = {}

    def describe(name: str, kind: str, about: str, own: dict[str, str], like: list[str]) -> Relation:
        known = ChainMap(own, *(meanings[other] for other in like))
        shape = connection.sql(f"FROM {name.replace('(at_time)', '(now())')}")
        meanings[name] = {column: known.get(column, "") for column in shape.columns}
        types = (str(each).replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ") for each in shape.types)
        columns = list(map(Column, shape.columns, types, meanings[name].values()))
        return Relation(name, kind, about, columns)

    tables = [
        describe(f"{family}_events", "table", schema["doc"], {f["name"]: f["doc"] for f in schema["fields"]}, [])
        for family, schema in SCHEMAS.items()
    ]
    views = [
        describe(
            view.get("call", name), "macro" if "call" in view else "view", view["about"], view["columns"], view["like"]
        )
        for name, view in tomllib.loads(Path(__file__).with_name("meanings.toml").read_text()).items()
    ]
    return views + tables
