"""Stores an import in a scratch lake first, to see what it holds and whether the real lake has its jobs already."""

from collections.abc import Iterable
from pathlib import Path

from jobtide.config.settings import Config
from jobtide.ingest import in_transit
from jobtide.ingest.delivery import process
from jobtide.ingest.reading_ahead import ReadingAhead
from jobtide.lake import forgotten
from jobtide.lake.imports import Intake
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.sql import path_literal
from jobtide.lake.writer import LakeWriter
from jobtide.queries.scope import Row
from jobtide.service.counters import Counters
from jobtide.wording import duration
from jobtide_connectors.capture import Capture

COLUMNS = ["cluster", "format", "zone", "since", "until", "events", "jobs", "new_jobs", "cpu_hours", "gpu_hours"]
_WITH_HOURS = """
SELECT * FROM jobs
LEFT JOIN (SELECT run_key, cpu_hours FROM cpu_allocations) USING (run_key)
LEFT JOIN (SELECT run_key, sum(gpu_hours) AS gpu_hours FROM gpu_allocations GROUP BY 1) USING (run_key)
"""
_PERIODS = """
SELECT cluster, min(occurred_at) AS since, max(occurred_at) AS until, count(event_id) AS events
FROM (
    SELECT cluster, occurred_at, event_id FROM events
    UNION ALL SELECT cluster, sampled_at, NULL FROM gpu_samples UNION ALL SELECT cluster, logged_at, NULL FROM log_lines
)
GROUP BY 1 ORDER BY 1
"""
_ADDED = """
SELECT
    new.cluster, count(*) AS jobs, count(*) FILTER (old.run_key IS NULL) AS new_jobs,
    sum(greatest(new.cpu_hours - coalesce(old.cpu_hours, 0), 0)) AS cpu_hours,
    sum(greatest(new.gpu_hours - coalesce(old.gpu_hours, 0), 0)) AS gpu_hours,
    min(least(new.submitted_at, new.started_at)) AS since
FROM (
    FROM {offered} new
    LEFT JOIN ({with_hours}) old ON old.cluster = new.cluster AND old.job_id = new.job_id
        AND (old.run_key = new.run_key OR (old.provisional OR new.provisional) AND old.attempt = new.attempt
            OR time_bucket(INTERVAL 1 MINUTE, old.started_at) = new.started_at
            OR time_bucket(INTERVAL 1 MINUTE, new.started_at) = old.started_at OR old.started_at = new.started_at)
    SELECT new, old
    QUALIFY row_number() OVER (PARTITION BY new.run_key ORDER BY old.run_key <> new.run_key) = 1
)
GROUP BY 1
"""
_TWINS = Path(__file__).with_name("twins.sql").read_text()
# A job that was only waiting may have been let in because it showed too little.
_NOT_IN_LAKE = """
FROM {} new ANTI JOIN jobs old ON old.run_key = new.run_key AND (old.started_at IS NOT NULL OR new.started_at IS NULL)
"""
_THERE_TWICE = "FROM {} QUALIFY count(*) OVER (PARTITION BY cluster, job_id) = 2"  # a cron job has many like runs
_NONE_SENT = "SELECT cluster, account, began_at, start_digest FROM expired_use LIMIT 0"


class Survey:
    def __init__(self, config: Config, folder: Path) -> None:
        self._lake, self._scratch = Lake(config.lake), Lake(folder)
        self._scratch.create()
        forgotten.write(self._scratch, forgotten.read(self._lake))
        unset = ["kafka", "keep_raw", "keep_events", "keep_jobs", "keep_samples", "keep_logs"]
        if not config.has_key:
            unset += ["pseudonym_key_file", "pseudonym_key_env"]
        self.config = config.model_copy(update={"lake": folder, **dict.fromkeys(unset)})
        self._offered = path_literal(folder / "offered.parquet")

    def take(self, captures: Iterable[Capture], counters: Counters, ahead: ReadingAhead) -> None:
        with LakeWriter(self._scratch) as writer:
            process(captures, writer, self.config, counters, ahead)
        Reader(self._scratch).fetch(f"COPY ({_WITH_HOURS}) TO {self._offered}")

    def twins(self) -> str | None:
        """Describes the jobs that the lake has under another cluster or in another time zone, if there are any."""
        sent = in_transit.query(self._lake) or _NONE_SENT
        query = _TWINS.format(new=_NOT_IN_LAKE.format(self._offered), in_transit=sent, in_any_cluster=True)
        for twin in Reader(self._lake).fetch(query):
            jobs = "the lake has {jobs:,} of these jobs, such as {example}, in the cluster {cluster}".format(**twin)
            if not twin["shift"]:
                return f"{jobs}, with the same times"
            when = f"{duration(abs(twin['shift']))} {'earlier' if twin['shift'] > 0 else 'later'}"
            return f"{jobs}, but {when}, so one of the two has the wrong time zone"
        return None

    def own_twins(self) -> str | None:
        """Describes the jobs that the import itself has in two time zones, if there are any."""
        query = _TWINS.format(new=_THERE_TWICE.format(self._offered), in_transit=_NONE_SENT, in_any_cluster=False)
        for twin in Reader(self._scratch).fetch(query):
            jobs = "{jobs:,} of the jobs, such as {example}".format(**twin)
            return f"the files have {jobs}, twice and {duration(abs(twin['shift']))} apart"
        return None

    def note_as_sent(self, import_id: str) -> None:
        in_transit.note(self._lake, import_id, self._scratch)

    def summary(self) -> list[Row]:
        """Returns a row for each cluster. The hours are those that the lake would gain."""
        added = Reader(self._lake).fetch(_ADDED.format(offered=self._offered, with_hours=_WITH_HOURS))
        jobs, intake, rows = {row["cluster"]: row for row in added}, Intake.load(self._scratch), []
        for row in Reader(self._scratch).fetch(_PERIODS):
            zones, own = intake.zones_of(row["cluster"]), jobs.get(row["cluster"], {"jobs": 0, "new_jobs": 0})
            names = sorted({zone.label for each in zones.values() for zone in each})
            since = min(row["since"], own.get("since") or row["since"])
            about = {"format": ",".join(sorted(zones)), "zone": ",".join(names), "since": since}
            rows.append(dict.fromkeys(COLUMNS) | row | own | about)
        return rows
