"""The consumer API and `events --follow`, on a lake and on Kafka."""

import asyncio
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import pytest
from aiokafka.errors import KafkaError
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from jobtide.analysis.selection import Selection
from jobtide.consumer import GresEvent, JobEvent, JobtideError, subscribe
from jobtide.core.processor import Processor
from jobtide.kafka import codec
from jobtide.lake.layout import Lake
from jobtide.queries.scope import Scope
from jobtide_connectors.broker import Broker
from jobtide_connectors.capture import Capture
from tests.support.kafka import records, using
from tests.support.kit import EXAMPLES, PROGRAM, RECORDINGS, ROOT, Site, jobtide, unavailable, wait_for
from tests.support.simulation import T0, Attempt, iso, polls, sacct

SOURCE = f'[[source]]\nname = "all"\ntail = "{EXAMPLES}/slurm/*"\ntz = "UTC"\n'


@pytest.fixture(scope="module", params=["lake", "kafka"])
def filled(request, tmp_path_factory):
    """The recording. On Kafka, the topics hold every event twice."""
    site = Site(tmp_path_factory.mktemp(request.param))
    if request.param == "lake":
        site.configure(SOURCE).run_until_idle()
        return site
    broker = Broker(request.getfixturevalue("bootstrap"), f"c{site.folder.stat().st_mtime_ns}")
    site.configure(SOURCE, f'[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "{broker.prefix}"\npartitions = 2')
    site.run_until_idle()
    published = records(broker, f"{broker.prefix}.events.job")

    async def repeat(producer):
        await asyncio.gather(*[await producer.send(each.topic, each.value, each.key) for each in published])

    using(broker.producer, repeat)
    return site


def ids(events):
    return sorted(event.event_id for event in events)


def test_every_event_once_typed_and_in_its_entitys_order(filled):
    events = list(subscribe(config=filled.config, follow=False))
    assert ids(events) == filled.ids()
    jobs = [event for event in events if isinstance(event, JobEvent)]
    by_entity = sorted(jobs, key=lambda job: job.entity)
    assert by_entity == sorted(jobs, key=lambda job: (job.entity, job.revision))
    truth = json.loads((RECORDINGS / "slurm" / "truth.json").read_text())["jobs"][0]
    last = [job for job in jobs if job.job_id == "1"][-1]
    assert (last.name, last.nodes, last.ended_at) == (
        truth["name"],
        truth["nodes"],
        datetime.fromisoformat(truth["end_utc"]),
    )


def test_an_entitys_order_holds_across_days_and_restarts(site):
    """Accounting from two days on is read first, so each job's later revisions lie in an earlier day."""
    jobs = [Attempt(n, T0, T0 + 5, T0 + 50, gpus={f"g{n}": [0]}) for n in range(1, 4)]
    site.ingest(sacct(jobs), options=("--tz", "UTC", "--captured-at", iso(T0 + 2 * 86400)))
    site.ingest(polls(jobs, 20), polls([Attempt(9)], 86400))
    events = []
    for _ in site.ids():
        with subscribe(lake=site.lake, group="slow", follow=False) as subscription:
            for event in subscription:
                events.append(event)
                subscription.ack()
                break
    assert ids(events) == site.ids() and len({event.observed_at.date() for event in events}) == 3
    by_entity = sorted((event for event in events if hasattr(event, "revision")), key=lambda event: event.entity)
    assert by_entity == sorted(by_entity, key=lambda event: (event.entity, event.revision))


def test_filters_and_async(filled):
    since, where = datetime(2026, 12, 25, 11, 28, tzinfo=UTC), {"user_name": ["ana", "bo"]}

    async def collect():
        chosen = subscribe(GresEvent, "job.usage", config=filled.config, where=where, since=since, follow=False)
        return [event async for event in chosen]

    wanted = filled.events("--type", "gres,job.usage", "--since", since.isoformat())
    assert ids(asyncio.run(collect())) == sorted(e["event_id"] for e in wanted if e["user_name"] != "cy") != []


def test_a_group_goes_on_with_the_event_that_it_failed_on(filled):
    def jobs(group="billing"):
        return subscribe(JobEvent, config=filled.config, group=group, follow=False)

    handled = []
    with pytest.raises(ZeroDivisionError):
        for event in jobs():
            1 / (len(handled) - 20)
            handled.append(event)
    with jobs() as subscription:
        for event in subscription:
            handled.append(event)
            subscription.ack()
            break
    handled += jobs()
    assert ids(handled) == sorted(event["event_id"] for event in filled.events("--type", "job"))
    assert list(jobs()) == []


