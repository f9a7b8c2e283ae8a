"""stored_lakes/ has what each release stored and the ids that it gave. All must open whole, and go on."""

import gzip
import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from jobtide.alerts.match import TYPES
from jobtide.consumer import subscribe
from jobtide.core.state import STATE_VERSION
from jobtide.kafka import codec
from jobtide.lake import merging
from jobtide.lake.layout import VERSION
from jobtide.model.rows import TABLES
from jobtide_connectors.broker import Broker
from jobtide_connectors.spool import Spool
from tests.support import freezing
from tests.support.faults import node_listing
from tests.support.freezing import JOBS, OPTIONS, STORED
from tests.support.kafka import records
from tests.support.kit import jobtide
from tests.support.simulation import polls, queue_table, sacct

PINNED = {path.name.partition("-")[0]: json.loads(gzip.decompress(path.read_bytes())) for path in STORED.glob("*-ids*")}
# A later release may find more, but only of these types.
ADDITIONS = {"job.updated", "job.reason_changed", "node.updated", "source.notice", "alert.notice"}
# Version 3 gave updates other ids. No other id may change.
UPDATES = {"job.updated", "job.usage", "job.reason_changed", "gres.updated"}
# Older releases gave a resized job's polls to the wrong attempt. These are the jobs by input, and their wrong events.
RESIZED = {"slurm-requeues": "21", "24.11-squeue-complex": "15"}
MISREAD = {tuple(line.split()) for line in (STORED / "misread-resizes.txt").read_text().splitlines()}


def unpack(site, name):
    subprocess.run(["tar", "-xf", STORED / f"{name}.tar.gz"], cwd=site.folder, check=True)
    return site


@pytest.fixture(params=sorted(PINNED))
def release(request):
    return request.param


@pytest.fixture
def stored(site, release):
    return unpack(site, release)


def test_todays_version_is_stored_with_an_id_of_every_type():
    pinned = PINNED[str(max(VERSION, STATE_VERSION))]
    assert {kind for case in pinned for kind, _ in case["ids"]} == TYPES.keys()


def test_the_same_input_gives_the_same_ids(new_site, release):
    for case in PINNED[release]:
        site = new_site()
        found = freezing.ids_of(site, case["inputs"]) if case["inputs"] else freezing.ids_of_a_live_source()
        today, pinned = set(map(tuple, found)), set(map(tuple, case["ids"]))
        for job_id in (job_id for name, job_id in RESIZED.items() if name in str(case["inputs"])):
            today -= {(event["type"], event["event_id"]) for event in site.events("--job", job_id)} - pinned
            pinned -= MISREAD - today
        corrected = UPDATES if int(release) < 3 else set()
        assert {kind for kind, _ in pinned - today} <= corrected, case["inputs"]
        assert {kind for kind, _ in today - pinned} <= ADDITIONS | corrected, case["inputs"]


def test_all_events_are_read_and_the_archive_replays(stored):
    files = stored.lake.glob("*_events/*/*.parquet")
    assert stored.ids() == sorted(each for path in files for each in pq.read_table(path)["event_id"].to_pylist())
    assert jobtide("replay", stored.folder / "again", "--lake", stored.lake).status == 0
    query = "SELECT event_id, occurred_at, summary FROM events WHERE cluster = 'stored' ORDER BY ALL"
    before, again = (jobtide("sql", query, "--lake", lake).out for lake in (stored.lake, stored.folder / "again"))
    assert again == before and "job 1 seen RUNNING" in before


def test_a_lake_gives_the_same_jobs_before_and_after_it_is_first_written_to(stored):
    def tables():
        return [stored.sql(f"FROM {view} ORDER BY ALL") for view in ("jobs", "gpu_allocations")]

    before, ids = tables(), stored.ids()
    shutil.rmtree(stored.lake / "raw")
    stored.configure("").run_until_idle()
    assert list(stored.lake.glob("jobs/month=*/*.parquet")) and not (stored.lake / "summary").exists()
    for table in ("jobs", "gpu_allocations"):  # plain readers need one schema
        assert {tuple(pq.read_schema(path).names) for path in stored.lake.glob(f"{table}/*/*.parquet")} == {
            tuple(TABLES[table])
        }
    assert tables() == before and len(before[0]) > 20 and stored.ids() == ids


def test_a_backup_has_the_format_of_its_lake(stored):
    assert jobtide("backup", copy := stored.folder / "copy", "--lake", stored.lake).status == 0
    assert (copy / "lake.json").read_text() == (stored.lake / "lake.json").read_text()


