"""Forwards the spool to Kafka, and keeps the Kafka roles running through a broker outage."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from jobtide.config.kafka import Kafka
from jobtide.kafka import topics
from jobtide.service.lifecycle import Shutdown
from jobtide_connectors.broker import Broker, started
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.publish import publish
from jobtide_connectors.spool import Spool

MAX_TRIES = 15  # tries, a second apart, after which --until-idle gives up on the broker
log = logging.getLogger("jobtide")


async def retry_on_broker_error(
    role: Callable[[], Awaitable[None]], broker: Broker, kafka: Kafka, shutdown: Shutdown, until_idle: bool
) -> None:
    """Runs the role, and restarts it from its last durable state after each broker error."""
    now, warned, failures = asyncio.get_running_loop().time, False, 0
    while True:
        began = now()
        try:
            await topics.create_topics(broker, kafka)
            return await role()
        except topics.BROKER_ERRORS as error:
            if shutdown.deadline:
                return None  # nothing is lost: the data stays in the spool or on the topics
            warned, failures = (warned, failures + 1) if now() - began < 120 else (False, 1)
            if until_idle and failures > MAX_TRIES:
                raise JobtideError(topics.describe(broker, error)) from error
            # New topics and new brokers are not ready at the first try.
            if failures > 2 and not warned:
                warned = True
                log.warning("%s; trying again", topics.describe(broker, error))
            await asyncio.sleep(1)


async def forward(spool: Spool, broker: Broker, topic: str, shutdown: Shutdown) -> None:
    """Copies messages from the spool to the topic. A message leaves the spool once the broker has it."""
    async with started(broker.producer()) as producer:
        while not shutdown.is_overdue:
            stopping = bool(shutdown)
            if batch := await asyncio.to_thread(spool.peek_within, 0.05):
                await publish(producer, topic, [message for _, message in batch])
                await asyncio.to_thread(spool.release, batch[-1][0])
            elif stopping:
                return
