"""Finds the GPUs that a running job has left idle, and describes them as events for the alert rules."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from jobtide.changes.context import Context
from jobtide.model.events import Event
from jobtide.model.samples import IDLE_GPU_FIELDS, LONGEST_PAUSE
from jobtide.queries.scope import Fetch, Row, Scope, Sql, list_literal, table
from jobtide.wording import duration

REPEAT = 3600  # seconds after which an idle GPU is announced again, so that its alert stays open
DAY = 86400
# The lake hears only every five minutes that a job is still running, and never from saved polls that show no change.
_SPANS = """extended AS (
    SELECT gpu_spans.* REPLACE (if(
        outcome = 'running' AND released_at IS NULL,
        greatest(counted_until + INTERVAL 6 MINUTES, polled_at), counted_until
    ) AS counted_until)
    FROM gpu_spans
    LEFT JOIN (
        SELECT cluster, max(to_timestamp(seconds)) AS polled_at
        FROM job_sources JOIN $polls ON cluster || '/' || source = name GROUP BY cluster
    ) USING (cluster)
)"""
_DOUBTFUL = """
WITH $spans, recent AS (SELECT $since AS since, $until AS until)
SELECT DISTINCT run_key, node FROM gpu_use('recent', $nodes, 'extended') WHERE unknown_because <> 'no samples'
"""
Idle = dict[str, Row]  # the GPUs that were announced as idle, each with its fields and `announced_at`


def changes_now(fetch: Fetch, idle: Idle, after: float, now: float) -> list[Event]:
    """Returns what has changed since the last call, and updates `idle`."""
    rows = _histories(fetch, now - after - 2 * LONGEST_PAUSE, now, after, {}, is_live=True)
    held, events = {_entity(row): row for row in rows if row["is_held"]}, []
    for entity in list(idle):
        row = held.get(entity)
        if not row or row["is_doubtful"] or (row["last_busy_at"] or 0) > (row["last_idle_at"] or 0):
            events.append(gpu_event("gpu.idle_ended", idle.pop(entity), now, after))
    for entity, row in held.items():
        is_due = now - idle.get(entity, {}).get("announced_at", 0) >= REPEAT
        if is_due and _is_idle(row, now) and not row["is_doubtful"]:
            idle[entity] = {name: row[name] for name in ("cluster", *IDLE_GPU_FIELDS)} | {"announced_at": now}
            events.append(gpu_event("gpu.idle", row, now, after))
    return events


def past_changes(
    fetch: Fetch, after: float, since: float, until: float, last_polls: dict[str, float]
) -> Iterator[Event]:
    """Yields the events in order of time. It reads one day at a time, so that memory does not grow with the period."""
    idle, days = set[str](), fetch("SELECT day FROM gpu_sample_days ORDER BY day")
    for start in (row["day"] * DAY for row in days if since < (row["day"] + 1) * DAY and row["day"] * DAY < until):
        moments = []
        for row in _histories(fetch, start - after - LONGEST_PAUSE, start + DAY, after, last_polls, is_live=False):
            starts = [] if row["is_doubtful"] else row["idle_at"] or []
            ends = [*(row["resumed_at"] or ()), *[row["ended"]] * (not row["is_held"])]
            moments += [(at / 1000, False, row) for at in starts] + [(at / 1000, True, row) for at in ends]
        for at, is_end, row in sorted(moments, key=lambda moment: moment[:2]):
            if start <= at < start + DAY and (not is_end or _entity(row) in idle):
                (idle.remove if is_end else idle.add)(_entity(row))
                yield gpu_event("gpu.idle_ended" if is_end else "gpu.idle", row, at, after)


def _histories(
    fetch: Fetch, since: float, until: float, after: float, last_polls: dict[str, float], *, is_live: bool
) -> list[Row]:
    scope = Scope(datetime.fromtimestamp(since, UTC), datetime.fromtimestamp(until, UTC))
    times = {"opens": round(since * 1000), "closes": round(until * 1000), "after": round(after * 1000)}
    spans = extended_spans(last_polls)
    rows = fetch(scope.fill(Path(__file__).with_suffix(".sql").read_text(), spans=spans, **times))
    nodes = sorted({row["node"] for row in rows if (_is_idle(row, until) if is_live else row["idle_at"])})
    found = fetch(scope.fill(_DOUBTFUL, spans=spans, nodes=list_literal(nodes))) if nodes else []
    doubtful = {(row["run_key"], row["node"]) for row in found}
    return [row | {"is_doubtful": (row["run_key"], row["node"]) in doubtful} for row in rows]


def extended_spans(last_polls: dict[str, float]) -> Sql:
    """Defines the table `extended`, in a WITH."""
    polls = table("polls", {"name": "VARCHAR", "seconds": "DOUBLE"}, last_polls.items())
    return Sql(Scope().fill(_SPANS, polls=polls))


def _is_idle(row: Row, now: float) -> bool:
    return bool((row["last_idle_at"] or 0) > max(row["last_busy_at"] or 0, (now - LONGEST_PAUSE) * 1000))


def _entity(row: Row) -> str:
    return f"{row['run_key']}/{row['gpu']}"


def gpu_event(kind: str, row: Row, at: float, after: float) -> Event:
    context = Context(row["cluster"], "gpu_samples", None, at, at)
    columns = {name: row[name] for name in IDLE_GPU_FIELDS} | {"idle_for": duration(after)}
    context.emit(
        kind, (kind, _entity(row), at), _entity(row), at, f"GPU {row['gpu']} of job {row['display_id']}", columns
    )
    return context.events[0]
