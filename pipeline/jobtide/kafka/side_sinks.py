"""Stores GPU samples and log lines. Each has its own topic and its own consumer, so a backlog holds up no event.

The lake drops those that it has, so the offsets need not be stored in one step with them.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from jobtide.config.settings import Config
from jobtide.gpus.samples import SampleWriter
from jobtide.kafka import codec, topics
from jobtide.kafka.samples import IMPORT
from jobtide.lake.layout import Lake
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Timer, to_completion
from jobtide.service.log_messages import Landing
from jobtide_connectors import bookmarks
from jobtide_connectors.bookmarks import Bookmark
from jobtide_connectors.broker import Broker, message_of, started
from jobtide_connectors.errors import JobtideError

log = logging.getLogger("jobtide")


class Side(NamedTuple):
    name: str
    what: str
    topic: str
    add: Callable[[Any], None]  # takes a record
    flush: Callable[[], None]


async def sink_samples(config: Config, broker: Broker, counters: Counters, shutdown: Shutdown) -> None:
    writer = SampleWriter(Lake(config.lake))

    def add(record: Any) -> None:
        try:
            import_id = (dict(record.headers).get(IMPORT) or b"").decode() or None
            writer.add(*codec.decode_samples(record.value or b"", record.headers), import_id)
        except ValueError as error:
            counters.notice(f"{record.topic}: skipped a message that holds no GPU samples ({error})")

    def flush() -> None:
        landed = writer.flush()
        counters.samples += landed

    await _sink(
        Side("sample", "GPU samples", topics.sample_topic(broker), add, flush), config, broker, counters, shutdown
    )


async def sink_lines(config: Config, broker: Broker, counters: Counters, shutdown: Shutdown) -> None:
    landing = Landing(config, counters)

    def add(record: Any) -> None:
        landing.add(message_of(record.headers, record.value, record.timestamp / 1000))

    try:
        await _sink(
            Side("log", "log lines", topics.log_topic(broker), add, landing.flush), config, broker, counters, shutdown
        )
    except JobtideError as error:
        if config.has_key:
            raise
        log.warning("log lines wait in their topic, because the sink needs the pseudonym key to store them: %s", error)


async def _sink(side: Side, config: Config, broker: Broker, counters: Counters, shutdown: Shutdown) -> None:
    lake, role = Lake(config.lake), f"{side.name}s"
    async with started(broker.admin()) as admin:
        if side.topic not in await admin.list_topics():
            return log.warning("this user may not see the topic %s, so no %s are stored", side.topic, side.what)
    partitions, path = await broker.partitions(side.topic), lake.state / f"{side.name}_offsets.json"
    saved = bookmarks.unpack(None, partitions)
    with suppress(FileNotFoundError, ValueError):
        saved = bookmarks.unpack(path.read_bytes(), partitions)
    async with started(broker.consumer()) as consumer:
        cursor = await bookmarks.resume(consumer, saved)
        flush, measuring, done = Timer(config.flush), Timer(5), False
        while not done:
            stopping = bool(shutdown)
            batches = await consumer.getmany(timeout_ms=100, max_records=200)
            for partition, records in batches.items():
                if (lost := records[0].offset - cursor[partition].offset) > 0:
                    log.warning("Kafka removed %d messages of %s before they reached this lake", lost, side.what)
                await to_completion(list, map(side.add, records))
                cursor[partition] = Bookmark.after(records[-1])
            if (stopping and not batches) or measuring.is_due():
                with suppress(TimeoutError):  # what was read must be stored even while the broker is down
                    backlog = await asyncio.wait_for(topics.backlog(consumer, bookmarks.offsets(cursor)), 5)
                    counters.lag[role] = sum(backlog.values())
                    done = stopping and not counters.lag[role]
            done |= shutdown.is_overdue
            if (done or flush.is_due()) and cursor != saved:
                await to_completion(side.flush)
                await to_completion(lake.replace, path, bookmarks.pack(saved := dict(cursor)))
    return None
