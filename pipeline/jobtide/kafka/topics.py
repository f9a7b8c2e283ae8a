"""jobtide's topics and consumer groups."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    InvalidConfigurationError,
    KafkaError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from jobtide.config.kafka import Kafka
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.broker import Broker, started
from jobtide_connectors.errors import JobtideError

Offsets = dict[TopicPartition, int]
STATE_TABLE = "state"
_REFUSALS = (InvalidConfigurationError, PolicyViolationError)
BROKER_ERRORS: tuple[type[Exception], ...] = (KafkaError, ConnectionError, TimeoutError)
with suppress(ImportError):  # the clients let Kerberos's errors through, as when its server is down
    from gssapi.raw.misc import GSSError

    BROKER_ERRORS += (GSSError,)
_COMPACTED = {"cleanup.policy": "compact"}
# Superseded checkpoints are large, and a starting worker reads all that are not yet compacted away.
_COMPACTED_SOON = {"segment.bytes": str(64 << 20), "min.cleanable.dirty.ratio": "0.1"}


class RegistryAway(ConnectionError):
    """The schema registry is unavailable. This is retried in the same way as a broker outage."""


def event_topic(broker: Broker, family: str) -> str:
    return f"{broker.prefix}.events.{family}"


def sample_topic(broker: Broker) -> str:
    return f"{broker.prefix}.samples.gpu"


def log_topic(broker: Broker) -> str:
    return f"{broker.prefix}.logs"


def group(broker: Broker, role: str) -> str:
    return f"{broker.prefix}-{role}"


def state_topic(broker: Broker) -> str:
    """Faust's name for the table's changelog."""
    return f"{group(broker, 'process')}-{STATE_TABLE}-changelog"


def shelf_topic(broker: Broker) -> str:
    return f"{group(broker, 'process')}-shelf-changelog"


def row_topic(broker: Broker) -> str:
    """It takes the rows of `jobs` from the workers to the sink."""
    return f"{broker.prefix}.rows"


def sink_topics(broker: Broker) -> list[str]:
    return [broker.raw_topic, row_topic(broker), *(event_topic(broker, family) for family in FAMILIES)]


async def create_topics(broker: Broker, kafka: Kafka) -> None:
    """Creates the missing topics that this user is allowed to create. Under ACLs, other roles' topics look missing."""
    changelogs = state_topic(broker), shelf_topic(broker)
    names = [*sink_topics(broker), sample_topic(broker), log_topic(broker), *changelogs]
    async with started(broker.admin()) as admin:
        existing = set(await admin.list_topics())
        count = len(await broker.partitions(broker.raw_topic)) if broker.raw_topic in existing else kafka.partitions
        replication = kafka.replication or min(len((await admin.describe_cluster())["brokers"]), 3)

        async def create(wanted: list[str], settings: dict[str, str]) -> dict[str, list[Any]]:
            """Returns the error code and the broker's words for each topic."""
            new = [
                NewTopic(name, count, replication, topic_configs=settings if name in changelogs else {})
                for name in wanted
            ]
            return {name: rest for name, *rest in (await admin.create_topics(new)).topic_errors} if new else {}

        outcomes = await create([name for name in names if name not in existing], _COMPACTED | _COMPACTED_SOON)
        # A managed service may forbid the tuning.
        refused = [name for name, (code, *_) in outcomes.items() if for_code(code) in _REFUSALS]
        for name, (code, *detail) in (outcomes | await create(refused, _COMPACTED)).items():
            if for_code(code) is TopicAuthorizationFailedError:
                names.remove(name)
            elif code and for_code(code) is not TopicAlreadyExistsError:
                raise JobtideError(f"cannot create the topic {name}: {for_code(code).__name__} {detail[0] or ''}")
        async with asyncio.timeout(30):
            while not set(names) <= set(await admin.list_topics()):
                await asyncio.sleep(0.1)
    paired = [name for name in (*changelogs, broker.raw_topic) if name in names]
    if len({len(await broker.partitions(name)) for name in paired}) > 1:
        raise JobtideError(f"{' and '.join(paired)} must have the same number of partitions: recreate the newer ones")


async def offsets_name(broker: Broker) -> str:
    """Returns the name under which a role stores its offsets. It includes the Kafka cluster id that they apply to."""
    async with started(broker.admin()) as admin:
        return f"offsets/{(await admin.describe_cluster())['cluster_id']}"


async def backlog(consumer: AIOKafkaConsumer, done: Offsets, ends: Offsets | None = None) -> Offsets:
    """How many messages each partition holds past `done`."""
    starts, ends = await consumer.beginning_offsets(list(done)), ends or await consumer.end_offsets(list(done))
    return {partition: max(ends[partition] - max(offset, starts[partition]), 0) for partition, offset in done.items()}


async def committed(admin: AIOKafkaAdminClient, name: str, partitions: list[TopicPartition]) -> Offsets:
    offsets = await admin.list_consumer_group_offsets(name)
    return {partition: max(offsets[partition].offset, 0) if partition in offsets else 0 for partition in partitions}


def describe(broker: Broker, error: BaseException) -> str:
    if isinstance(error, RegistryAway):
        return str(error)
    return f"cannot use Kafka at {broker.bootstrap}: {str(error) or type(error).__name__}"


@asynccontextmanager
async def reaching(broker: Broker) -> AsyncIterator[None]:
    try:
        yield
    except BROKER_ERRORS as error:
        raise JobtideError(describe(broker, error)) from error
