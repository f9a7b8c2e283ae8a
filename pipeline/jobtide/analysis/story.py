"""Collects everything that the lake has about one job."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from jobtide.analysis.outlook import outlook
from jobtide.lake.layout import Lake
from jobtide.model.states import KILLED_BY_OUTAGE
from jobtide.queries.caveats import gaps
from jobtide.queries.scope import Fetch, Row, Scope, grouped, list_literal
from jobtide.schedulers.folders import BY_NAME, DIALECTS

_NOTICED_WITHIN = timedelta(seconds=max(outage.noticed_within for outage in KILLED_BY_OUTAGE.values()))
_IDS = ("job_id", "display_id", "array_job_id", "het_job_id")
_NAMED = f"$cluster AND $id IN ({', '.join(_IDS)})"
_MENTIONS = f"SELECT DISTINCT cluster, job_id, display_id FROM job_events WHERE {_NAMED}"
# DuckDB skips most files for each of these, but none for their OR.
_RAW_IDS = " UNION ".join(f"SELECT job_id FROM jobs WHERE {column} = $id" for column in _IDS)
_ATTEMPTS = f"""
FROM job_spans
WHERE job_id IN $ids AND {_NAMED}
ORDER BY queued_at, cluster, try_cast(regexp_extract(display_id, '[_+[]\\[?(\\d+)', 1) AS BIGINT), job_id, attempt
"""
_EVENTS = """
SELECT
    e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key),
    -- A record of a job that has ended is dated at the end, even if it was changed weeks later.
    if(authority > 0, greatest(occurred_at, observed_at), occurred_at) AS learnt_at
FROM (FROM job_events WHERE job_id IN $ids) e
LEFT JOIN (FROM former_keys WHERE job_id IN $ids) a ON a.former_key = e.run_key
WHERE coalesce(a.run_key, e.run_key) IN $keys ORDER BY learnt_at, revision
"""
_GPUS = """
SELECT
    run_key, node, gres_type, allocated_at, released_at, inferred, count(*) AS quantity, sum(gpu_hours) AS gpu_hours,
    list(gpu_index) FILTER (gpu_index IS NOT NULL) AS indices,
    list(gpu_id ORDER BY gpu_id) FILTER (gpu_id IS NOT NULL) AS ids
FROM gpu_allocations WHERE job_id IN $ids AND run_key IN $keys GROUP BY ALL ORDER BY node, gres_type
"""
_GPU_USE = """
WITH whole AS (SELECT $since AS since, $last + INTERVAL 1 SECOND AS until)
FROM gpu_use('whole', $nodes) WHERE run_key IN $keys AND node IS NOT NULL ORDER BY node, gpu_index
"""
_FAULTS = """
WITH neighbours AS (
    FROM job_spans
    WHERE may_reach(ended_at, $since) AND started_at <= $last + INTERVAL 1 DAY
        AND (run_key IN $keys OR list_has_any(nodes, $nodes))
)
FROM faults_of('neighbours') WHERE run_key IN $keys ORDER BY struck_at
"""
_PROFILES = "FROM profiles WHERE run_key IN $keys ORDER BY occurred_at"
_OUTAGES = "FROM node_states WHERE state <> 'UP' AND began_at >= $since AND began_at <= $last AND node IN $nodes"


@dataclass
class AttemptHistory:
    job: Row
    events: list[Row]
    gpus: list[Row]
    profiles: list[Row]
    gpu_use: list[Row]
    faults: list[Row]


@dataclass
class Story:
    attempts: list[AttemptHistory]
    outages: list[Row]
    gaps: list[Row]
    outlooks: dict[str, list[tuple[str, str]]]  # by run key, for each cluster's first attempt that waits


def spellings(name: str) -> list[str]:
    """Returns the id as it was typed, followed by any other id under which a scheduler's job may be stored."""
    name = name.strip()
    return [name, *filter(None, (each.ids.fallback_id(name) for each in DIALECTS.values()))]


def goes_by(name: str, event: Row) -> bool:
    """Whether the event's own ids say that it is about this job."""
    (name, *fallbacks), ids = spellings(name), [event.get(column) for column in _IDS]
    return name in ids or any(each in ids and _may_include(event, name) for each in fallbacks)


def mentions(fetch: Fetch, name: str) -> list[Row]:
    """Returns the cluster and raw id of every job that has had this id."""
    return _look_up(name, lambda name: fetch(Scope().fill(_MENTIONS, id=name)))


