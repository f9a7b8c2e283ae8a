"""The CPUs and GPUs that a site says it had, for the time before its nodes were polled."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from jobtide.queries.scope import Fetch, Scope, Sql, table
from jobtide.wording import some, stamp

_COLUMNS = dict.fromkeys(("cluster", "partition"), "VARCHAR") | dict.fromkeys(("since", "until"), "TIMESTAMPTZ")
_COLUMNS |= dict.fromkeys(("cpus", "gpus"), "BIGINT")
_STATED = """(
    SELECT
        cluster, partition AS stated_partition, cpus, gpus,
        greatest(since, known_since) AS began_at, least(until, known_until, polled_since) AS counted_until
    FROM $capacity JOIN coverage USING (cluster)
    LEFT JOIN (SELECT cluster, min(began_at) AS polled_since FROM node_capacity GROUP BY cluster) USING (cluster)
    WHERE $cluster AND $partition AND began_at < counted_until AND meets(began_at, counted_until, $since, $until)
)"""
_WITHOUT_NODES = """
SELECT count(*) AS attempts, min(polled_since) AS polled_since
FROM (SELECT *, greatest(started_at, $since) AS first FROM in_pools('timed_runs')) r
LEFT JOIN (SELECT cluster, min(began_at) AS polled_since FROM node_capacity GROUP BY cluster) USING (cluster)
WHERE $jobs AND meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
    AND coalesce(first < polled_since, true)
    AND NOT EXISTS (
        FROM $stated s
        WHERE s.cluster = r.cluster AND first BETWEEN s.began_at AND s.counted_until
            AND (stated_partition IS NULL OR lower(stated_partition) = lower(partition))
    )
"""


class Capacity(NamedTuple):
    cluster: str
    partition: str | None
    since: datetime | None
    until: datetime | None
    cpus: int | None
    gpus: int | None


def stated(capacity: Sequence[Capacity], scope: Scope, columns: Sequence[str]) -> Sql:
    """Partitions may share nodes, so they are added up only for a cluster that has no figure of its own."""
    wholes = {each.cluster for each in capacity if not each.partition}
    if scope.partitions or "partition" in columns:
        chosen = [each for each in capacity if each.partition]
    else:
        chosen = [each for each in capacity if not (each.partition and each.cluster in wholes)]
    return Sql(scope.fill(_STATED, capacity=table("capacity", _COLUMNS, chosen)))


def notes(fetch: Fetch, scope: Scope, capacity: Sequence[Capacity], columns: Sequence[str]) -> Iterator[str]:
    for row in fetch(scope.fill("FROM pools WHERE $cluster ORDER BY cluster")):
        yield f"the jobs of {row['cluster']} are counted for {row['pool']}, whose nodes they run on"
    own = stated(capacity, scope, columns)
    [row] = fetch(scope.fill(_WITHOUT_NODES, stated=own))
    if row["attempts"]:
        when = f"before {stamp(row['polled_since'])}" if row["polled_since"] else "at all"
        yield f"not counted in full, as the nodes were not polled {when}: {row['attempts']} of the attempts"
    if capacity and (clusters := sorted({row["cluster"] for row in fetch(f"FROM {own}")})):
        yield f"the time without node polls has the [[capacity]] of {some(clusters)}, in which downtime counts as idle"
    if strangers := {each.cluster for each in capacity} - {row["cluster"] for row in fetch("FROM coverage")}:
        yield f"[[capacity]] names a cluster that the lake does not have: {some(sorted(strangers))}"
