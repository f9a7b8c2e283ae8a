"""Waits for jobs to end, by reading the lake or the topics. It asks the scheduler nothing."""

import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict

from jobtide.analysis import endings
from jobtide.analysis.story import find_attempts, goes_by, separate_jobs
from jobtide.consumer.subscription import subscribe
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.queries.scope import Fetch, Row, Scope
from jobtide.wording import some
from jobtide_connectors.errors import UsageError

_PASTS = """
SELECT
    run_key, arg_max_null(is_final, revision) AS is_final, bool_or(was_listed OR to_state = 'PENDING') AS shows_array,
    list(DISTINCT coalesce(display_id, job_id)) AS shown_as
FROM job_events WHERE job_id IN $ids GROUP BY run_key
"""
_CLUSTERS = """
SELECT cluster, known_until, EXISTS (
    FROM job_events e WHERE e.cluster = s.cluster AND was_listed AND occurred_at > known_until - INTERVAL 7 DAYS
) AS is_polled
FROM (SELECT cluster, max(last_at) AS known_until FROM job_sources GROUP BY cluster) s
"""
_NO_PAST: Row = {"is_final": None, "shows_array": False, "shown_as": ()}


class Sight(NamedTuple):
    attempts: dict[str, list[Row]]  # by the subject of each id that the user gave
    clusters: dict[str, endings.Cluster]

    def outcomes(self, name: str, since: datetime | None) -> dict[str, str] | None:
        """Of several jobs that have had the id, the newest counts."""
        attempts = [each for each in self.attempts[endings.subject(name)] if not since or each["queued_at"] >= since]
        if len(clusters := sorted({each["cluster"] for each in attempts})) > 1:
            raise UsageError(f"the clusters {some(clusters)} each have a job {name}: give --cluster")
        if not attempts:
            return None
        return endings.outcomes(name, separate_jobs(attempts)[-1], self.clusters.get(clusters[0], endings.Cluster()))


def in_lake(lake: Lake, names: list[str], cluster: str | None) -> Iterator[Sight]:
    """Yields at least once a second. Looking takes at most a tenth of the time, and only follows a write."""
    names = list(dict.fromkeys(map(endings.subject, names)))
    seen, sight, due_at = None, Sight({name: [] for name in names}, {}), 0.0
    while True:
        if time.monotonic() >= due_at and (files := lake.names(["jobs", "job_sources", "source_events"])) != seen:
            began, seen = time.monotonic(), files
            sight = _look(Reader(lake).fetch, names, cluster)
            due_at = began + 10 * (time.monotonic() - began)
        yield sight
        time.sleep(0.5)


def _look(fetch: Fetch, names: list[str], cluster: str | None) -> Sight:
    found = {name: find_attempts(fetch, name, cluster) for name in names}
    ids = sorted({each["job_id"] for attempts in found.values() for each in attempts})
    pasts = {row["run_key"]: row for row in fetch(Scope().fill(_PASTS, ids=ids))} if ids else {}
    return Sight(
        {name: [each | pasts.get(each["run_key"], _NO_PAST) for each in own] for name, own in found.items()},
        {row.pop("cluster"): endings.Cluster(**row) for row in fetch(_CLUSTERS)},
    )


def on_kafka(config: Path | None, stored: Sight, cluster: str | None) -> Iterator[Sight | None]:
    """Goes on from what the lake has, since the topics forget. Yields None until it has caught up with them."""
    attempts = {name: {each["run_key"]: each for each in own} for name, own in stored.attempts.items()}
    clusters = dict(stored.clusters)
    where = {"cluster": cluster} if cluster else None
    with subscribe("job", "source.heartbeat", config=config, where=where, follow=False) as subscription:
        for events, is_drained in subscription.batches():
            for event in map(asdict, events):
                is_heartbeat = event["type"] == "source.heartbeat"
                if at := event["since" if is_heartbeat else "reported_at"]:
                    until, is_polled = clusters.get(event["cluster"], endings.Cluster())
                    is_polled |= bool(event.get("was_listed"))
                    clusters[event["cluster"]] = endings.Cluster(max(until or at, at), is_polled)
                for name, own in () if is_heartbeat else attempts.items():
                    _follow(name, own, event)
            ordered = {name: sorted(own.values(), key=_order) for name, own in attempts.items()}
            yield Sight(ordered, clusters) if is_drained else None


def _follow(name: str, attempts: dict[str, Row], event: Row) -> None:
    key = event["run_key"]
    if event["revision"] < attempts.get(key, {}).get("revision", 0):
        return
    renamed = attempts.pop(event["former_run_key"], _NO_PAST)
    past = attempts.pop(key, renamed)
    if goes_by(name, event):
        attempts[key] = event | {
            "state": event["to_state"],
            "queued_at": event["submitted_at"] or event["started_at"] or event["occurred_at"],
            "counted_until": event["ended_at"] or event["reported_at"],
            "shows_array": past["shows_array"] or event["was_listed"] or event["to_state"] == "PENDING",
            "shown_as": {*past["shown_as"], event["display_id"]},
        }


def _order(attempt: Row) -> tuple[datetime, int]:
    return attempt["queued_at"], attempt["attempt"]
