"""Gathers all that the lake knows of one job."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from jobtide.analysis.asking import Ask, Row, Scope
from jobtide.analysis.caveats import gaps
from jobtide.reading.arrays import waiting_tasks

NOTICED_WITHIN = timedelta(minutes=5)  # after it has ended a job, an outage may take this long to show in a poll
_IDS = ("job_id", "display_id", "array_job_id", "het_job_id")
_NAMED = f"$cluster AND ($id IN ({', '.join(_IDS)}) OR starts_with(display_id, $id || '_['))"
_MENTIONS = f"SELECT DISTINCT cluster, job_id, display_id FROM job_events WHERE {_NAMED}"
_ATTEMPTS = f"""
FROM job_spans
WHERE job_id IN $ids AND {_NAMED}
ORDER BY queued_at, cluster, try_cast(regexp_extract(display_id, '[_+[]\\[?(\\d+)', 1) AS BIGINT), job_id, attempt
"""
_EVENTS = "FROM attempt_events WHERE job_id IN $ids AND run_key IN $keys ORDER BY occurred_at, revision"
_GPUS = """
SELECT
    run_key, node, gres_type, allocated_at, released_at, inferred, count(*) AS quantity, sum(gpu_hours) AS gpu_hours,
    list(gpu_index) FILTER (gpu_index IS NOT NULL) AS indices
FROM gpu_allocations WHERE job_id IN $ids AND run_key IN $keys GROUP BY ALL ORDER BY node, gres_type
"""
_PROFILES = "FROM profiles WHERE run_key IN $keys ORDER BY occurred_at"
_OUTAGES = "FROM node_states WHERE state <> 'UP' AND began_at >= $since AND began_at <= $last AND node IN $nodes"


@dataclass
class Account:
    """Of one attempt."""

    job: Row
    events: list[Row]
    gpus: list[Row]
    profiles: list[Row]


@dataclass
class Story:
    attempts: list[Account]
    outages: list[Row]
    gaps: list[Row]


def spellings(name: str) -> list[str]:
    """The ids under which the lake may have it: a waiting task is in its array, and PBS adds its server's name."""
    shorter = re.fullmatch(r"(\d+)_\d{1,9}|([\d\[\]]+)\.[a-zA-Z].*", name := name.strip())
    return [name, shorter[1] or shorter[2]] if shorter else [name]


def goes_by(name: str, event: Row) -> bool:
    """Whether the event's own ids say that it is about this job."""
    shown, spelt = event.get("display_id") or "", spellings(name)
    named = [each for each in spelt if each in map(event.get, _IDS) or shown.startswith(f"{each}_[")]
    return any(each == spelt[0] or _is_task_of(spelt[0], each, shown) for each in named)


def mentions(ask: Ask, name: str) -> list[Row]:
    """The cluster and the raw id of every job that has gone by this name."""
    return _look_up(name, lambda name: ask(Scope().fill(_MENTIONS, id=name)))


def find_attempts(ask: Ask, name: str, cluster: str | None) -> list[Row]:
    """By raw id, by the id that users know, or by that of the whole array or heterogeneous job."""
    scope = Scope(cluster=cluster)

    def named(name: str) -> list[Row]:
        ids = [row["job_id"] for row in ask(scope.fill(_MENTIONS, id=name))]  # all that the summary can look up quickly
        return ask(scope.fill(_ATTEMPTS, id=name, ids=ids)) if ids else []

    return _look_up(name, named)


def _look_up(name: str, named: Callable[[str], list[Row]]) -> list[Row]:
    name, *shorter = spellings(name)
    if (found := named(name)) or not shorter:
        return found
    return [job for job in named(shorter[0]) if _is_task_of(name, shorter[0], job["display_id"])]


def gather(ask: Ask, jobs: list[Row]) -> Story:
    scope = Scope(since=min(job["queued_at"] for job in jobs))
    keys, last = [job["run_key"] for job in jobs], max(job["counted_until"] for job in jobs)
    ids = sorted({job[name] for job in jobs for name in ("job_id", "display_id")})
    events, gpus, profiles = (
        _by_attempt(ask(scope.fill(sql, keys=keys, ids=ids))) for sql in (_EVENTS, _GPUS, _PROFILES)
    )
    nodes = sorted({node for job in jobs for node in job["nodes"] or ()})
    return Story(
        [Account(job, events[key], gpus[key], profiles[key]) for job, key in zip(jobs, keys, strict=True)],
        ask(scope.fill(_OUTAGES, nodes=nodes, last=last + NOTICED_WITHIN)),
        gaps(ask, scope),
    )


def _by_attempt(rows: list[Row]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row["run_key"]].append(row)
    return found


def _is_task_of(name: str, array: str, display_id: str) -> bool:
    """The waiting tasks of an array are one row, such as 7_[3,5-9:2%2]. A name that is no task's fits any row."""
    if not (task := name.removeprefix(f"{array}_")).isdigit():
        return True
    return any(int(task) in span for span in waiting_tasks(display_id))
