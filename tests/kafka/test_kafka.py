"""On a real broker with default limits."""

import json
import random
import shutil
import subprocess
import sys

import pytest
from aiokafka.admin import NewTopic, RecordsToDelete

from jobtide.core.processor import Processor
from jobtide.kafka import codec
from jobtide_connectors.capture import Capture
from jobtide_connectors.wire import CHUNK, Sender, pack
from tests.support import simulation
from tests.support.kafka import TAIL, records, using
from tests.support.kit import EXAMPLES, ROOT, jobtide, unavailable, wait_for
from tests.support.simulation import T0, Attempt, captured, json_poll, polls, sacct

JOB = Attempt(7, T0, T0 + 10, T0 + 100, gpus={"g1": [0]})
STORY = ["job.seen", "gres.allocated", "job.state_changed", "gres.released"]


def installed(program):
    return (
        shutil.which(program) or shutil.which(program, path="/usr/sbin") or unavailable(f"{program} is not installed")
    )


def test_the_same_rows_embedded_on_kafka_and_from_the_archive(new_site, kafka, broker):
    embedded, streamed, replayed = new_site(), new_site(), new_site()
    source = f'[[source]]\nname = "all"\ntail = "{EXAMPLES}/[sw]*/*"\ntz = "UTC"\n'
    embedded.configure(source).run_until_idle()
    streamed.configure(source, kafka)
    for role in ("connect", "process", "sink"):
        streamed.run_until_idle("--role", role)
    streamed.run_until_idle()
    assert jobtide("replay", replayed.lake, "--lake", streamed.lake).status == 0
    for table in ("job_events", "gres_events", "node_events", "manager_events", "worker_events", "source_events"):
        query = f"SELECT * EXCLUDE (backfill) FROM {table} ORDER BY event_id"
        assert streamed.sql(query) == embedded.sql(query) == replayed.sql(query) != []
    for query in ("FROM jobs ORDER BY ALL", "FROM gpu_allocations ORDER BY ALL"):
        assert streamed.sql(query) == embedded.sql(query) == replayed.sql(query) != []
    published = records(broker, f"{broker.prefix}.events.job")
    assert all(record.key.decode() == codec.decode(record.value)["entity"] for record in published)
    assert len(published) == len(embedded.events("--type", "job"))


@pytest.mark.long
def test_a_snapshot_of_50000_jobs_and_its_state(new_site, kafka, broker):
    names = random.Random(1)
    jobs = [
        Attempt(n, T0 - n, T0 if n % 2 else None, T0 + 50 if n % 1000 == 1 else None, name=names.randbytes(12).hex())
        for n in range(1, 50_001)
    ]
    embedded, streamed = new_site(), new_site()
    source = f'[[source]]\nname = "big"\ntail = "{embedded.folder}/*.poll"\n'
    embedded.configure(source)
    streamed.configure(source, kafka)
    for at in (20, 80):
        embedded.write(f"{at}.poll", polls(jobs, at))
        embedded.run_until_idle()
        streamed.run_until_idle()  # the second run restores the state from the changelog
    assert streamed.ids() == embedded.ids()
    assert streamed.values("SELECT type, count(*) FROM events GROUP BY 1 ORDER BY 1") == [
        ("job.seen", 50_000),
        ("job.state_changed", 50),
    ]
    assert (
        max(len(record.value or b"") for record in records(broker, f"{broker.prefix}-process-state-changelog")) == CHUNK
    )
    whole = new_site().configure("", kafka.replace(broker.prefix, f"{broker.prefix}-whole"))
    whole.ingest(embedded.folder / "20.poll", options=("--config", whole.config))
    assert len(records(broker, f"{broker.prefix}-whole.raw")) > 1
    whole.run_until_idle()
    assert set(embedded.ids()) - set(whole.ids()) == {
        event["event_id"] for event in embedded.events("--type", "job.state_changed")
    }


def test_a_snapshot_with_a_missing_chunk_is_a_gap_and_ends_nothing():
    sender, processor, events = Sender(), Processor(), []
    filler = random.Random(1).randbytes(CHUNK * 2).hex()
    for place, text in enumerate([polls([JOB], 20), polls([], 30) + filler, polls([], 40) + filler, polls([JOB], 50)]):
        chunks = list(
            sender.number(
                pack(Capture(kind="snapshot", tz="UTC", timed=True, captured_at=T0 + place, data=text.encode()))
            ).chunks()
        )
        for chunk in chunks[:1] + chunks[2:] + chunks[:1]:
            events += processor.feed(chunk)
    assert [event["type"] for event in events] == ["job.seen", "gres.allocated", "source.gap"]
    assert events[-1]["reason"] == "2 raw messages never arrived whole"