def test_the_example_prints_each_failure_once(filled):
    truth = json.loads((RECORDINGS / "slurm" / "truth.json").read_text())["jobs"]
    failures = [job for job in truth if job["final_state"] in ("FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY")]
    script = EXAMPLES / "consumer.py"
    process = subprocess.Popen([sys.executable, script, filled.config], stdout=subprocess.PIPE, text=True)
    lines = list(islice(process.stdout, len(failures)))
    process.kill()
    told = {tuple(line.split()[::4]) for line in lines + process.stdout.readlines()}
    assert told == {(job["end_utc"][11:19], job["final_state"]) for job in failures}
    assert script.read_text().partition("\n\n")[2] in (ROOT / "docs" / "consumers.md").read_text()


def test_members_of_a_group_share_the_topics(site, kafka, bootstrap, prefix):
    broker = Broker(bootstrap, prefix)
    site.configure("", kafka)
    got, stop = [[], []], threading.Event()

    def member(mine):
        async def consume():
            async for event in subscribe(JobEvent, config=site.config, group="pair"):
                mine.append(event.job_id)

        async def until_stopped():
            task = asyncio.create_task(consume())
            await asyncio.to_thread(stop.wait)
            task.cancel()
            await asyncio.wait([task])

        asyncio.run(until_stopped())

    async def has_both(admin):
        with suppress(KafkaError):  # the coordinator may not be ready
            (reply,) = await admin.describe_consumer_groups([f"{prefix}-consumer-pair"])
            (group,) = reply.to_object()["groups"]
            return group["state"] == "Stable" and len(group["members"]) == 2

    threads = [threading.Thread(target=member, args=[mine]) for mine in got]
    for thread in threads:
        thread.start()
    try:
        wait_for(lambda: using(broker.admin, has_both))
        site.ingest(polls([Attempt(n) for n in range(1, 201)], 5), options=("--config", site.config))
        site.run_until_idle("--role", "process")
        wait_for(lambda: len(got[0] + got[1]) >= 200)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert sorted(map(int, got[0] + got[1])) == list(range(1, 201)) and all(got)


def test_a_group_that_the_broker_has_forgotten_goes_on_and_tells_what_was_removed(site, kafka, bootstrap, prefix):
    def add(*ids):
        async def publish(producer):
            for event in Processor().handle(Capture(kind="snapshot", tz="UTC", data=sacct(map(ended, ids)).encode())):
                if event["type"] == "job.seen":
                    await producer.send_and_wait(topic, codec.encode(event), partition=0)

        using(Broker(bootstrap, prefix).producer, publish)

    def ended(job_id):
        return Attempt(job_id, T0, T0 + 5, T0 + 50)

    def read():
        return [job.job_id for job in subscribe("job", config=site.config, group="monthly", follow=False)]

    def expire():
        admin.delete_consumer_groups([group])[group].result()

    admin, topic = AdminClient({"bootstrap.servers": bootstrap}), f"{prefix}.events.job"
    group = f"{prefix}-consumer-monthly"
    site.configure("", kafka)
    assert read() == []
    add(1, 2)
    assert read() == ["1", "2"]
    expire(), add(3)
    assert read() == ["3"]
    expire(), add(4, 5, 6)
    for done in admin.delete_records([TopicPartition(topic, 0, 5)]).values():
        done.result()
    with pytest.raises(JobtideError, match="removed 2 messages"):
        read()
    assert read() == ["6"]


def test_merges_and_backfill_under_a_follower_lose_and_repeat_nothing(site):
    def add(first, day):
        jobs = [Attempt(n, T0 + day * 86400) for n in range(first, first + 5)]
        site.ingest(polls(jobs, day * 86400 + first), options=("--scope", "partial"))

    add(1, 3)
    got = []
    for event in subscribe("job", lake=site.lake, group="g", follow=False):
        got.append(int(event.job_id))
        if len(got) in (2, 5, 7, 13):
            add(10 * len(got), len(got) % 2 * 3)
    add(200, 0)
    got += [int(event.job_id) for event in subscribe("job", lake=site.lake, group="g", follow=False)]
    assert sorted(got) == [first + n for first in (1, 20, 50, 70, 130, 200) for n in range(5)]
    assert all(path.name.startswith("merged") for path in Lake(site.lake).files("job"))


