"""Events as Parquet, with types that derive from their Avro schemas."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from jobtide.model.events import Event
from jobtide.model.schemas import FAMILIES, Column

ROW_GROUP = 50_000  # a merge holds one in memory
ROW_GROUP_BYTES = 64 << 20
VALUES = 1_000_000  # values of the longest column that are read at a time: a large job's event lists every node


@cache
def arrow_schema(family: str) -> pa.Schema:
    return pa.schema([(name, _arrow_type(column)) for name, column in FAMILIES[family].columns.items()])


def tabulated(family: str, events: list[Event]) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(events, pa.struct(arrow_schema(family))))


def write(path: Path, rows: pa.Table) -> None:
    pq.write_table(rows, path, compression="zstd")


def write_events(path: Path, family: str, events: list[Event]) -> None:
    write(path, tabulated(family, events))


def concatenate(path: Path, family: str, parts: Iterable[Path]) -> None:
    """Files of older schemas get nulls for the columns added since."""
    pending: list[pa.Table] = [arrow_schema(family).empty_table()]
    with pq.ParquetWriter(path, arrow_schema(family), compression="zstd") as writer:
        for part in parts:
            for batch in batches(part):
                pending.append(pa.Table.from_batches([batch]))
                if sum(map(len, pending)) >= ROW_GROUP or sum(each.nbytes for each in pending) > ROW_GROUP_BYTES:
                    writer.write_table(pa.concat_tables(pending, promote_options="default"))
                    del pending[1:]
        writer.write_table(pa.concat_tables(pending, promote_options="default"))


def rewrite(path: Path, target: Path, change: Callable[[pa.Table], pa.Table]) -> int:
    """Copies a file, changing some rows at a time. Returns how many rows the copy has."""
    count = 0
    with pq.ParquetWriter(target, pq.read_schema(path), compression="zstd") as writer:
        for batch in batches(path):
            writer.write_table(rows := change(pa.Table.from_batches([batch])))
            count += len(rows)
    return count


def batches(path: Path) -> Iterator[pa.RecordBatch]:
    file = pq.ParquetFile(path)
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        values = max((group.column(place).num_values for place in range(group.num_columns)), default=0)
        rows = min(ROW_GROUP // 5, VALUES * group.num_rows // max(values, 1) + 1)
        yield from file.iter_batches(rows, [number], use_threads=False)


def event_ids(path: Path) -> list[str]:
    ids: list[str] = pq.ParquetFile(path).read(["event_id"])["event_id"].to_pylist()
    return ids


def _arrow_type(column: Column) -> pa.DataType:
    value = pa.type_for_alias(column.value_type.arrow)
    value = pa.timestamp(value.unit, "UTC") if pa.types.is_timestamp(value) else value
    return pa.list_(value) if column.is_list else value