def test_poison_is_set_aside(site, kafka, broker):
    site.configure(TAIL, kafka).write("spool/a.txt", polls([JOB], 20))
    site.run_until_idle()
    place = [("sender", b"x"), ("sequence", b"1"), ("kind", b"snapshot")]

    async def poison(producer):
        await producer.send_and_wait(broker.raw_topic, b"\xff\x00 junk", b"default")
        await producer.send_and_wait(broker.raw_topic, None, b"default", headers=[("sender", None)])
        await producer.send_and_wait(broker.raw_topic, b"no zstd", b"default", headers=[*place, ("encoding", b"zstd")])
        await producer.send_and_wait(f"{broker.prefix}.events.job", b"junk")
        await producer.send_and_wait(f"{broker.prefix}.rows", b"junk")

    using(broker.producer, poison)
    site.write("spool/b.txt", polls([JOB], 110))
    site.run_until_idle(status=1)
    assert site.types() == STORY + ["source.rejected"] * 5


@pytest.mark.parametrize(("slow", "topic"), [("process", "raw"), ("sink", "events.job")])
def test_retention_that_overtakes_a_consumer_is_a_gap(site, kafka, broker, slow, topic):
    site.configure(TAIL, kafka).write("spool/a.txt", polls([JOB], 20))
    site.run_until_idle()
    site.write("spool/b.txt", polls([JOB, Attempt(8)], 50))
    site.run_until_idle("--role", "connect", "--role", "sink" if slow == "process" else "process")

    async def delete(admin):
        await admin.delete_records(
            {place: RecordsToDelete(-1) for place in await broker.partitions(f"{broker.prefix}.{topic}")}
        )

    using(broker.admin, delete)
    site.write("spool/c.txt", polls([JOB], 110))
    site.run_until_idle()
    assert site.types() == [*STORY, "source.gap"]


@pytest.mark.long
def test_polls_wait_out_an_outage_in_the_spool(site, own_broker):
    broker = own_broker()
    # Each poll shows a job of its own, and cannot be repeated.
    script = "from tests.support.simulation import *; import os; n = len(os.listdir('made'));"
    script += " print(listing([Attempt(n)], T0), flush=True); open(f'made/{n}', 'w')"
    (site.folder / "made").mkdir()
    source = f'[[source]]\nname = "q"\ncommand = ["{sys.executable}", "-c", "{script}"]\n'
    source += 'every = "0.3s"\nscope = "partial"\ntz = "UTC"\n'
    site.configure(f'flush = "0.5s"\n{source}', f'[kafka]\nbootstrap = "{broker.bootstrap}"\npartitions = 1')

    def made():
        return len(list((site.folder / "made").iterdir()))

    def land(count):
        wait_for(lambda: site.lake.exists() and len(site.events("--type", "job")) >= count, 120)

    process = site.start(env={"PYTHONPATH": str(ROOT)})
    land(2)
    broker.stop()
    before = made()
    wait_for(lambda: made() > before + 8)
    site.stop(process)  # also with the broker away, it exits 0 and keeps what it has
    process, before = site.start(env={"PYTHONPATH": str(ROOT)}), made()
    wait_for(lambda: made() > before + 4)
    broker.start()
    land(made())
    site.stop(process)
    assert site.values("SELECT job_id::INT FROM job_events ORDER BY observed_at") == [(n,) for n in range(made())]


def test_a_worker_with_lag_and_no_progress_exits(site, kafka):
    site.configure(TAIL, f'{kafka}stall_after = "3s"').write("spool/a.txt", polls([JOB], 20))
    deaf = "from jobtide.kafka.worker import Worker; import asyncio; Worker._handle = lambda *_: asyncio.sleep(1e6)"
    assert site.start(program=[sys.executable, "-c", f"{deaf}; import jobtide.__main__"]).wait(90) == 1
    assert "made no progress" in site.log.read_text()


def test_backfill_and_status(site, kafka):
    site.configure(TAIL, kafka).write("spool/a.txt", polls([JOB], 20))
    site.run_until_idle()
    site.ingest(sacct([JOB]), options=("--config", site.config, "--tz", "UTC"))
    assert [(row["source"], row["state"], row["lag"] > 0) for row in site._rows("status", "--config", site.config)] == [
        ("pages", "ok", True)
    ]
    site.run_until_idle()
    assert {row["lag"] for row in site._rows("status", "--config", site.config)} == {0}
    assert site.values("SELECT state, run_seconds FROM jobs") == [("COMPLETED", 90)]