def find_attempts(fetch: Fetch, name: str, cluster: str | None) -> list[Row]:
    """Finds attempts by raw id, by display id, or by the id of their array or heterogeneous job."""
    scope = Scope(cluster=cluster)

    def named(name: str) -> list[Row]:
        ids = [row["job_id"] for row in fetch(scope.fill(_RAW_IDS, id=name))]
        return fetch(scope.fill(_ATTEMPTS, id=name, ids=ids)) if ids else []

    return _look_up(name, named)


def find_as_typed(fetch: Fetch, name: str, cluster: str | None) -> list[Row]:
    """Like `find_attempts`, but a range of tasks gives only those, and the id of a step gives its job."""
    name, found = name.strip(), find_attempts(fetch, name, cluster)
    for scheduler, dialect in BY_NAME.items():
        ids = dialect.ids
        if not found and (job_id := ids.job_of_step(name)):
            found = [job for job in find_attempts(fetch, job_id, cluster) if job["scheduler"] == scheduler]
        elif len(wanted := ids.tasks(name)) > 1 or (wanted and ids.is_task_range(name)):
            found = [job for job in found if job["array_job_id"] and _may_meet(ids.tasks(job["display_id"]), wanted)]
    return found


def _may_meet(tasks: set[str], wanted: set[str]) -> bool:
    """A row whose tasks are unknown may hold the wanted ones."""
    return not tasks or not tasks.isdisjoint(wanted)


def separate_jobs(attempts: list[Row]) -> list[list[Row]]:
    """Divides attempts, in the order of their queueing, among the jobs or arrays that have had one id."""
    jobs: list[list[Row]] = []
    latest: dict[tuple[object, ...], tuple[list[Row], set[str], datetime]] = {}  # with its ids, and its end
    for each in attempts:
        key = each["cluster"], each["array_job_id"] or each["het_job_id"] or each["job_id"]
        job, ids, until = latest.get(key) or ([], set(), each["queued_at"])
        is_other_user = job and len({job[0]["user_name"], each["user_name"]} - {None}) > 1
        is_new = not each["attempt"] and (each["display_id"] in ids or each["queued_at"] > until + timedelta(hours=1))
        if not job or is_other_user or is_new:
            job, ids, until = [], set(), each["queued_at"]
            jobs.append(job)
        job.append(each)
        ids.add(each["display_id"])
        latest[key] = job, ids, max(until, each["counted_until"])
    return jobs


def _look_up(name: str, named: Callable[[str], list[Row]]) -> list[Row]:
    name, *fallbacks = spellings(name)
    return named(name) or [job for each in fallbacks for job in named(each) if _may_include(job, name)]


def gather(fetch: Fetch, jobs: list[Row], lake: Lake | None = None) -> Story:
    """With the lake, a waiting job's story also has what only the last poll shows."""
    scope = Scope(since=min(job["queued_at"] for job in jobs))
    keys, last = [job["run_key"] for job in jobs], max(job["counted_until"] for job in jobs)
    ids = sorted({job[name] for job in jobs for name in ("job_id", "display_id")})
    events, gpus = (fetch(scope.fill(sql, keys=keys, ids=ids)) for sql in (_EVENTS, _GPUS))
    profiles = fetch(scope.fill(_PROFILES, keys=keys)) if fetch("FROM profile_events LIMIT 1") else []
    nodes = sorted({node for job in jobs for node in job["nodes"] or ()})
    sampled = sorted({share["node"] for share in gpus if share["node"]})
    query = scope.fill(_GPU_USE, keys=keys, last=last, nodes=list_literal(sampled))
    use = fetch(query) if sampled and fetch("FROM gpu_sample_files LIMIT 1") else []
    query = scope.fill(_FAULTS, keys=keys, last=last, nodes=list_literal(nodes))  # a fault may be a neighbour's
    faults = fetch(query) if fetch("FROM fault_events LIMIT 1") else []
    waiting = {job["cluster"]: job for job in reversed(jobs) if job["outcome"] == "waiting"}
    by_attempt = [grouped(rows, "run_key") for rows in (events, gpus, profiles, use, faults)]
    return Story(
        [AttemptHistory(job, *(each[job["run_key"]] for each in by_attempt)) for job in jobs],
        fetch(scope.fill(_OUTAGES, nodes=nodes, last=last + _NOTICED_WITHIN)),
        gaps(fetch, scope),
        {job["run_key"]: list(outlook(fetch, job, lake)) for job in waiting.values()},
    )


def _may_include(job: Row, name: str) -> bool:
    return all(each.ids.may_include(job.get("display_id") or "", name) for each in DIALECTS.values())
