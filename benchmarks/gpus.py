"""GPU samples: landing a day of 10,000 GPUs, and `report gpu-efficiency` on a month of 2,000.

Usage: python -m benchmarks.gpus [landing] [report] [--keep FOLDER]
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path
from random import Random

import duckdb

from benchmarks.measuring import apart, jobtide, middle, size
from jobtide.lake import commits, sample_files
from jobtide.lake.layout import Lake
from tests.support.simulation import T0, Attempt, utc

DAY = 86400
START = T0 // DAY * DAY
# Every value changes at every sample, which is the worst case for compression. A fifth of the GPUs idle at any time.
_READINGS = """
SELECT
    'gpu' || lpad((card // 4)::VARCHAR, 4, '0') AS node, card % 4 AS gpu_index, 'GPU-' || md5(card::VARCHAR)::UUID AS gpu_uuid,
    moment * 1000 + hash(card // 4) % 60000 AS millis, if(hash(card, moment // 7200) % 5 = 0, 0, 30 + hash(card, moment) % 71) AS util,
    (20000 + hash(card, moment, 1) % 2000)::BIGINT AS mebibytes, 70 + 4 * util + hash(card, moment, 2) % 20000 / 1000 AS watts,
    (moment - {start}) * 300000 + hash(card, moment, 3) % 9000000 AS millijoules
FROM range({gpus}) cards(card), range({since}, {until}, 60) moments(moment)
"""
_REPLY = """
SELECT '{{"status":"success","data":{{"resultType":"matrix","result":[' || string_agg(series, ',') || ']}}}}'
FROM (
    SELECT format(
        '{{{{"metric":{{{{"__name__":"DCGM_FI_DEV_{{}}","Hostname":"{{}}","UUID":"{{}}","gpu":"{{}}"}}}},"values":[{{}}]}}}}',
        name, node, gpu_uuid, gpu_index, string_agg(format('[{{:.3f}},"{{}}"]', millis / 1000, value), ',' ORDER BY millis)
    ) AS series
    FROM (
        SELECT
            *, unnest(['GPU_UTIL', 'FB_USED', 'POWER_USAGE', 'TOTAL_ENERGY_CONSUMPTION']) AS name,
            unnest([util::VARCHAR, mebibytes::VARCHAR, round(watts, 3)::VARCHAR, millijoules::VARCHAR]) AS value
        FROM ({readings})
    )
    GROUP BY name, node, gpu_uuid, gpu_index
)
"""
_PLAIN_LANDING = """
COPY (
    SELECT metric, point[1]::DOUBLE AS moment, point[2]::DOUBLE AS value
    FROM (SELECT series.metric, unnest(series.values) AS point FROM (SELECT unnest(data.result) AS series FROM read_json(
        '{path}', maximum_object_size = 200000000, columns = {{data: 'STRUCT(result STRUCT(metric JSON, "values" VARCHAR[][])[])'}}
    )))
) TO '{path}.parquet' (COMPRESSION zstd)
"""
_STORED = """
COPY (
    SELECT {columns} FROM (
        SELECT
            'default' AS cluster, node, gpu_index, gpu_uuid, make_timestamptz(millis::BIGINT * 1000) AS sampled_at, util AS util_percent,
            mebibytes << 20 AS memory_used_bytes, watts AS power_watts, millijoules // 1000 AS energy_counter_joules,
            NULL AS minor_number, NULL AS mig_instance, false AS is_mig, sampled_at::DATE AS sampled_on
        FROM ({readings})
    ) ORDER BY node, gpu_index, sampled_at
) TO '{path}' (COMPRESSION zstd, PARQUET_VERSION v2)
"""
_PLAIN_REPORT = "SELECT node, avg(util_percent), max(memory_used_bytes), sum(power_watts) FROM '{}' GROUP BY node"


def connect(**settings):
    return duckdb.connect(config=settings).execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


def write_replies(folder):
    folder.mkdir()
    for hour in range(24):
        readings = _READINGS.format(
            gpus=10_000, start=START, since=START + 3600 * hour, until=START + 3600 * (hour + 1)
        )
        (folder / f"{hour:02}.json").write_text(connect().execute(_REPLY.format(readings=readings)).fetchall()[0][0])


def plain_landing(replies):
    began, database = time.monotonic(), connect(threads=1)
    for path in sorted(replies.glob("*.json")):
        database.execute(_PLAIN_LANDING.format(path=path))
    return time.monotonic() - began


def landing(folder):
    apart(write_replies, replies := folder / "replies")
    cores, count = os.sched_getaffinity(0), 10_000 * 1440
    os.sched_setaffinity(0, {min(cores)})
    cost, plain = jobtide("ingest", replies, "--lake", folder / "day"), apart(plain_landing, replies)
    os.sched_setaffinity(0, cores)
    assert duckdb.sql(f"SELECT count(*) FROM '{folder}/day/gpu_samples/*/*.parquet'").fetchall()[0] == (count,)
    print(f"ingest on one core: {cost}, {count / cost.seconds:,.0f} samples a second")
    print(f"  {size((folder / 'day').rglob('*')) / count:.1f} bytes a sample")
    print(
        f"plain DuckDB, one row for each value: {plain:.1f} s, {size(replies.glob('*.parquet')) / count:.1f} bytes a sample"
    )
    shutil.rmtree(replies)


def write_month(folder):
    """The samples are written as the lake stores them, because parsing a month would take ten minutes."""
    random, jobs, lake = Random(1), [], Lake(folder / "month")
    for node in range(500):
        for indices in random.choice([[[0], [1], [2], [3]], [[0, 1], [2, 3]], [[0, 1, 2, 3]]]):
            at = START
            while at < START + 30 * DAY:
                start, at = at, at + 600 + round(random.expovariate(1 / (8 * 3600)))
                held = {f"gpu{node:04}": indices}
                jobs.append(
                    Attempt(len(jobs) + 1, start, start, at, user=f"u{random.randrange(300)}", gpus=held, limit=9 * DAY)
                )
    (folder / "jobs").mkdir()
    for first in range(0, len(jobs), 20_000):
        for moment in ("start", "end"):
            records = (job.record(getattr(job, moment)) for job in jobs[first : first + 20_000])
            (folder / "jobs" / f"{first}-{moment}.txt").write_text("".join(records))
    lake.create()
    database = connect()
    columns = ", ".join(f"{name}::{kind} AS {name}" for name, kind in sample_files.COLUMNS.items())
    for since in range(START, START + 30 * DAY, DAY // 4):
        readings = _READINGS.format(gpus=2000, start=START, since=since, until=since + DAY // 4)
        database.execute(_STORED.format(columns=columns, readings=readings, path=(draft := folder / "draft.parquet")))
        name = sample_files.new_name(since * 1000, (since + DAY // 4) * 1000 - 1)
        with commits.changing(lake, "samples") as draft_of:
            draft.replace(draft_of(lake.samples / f"day={utc(since)[:10]}" / name))
    return len(jobs)


def plain_report(lake):
    began = time.monotonic()
    connect().execute(_PLAIN_REPORT.format(lake / "gpu_samples/*/*.parquet")).fetchall()
    return time.monotonic() - began


def report(folder):
    jobs, lake = apart(write_month, folder), folder / "month"
    print(
        f"{jobs:,} jobs, and the first summary of the month:",
        jobtide("ingest", folder / "jobs", "--tz", "UTC", "--lake", lake),
    )
    month = ("report", "gpu-efficiency", "--since", utc(START), "--until", utc(START + 30 * DAY), "--lake", lake)
    print("report gpu-efficiency:", middle([jobtide(*month) for _ in range(3)]))
    print(f"plain DuckDB, means by node with no jobs: {apart(plain_report, lake):.1f} s")
    print("job:", middle([jobtide("job", "500", "--lake", lake) for _ in range(3)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["landing", "report"])
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            {"landing": landing, "report": report}[part](options.keep or Path(scratch))
