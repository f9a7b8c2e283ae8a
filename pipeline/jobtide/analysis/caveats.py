"""What the reader of an answer should know about the lake behind it."""

from collections.abc import Iterator

from jobtide.analysis.asking import Ask, Row, Scope, Sql
from jobtide.reading.wording import stamp

LISTED = 5
_GAPS = """
FROM gaps
WHERE $cluster AND meets(began_at, coalesce(ended_at, 'infinity'), $since, $until)
    AND coalesce((scheduler IN ('workqueue', 'taskvine')) = $of_managers, true)
ORDER BY began_at, source
"""
_UNCOUNTED = """
SELECT count(*) AS attempts FROM jobs
WHERE $cluster AND ($quantity IS NULL OR ($quantity > 0 AND started_at IS NULL))
    AND (started_at IS NOT NULL OR len(nodes) > 0 OR state IN (
        'RUNNING', 'SUSPENDED', 'COMPLETED', 'FAILED', 'TIMEOUT', 'OUT_OF_MEMORY', 'NODE_FAIL', 'PREEMPTED'
    ))
    AND meets(
        coalesce(started_at, submitted_at, ended_at, '-infinity'),
        coalesce(ended_at, if(state IN ('RUNNING', 'SUSPENDED'), 'infinity', started_at)),
        $since, $until
    )
"""
_UNSIZED = """
SELECT count(*) AS arrays FROM job_spans
WHERE $cluster AND task_count IS NULL AND contains(display_id, '_[') AND meets(queued_at, counted_until, $since, $until)
"""


def gaps(ask: Ask, scope: Scope, *, of_managers: bool = False) -> list[Row]:
    """A catalog's gap hides no job, and a queue's no worker."""
    return ask(scope.fill(_GAPS, of_managers=of_managers))


def _describe(gap: Row) -> str:
    end = f"to {stamp(gap['ended_at'])}" if gap["ended_at"] else "on"
    return f"source {gap['source']} of {gap['cluster']}, from {stamp(gap['began_at'])} {end}: {gap['reason']}"


def gap_notes(ask: Ask, scope: Scope, opening: str, *, of_managers: bool = False) -> Iterator[str]:
    found = gaps(ask, scope, of_managers=of_managers)
    yield from (f"{opening}: {_describe(gap)}" for gap in found[:LISTED])
    if len(found) > LISTED:
        yield f"and {len(found) - LISTED} more: the view gaps has them all"


def reach_notes(ask: Ask, scope: Scope, *, of_jobs: bool) -> Iterator[str]:
    """Where the period goes beyond what the lake knows."""
    clusters = ask("FROM coverage WHERE known_since IS NOT NULL ORDER BY cluster")
    chosen = [row for row in clusters if scope.cluster in (None, row["cluster"])]
    if clusters and not chosen:
        known = ", ".join(row["cluster"] for row in clusters)
        yield f"the lake has no history of a cluster {scope.cluster!r}, only of {known}"
    for row in chosen:
        first, last = row["known_since"], row["jobs_known_until" if of_jobs else "known_until"]
        if last and scope.since and scope.since < first:
            yield f"the lake knows nothing of {row['cluster']} before {stamp(first)}"
        latest = scope.until or scope.since
        if last and latest and latest > last:
            yield f"the lake's last news of {row['cluster']} is from {stamp(last)}"


def array_notes(ask: Ask, scope: Scope) -> Iterator[str]:
    [row] = ask(scope.fill(_UNSIZED))
    if row["arrays"]:
        yield f"counted as one job each, as their number of waiting tasks is unknown: {row['arrays']} of the arrays"


def uncounted_notes(ask: Ask, scope: Scope, quantity: str) -> Iterator[str]:
    [row] = ask(scope.fill(_UNCOUNTED, quantity=Sql(quantity)))
    if row["attempts"]:
        yield f"not counted, as their {quantity[:3].upper()}s or start are unknown: {row['attempts']} of the attempts"