def test_a_repair_after_the_upgrade_doubles_nothing(stored, release):
    """Half of a day is lost, and the archive gives the updates in both halves other ids."""
    query = (
        "SELECT run_key, type, occurred_at, count(*) FROM job_events WHERE cluster = 'stored' GROUP BY ALL ORDER BY ALL"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merging, "merge", lambda *_: None)
        stored.ingest(polls(JOBS, 20), polls(JOBS[:2], 40, 50), sacct(JOBS[:1]), options=OPTIONS)
    before, usage = stored.values(query), stored.values("SELECT count(*) FROM job_events WHERE type = 'job.usage'")
    for path in stored.lake.glob("job_events/*/0*.parquet"):
        path.unlink()
    told = jobtide("verify", "--repair", "--lake", stored.lake).out
    after = stored.values(query)
    # Version 1 lacked some columns. The updates that filled them in at the upgrade are in no archive.
    lost = [row for row in before if row not in after]
    assert after == [row for row in before if row not in lost]
    assert [kind for _, kind, *_ in lost] == ["job.updated"] * 3 * (release == "1")
    assert ("it held 3 events" in told) == bool(lost)
    assert stored.values("SELECT count(*) FROM job_events WHERE type = 'job.usage'") == usage != [(0,)]


def test_state_ledger_and_group_go_on_where_they_were(stored):
    stored.ingest(polls(JOBS, 20), polls(JOBS[:2], 40, 50), sacct(JOBS[:1]), options=OPTIONS)
    news = subscribe(
        "job.seen", "job.state_changed", "job.vanished", "gres", lake=stored.lake, group="bills", follow=False
    )
    assert sorted(event.summary for event in news) == [
        "job 1 RUNNING -> COMPLETED",
        "job 1 released 2 gpu:a100 on gpu01 [0,1]",
        "job 2 PENDING -> RUNNING",
        "job 3 PENDING -> UNKNOWN",
    ]


def test_a_released_spool_keeps_the_state_of_its_polls(site, release):
    path = unpack(site, f"{release}-embedded").lake / "state" / "spool.sqlite"
    with closing(sqlite3.connect(path)) as old, old:  # its own sources are plain commands, which have no state
        old.execute(
            "INSERT INTO positions VALUES ('slurm.queue', ?, ?)",
            [b"dialogue" if int(release) < 3 else b"poll", b"state"],
        )
    assert Spool(path, 1 << 20).positions("slurm.queue") == {"poll": b"state"}


@pytest.mark.parametrize("mode", ["embedded", "kafka"])
def test_an_upgrade_in_mid_stream_repeats_no_change_and_pages_nobody(site, release, mode, webhook, request):
    """The queue is now polled as a table, so every job is parsed again. One node does fail: that alone may page."""
    began, kafka = int((unpack(site, f"{release}-{mode}").folder / "began").read_text()), ""
    if mode == "kafka":
        broker = Broker(request.getfixturevalue("own_broker")(cluster_id=freezing.CLUSTER_ID).bootstrap, "stored")
        freezing.restore_topics(site, broker)
        kafka = f'[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "stored"\npartitions = 1'
    before, jobs = set(site.ids()), freezing.running_jobs(began)
    site.write("queue", queue_table(jobs, began + 2))
    site.write(
        "nodes", node_listing(gpu01=None, gpu02=("DOWN", "cable", time.time()), cpu01=("DOWN", "fan", began - 30))
    )
    no_audit = '[[rule]]\nname = "audit_finding"\nenabled = false\n'  # these jobs and nodes are made up separately
    site.configure(freezing.SOURCES + webhook.route + no_audit, kafka).run_until_idle()
    changes = site.events("--type", "job.seen,job.state_changed,job.vanished,gres,node.seen,node.state_changed")
    assert sorted(event["summary"] for event in changes if event["event_id"] not in before) == [
        "job 1 RUNNING -> COMPLETED",
        "job 1 released 2 gpu:a100 on gpu01 [0,1]",
        "node gpu02 UP -> DOWN: cable",
    ]
    assert [subject for kind, subject in webhook.story() if kind == "alert.fired"] == ["gpu02"]
    assert not site.values("FROM alert_events WHERE type = 'alert.resolved' AND rule = 'node_down'")
    assert site.values("SELECT job_id, state, reason, task_count FROM jobs WHERE ended_at IS NULL ORDER BY 1") == [
        ("2", "RUNNING", None, 1),
        ("3", "PENDING", "Dependency", 1),
    ]
    if mode == "kafka":
        published = [codec.decode(each.value)["event_id"] for each in records(broker, "stored.events.job")]
        assert len(published) == len(set(published))  # the checkpoint was used
