"""Keeps what a release stores, and the ids that it gives, for all later ones to be tested against.

With the release's `pipeline` and `connectors` folders on PYTHONPATH: `python -m tests.support.freezing NAME`.
A file in stored_lakes/ is never written again.
"""

import asyncio
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from aiokafka.admin import NewTopic

from jobtide.alerts.engine import Engine
from jobtide.config.settings import Config
from jobtide.consumer import subscribe
from jobtide.core.processor import Processor
from jobtide_connectors.broker import Broker
from jobtide_connectors.capture import Capture
from scripts.kafka import JarBroker
from tests.support.faults import node_listing
from tests.support.kafka import records, using
from tests.support.kit import PROGRAM, ROOT, Site
from tests.support.receivers import Webhook
from tests.support.simulation import T0, Attempt, controller_log, polls, sacct

STORED = ROOT / "tests" / "stored_lakes"
JOBS = [Attempt(1, T0, T0 + 5, T0 + 25, gpus={"gpu01": [0, 1]}), Attempt(2, T0, T0 + 35), Attempt(3)]
OPTIONS = ("--tz", "UTC", "--cluster", "stored")
CLUSTER_ID = "jobtideStoredRelease1A"
PREFIX = "stored"
FILES_WRITTEN_AT = 1_800_000_000  # undated input takes its file's time
SOURCES = """
[[source]]
name = "queue"
command = ["cat", "queue"]
[[source]]
name = "nodes"
command = ["cat", "nodes"]
tz = "UTC"
[[source]]
name = "accounting"
command = ["sh", "-c", "cat accounting", "{since}"]
tz = "UTC"
[[source]]
name = "log"
tail = "ctl.log"
tz = "UTC"
"""


def fixtures():
    return sorted(path for path in (ROOT / "tests" / "fixtures").glob("*/*.*") if ".events." not in path.name)


def ids_of(site, inputs):
    """The type and id of each event that these files give when they are ingested one after another."""
    for name in inputs:
        copy = site.write(name, (ROOT / name).read_bytes())
        os.utime(copy, (FILES_WRITTEN_AT, FILES_WRITTEN_AT))
        told = ("--gpu-resource", "gpu/slot") if "qstat-xml" in name else ()  # no poll says how a GPU counts
        # One recording is from another zone, which its Unix seconds give away. Its ids are pinned as read in UTC.
        site.ingest(copy, options=("--tz", "UTC", "--force", *told), status=None)
    return sorted(map(list, site.values("SELECT type, event_id FROM events")))


def ids_of_a_live_source():
    """Types that no saved file gives: a source's health, and alerts."""
    notice = {"name": "polls_fail", "notice": True, "match": {"type": "source.failed"}}
    processor, engine = Processor(), Engine(rule.compiled() for rule in Config(rule=[notice]).rules)
    down = {"n1": ("DOWN", "fan", T0 + 15)}
    captures = [
        (0, {"kind": "snapshot", "data": node_listing(n1=None).encode()}),
        (20, {"kind": "snapshot", "data": node_listing(**down).encode()}),
        (40, {"kind": "failed", "note": "no answer"}),
        (50, {"kind": "tick"}),
        (900, {"kind": "snapshot", "data": node_listing(n1=None).encode()}),
    ]
    events = []
    for offset, content in captures:
        times = {"captured_at": T0 + offset, "read_at": T0 + offset, "next_at": T0 + offset + 20}
        for event in processor.handle(Capture(source="nodes", tz="UTC", timed=True, **times, **content)):
            engine.advance(event["observed_at"] / 1000)
            engine.feed(event)
            events.append(event)
    return sorted([event["type"], event["event_id"]] for event in (*events, *engine.take_alerts()))


def pin_ids(name, folder):
    def named(*patterns):
        return [str(path.relative_to(ROOT)) for pattern in patterns for path in sorted(ROOT.glob(pattern))]

    slurm, requeues = named("examples/slurm/*"), named("tests/recordings/slurm-requeues/*.gz")
    cases = [[str(path.relative_to(ROOT))] for path in fixtures()]
    cases += [slurm, slurm[::-1], requeues, requeues[::-1], named("tests/recordings/slurm/*.gz")]
    cases += [
        named("examples/workqueue/*", "tests/recordings/workqueue/*.gz"),
        named("tests/fixtures/maqao-*/[!d]*[!l]"),
    ]
    cases += [
        named("tests/recordings/maui/[ms]*"),
        named("tests/fixtures/maqao-csv/*.csv", "tests/fixtures/maqao-vars/*.csv"),
    ]
    pinned = [{"inputs": case, "ids": ids_of(Site(folder / f"case{place}"), case)} for place, case in enumerate(cases)]
    pinned.append({"inputs": [], "ids": ids_of_a_live_source()})
    with gzip.open(STORED / f"{name}-ids.json.gz", "xt") as file:
        json.dump(pinned, file, indent=0)


