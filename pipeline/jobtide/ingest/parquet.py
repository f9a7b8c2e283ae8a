"""Turns a Parquet file into the text of the format `table`, since the archive, `replay` and `forget` work on text."""

import io
import json
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jobtide.model.rows import STORED_JOBS, column_name
from jobtide.schedulers.registry import FORMATS, HOW_TO_MAP

if TYPE_CHECKING:
    import pyarrow as pa

ROWS = 5000  # in one piece
_MICROSECONDS = 1_000_000
_INTERVAL = struct.Struct("<3I")  # months, days and milliseconds, which Arrow leaves as bytes


def is_parquet(file: io.BufferedReader) -> bool:
    return hasattr(file, "peek") and file.peek(4)[:4] == b"PAR1"


def as_table(file: io.BufferedReader) -> Iterator[bytes]:
    """Leaves out the columns that `jobs` lacks. Raises OSError if the file cannot be read as such a table."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    try:
        # Parquet is read from its end, which neither a pipe nor a compressed file allows.
        is_plain = isinstance(getattr(file, "raw", None), io.FileIO) and file.seekable()
        source = parquet.ParquetFile(file if is_plain else pa.BufferReader(file.read()))
        names = [name for name in source.schema_arrow.names if column_name(name) in STORED_JOBS]
        header = list(map(column_name, names))
        first_line = f"{','.join(header)}\n".encode()
        if not FORMATS["table"].signature.match(first_line):
            raise OSError(f"it lacks the column job_id, or the times. {HOW_TO_MAP}")
        yield first_line
        for batch in source.iter_batches(ROWS, columns=names):
            text = io.BytesIO()
            cells = pa.table([_writable(column) for column in batch.columns], header)
            csv.write_csv(cells, text, csv.WriteOptions(include_header=False))
            yield text.getvalue()
    except pa.ArrowException:
        raise OSError("it is not a whole Parquet file, or one of its columns has a type that cannot be read") from None


def _writable(column: "pa.Array") -> "pa.Array":
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type
    if kind == pa.binary(_INTERVAL.size):
        spans = (each and _INTERVAL.unpack(each) for each in column.to_pylist())
        return pa.array([each and (each[0] * 30 + each[1]) * 86400 + each[2] / 1000 for each in spans], "double")
    if pa.types.is_nested(kind) or "interval" in str(kind):
        return pa.array([None if each is None else json.dumps(each, default=str) for each in column.to_pylist()], "str")
    # A time without a zone stays text, so that it is read in the cluster's zone.
    if pa.types.is_duration(kind) or (pa.types.is_timestamp(kind) and kind.tz):
        exact = pa.duration("us") if pa.types.is_duration(kind) else pa.timestamp("us", kind.tz)
        return pc.divide(pc.add(column.cast(exact, safe=False).cast("int64"), _MICROSECONDS // 2), _MICROSECONDS)
    return column
