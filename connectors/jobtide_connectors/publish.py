"""Publishes raw messages to Kafka, in order."""

import asyncio
from collections.abc import Iterable

from aiokafka import AIOKafkaProducer

from jobtide_connectors.wire import Message


async def publish(producer: AIOKafkaProducer, topic: str, messages: Iterable[Message]) -> None:
    """Returns once the broker has acknowledged every chunk. The cluster is the key, so its messages stay in order."""
    deliveries = [
        await producer.send(
            topic,
            key=message.cluster.encode(),
            value=chunk.value,
            headers=[(name, value.encode()) for name, value in chunk.headers.items()],
        )
        for message in messages
        for chunk in message.chunks()
    ]
    await asyncio.gather(*deliveries)
