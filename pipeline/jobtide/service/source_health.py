"""The state of each source, for `jobtide status` and the page."""

from contextlib import suppress
from datetime import UTC, datetime

from jobtide.config.settings import Config
from jobtide.lake.freshness import Freshness
from jobtide.lake.layout import Lake
from jobtide.queries.scope import Fetch, Row

_PROBLEMS = """
SELECT
    cluster, source,
    count(*) FILTER (type = 'source.rejected') AS rejects,
    count(*) FILTER (type = 'source.gap') AS gaps,
    arg_max(type, observed_at) FILTER (type IN ('source.failed', 'source.recovered')) = 'source.failed' AS failing,
    arg_max(reason, observed_at) FILTER (type = 'source.failed') AS last_failure,
    arg_max(reason, observed_at) FILTER (type NOT IN ('source.recovered', 'source.heartbeat')) AS last_problem,
    epoch(max(since) FILTER (type = 'source.heartbeat')) AS data_at,
    epoch(max(observed_at) FILTER (type = 'source.heartbeat' AND reason = 'silent')) AS silent_at
FROM source_events
GROUP BY ALL
"""


def problems_by_source(fetch: Fetch) -> dict[tuple[str, str], Row]:
    return {(row["cluster"], row["source"]): row for row in fetch(_PROBLEMS)}


def source_health(config: Config, fetch: Fetch, now: float) -> list[Row]:
    problems, delivered = problems_by_source(fetch), {}
    with suppress(PermissionError):  # the heartbeats then say when data last came
        fresh = Freshness.load(Lake(config.lake)).delivered_at
        delivered = {(cluster, source): at for cluster, sources in fresh.items() for source, at in sources.items()}
    configured, rows = {(source.cluster, source.name): source for source in config.sources}, []
    for key in sorted({*problems, *delivered, *configured}):
        health, source = problems.get(key, {}), configured.get(key)
        at = delivered.get(key) or health.get("data_at")
        polled = source and (source.command or source.url or source.prometheus)
        is_late = at and source and polled and now - at > 4 * source.interval + source.timeout + config.flush
        is_stale = is_late or (at and (health.get("silent_at") or 0) > at)  # a file that gets polls has stopped growing
        rows.append(
            {
                "cluster": key[0],
                "source": key[1],
                "state": "failing" if health.get("failing") else "no data" if not at else "stale" if is_stale else "ok",
                "last_data_at": datetime.fromtimestamp(at, UTC) if at else None,
                "age_seconds": round(now - at) if at else None,
                "rejects": health.get("rejects", 0),
                "gaps": health.get("gaps", 0),
                "last_problem": health.get("last_problem"),
            }
        )
    return rows
