"""Kafka connection settings, and the clients that are built from them."""

import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from jobtide_connectors.capture import MIB
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.secret import Secret
from jobtide_connectors.wire import Message


@dataclass(frozen=True)
class Registry:
    """A schema registry with Confluent's API."""

    url: str
    auth: Secret  # user:password
    ids: dict[str, int] = field(default_factory=dict)  # the schema id of each topic, once registered


@dataclass(frozen=True)
class Broker:
    bootstrap: str
    prefix: str
    tls: ssl.SSLContext | None = None
    mechanism: str | None = None
    username: str | None = None
    password: Secret = Secret()  # noqa: RUF009 - immutable
    registry: Registry | None = None
    login: dict[str, Any] = field(default_factory=dict)  # the clients' options for a login with no password

    @property
    def raw_topic(self) -> str:
        return f"{self.prefix}.raw"

    def producer(self) -> AIOKafkaProducer:
        # Idempotence keeps the messages of a partition in order when sends are retried.
        return AIOKafkaProducer(**self._options(), enable_idempotence=True, max_batch_size=256 << 10)

    def consumer(self, group: str | None = None, fetch: int = MIB) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            **self._options(),
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            max_partition_fetch_bytes=fetch,
            fetch_max_wait_ms=100,  # every other request on the connection waits behind an idle fetch
        )

    def admin(self) -> AIOKafkaAdminClient:
        return AIOKafkaAdminClient(**self._options())

    async def partitions(self, *topics: str) -> list[TopicPartition]:
        async with started(self.admin()) as admin:
            # If a missing topic is requested by name, the broker may create it with its own defaults.
            if missing := set(topics) - set(await admin.list_topics()):
                raise JobtideError(f"the topic {min(missing)} does not exist, or this user may not see it")
            found = await admin.describe_topics(list(topics))
        return [TopicPartition(topic["topic"], part["partition"]) for topic in found for part in topic["partitions"]]

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"bootstrap_servers": self.bootstrap.split(","), "client_id": "jobtide"}
        options |= {"ssl_context": self.tls, "security_protocol": "SSL" if self.tls else "PLAINTEXT"}
        if self.mechanism:
            options["security_protocol"] = f"SASL_{options['security_protocol']}"
            options["sasl_mechanism"] = self.mechanism
            options |= self.login or {"sasl_plain_username": self.username, "sasl_plain_password": self.password.read()}
        return options


@asynccontextmanager
async def started(client: Any) -> AsyncIterator[Any]:
    """Starts and closes a client. Unlike the client's own context manager, it also closes one that failed to start."""
    try:
        await client.start()
        yield client
    finally:
        await (client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop())


def message_of(headers: Iterable[tuple[str, bytes | None]], value: bytes | None, seconds: float) -> Message:
    """Converts a Kafka record to a raw message. `received_at` dates messages that have no time of their own."""
    texts = {name: (text or b"").decode(errors="replace") for name, text in headers}
    return Message(texts | {"received_at": str(round(seconds * 1000) // 1000)}, value or b"")
