"""What a broker's administrators and other clients do to topics."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewPartitions, NewTopic
from confluent_kafka import admin as confluent

from jobtide.config.settings import load_config
from jobtide.consumer import subscribe
from jobtide.kafka import topics
from jobtide_connectors import relay
from jobtide_connectors.capture import Capture
from jobtide_connectors.spool import Spool
from jobtide_connectors.wire import unpack
from scripts.kafka import free_port
from tests.support.kafka import TAIL, using
from tests.support.kit import wait_for
from tests.support.simulation import T0, Attempt, sacct


def add_jobs(site, ids):
    for job_id in ids:
        site.write(f"spool/{job_id}.txt", sacct([Attempt(job_id, T0, T0 + 1, T0 + 2)]))


def job_ids(site):
    return [int(job_id) for (job_id,) in site.values("SELECT job_id FROM jobs ORDER BY job_id::INT")]


def delete(broker, *names):
    using(broker.admin, lambda admin: admin.delete_topics(list(names)))
    wait_for(lambda: not set(names) & set(using(broker.admin, lambda admin: admin.list_topics())))


def test_topics_that_are_made_again_and_outgrow_the_old_ones(site, kafka, broker):
    add_jobs(site.configure(TAIL, kafka), range(1, 4))
    site.run_until_idle()
    delete(broker, broker.raw_topic, f"{broker.prefix}.events.job")
    add_jobs(site, range(4, 30))
    site.run_until_idle("--role", "connect", "--role", "process")
    site.run_until_idle("--role", "sink")
    assert job_ids(site) == list(range(1, 30))


def test_a_broker_that_refuses_the_tuning_still_gets_compacted_changelogs(site, kafka, broker, monkeypatch):
    monkeypatch.setitem(topics._COMPACTED_SOON, "segment.bytes", "-1")
    asyncio.run(topics.create_topics(broker, load_config(site.configure(kafka).config).kafka))
    resource = confluent.ConfigResource("topic", topics.state_topic(broker))
    client = confluent.AdminClient({"bootstrap.servers": broker.bootstrap})
    assert client.describe_configs([resource])[resource].result()["cleanup.policy"].value == "compact"


def test_a_raw_topic_that_is_made_again_under_a_worker(site, kafka, broker):
    """By the broker, with one partition, as soon as a client asks for it."""
    add_jobs(site.configure(f'flush = "1s"\n{TAIL}', kafka.replace("= 2", "= 1")), range(1, 9))
    site.run_until_idle("--role", "connect")
    site.start("--role", "process", "--role", "sink")
    wait_for(lambda: len(job_ids(site)) == 8)
    using(broker.admin, lambda admin: admin.delete_topics([broker.raw_topic]))
    add_jobs(site, [9])
    site.run_until_idle("--role", "connect")
    wait_for(lambda: len(job_ids(site)) == 9, 120)


def test_the_relay_takes_each_committed_line_once(site, broker, monkeypatch):
    monkeypatch.setattr(relay, "RELIST", 0)
    topic, spool = f"{broker.prefix}-shipped", Spool(site.folder / "spool", 1 << 30)

    def create():
        using(broker.admin, lambda admin: admin.create_topics([NewTopic(topic, 1, 1)]))

    async def ship(lines, codec=None, partition=0, aborted=False):
        options = {"bootstrap_servers": broker.bootstrap, "compression_type": codec, "transactional_id": topic}
        async with AIOKafkaProducer(**options) as producer:
            await producer.begin_transaction()
            for line in lines:
                await producer.send_and_wait(topic, line.encode() * 100, partition=partition)
            await (producer.abort_transaction() if aborted else producer.commit_transaction())

    async def drain(connector, lines):
        """A transaction's marker follows its commit by a moment."""
        async with asyncio.timeout(60):
            while len(taken()) < lines:
                await connector.step(last=True)

    def taken():
        captures = [unpack(message) for _, message in spool.peek()]
        assert {capture.kind for capture in captures} <= {"bytes", "idle"}
        return "".join(line[0] for capture in captures for line in capture.data.decode().splitlines())

    async def first():
        connector = relay.Relay(Capture(kind="tick"), spool, broker, topic)
        await ship("a", "zstd")
        await drain(connector, 1)
        await ship("x", aborted=True)
        await ship("b", "lz4")
        await drain(connector, 2)
        await asyncio.to_thread(using, broker.admin, lambda admin: admin.create_partitions({topic: NewPartitions(2)}))
        await ship("c", "snappy", partition=1)
        await drain(connector, 3)
        await connector.close()

    async def second():
        connector = relay.Relay(Capture(kind="tick"), spool, broker, topic)
        await ship("defghijk")
        await drain(connector, 11)
        await connector.close()

    create()
    asyncio.run(first())
    delete(broker, topic)
    create()
    asyncio.run(second())
    assert taken() == "abcdefghijk"


@pytest.mark.long
def test_the_rights_that_the_manual_names_suffice(new_site, own_broker, certificate, tmp_path, monkeypatch):
    address, keystore = f"127.0.0.1:{free_port()}", tmp_path / "keystore.pem"
    keystore.write_text(certificate[1].read_text() + certificate[0].read_text())
    users = "org.apache.kafka.common.security.plain.PlainLoginModule required user_all=pw user_feed=pw user_reader=pw;"
    settings = {"ssl.keystore.type": "PEM", "ssl.keystore.location": keystore, "sasl.enabled.mechanisms": "PLAIN"}
    settings |= {"listener.name.sasl_ssl.plain.sasl.jaas.config": users, "super.users": "User:ANONYMOUS"}
    settings["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
    started = own_broker(listeners=[f"SASL_SSL://{address}"], settings=settings)
    admin = confluent.AdminClient({"bootstrap.servers": started.bootstrap})
    rights = [("all", "TOPIC", "jobtide", right) for right in ("READ", "WRITE", "CREATE")]
    rights += [("all", "GROUP", "jobtide", "READ"), ("feed", "TOPIC", "jobtide.raw", "WRITE")]
    rights += [("reader", "TOPIC", "jobtide.events.", "READ"), ("reader", "GROUP", "jobtide-consumer-bills", "READ")]
    acls = [
        confluent.AclBinding(kind, name, "PREFIXED", f"User:{user}", "*", right, "ALLOW")
        for user, kind, name, right in rights
    ]
    for made in admin.create_acls(acls).values():
        made.result()
    monkeypatch.setenv("PASSWORD", "pw")
    kafka = f'[kafka]\nbootstrap = "{address}"\npartitions = 1\nca_file = "{certificate[0]}"\n'
    kafka += 'sasl_mechanism = "PLAIN"\npassword_env = "PASSWORD"\nusername = '
    centre, feed, reader = (new_site().configure(TAIL, f'{kafka}"{user}"') for user in ("all", "feed", "reader"))
    centre.run_until_idle()
    add_jobs(feed, [1])
    feed.run_until_idle("--role", "connect")
    centre.run_until_idle()
    assert [job.job_id for job in subscribe("job.seen", config=reader.config, group="bills", follow=False)] == ["1"]
