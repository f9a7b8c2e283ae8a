"""Writes the summary of GPU samples for the days on which it has fallen behind. Only the lake's writer may do so."""

import shutil
from typing import TYPE_CHECKING

from jobtide.lake.layout import Lake, sync
from jobtide.lake.sample_summary import VERSION
from jobtide.lake.sql import quoted
from jobtide_connectors.errors import JobtideError

if TYPE_CHECKING:
    from jobtide.lake.reader import Reader

SMALL = 1 << 20  # bytes of samples up to which a lake is quick as it is
GPUS_AT_A_TIME = 1000
DAYS_AT_A_TIME = 30
_STRETCHES = """
CREATE OR REPLACE TEMP TABLE stretches AS
WITH holdings AS (FROM gpu_holdings($first, $last))
SELECT cluster, host, day, began, ended, signature, count(*) AS gpus
FROM gpu_stretches('holdings', $first, $last)
GROUP BY ALL
"""
_BEHIND = """
SELECT DISTINCT day FROM stretches
ANTI JOIN (FROM gpu_summary WHERE day BETWEEN $first AND $last) USING (cluster, host, began, ended, signature)
"""
_GROUPS = f"""
CREATE OR REPLACE TEMP TABLE groups AS
SELECT cluster, host, sum(greatest(max(gpus), 4)) OVER (ORDER BY host, cluster) // {GPUS_AT_A_TIME} AS number
FROM stretches WHERE day = $day GROUP BY cluster, host
"""
_MEASURED = """
WITH chosen AS (FROM stretches SEMI JOIN (FROM groups WHERE number = $number) USING (cluster, host) WHERE day = $day)
FROM measured_gpus('chosen')
"""


def summarise_samples(lake: Lake) -> None:
    if sum(path.stat().st_size for path in lake.samples.glob("day=*/*.parquet")) <= SMALL:
        return shutil.rmtree(lake.sample_summaries, ignore_errors=True)
    from jobtide.lake.reader import Reader

    scratch = lake.scratch("sample summary")
    lake.sample_summaries.mkdir(exist_ok=True)
    reader = Reader(lake, memory_limit="450MB", threads="1", temp_directory=str(scratch / "spill"))
    days = [row["day"] for row in reader.fetch("SELECT day FROM gpu_sample_days ORDER BY day")]
    for path in set(lake.sample_summaries.iterdir()) - {lake.sample_summaries / _name(day) for day in days}:
        path.unlink()
    try:
        for start in range(0, len(days), DAYS_AT_A_TIME):
            period = {"first": days[start], "last": days[start : start + DAYS_AT_A_TIME][-1]}
            reader.query(_STRETCHES, period)
            for day in [row["day"] for row in reader.query(_BEHIND, period).rows]:
                _write(reader, day, str(draft := scratch / _name(day)))
                sync(draft)
                draft.replace(lake.sample_summaries / _name(day))
    except JobtideError as error:
        if lake.sample_summaries.name in str(error):  # a damaged file would fail every query
            shutil.rmtree(lake.sample_summaries)
        raise
    return None


def _write(reader: "Reader", day: int, path: str) -> None:
    """Measures some nodes at a time, so that memory does not depend on the size of the cluster."""
    reader.query(_GROUPS, {"day": day})
    reader.query("CREATE OR REPLACE TEMP TABLE done AS FROM gpu_summary LIMIT 0")
    for row in reader.fetch("SELECT DISTINCT number FROM groups"):
        reader.query(f"INSERT INTO done BY NAME {_MEASURED}", row | {"day": day})
    reader.query(f"COPY (FROM done ORDER BY host, began) TO {quoted(path)} (FORMAT parquet, COMPRESSION zstd)")


def _name(day: int) -> str:
    return f"{VERSION}-{day}.parquet"
