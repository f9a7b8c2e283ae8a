"""The topics, read by clients and Avro libraries that jobtide does not use."""

import asyncio
import base64
import json
import re
import time

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from jobtide.config.kafka import Kafka
from jobtide.consumer import JobtideError, subscribe
from jobtide.kafka.publishing import register_schemas
from jobtide.model.schemas import FAMILIES
from scripts import kafka as brokers
from tests.support.faults import node_poll
from tests.support.kit import EXAMPLES, ROOT, jobtide, unavailable, wait_for
from tests.support.receivers import fetch

SOURCES = (
    f'[[source]]\nname = "all"\ntail = "{EXAMPLES}/[sw]*/*"\ntz = "UTC"\n[[source]]\nname = "now"\ntail = "now.txt"\n'
)


def publish(site, kafka):
    now = int(time.time())
    site.configure(SOURCES, kafka).write("now.txt", node_poll(now, n1=("DOWN", "fan", now)))
    site.run_until_idle()


def messages(bootstrap, prefix):
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": prefix, "enable.partition.eof": True})
    places = [TopicPartition(f"{prefix}.events.{family}", n, OFFSET_BEGINNING) for family in FAMILIES for n in (0, 1)]
    consumer.assign(places)
    found, unread = [], len(places)
    while unread:
        message = consumer.poll(60)
        assert message.error() is None or message.error().code() == KafkaError._PARTITION_EOF
        unread -= bool(message.error())
        found += [message] * (not message.error())
    consumer.close()
    return found


def assert_those_of_the_lake(site, found, events):
    told = {(e["event_id"], e["summary"], f"{e['occurred_at']:%Y-%m-%dT%H:%M:%SZ}") for e in events}
    assert told == set(site.values("SELECT event_id, summary, occurred_at FROM events"))
    assert {"alert.fired", "job.seen", "worker.left"} <= {event["type"] for event in events}
    assert [message.key().decode() for message in found] == [event["entity"] for event in events]
    revisions = {}
    for message, event in zip(found, events, strict=True):
        revisions.setdefault((message.topic(), event["entity"]), []).append(
            (message.partition(), event.get("revision"))
        )
    assert all(len({place for place, _ in each}) == 1 and each == sorted(each) for each in revisions.values())


def test_apache_avro_reads_the_default_format(site, kafka, bootstrap, prefix, monkeypatch):
    publish(site, kafka)
    monkeypatch.chdir(ROOT)
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "consumers.md").read_text(), re.DOTALL)[-1], manual := {})
    found = messages(bootstrap, prefix)
    events = [manual["decode"](each.value()) for each in found]
    assert_those_of_the_lake(site, found, events)


@pytest.mark.long
def test_confluents_deserializer_reads_through_a_real_registry(site, kafka, bootstrap, prefix):
    port = brokers.free_port()
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    kafka += f'schema_registry = "{url}"\n'
    assert "cannot use the schema registry" in jobtide("check", "--config", site.configure("", kafka).config).out
    try:
        site.processes.append(registry := brokers.start_registry(site.folder, port))
    except brokers.Unavailable as error:
        unavailable(str(error))
    wait_for(lambda: fetch(f"{url}/subjects") is not None, 120)
    publish(site, kafka)
    client, found = SchemaRegistryClient({"url": url}), messages(bootstrap, prefix)
    read = AvroDeserializer(client)
    events = [read(each.value(), SerializationContext(each.topic(), MessageField.VALUE)) for each in found]
    assert_those_of_the_lake(site, found, events)
    assert (
        json.loads(client.get_latest_version(f"{prefix}.events.job-value").schema.schema_str) == FAMILIES["job"].schema
    )
    registry.kill()
    assert sorted(event.event_id for event in subscribe(config=site.config, follow=False)) == site.ids()


def test_credentials_are_sent_and_a_wrong_server_is_named(webhook, tmp_path):
    (tmp_path / "auth").write_text("ana:hunter2\n")
    settings = Kafka(schema_registry=f"http://{webhook.address}", schema_registry_auth_file=tmp_path / "auth")
    with pytest.raises(JobtideError, match="does not answer as a schema registry"):
        asyncio.run(register_schemas(settings.broker()))
    assert base64.b64decode(webhook.headers[0]["Authorization"].removeprefix("Basic ")) == b"ana:hunter2"


@pytest.mark.parametrize("url", ["registry:8081", "https://ana:hunter2@registry"])
def test_a_bad_address_is_refused(site, url):
    result = jobtide("check", "--config", site.configure(f'[kafka]\nschema_registry = "{url}"').config)
    assert result.status == 2 and "schema_registry" in result.err and "hunter2" not in result.err