def test_a_lakes_group_has_one_consumer(site):
    site.ingest(polls([Attempt(1)], 5))
    with subscribe(lake=site.lake, group="g") as first:
        next(held := iter(first))
        with pytest.raises(JobtideError, match="already has a consumer"):
            list(subscribe(lake=site.lake, group="g"))
        held.close()


def test_follow_pipes_into_jq_from_before_the_lake_exists(site):
    jq = shutil.which("jq") or unavailable("jq is not installed")
    command = [*PROGRAM, "events", "--follow", "--lake", site.lake, "--type", "job", "--user", "ana"]
    follower = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    reader = subprocess.Popen([jq, "-c", "--unbuffered", "."], stdin=follower.stdout, stdout=subprocess.PIPE)
    site.processes += [follower, reader]
    assert "no lake" in follower.stderr.readline()
    for number in (1, 3):
        site.ingest(
            polls([Attempt(number, name='a "b"'), Attempt(number + 1, user="bo")], number),
            options=("--scope", "partial"),
        )
        assert [json.loads(reader.stdout.readline())] == site.events("--job", str(number))
    follower.send_signal(signal.SIGTERM)
    assert (follower.wait(30), follower.stderr.read(), reader.stdout.read()) == (0, "", b"")


@pytest.mark.parametrize(
    ("what", "how", "words"),
    [
        ("jobs", {}, "did you mean 'job'"),
        ("node", {"where": {"user_name": "ana"}}, "no field 'user_name'"),
        ("job", {"group": "../x"}, "group's name"),
        ("job", {"since": datetime(2025, 1, 1)}, "time zone"),
    ],
)
def test_a_mistake_is_named_at_once(what, how, words):
    with pytest.raises(JobtideError, match=re.escape(words)):
        subscribe(what, **how)


@pytest.mark.parametrize("options", [("--follow", "--output", "json"), ("--group", "g"), ("--follow", "--type", "jbo")])
def test_wrong_usage(site, options):
    assert jobtide("events", "--lake", site.folder, *options).status == 2


@pytest.mark.parametrize(
    ("job", "places"), [("7_5", [0, 2, 3]), ("7_6", [0, 1, 4]), ("7", [0, 1, 2, 3, 4]), ("8", [2, 3, 5]), ("7_4", [])]
)
def test_following_an_array_task_begins_while_it_waits(job, places):
    rows = [
        {"cluster": "a", "job_id": "7", "display_id": "7_[5-6]", "array_job_id": "7"},
        {"cluster": "a", "job_id": "7", "display_id": "7_[6]", "array_job_id": "7"},
        {"cluster": "a", "job_id": "8", "display_id": "7_5", "array_job_id": "7"},
        {"cluster": "a", "job_id": "8", "display_id": "7_5"},  # of its GPUs
        {"cluster": "a", "job_id": "7", "display_id": "7_6", "array_job_id": "7"},
        {"cluster": "b", "job_id": "8", "display_id": "8", "array_job_id": None},
    ]
    assert list(Selection([], job, None, Scope()).among(rows)) == [rows[place] for place in places]


def test_a_tasks_raw_id_does_not_bring_in_another_clusters_job(site):
    for cluster, shown in (("a", "7_5"), ("b", "8")):
        row = f"JobID|JobIDRaw|State|Submit\n{shown}|8|PENDING|2025-03-01T09:00:00\n"
        site.ingest(row, options=("--tz", "UTC", "--cluster", cluster))
    assert [event["cluster"] for event in site.events("--job", "7_5")] == ["a"]
    assert [event["cluster"] for event in site.events("--job", "8")] == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "note"),
    [
        (("--user", "Ana"), "jobtide: the lake has no user 'Ana', but has 'ana'\n"),
        (("--cluster", "mars", "--user", "ana"), "jobtide: the lake has no cluster 'mars'\n"),
        (("--user", ""), "jobtide: the lake has no user ''\n"),
        (("--job", ""), ""),
        (("--type", "jbo"), "jobtide: there is no event type 'jbo'\n"),
        (("--type", "node", "--user", "ana"), ""),
    ],
)
def test_an_empty_list_names_the_filter_that_can_match_nothing(site, options, note):
    site.ingest(polls([Attempt(1)], 10))
    result = jobtide("events", "--lake", site.lake, "-o", "jsonl", *options)
    assert (result.status, result.out, result.err) == (0, "", note)
