"""Events as Parquet, with types that derive from their Avro schemas."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jobtide.changes.events import Event
from jobtide.lake.schemas import SCHEMAS

ROW_GROUP = 50_000  # a merge holds one in memory
_TYPES = {"string": pa.string(), "int": pa.int32(), "long": pa.int64(), "double": pa.float64(), "boolean": pa.bool_()}


@cache
def arrow_schema(family: str) -> pa.Schema:
    return pa.schema([(field["name"], _arrow_type(field["type"])) for field in SCHEMAS[family]["fields"]])


def write_events(path: Path, family: str, events: list[Event]) -> None:
    schema = arrow_schema(family)
    rows = pa.array(events, pa.struct(schema))
    pq.write_table(pa.Table.from_struct_array(rows), path, compression="zstd")


def concatenate(path: Path, family: str, parts: Iterable[Path]) -> None:
    """Files of older schemas get nulls for the columns added since."""
    pending: list[pa.Table] = [arrow_schema(family).empty_table()]
    with pq.ParquetWriter(path, arrow_schema(family), compression="zstd") as writer:
        for part in parts:
            for batch in pq.ParquetFile(part).iter_batches(ROW_GROUP // 5, use_threads=False):
                pending.append(pa.Table.from_batches([batch]))
                if sum(map(len, pending)) >= ROW_GROUP:
                    writer.write_table(pa.concat_tables(pending, promote_options="default"))
                    del pending[1:]
        writer.write_table(pa.concat_tables(pending, promote_options="default"))


def event_ids(path: Path) -> list[str]:
    ids: list[str] = pq.ParquetFile(path).read(["event_id"])["event_id"].to_pylist()
    return ids


def _arrow_type(avro: Any) -> pa.DataType:
    if isinstance(avro, list):
        return _arrow_type(avro[1])
    if isinstance(avro, dict):
        return pa.list_(_arrow_type(avro["items"])) if avro["type"] == "array" else pa.timestamp("ms", "UTC")
    return _TYPES[avro]
