"""The definitions of a lake's tables, views and macros.

Each file in `views/` defines one view, and names what it builds on in a comment `-- Uses: a, b`. With a comment
`-- Parameters: x, y` it defines a macro. A table macro reads its first view through `query_table`, because DuckDB
would otherwise bind that view whenever a lake is opened.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from jobtide.lake.constants import with_constants
from jobtide.model import rows
from jobtide.model.schemas import ENVELOPE, FAMILIES
from jobtide.schedulers.folders import DIALECTS


class View(NamedTuple):
    sql: str
    uses: tuple[str, ...] = ()
    parameters: str | None = None

    @classmethod
    def parse(cls, text: str) -> "View":
        header = dict(re.findall(r"^-- (Uses|Parameters): (.*)", text, re.MULTILINE))
        return cls(text, tuple(header["Uses"].split(", ")) if "Uses" in header else (), header.get("Parameters"))

    def statement(self, name: str) -> str:
        """DuckDB binds a view only when a query needs it, so creating all of them takes little time."""
        if self.parameters:
            return f"CREATE OR REPLACE MACRO {name}({self.parameters}) AS {self.sql}"
        return f"CREATE OR REPLACE VIEW {name} WITH (defer_binding) AS {self.sql}"


def load(folder: Path) -> dict[str, View]:
    return {path.stem: View.parse(with_constants(path.read_text())) for path in sorted(folder.glob("*.sql"))}


def _narrowed(table: str, columns: Iterable[str]) -> View:
    return View("SELECT " + ", ".join(f'"{name}"' for name in columns) + f" FROM {table}", (table,))


_TABLES = tuple(f"{family}_events" for family in FAMILIES)
VIEWS = (
    load(Path(__file__).with_name("views"))
    | load(Path(__file__).parents[1] / "gpus" / "views")
    | load(Path(__file__).parents[1] / "logs" / "views")
    | {name: View.parse(text) for dialect in DIALECTS.values() for name, text in dialect.views.items()}
    | {
        "jobs": _narrowed("stored_jobs", rows.JOBS),
        "jobs_with_sightings": _narrowed("stored_jobs", rows.JOBS | rows.SIGHTINGS),
        "gpus_with_sightings": _narrowed("stored_gpu_allocations", rows.STORED_GPUS),
        "gpu_allocations": _narrowed("stored_gpu_allocations", rows.GPU_ALLOCATIONS),
    }
    | {"events": View(" UNION ALL ".join(f"SELECT {', '.join(ENVELOPE)} FROM {table}" for table in _TABLES), _TABLES)}
)


def in_order(views: Mapping[str, View], names: Iterable[str]) -> list[str]:
    """These names and all of `views` that they build on, each after those that it uses."""
    return list(
        dict.fromkeys(each for name in names if name in views for each in (*in_order(views, views[name].uses), name))
    )


def table(family: str, files: str | None = None, *, with_filename: bool = False) -> str:
    """A query for a family's events in the files that the SQL expression names, or for no events."""
    types = {name: each.value_type.sql + "[]" * each.is_list for name, each in FAMILIES[family].columns.items()}
    return with_columns(types, files, with_filename=with_filename)


def stored_table(name: str, files: str | None) -> str:
    share = "STRUCT(" + ", ".join(f'"{field}" {kind}' for field, kind in rows.SHARE.items()) + ")"
    return with_columns({column: kind.replace("SHARE", share) for column, kind in rows.TABLES[name].items()}, files)


def with_columns(types: Mapping[str, str], files: str | None, *, with_filename: bool = False) -> str:
    """The result has today's columns, whichever the files were written with."""
    fields = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in types.items()
    )
    options = f"schema = MAP {{{fields}}}, hive_partitioning = false, filename = {with_filename}"
    return scan({**types, "filename": "VARCHAR"} if with_filename else types, files, options)


def scan(types: Mapping[str, str], pattern: str | None, options: str = "hive_partitioning = false") -> str:
    """`pattern` is SQL for a list of files, which must all exist, or for a pattern.

    If a pattern matches no file, DuckDB would not know the columns, so an empty table supplies them.
    """
    names = ", ".join(f'"{name}"' for name in types)
    if pattern and pattern.startswith("["):
        return f"SELECT {names} FROM read_parquet({pattern}, {options})"
    empty = "SELECT " + ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in types.items()) + " WHERE false"
    files = f"UNION ALL BY NAME FROM read_parquet({pattern}, allow_empty = true, {options})" if pattern else ""
    return f"SELECT {names} FROM ({empty} {files})"
