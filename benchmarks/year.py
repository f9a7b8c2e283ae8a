"""A year's lake, made by repeating a day of real events under other ids and dates."""

from datetime import date, timedelta

from jobtide.lake import reader
from jobtide.lake.layout import Lake

_EVERY_FAMILY = ["occurred_at", "observed_at", "reported_at"]
_TIMES = {
    "job": ["submitted_at", "started_at", "ended_at"],
    "gres": ["allocated_at", "released_at"],
}


IDS = 20_000  # more than a day uses


def repeat(day, year, events):
    """Returns the number of events, and a job id from the middle."""
    source = reader.connect(Lake(day))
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
