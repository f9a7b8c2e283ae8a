"""A year's lake, made by repeating a day of real events under other ids and dates."""

import shutil
from datetime import date, timedelta
from unittest.mock import patch

import pyarrow.parquet as pq

from jobtide.changes.context import Context
from jobtide.lake import manifest, parquet
from jobtide.lake.layout import Lake, name_in_lake
from jobtide.lake.reader import open_lake
from jobtide.service import upkeep

_EVERY_FAMILY = ["occurred_at", "observed_at", "reported_at"]
_TIMES = {
    "job": ["submitted_at", "started_at", "ended_at"],
    "gres": ["allocated_at", "released_at"],
}


IDS = 20_000  # more than a day uses


def repeat(day, year, events):
    """Returns the number of events, and a job id from the middle."""
    source = open_lake(Lake(day))
    [(daily, job_id)] = source.sql("SELECT (SELECT count(*) FROM events), max(job_id::INT) FROM gres_events").fetchall()
    days = -(-events // daily)
    for family, times in _TIMES.items():
        source.execute(f"CREATE TABLE {family}_day AS FROM {family}_events")
        for number in range(days):
            new_id = f"(job_id::BIGINT + {number * IDS})::TEXT"
            key = f"concat_ws('/', cluster, {new_id}, split_part(run_key, '/', 3)::BIGINT + {number * 86400})"
            moved = {name: f"{name} + INTERVAL {number} DAY" for name in (*_EVERY_FAMILY, *times)}
            moved |= {"job_id": new_id, "display_id": new_id, "run_key": key, "entity": key}
            moved["event_id"] = f"md5(event_id || {number})"
            rows = (
                f"SELECT * REPLACE ({', '.join(f'{new} AS {name}' for name, new in moved.items())}) FROM {family}_day"
            )
            folder = Lake(year).table(family) / f"day={date(2025, 3, 1) + timedelta(number)}"
            folder.mkdir(parents=True)
            source.execute(f"COPY ({rows}) TO '{folder}/merged.parquet' (COMPRESSION zstd)")
    return daily * days, job_id + days // 2 * IDS


def list_in_manifest(lake, paths):
    """As the writer does. Upkeep merges only the files that are listed."""
    commit = manifest.last_commit(manifest.read(lake)) + 1
    lake.manifest.mkdir(exist_ok=True)
    manifest.update(lake, {name_in_lake(path): manifest.Entry.of(path, commit) for path in paths})


def add_live_hours(year):
    """The year's last day, replaced as a running pipeline would leave it: one merged file and an hour's flushes."""
    for family in _TIMES:
        last = Lake(year).files(family)[-1]
        rows = pq.ParquetFile(last).read()
        minute = len(rows) // 1440
        pq.write_table(rows.slice(60 * minute), last.with_name("merged-again.parquet"), compression="zstd")
        for number in range(60):
            pq.write_table(rows.slice(number * minute, minute), last.with_name(f"{number}.parquet"), compression="zstd")
        last.unlink()
        manifest.update(Lake(year), {name_in_lake(last): None})
        list_in_manifest(Lake(year), last.parent.iterdir())


def live_month(folder):
    """The most files that a table holds, where one lands each minute and upkeep runs each hour."""
    lake, context, most = Lake(folder), Context("c", "s", None, 0, 0), 0
    lake.create()
    context.emit("source.heartbeat", (), "e", 0, "", {})
    parquet.write_events(folder / "flush", "source", context.events)
    for hour in range(30 * 24):
        today = lake.table("source") / f"day={date(2025, 3, 1) + timedelta(hours=hour)}"
        today.mkdir(parents=True, exist_ok=True)
        flushes = [shutil.copy(folder / "flush", today / f"{hour}-{minute}.parquet") for minute in range(60)]
        list_in_manifest(lake, flushes)
        most = max(most, len(lake.files("source")))
        with patch.object(upkeep, "_name_of_day", return_value=today.name):
            upkeep.run_upkeep(lake, None, None)
    assert sum(pq.read_metadata(path).num_rows for path in lake.files("source")) == 30 * 1440
    assert not manifest.warning(lake)
    return most
