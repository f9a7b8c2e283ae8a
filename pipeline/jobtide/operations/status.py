"""`jobtide status`: each source's freshness, lag and rejects."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.lake import manifest
from jobtide.lake.freshness import Freshness
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.wording import counted
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.spool import Spool

COLUMNS = ["cluster", "source", "state", "last_data_at", "age_seconds", "lag", "rejects", "gaps", "last_problem"]
_PROBLEMS = """
SELECT
    cluster, source,
    count(*) FILTER (type = 'source.rejected') AS rejects,
    count(*) FILTER (type = 'source.gap') AS gaps,
    arg_max(type, observed_at) FILTER (type IN ('source.failed', 'source.recovered')) = 'source.failed' AS failing,
    arg_max(reason, observed_at) FILTER (type = 'source.failed') AS last_failure,
    arg_max(reason, observed_at) FILTER (type NOT IN ('source.recovered', 'source.heartbeat')) AS last_problem
FROM source_events
GROUP BY ALL
"""
log = logging.getLogger("jobtide")


def status(config: Config) -> list[dict[str, Any]]:
    lake, now = Lake(config.lake), time.time()
    for problem in losses(lake):
        log.warning("%s", problem)
    problems = problems_by_source(lake)
    fresh = Freshness.load(lake).delivered_at
    delivered = {(cluster, source): at for cluster, sources in fresh.items() for source, at in sources.items()}
    configured = {(source.cluster, source.name): source for source in config.sources}
    keys = sorted({*problems, *delivered, *configured})
    lag = _spooled(lake, config)
    if configured:
        _note_liveness(lake, config, has_landed=bool(delivered))
    if config.kafka:
        try:
            behind = asyncio.run(_kafka_lag(config.kafka, {cluster for cluster, _ in keys}))
            lag += Counter({key: behind[key[0]] for key in keys})
        except JobtideError as error:
            log.warning("%s; lag counts the spool only", error)
    rows = []
    for key in keys:
        at, health, source = delivered.get(key), problems.get(key, {}), configured.get(key)
        polled = source and (source.command or source.url or source.prometheus)
        stale = at and source and polled and now - at > 4 * source.interval + source.timeout + config.flush
        state = "failing" if health.get("failing") else "no data" if at is None else "stale" if stale else "ok"
        freshness = (datetime.fromtimestamp(at, UTC), round(now - at)) if at else (None, None)
        counts = (lag[key], health.get("rejects", 0), health.get("gaps", 0), health.get("last_problem"))
        rows.append(dict(zip(COLUMNS, (*key, state, *freshness, *counts), strict=True)))
    return rows


def losses(lake: Lake) -> Iterator[str]:
    """Yields the losses that can be detected without reading any data file."""
    yield from filter(None, (manifest.warning(lake), manifest.sample_warning(lake)))
    if os.access(lake.raw, os.X_OK) and (names := manifest.lacking(lake, [lake.raw.name])):
        yield f"the raw archive has lost {counted(len(names), 'file')}: `jobtide verify` names them"


def problems_by_source(lake: Lake) -> dict[tuple[str, str], dict[str, Any]]:
    return {(row["cluster"], row["source"]): row for row in Reader(lake).query(_PROBLEMS).rows}


def _note_liveness(lake: Lake, config: Config, *, has_landed: bool) -> None:
    if not (lake.state.exists() and any(map(lake.is_locked, ("connector", "writer")))):
        log.warning("no jobtide is running on the lake %s", lake.root)
    elif not has_landed:
        log.warning("jobtide is running, and data shows here after the sink's first flush, within %g s", config.flush)


def _spooled(lake: Lake, config: Config) -> Counter[tuple[str, str]]:
    waiting, row = Counter[tuple[str, str]](), 0
    spool = Spool(lake.spool, config.spool_size) if lake.spool.exists() else None
    while spool and (batch := spool.peek(row)):
        waiting.update((message.cluster, message.headers.get("source", "")) for _, message in batch)
        row = batch[-1][0]
    return waiting


async def _kafka_lag(kafka: Kafka, clusters: set[str]) -> dict[str, int]:
    """Counts the raw messages on each cluster's partition that the slower of processor and sink has not committed."""
    from aiokafka.partitioner import DefaultPartitioner

    from jobtide.kafka import topics
    from jobtide_connectors.broker import started

    broker = kafka.broker()
    async with topics.reaching(broker), started(broker.admin()) as admin, started(broker.consumer()) as consumer:
        if broker.raw_topic not in await admin.list_topics():
            return dict.fromkeys(clusters, 0)
        raw = sorted(await broker.partitions(broker.raw_topic))
        done = [await topics.committed(admin, topics.group(broker, role), raw) for role in ("process", "sink")]
        backlog = await topics.backlog(consumer, {tp: min(offsets[tp] for offsets in done) for tp in raw})
    return {cluster: backlog[DefaultPartitioner()(cluster.encode(), raw, raw)] for cluster in clusters}
