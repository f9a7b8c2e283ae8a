"""The files of the table `gpu_samples`: their columns, their names, and the view that reads them."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

from jobtide.lake import catalog, commits
from jobtide.lake.layout import Lake
from jobtide.model.samples import MEASURES

TABLE = "gpu_samples"
COLUMNS = {
    "cluster": "VARCHAR",
    "node": "VARCHAR",
    "gpu_index": "INTEGER",
    "gpu_uuid": "VARCHAR",
    "sampled_at": "TIMESTAMPTZ",
    "util_percent": "DOUBLE",
    "memory_used_bytes": "BIGINT",
    "power_watts": "DECIMAL(9, 3)",  # a quarter of the size of a double, once it is compressed
    "energy_counter_joules": "BIGINT",
    "minor_number": "INTEGER",
    "mig_instance": "INTEGER",
    "is_mig": "BOOLEAN",
    "sampled_on": "DATE",
    "sm_active_percent": "DOUBLE",
}
DELIVERED = ("gpu_uuid", "minor_number", *MEASURES)  # what a later delivery of a sample may add to it
_DELIVERY = f"STRUCT(import_id VARCHAR, {', '.join(f'{name} {COLUMNS[name]}' for name in DELIVERED)})"
PUBLISHED = COLUMNS | {"imports": "VARCHAR"}  # their ids, separated by spaces; null for what only live sources gave
STORED = PUBLISHED | {"deliveries": f"{_DELIVERY}[]"}
KEY = ("cluster", "node", "gpu_index", "mig_instance", "sampled_at")


def new_name(first: int, last: int) -> str:
    """The name gives the first and the last time in milliseconds, so that most files need not be opened."""
    return f"samples-{first}-{last}-{uuid.uuid4().hex[:8]}.parquet"


def span_of(path: Path) -> tuple[float, float]:
    _, *times = path.name.split("-")[:3]
    return (int(times[0]), int(times[1])) if len(times) == 2 and all(map(str.isdecimal, times)) else (0, float("inf"))


def copy(lake: Lake, target: Lake, since: float, until: float) -> None:
    """Copies the files of samples and of log lines that reach into the period, which is in Unix seconds."""
    with commits.changing(target, "samples") as draft_of:
        for path in (lake.root / name for name in commits.listing(lake, [table.name for table in lake.unarchived])):
            first, last = span_of(path)
            if first < until * 1000 and since * 1000 <= last:
                shutil.copyfile(path, draft_of(path))


def rows(files: str | None, columns: Mapping[str, str] = COLUMNS) -> str:
    """A query for the samples in the files that the SQL expression names, or for none."""
    return f"SELECT * REPLACE (power_watts::DOUBLE AS power_watts) FROM ({catalog.with_columns(columns, files)})"
