"""Publishes events in Avro's single-object encoding, or in Confluent's format if there is a schema registry."""

import asyncio
import base64
import json
from typing import Any

import aiohttp
from aiokafka import AIOKafkaProducer

from jobtide.kafka import codec
from jobtide.kafka.topics import RegistryAway, event_topic
from jobtide.model.events import Event, family_of
from jobtide.model.schemas import FAMILIES, Schema
from jobtide_connectors.broker import Broker
from jobtide_connectors.errors import JobtideError


async def send_event(producer: AIOKafkaProducer, broker: Broker, event: Event, value: bytes) -> asyncio.Future[object]:
    """Returns the delivery to await. The key keeps one entity's events in order."""
    topic, key, headers = event_topic(broker, family_of(event)), event["entity"].encode(), None
    if broker.registry:
        value, headers = codec.for_registry(value, broker.registry.ids[topic])
    delivery: asyncio.Future[object] = await producer.send(topic, value, key, headers=headers)
    return delivery


async def register_schemas(broker: Broker) -> None:
    for name, family in FAMILIES.items() if broker.registry else ():
        await register_schema(broker, event_topic(broker, name), family.schema)


async def register_schema(broker: Broker, topic: str, schema: Schema) -> int:
    """Registers it under the subject that Confluent's readers expect. A known schema keeps its id."""
    assert broker.registry
    if topic not in broker.registry.ids:
        reply = await ask_registry(broker, f"subjects/{topic}-value/versions", {"schema": json.dumps(schema)})
        if not (isinstance(reply, dict) and isinstance(reply.get("id"), int) and 0 <= reply["id"] < 1 << 31):
            raise JobtideError(f"{broker.registry.url} does not answer as a schema registry does")
        broker.registry.ids[topic] = reply["id"]
    return broker.registry.ids[topic]


async def ask_registry(broker: Broker, path: str, body: object = None) -> Any:
    assert broker.registry
    url, auth = f"{broker.registry.url}/{path}", broker.registry.auth
    headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    if auth:
        headers["Authorization"] = f"Basic {base64.b64encode(auth.read().encode()).decode()}"
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(15), headers=headers) as session,
            session.request("POST" if body else "GET", url, json=body, allow_redirects=False) as reply,
        ):
            if reply.status >= 300:
                detail = " ".join((await reply.content.read(300)).decode(errors="replace").split())
                kind = RegistryAway if reply.status >= 500 or reply.status in (408, 429) else JobtideError
                raise kind(f"the schema registry answers {reply.status} at {url}: {detail}")
            return await reply.json(content_type=None)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise RegistryAway(f"cannot use the schema registry at {url}: {str(error) or 'no answer'}") from error
    except ValueError:
        raise JobtideError(f"{broker.registry.url} does not answer as a schema registry does") from None