def store_ingested(name, folder):
    """Two polls, and an input of every format so that every tracker has state. Paths are relative: they are stored."""
    inputs = [path.relative_to(path.parents[1]) for path in fixtures()]
    ingest = [*PROGRAM, "ingest", "--lake", lake := folder / "lake"]
    subprocess.run([*ingest, "--tz", "UTC", *inputs], cwd=ROOT / "tests" / "fixtures", env=os.environ | {"TZ": "UTC"})
    subprocess.run([*ingest, *OPTIONS, "-"], input=polls(JOBS, 10, 20).encode(), check=True)
    list(subscribe(lake=lake, group="bills", follow=False))
    pack(folder, f"{name}.tar.gz")


def running_jobs(began):
    """One that ends while the release is being replaced, one that goes on, one that waits, and one that has paged."""
    return [
        Attempt(1, began - 100, began - 90, began + 1, gpus={"gpu01": [0, 1]}),
        Attempt(2, began - 100, began - 80, gpus={"gpu02": [2]}),
        Attempt(3, began - 70, reason="Dependency"),
        Attempt(4, began - 100, began - 60, began - 20, "OUT_OF_MEMORY"),
    ]


def store_running(name, folder, broker=None):
    """A pipeline with open alerts, stopped while input waits in its spool or on its raw topic."""
    site, began = Site(folder), int(time.time()) - 2
    jobs = running_jobs(began)

    def show(now):
        site.write("queue", json.dumps({"jobs": [job.as_json(now) for job in jobs]}, indent=1))
        site.write("nodes", node_listing(gpu01=None, gpu02=None, cpu01=("DOWN", "fan", began - 30)))
        site.write("accounting", sacct([job for job in jobs if job.end and job.end <= now]))
        site.write("ctl.log", controller_log([job for job in jobs[::-1] if job.end and job.end <= now][:1]))

    with Webhook() as webhook:
        kafka = f'[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "{PREFIX}"\npartitions = 1' if broker else ""
        site.configure(SOURCES + webhook.route, kafka)
        show(began)
        site.run_until_idle()
        assert sorted(body["rule"] for body in webhook.bodies) == ["node_down", "out_of_memory"]
    show(began + 1)
    site.run_until_idle("--role", "connect")
    site.write("began", str(began))
    if broker:
        topics = sorted(topic for topic in using(broker.admin, lambda admin: admin.list_topics()) if PREFIX in topic)
        held = {
            topic: [(each.key, each.value, each.headers, each.timestamp) for each in records(broker, topic)]
            for topic in topics
        }
        site.write("topics.msgpack", msgspec.msgpack.encode(held))
    for path in (site.config, site.log):
        path.unlink()
    pack(folder, f"{name}-{'kafka' if broker else 'embedded'}.tar.gz")


def restore_topics(site, broker):
    held = msgspec.msgpack.decode((site.folder / "topics.msgpack").read_bytes())
    kept = [NewTopic(topic, 1, 1, topic_configs={"retention.ms": "-1"}) for topic in held]
    using(broker.admin, lambda admin: admin.create_topics(kept))

    async def publish(producer):
        await asyncio.gather(
            *[
                await producer.send(topic, value, key, timestamp_ms=stamp, headers=list(map(tuple, headers)))
                for topic, messages in held.items()
                for key, value, headers, stamp in messages
            ]
        )

    using(broker.producer, publish)


def pack(folder, name):
    with (STORED / name).open("xb") as archive:
        subprocess.run(["tar", "--numeric-owner", "-cz", *os.listdir(folder)], cwd=folder, stdout=archive, check=True)  # noqa: PTH208


def freeze(name):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pin_ids(name, folder / "ids")
        if not (STORED / f"{name}.tar.gz").exists():
            store_ingested(name, folder / "ingested")
        store_running(name, folder / "embedded")
        server = JarBroker(folder / "broker", cluster_id=CLUSTER_ID).start()
        try:
            store_running(name, folder / "kafka", Broker(server.bootstrap, PREFIX))
        finally:
            server.stop()


if __name__ == "__main__":
    freeze(sys.argv[1])