@pytest.fixture
def shipped(site, kafka, broker):
    topic = f"{broker.prefix}-shipped"
    using(broker.admin, lambda admin: admin.create_topics([NewTopic(topic, 1, 1)]))
    site.configure(f'[[source]]\nname = "shipper"\ntopic = "{topic}"\ntz = "UTC"\n', kafka)
    return topic


def test_slurms_completion_documents_are_read_from_their_topic(site, shipped, bootstrap):
    document = (ROOT / "tests/fixtures/jobcomp-json/kafka.json").read_text().strip()
    # The plugin sends one document in each message, with no newline. Some releases indent it.
    for each in (document, json.dumps(json.loads(document) | {"jobid": 502}, indent=2)):
        subprocess.run([installed("kcat"), "-P", "-b", bootstrap, "-t", shipped, site.write("one", each)], check=True)
    site.run_until_idle()
    assert site.values("SELECT job_id, sum(gpu_hours) FROM gpu_allocations GROUP BY 1 ORDER BY 1") == [
        ("501", 4),
        ("502", 4),
    ]


def test_kcat_ships_files_lines_and_headed_polls(site, shipped, bootstrap):
    kcat = [installed("kcat"), "-P", "-b", bootstrap, "-t", shipped]
    subprocess.run([*kcat, site.write("whole.txt", polls([JOB], 20, 110))], check=True)
    subprocess.run([*kcat, "-H", "cluster=lines"], input=polls([JOB], 20, 110).encode(), check=True)
    for at, jobs in ((20, [JOB]), (500, []), (530, [])):
        headers = [
            "-H",
            "cluster=headed",
            "-H",
            "source=rest",
            "-H",
            "format=slurm-jobs-json",
            "-H",
            f"captured_at={T0 + at}",
        ]
        subprocess.run(
            [*kcat, *headers, site.write("poll.json", json_poll(jobs, T0 + at).partition("\n\n")[2])], check=True
        )
    for _ in range(2):
        site.run_until_idle()
        assert site.types("--cluster", "default") == site.types("--cluster", "lines") == STORY
        assert site.values("SELECT source, to_state FROM job_events WHERE cluster = 'headed' ORDER BY revision") == [
            ("rest", "RUNNING"),
            ("rest", "UNKNOWN"),
        ]


@pytest.mark.parametrize("template", ['template="plain"', ""], ids=["plain", "with syslog's header"])
def test_rsyslog_ships_a_log(new_site, site, shipped, broker, template):
    log, direct = EXAMPLES / "slurm" / "slurmctld.log", new_site()
    settings = site.write(
        "rsyslog.conf",
        f'global(workDirectory="{site.folder}")\nmodule(load="imfile")\nmodule(load="omkafka")\n'
        f'template(name="plain" type="string" string="%msg%")\ninput(type="imfile" file="{log}" tag="slurmctld:")\n'
        f'if $inputname == "imfile" then'
        f' action(type="omkafka" broker=["{broker.bootstrap}"] topic="{shipped}" {template})\n',
    )
    site.processes.append(subprocess.Popen([installed("rsyslogd"), "-n", "-f", settings, "-i", "NONE"]))
    wait_for(lambda: len(records(broker, shipped)) == len(log.read_text().splitlines()))
    site.run_until_idle()
    direct.ingest(log)
    assert site.ids() == direct.ids()


def test_moving_from_embedded_to_kafka_adds_nothing(new_site, kafka):
    jobs, moved, stayed = simulation.history(random.Random(3), 40), new_site(), new_site()
    ended = [job for job in jobs if job.end < T0 + 400]
    for site in (moved, stayed):
        site.write("spool/1", polls(jobs, 0, 100, 200, 300, 400))
        site.write("spool/2", captured(T0 + 400) + sacct(ended))
        site.configure(TAIL).run_until_idle()
        site.write("spool/3", polls(jobs, 500))
        site.run_until_idle("--role", "connect")  # this waits in the spool
        site.write("spool/4", polls(jobs, 600, 700, 800) + captured(T0 + 800) + sacct(ended))
        site.configure(TAIL, kafka * (site is moved)).run_until_idle()
        site.run_until_idle()
    assert moved.log.read_text().count("over to Kafka") == 1
    for table in ("job_events", "gres_events", "source_events"):
        assert moved.sql(f"FROM {table} ORDER BY event_id") == stayed.sql(f"FROM {table} ORDER BY event_id")


@pytest.mark.parametrize("content", [b"", bytes(8192)], ids=["empty", "zeroed"])
def test_a_damaged_ledger_does_not_stop_the_connect_role(site, kafka, content):
    site.write("spool/1", polls([JOB], 0))
    site.write("lake/state/ledger.sqlite", content)
    site.configure(TAIL, kafka).run_until_idle("--role", "connect")
    site.run_until_idle()
    assert site.types() == ["job.seen"]
