"""The site's `[[gpu_map]]`. The lake keeps a copy, so that the view `gpu_usage` needs no config."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from jobtide.lake.layout import Lake, sync
from jobtide.lake.sql import quoted
from jobtide.model.samples import short_host

COLUMNS = {"priority": "INTEGER", "cluster": "VARCHAR", "nodes": "VARCHAR", "host": "VARCHAR", "devices": "VARCHAR[]"}


class Mapped(NamedTuple):
    cluster: str | None
    nodes: str  # a short name, in which * stands for any text
    host: str | None  # the node's name in the samples
    devices: Sequence[str] | None  # for each of the scheduler's indices; or "index" or "minor" alone


def entries_for(rows: Sequence[Mapped], cluster: str, node: str) -> list[Mapped]:
    return [row for row in rows if row.cluster in (None, cluster) and fnmatchcase(short_host(node), row.nodes)]


def scheduler_index(rows: Sequence[Mapped], cluster: str, node: str, index: int | None) -> int | None:
    """Takes the driver's index of a GPU, which says nothing of its minor number."""
    devices = next((row.devices for row in entries_for(rows, cluster, node) if row.devices), ["index"])
    return index if devices[0] == "index" else devices.index(str(index)) if str(index) in devices else None


def query(rows: Sequence[Mapped]) -> str:
    def literal(value: Sequence[str] | None) -> str:
        if value is None:
            return "NULL"
        return quoted(value) if isinstance(value, str) else f"[{', '.join(map(quoted, value))}]"

    values = ", ".join(f"({number}, {', '.join(map(literal, row))})" for number, row in enumerate(rows))
    typed = ", ".join(f"{name}::{kind} AS {name}" for name, kind in COLUMNS.items())
    return f"SELECT {typed} FROM (VALUES {values}) t({', '.join(COLUMNS)})"


def store(lake: Lake, rows: Sequence[Mapped]) -> None:
    """Only the lake's writer may call this."""
    if not rows:
        lake.gpu_map.unlink(missing_ok=True)
        return
    from jobtide.lake.reader import new_database

    with new_database() as database:
        database.sql(query(rows)).write_parquet(str(draft := lake.state / "gpu_map.draft"))
    sync(draft)
    draft.replace(lake.gpu_map)


def copy(lake: Lake, target: Lake) -> None:
    if lake.gpu_map.exists():
        target.replace(target.gpu_map, lake.gpu_map.read_bytes())
    else:
        target.gpu_map.unlink(missing_ok=True)
