"""The sink role on Kafka: writes the event topics to Parquet, and the raw topic to the archive."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition

from jobtide.changes.context import Context
from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.kafka import codec, topics
from jobtide.lake.writer import LakeWriter
from jobtide.model.events import Event
from jobtide.service.counters import Counters
from jobtide.service.housekeeping import Housekeeping
from jobtide.service.lifecycle import Shutdown, Timer, Watchdog, to_completion
from jobtide_connectors import bookmarks
from jobtide_connectors.bookmarks import Bookmark, Bookmarks
from jobtide_connectors.broker import Broker, message_of, started
from jobtide_connectors.capture import MIB

FETCH = 8 * MIB  # per partition. While the sink works off a backlog, each fetch may wait for idle partitions.


async def sink(
    config: Config, kafka: Kafka, broker: Broker, writer: LakeWriter, counters: Counters, shutdown: Shutdown
) -> None:
    """Offsets are committed with the files, in the lake's ledger. The group's offsets are only for monitoring."""
    name = await topics.offsets_name(broker)
    partitions = await broker.partitions(*topics.sink_topics(broker))
    saved = writer.saved(name)
    async with started(broker.consumer(topics.group(broker, "sink"), FETCH)) as consumer:
        cursor = await bookmarks.resume(consumer, bookmarks.unpack(saved, partitions))
        flush, upkeep, measuring = Timer(config.flush), Housekeeping(config), Timer(1)
        watchdog, committed, done = Watchdog("sink", kafka.stall_after), dict(cursor), False
        while not done:
            stopping = bool(shutdown)
            batches = await consumer.getmany(timeout_ms=100, max_records=5000)
            await to_completion(_land, batches, cursor, broker, writer, counters)
            if (stopping and not batches) or measuring.is_due():
                with suppress(TimeoutError):  # events that were read must be stored even while the broker is down
                    offsets = bookmarks.offsets(cursor)
                    counters.lag["sink"] = sum((await asyncio.wait_for(topics.backlog(consumer, offsets), 5)).values())
                    watchdog.check(counters.lag["sink"], tuple(offsets.values()))
                    done = stopping and not counters.lag["sink"]
            done |= shutdown.is_overdue
            if (done or flush.is_due()) and cursor != committed:
                await to_completion(writer.commit, **{name: bookmarks.pack(cursor, saved)})
                committed = dict(cursor)
                with suppress(*topics.BROKER_ERRORS):
                    await asyncio.wait_for(consumer.commit(bookmarks.offsets(cursor)), 2)
            upkeep.keep_up()
    await upkeep.close(shutdown)


def _land(
    batches: dict[TopicPartition, list[Any]], cursor: Bookmarks, broker: Broker, writer: LakeWriter, counters: Counters
) -> None:
    events: list[Event] = []
    problems: list[Event] = []
    for tp, records in batches.items():
        if (lost := records[0].offset - cursor[tp].offset) > 0:
            problems += _problem("gap", records[0], f"Kafka removed {lost} messages before they reached this lake")
        for record in records:
            if tp.topic == broker.raw_topic:
                writer.add_raw(message_of(record.headers, record.value, record.timestamp / 1000))
                continue
            try:
                events.append(codec.decode(record.value or b"", record.headers))
            except ValueError as error:
                problems += _problem("rejected", record, f"skipped a message that is not an event ({error})")
        cursor[tp] = Bookmark.after(records[-1])
    counters.count(problems)
    counters.landed += len(writer.add_events(events + problems))


def _problem(kind: str, record: Any, reason: str) -> list[Event]:
    at, where = record.timestamp / 1000, f"{record.topic}/{record.partition}"
    context = Context("default", "sink", None, at, at)
    columns = {"reason": reason, "file": where, "line": record.offset}
    context.emit(f"source.{kind}", (kind, where, record.offset), "default/sink", at, f"{where}: {reason}", columns)
    return context.events
