"""The rows of `jobs` and `gpu_allocations` as Arrow tables."""

from collections.abc import Mapping
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from jobtide.model.observations import Rank
from jobtide.model.rows import SHARE, TABLES, TIME, Row, gpus_of

_TYPES = {"VARCHAR": pa.string(), "BIGINT": pa.int64(), "DOUBLE": pa.float64(), "BOOLEAN": pa.bool_()}
_OWN = ("node", "gres_type", "gpu_index", "gpu_id", "allocated_at", "released_at", "gpu_hours", "inferred")


@cache
def schema(table: str, *, in_millis: bool = False) -> pa.Schema:
    def fields(columns: Mapping[str, str]) -> list[tuple[str, pa.DataType]]:
        return [(name, type_of(kind)) for name, kind in columns.items()]

    def type_of(kind: str) -> pa.DataType:
        if kind.endswith("[]"):
            return pa.list_(type_of(kind[:-2]))
        if kind == TIME:
            return pa.int64() if in_millis else pa.timestamp("ms", "UTC")
        return _TYPES.get(kind) or pa.struct(fields(SHARE))

    return pa.schema(fields(TABLES[table]))


def tabulated(rows: list[Row], table: str = "jobs") -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(schema(table))))


def rows_of(rows: pa.Table, table: str = "jobs") -> list[Row]:
    types = schema(table, in_millis=True)
    found: list[Row] = rows.cast(pa.schema(map(types.field, rows.column_names))).to_pylist()
    return found


def extents_of(events: pa.Table) -> pa.Table:
    """Returns the rows of `job_sources` for these job events."""
    first_at = pc.min_element_wise(
        *(events[name].cast("int64") for name in ("occurred_at", "submitted_at", "started_at"))
    )
    return widest(
        pa.table([events["cluster"], events["source"], first_at, events["reported_at"]], schema("job_sources"))
    )


def widest(extents: pa.Table) -> pa.Table:
    by_source = extents.group_by(["cluster", "source"], use_threads=False)
    return by_source.aggregate([("first_at", "min"), ("reported_until", "max")]).rename_columns(extents.column_names)


def with_signs_of_life(jobs: pa.Table) -> pa.Table:
    """Fills `listed_by` and `is_presumed` in rows that were stored without them, from the kind of their last report."""
    is_polled, sources = pc.equal(jobs["source_rank"], int(Rank.POLL)), jobs["sources"]
    guesses = {
        "listed_by": pc.if_else(is_polled, sources, pa.scalar([], sources.type)),
        "is_presumed": pc.invert(is_polled),
    }
    for name, guess in guesses.items():
        jobs = jobs.set_column(jobs.column_names.index(name), name, pc.coalesce(jobs[name], guess))
    return jobs


def holds_gpus(jobs: pa.Table) -> bool:
    return "gpu" in pc.struct_field(pc.list_flatten(jobs["gres"]), "name").unique().to_pylist()


def gpu_allocations(jobs: pa.Table) -> pa.Table:
    types, jobs = schema("gpu_allocations"), jobs.filter(pc.is_valid(jobs["gres"]))
    held = list(map(gpus_of, rows_of(jobs.select(["started_at", "ended_at", "inferred", "gres"]))))
    own = pa.array([gpu for gpus in held for gpu in gpus], pa.struct(map(types.field, _OWN)))
    holders = pa.array([number for number, gpus in enumerate(held) for _ in gpus], pa.int64())
    return pa.table([own.field(name) if name in _OWN else jobs[name].take(holders) for name in types.names], types)
