"""GPU samples on Kafka. They have their own topic and their own consumer, so a backlog of them holds up no event."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaProducer

from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.gpus.samples import SampleWriter
from jobtide.kafka import codec, topics
from jobtide.kafka.publishing import register_schema
from jobtide.lake.layout import Lake
from jobtide.model import samples
from jobtide.model.samples import GpuSeries
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Timer, to_completion
from jobtide_connectors import bookmarks
from jobtide_connectors.bookmarks import Bookmark
from jobtide_connectors.broker import Broker, started

IN_MESSAGE = 10_000  # samples, which fit in a broker's default limit of 1 MB
IMPORT = "jobtide.import"  # the header that names the `ingest` of the samples
log = logging.getLogger("jobtide")


async def send_samples(
    producer: AIOKafkaProducer, broker: Broker, found: Iterable[tuple[str, GpuSeries]], import_id: str | None = None
) -> list[asyncio.Future[object]]:
    """Takes each series with its cluster, and returns the deliveries to await."""
    topic, deliveries = topics.sample_topic(broker), []
    for cluster, series in found:
        schema_id = await register_schema(broker, topic, samples.schema()) if broker.registry else None
        for part in series.parts(IN_MESSAGE):
            value, headers = codec.encode_samples(cluster, part), list[tuple[str, bytes]]()
            if schema_id is not None:
                value, headers = codec.for_registry(value, schema_id)
            if import_id:
                headers.append((IMPORT, import_id.encode()))
            deliveries.append(await producer.send(topic, value, f"{cluster}/{series.node}".encode(), headers=headers))
            await asyncio.sleep(0)  # encoding is slow, and other roles share this loop
    return deliveries


async def publish_samples(kafka: Kafka, found: list[tuple[str, GpuSeries]], import_id: str | None) -> None:
    broker = kafka.broker()
    async with topics.reaching(broker), asyncio.timeout(300):
        await topics.create_topics(broker, kafka)
        async with started(broker.producer()) as producer:
            await asyncio.gather(*await send_samples(producer, broker, found, import_id))


async def sink_samples(config: Config, broker: Broker, counters: Counters, shutdown: Shutdown) -> None:
    """The lake drops samples that it has, so the offsets need not be stored in one step with them."""
    lake, topic = Lake(config.lake), topics.sample_topic(broker)
    async with started(broker.admin()) as admin:
        if topic not in await admin.list_topics():
            return log.warning("this user may not see the topic %s, so no GPU samples are stored", topic)
    partitions, path = await broker.partitions(topic), lake.state / "sample_offsets.json"
    saved = bookmarks.unpack(None, partitions)
    with suppress(FileNotFoundError, ValueError):
        saved = bookmarks.unpack(path.read_bytes(), partitions)
    async with started(broker.consumer()) as consumer:
        cursor, writer = await bookmarks.resume(consumer, saved), SampleWriter(lake)
        flush, measuring, done = Timer(config.flush), Timer(5), False
        while not done:
            stopping = bool(shutdown)
            batches = await consumer.getmany(timeout_ms=100, max_records=200)
            for partition, records in batches.items():
                if (lost := records[0].offset - cursor[partition].offset) > 0:
                    log.warning("Kafka removed %d messages of GPU samples before they reached this lake", lost)
                await to_completion(_add, records, writer, counters)
                cursor[partition] = Bookmark.after(records[-1])
            if (stopping and not batches) or measuring.is_due():
                with suppress(TimeoutError):  # samples that were read must be stored even while the broker is down
                    backlog = await asyncio.wait_for(topics.backlog(consumer, bookmarks.offsets(cursor)), 5)
                    counters.lag["samples"] = sum(backlog.values())
                    done = stopping and not counters.lag["samples"]
            done |= shutdown.is_overdue
            if (done or flush.is_due()) and cursor != saved:
                landed = await to_completion(writer.flush)
                counters.samples += landed
                await to_completion(lake.replace, path, bookmarks.pack(saved := dict(cursor)))
    return None


def _add(records: list[Any], writer: SampleWriter, counters: Counters) -> None:
    for record in records:
        try:
            import_id = (dict(record.headers).get(IMPORT) or b"").decode() or None
            writer.add(*codec.decode_samples(record.value or b"", record.headers), import_id)
        except ValueError as error:
            counters.notice(f"{record.topic}: skipped a message that holds no GPU samples ({error})")
