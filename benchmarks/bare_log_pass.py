"""The least that any reader of logs must do: split the lines, match one alternation, and write Parquet."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FAULTS = r"NVRM: Xid|SXid|Killed process|segfault at|EDAC MC|I/O error|evicted by|not responding|blocked for more"
SCHEMA = pa.schema({"line": pa.string(), "is_fault": pa.bool_()})

with Path(sys.argv[1]).open("rb") as file, pq.ParquetWriter(sys.argv[2], SCHEMA, compression="zstd") as writer:
    while block := file.read(8 << 20) + file.readline():
        lines = pc.split_pattern(pa.array([block], pa.binary()), b"\n").values.cast(pa.string())
        writer.write_table(pa.table([lines, pc.match_substring_regex(lines, FAULTS)], SCHEMA))
