"""GPU samples on Kafka. They have their own topic."""

import asyncio
from collections.abc import Iterable

from aiokafka import AIOKafkaProducer

from jobtide.config.kafka import Kafka
from jobtide.kafka import codec, topics
from jobtide.kafka.publishing import register_schema
from jobtide.model import samples
from jobtide.model.samples import GpuSeries
from jobtide_connectors.broker import Broker, started

IN_MESSAGE = 10_000  # samples, which fit in a broker's default limit of 1 MB
IMPORT = "jobtide.import"  # the header that names the `ingest` of the samples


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
