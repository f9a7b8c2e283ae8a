"""Finds the jobs that were waiting or running at one moment."""

from datetime import datetime

from jobtide.queries.scope import Fetch, Row, Scope

_PRESENT = """
FROM jobs_at($moment) WHERE $cluster
ORDER BY cluster, state = 'PENDING', try_cast(job_id AS BIGINT), job_id, attempt
"""
_NODE_CLUSTERS = """
SELECT cluster FROM node_states WHERE $cluster AND node = $node
UNION SELECT cluster FROM jobs WHERE $cluster AND list_contains(nodes, $node)
"""


def present(
    fetch: Fetch, moment: datetime, cluster: str | None, node: str | None, gpu: str | None
) -> tuple[list[Row], list[str]]:
    """Returns the attempts that were waiting or running, and notes on what is unknown."""
    scope = Scope(cluster=cluster)
    jobs, notes = fetch(scope.fill(_PRESENT, moment=moment)), []
    if node is not None:
        jobs = [job for job in jobs if node in (job["nodes"] or ()) or any(at == node for at, _ in _devices(job))]
        if not jobs and not fetch(scope.fill(_NODE_CLUSTERS, node=node)):
            notes.append(f"the lake has no node {node!r}")
    if gpu is None:
        return jobs, notes
    holders = [
        job for job in jobs if any(index.lower() == gpu.lower() and node in (None, at) for at, index in _devices(job))
    ]
    unsure = [job["display_id"] for job in jobs if job not in holders and _may_hold(job, node)]
    if unsure and not (holders and node):
        notes.append(f"these jobs may have held that GPU, as no source reported their GPUs: {', '.join(unsure[:20])}")
    return holders, notes


def _devices(job: Row) -> list[tuple[str, str]]:
    return [device.rpartition(":")[::2] for device in job["gpus_held"] or ()]


def _may_hold(job: Row, node: str | None) -> bool:
    unnamed = (index == "?" and (node is None or at in (node, "?")) for at, index in _devices(job))
    return job["gpus_held"] is None or any(unnamed)
