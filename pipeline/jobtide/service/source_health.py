"""The state of each source, for `jobtide status` and the page."""

from contextlib import suppress
from datetime import UTC, datetime

from jobtide.config.settings import Config
from jobtide.lake.freshness import Freshness
from jobtide.lake.layout import Lake
from jobtide.queries.scope import Fetch, Row

UNHEARD = 660  # seconds without data or a heartbeat, which comes every five minutes, after which `run` has stopped
_PROBLEMS = """
SELECT
    cluster, source,
    count(*) FILTER (type = 'source.rejected') AS rejects,
    count(*) FILTER (type = 'source.gap') AS gaps,
    arg_max(type, observed_at) FILTER (type IN ('source.failed', 'source.recovered')) = 'source.failed' AS failing,
    arg_max(reason, observed_at) FILTER (type = 'source.failed') AS last_failure,
    arg_max(reason, observed_at) FILTER (type NOT IN ('source.recovered', 'source.heartbeat')) AS last_problem,
    epoch(max(since) FILTER (type = 'source.heartbeat')) AS data_at,
    epoch(max(observed_at) FILTER (type = 'source.heartbeat')) AS beat_at,
    epoch(max(observed_at) FILTER (type = 'source.heartbeat' AND reason = 'silent')) AS silent_at
FROM source_events
GROUP BY ALL
"""


Problems = dict[tuple[str, str], Row]  # by cluster and source


def problems_by_source(fetch: Fetch) -> Problems:
    return {(row["cluster"], row["source"]): row for row in fetch(_PROBLEMS)}


def source_health(config: Config, problems: Problems, now: float) -> list[Row]:
    delivered = {}
    with suppress(PermissionError):  # the heartbeats then say when data last came
        fresh = Freshness.load(Lake(config.lake)).delivered_at
        delivered = {(cluster, source): at for cluster, sources in fresh.items() for source, at in sources.items()}
    configured, rows = {(source.cluster, source.name): source for source in config.sources}, []
    for key in sorted({*problems, *delivered, *configured}):
        health, source = problems.get(key, {}), configured.get(key)
        at = delivered.get(key) or health.get("data_at")
        polled = source and (source.command or source.url or source.prometheus)
        is_late = at and source and polled and now - at > 4 * source.interval + source.timeout + config.flush
        is_silent = at and (health.get("silent_at") or 0) > at  # a file that gets polls has stopped growing
        # A source that the config no longer has is not expected to go on.
        is_live = bool(source or (health.get("beat_at") and not configured))
        is_unheard = (
            is_live and health.get("beat_at") and now - max(health["beat_at"], at or 0) > UNHEARD + config.flush
        )
        is_stale = is_late or is_silent or is_unheard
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
                "is_live": is_live,
            }
        )
    return rows
