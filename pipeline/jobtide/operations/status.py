"""`jobtide status`: each source's freshness, lag and rejects."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.lake import manifest
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.service.source_health import problems_by_source, source_health
from jobtide.wording import counted
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.spool import Spool

COLUMNS = ["cluster", "source", "state", "last_data_at", "age_seconds", "lag", "rejects", "gaps", "last_problem"]
log = logging.getLogger("jobtide")


def status(config: Config) -> list[dict[str, Any]]:
    lake = Lake(config.lake)
    for problem in losses(lake):
        log.warning("%s", problem)
    found = source_health(config, problems_by_source(Reader(lake).fetch), time.time())
    rows = {(row["cluster"], row["source"]): row for row in found}
    lag = _spooled(lake, config)
    if config.source:
        _note_liveness(lake, config, has_landed=any(row["last_data_at"] for row in rows.values()))
    if config.kafka:
        try:
            behind = asyncio.run(_kafka_lag(config.kafka, {cluster for cluster, _ in rows}))
            lag += Counter({key: behind[key[0]] for key in rows})
        except JobtideError as error:
            log.warning("%s; lag counts the spool only", error)
    return [{name: (row | {"lag": lag[key]})[name] for name in COLUMNS} for key, row in rows.items()]


def losses(lake: Lake) -> Iterator[str]:
    """Yields the losses that can be detected without reading any data file."""
    yield from filter(None, (manifest.warning(lake), manifest.sample_warning(lake)))
    if os.access(lake.raw, os.X_OK) and (names := manifest.lacking(lake, [lake.raw.name])):
        yield f"the raw archive has lost {counted(len(names), 'file')}: `jobtide verify` names them"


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
