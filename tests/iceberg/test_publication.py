"""Publishing to Iceberg, with a real catalog and a warehouse in a folder."""

import itertools
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.table import Transaction

from jobtide.config.settings import Config
from jobtide.iceberg import records, tables
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide.service.upkeep import run_upkeep, tend_tables
from jobtide_connectors import clock
from tests.support import billing, gpus, iceberg
from tests.support.iceberg import assert_same, publish, table
from tests.support.kit import ROOT, jobtide, unavailable
from tests.support.simulation import T0, Attempt, history, polls, sacct

DAY = 86400
OF_JOBS = ["job_events", "gres_events", "jobs", "gpu_allocations"]
JOBS = history(random.Random(1), 12)


@pytest.fixture
def site(site):
    return site.configure(iceberg.local())


@pytest.fixture
def few_tables(monkeypatch):
    monkeypatch.setattr(records, "RECORDS", [each for each in records.RECORDS if each.name in OF_JOBS])


def column(site, name, field):
    return sorted(table(site, name).scan().to_arrow()[field].to_pylist())


def test_every_table_equals_the_lakes_as_it_changes(site):
    site.configure("[[rate]]\ngpu_hour = 2\n" + iceberg.local())
    site.ingest(polls(JOBS, 0, 200, 400), gpus.pages(gpus.readings("g1", 0, 0, 600, 50)))
    publish(site)
    assert None in table(site, "jobs").scan().to_arrow()["ended_at"].to_pylist()
    assert_same(site)
    site.ingest(sacct(JOBS), gpus.pages(gpus.readings("g1", 0, 300, 900, 50)))
    billing.run(site, "statement", "close", "2025-03")
    publish(site)
    assert_same(site)
    assert len(column(site, "gpu_samples", "node")) == 16 and len(column(site, "jobs", "run_key")) == len(JOBS)
    assert column(site, "statement_lines", "charge") and "0 events and samples were new" in publish(site)


def test_neither_files_nor_snapshots_pile_up(site, few_tables):
    for number in range(12):
        site.ingest(polls([Attempt(number + 1, T0, T0 + 1, T0 + 2)], 10 + number))
        publish(site)
    assert_same(site, OF_JOBS)
    for name in ("job_events", "jobs"):
        published = table(site, name)
        folder = Path(published.location().removeprefix("file://"))
        assert len(published.scan().plan_files()) == 1 and len(published.snapshots()) <= 2 * tables.KEPT_COMMITS
        assert len([*folder.rglob("*.parquet")]) <= 2 * tables.KEPT_COMMITS
        assert (
            len([*folder.rglob("*.metadata.json")]) <= 11 and len([*folder.rglob("*.avro")]) <= 5 * tables.KEPT_COMMITS
        )
        for snapshot in published.snapshots():  # a query that has begun on any of them can finish
            published.scan(snapshot_id=snapshot.snapshot_id).to_arrow()


def test_what_a_restored_lake_finds_again_on_another_day_is_not_doubled(site, few_tables):
    early, late = Attempt(1, T0, T0 + 5, T0 + 50), Attempt(2, T0 + 100, T0 + 105, T0 + 150, gpus={"g1": [0]})
    site.ingest(polls([early], 60))
    assert jobtide("backup", site.folder / "backup", "--lake", site.lake).status == 0
    site.ingest(polls([early, late], 160))
    publish(site)
    ids = column(site, "job_events", "event_id")
    shutil.rmtree(site.lake)
    (site.folder / "backup").rename(site.lake)
    publish(site)
    assert column(site, "jobs", "job_id") == ["1", "2"]
    site.ingest(polls([late], DAY, min_job_age=2 * DAY))
    assert len(site.values("SELECT DISTINCT observed_at::DATE FROM job_events")) == 2
    publish(site)
    assert column(site, "job_events", "event_id") == ids and column(site, "jobs", "job_id") == ["1", "2"]
    assert column(site, "gpu_allocations", "gpu_hours") == [45 / 3600]


def test_a_restored_lake_that_has_an_attempt_under_an_earlier_key_does_not_double_it(site, few_tables):
    ad = {"ClusterId": 5, "ProcId": 0, "QDate": T0, "JobStatus": 4, "ExitCode": 0, "RequestCpus": 1, "RequestGPUs": 1}
    ad |= {"NumShadowStarts": 1, "JobCurrentStartDate": T0 + 10, "CompletionDate": T0 + 70}
    site.ingest("001 (005.000.000) 2025-03-01 09:00:11 Job executing on host: <x>\n\tCpus = 1\n\tGPUs = 1\n...\n")
    assert jobtide("backup", site.folder / "backup", "--lake", site.lake).status == 0
    site.ingest(json.dumps([ad]))
    publish(site)
    [final] = column(site, "jobs", "run_key")
    shutil.rmtree(site.lake)
    (site.folder / "backup").rename(site.lake)
    publish(site)
    assert column(site, "jobs", "run_key") != [final]
    assert_same(site, ["jobs", "gpu_allocations"])


def test_another_lake_publishes_only_if_it_takes_over(site, few_tables):
    site.ingest(polls(JOBS, 400))
    publish(site)
    assert jobtide("replay", site.folder / "new", "--lake", site.lake).status == 0
    other = "publish", "--config", site.config, "--lake", site.folder / "new"
    assert "another lake publishes" in jobtide(*other).err
    assert jobtide(*other, "--take-over").status == jobtide(*other).status == 0
    assert_same(site, OF_JOBS)


def test_iceberg_keeps_what_retention_removes_from_the_lake(site, few_tables):
    site.ingest(polls([Attempt(1, T0, T0 + 5, T0 + 50, gpus={"g1": [0]})], 60))
    publish(site)
    with LakeWriter(lake := Lake(site.lake)) as writer:
        tend_tables(writer, Config(keep_events="1d"))
        writer.commit()
        run_upkeep(lake, None, DAY)
    assert not site.sql("FROM jobs")
    site.ingest(polls([Attempt(2, T0 + 100, T0 + 105, T0 + 150)], 160))
    publish(site)
    assert column(site, "jobs", "job_id") == column(site, "job_events", "job_id") == ["1", "2"]
    assert column(site, "gpu_allocations", "job_id") == ["1"]


def gpu_job(number, at=T0, length=3600, **more):
    return Attempt(number, at, at, at + length, gpus={"g1": [0]}, **more)


def on_disk(site, name):
    """The jobs in the table's files, whichever snapshot has them."""
    files = (site.folder / "warehouse" / "jobtide" / name).rglob("*.parquet")
    return {job_id for path in files for job_id in pq.ParquetFile(path).read()["job_id"].to_pylist()}


def test_a_take_over_leaves_none_of_the_old_lakes_rows(site):
    site.configure("[[rate]]\ngpu_hour = 2\n" + iceberg.local())
    site.ingest(sacct([gpu_job(1), gpu_job(2, T0 - 40 * DAY)]), gpus.pages(gpus.readings("g1", 0, 0, 600, 50)))
    billing.run(site, "statement", "close", "2025-03")
    publish(site)
    site.lake.rename(site.folder / "old")
    take_over = "publish", "--config", site.config, "--take-over"
    assert "is empty" in jobtide(*take_over).err and column(site, "jobs", "job_id") == ["1", "2"]
    site.ingest(sacct([gpu_job(1)]), options=("--tz", "Europe/Oslo"))
    assert jobtide(*take_over).status == 0
    assert_same(site)
    assert column(site, "gpu_allocations", "gpu_hours") == [1] and on_disk(site, "job_events") == {"1"}


@pytest.mark.parametrize("first", ["keep_events", "keep_jobs"])
def test_iceberg_follows_keep_jobs_also_for_rows_that_only_it_has(site, few_tables, monkeypatch, first):
    site.ingest(polls([gpu_job(1), gpu_job(2, length=20 * DAY)], 60, 3700, 20 * DAY + 10))
    publish(site)
    of_second = {name: column(site, name, "job_id").count("2") for name in OF_JOBS}
    monkeypatch.setattr(clock, "now", lambda: T0 + 40 * DAY)
    site.configure('keep_jobs = "30d"\n' + iceberg.local())
    publish(site)
    assert_same(site, OF_JOBS)  # the lake has removed nothing yet
    retention = Config(keep_events="1d") if first == "keep_events" else Config(keep_jobs="30d")
    with LakeWriter(lake := Lake(site.lake)) as writer:
        tend_tables(writer, retention)
        writer.commit()
        run_upkeep(lake, *retention.retention)
    publish(site)
    for name in OF_JOBS:
        assert column(site, name, "job_id") == ["2"] * of_second[name] and on_disk(site, name) == {"2"}


@pytest.mark.parametrize("again", [None, -DAY, 60, 40 * DAY], ids=["gone", "earlier", "the same day", "later"])
def test_what_is_undone_leaves_iceberg_unless_the_lake_has_it_again(site, few_tables, again):
    def seen(at, *jobs):
        site.ingest(polls(jobs, at, min_job_age=100 * DAY))

    lost, kept, wrong = (gpu_job(number, T0 - 2 * DAY) for number in (1, 2, 3))
    seen(0, kept)
    assert jobtide("backup", site.folder / "backup", "--lake", site.lake).status == 0
    seen(30, lost, kept, wrong)
    publish(site)
    undone = site.sql(
        "SELECT event_id, NULL AS run_key FROM (FROM job_events UNION ALL BY NAME FROM gres_events) WHERE job_id = '3'"
        " UNION ALL SELECT NULL, run_key FROM jobs WHERE job_id = '3'"
    )
    shutil.rmtree(site.lake)
    (site.folder / "backup").rename(site.lake)
    (day := site.lake / "undone" / "day=2025-03-02").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(undone), day / "1.parquet")
    if again is not None:
        seen(again, kept, gpu_job(3, T0 - 2 * DAY, account="right"))
    for _ in range(2):
        publish(site)
        for name in OF_JOBS:
            ours = iceberg.in_lake(site, name)
            theirs = table(site, name).scan(row_filter="job_id != '1'").to_arrow().select(ours.column_names)
            assert iceberg.counted(theirs.cast(ours.schema)) == iceberg.counted(ours), name
            assert set(column(site, name, "job_id")) == ({"1", "2"} if again is None else {"1", "2", "3"})


def test_an_undo_reaches_iceberg(site, few_tables):
    for number in (1, 2):
        site.ingest(polls([gpu_job(number, T0 - 2 * DAY)], 30 * number, min_job_age=100 * DAY))
    publish(site)
    assert jobtide("undo", site._rows("imports")[1]["id"], "--yes", "--lake", site.lake).status == 0
    publish(site)
    for name in OF_JOBS:
        assert set(column(site, name, "job_id")) == {"1"}, name


def test_an_undo_reaches_the_samples_and_the_expired_events_in_iceberg(site):
    readings = gpus.readings("g1", 0, 0, 900, 50)
    site.ingest(polls([gpu_job(1, T0 - 2 * DAY)], 30, min_job_age=100 * DAY), gpus.pages(readings[:10]))
    site.ingest(gpus.pages(readings[5:]))
    publish(site)
    with LakeWriter(lake := Lake(site.lake)):
        run_upkeep(lake, None, DAY)
    assert not site.sql("FROM job_events") and column(site, "job_events", "job_id")
    assert jobtide("undo", site._rows("imports")[0]["id"], "--yes", "--lake", site.lake).status == 0
    publish(site)
    assert not column(site, "job_events", "job_id")
    assert [at.timestamp() for at in column(site, "gpu_samples", "sampled_at")] == [each.at for each in readings[5:]]


def test_a_lost_file_holds_back_the_views(site, few_tables):
    site.ingest(polls(JOBS, 400))
    publish(site)
    before = column(site, "jobs", "run_key")
    Lake(site.lake).files("job")[0].unlink()
    assert "held back" in publish(site, status=1) and column(site, "jobs", "run_key") == before


def test_a_column_that_is_added_later_follows(site, few_tables):
    site.ingest(polls(JOBS, 400))
    publish(site)
    for name in ("job_events", "jobs"):
        with table(site, name).update_schema() as update:
            update.delete_column("wckey")
    site.ingest("JobID|User|State|Submit|Start|End|WCKey\n9|bo|COMPLETED|" + "2025-03-01T10:00:00|" * 3 + "fold\n")
    publish(site)
    assert_same(site, ["job_events", "jobs"])
    assert "fold" in table(site, "jobs").scan().to_arrow()["wckey"].to_pylist()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(2))
def test_each_row_arrives_once_however_publications_are_cut_short(site, few_tables, monkeypatch, seed):
    chance, budget = random.Random(seed), [0]

    def mortal(function):
        def call(*arguments, **options):
            result, budget[0] = function(*arguments, **options), budget[0] - 1
            if budget[0] == 0:
                raise Killed
            return result

        return call

    for owner, name in ((Transaction, "commit_transaction"), (PyArrowFile, "create"), (PyArrowFileIO, "delete")):
        monkeypatch.setattr(owner, name, mortal(getattr(owner, name)))
    monkeypatch.setattr(tables.expire_snapshots, "__defaults__", (2,))
    deaths = 0
    for at in (200, 400, 700, 2000):
        site.ingest(polls(JOBS, at))
        for tries in itertools.count(1):
            budget[0] = chance.randint(1, 12 * tries)
            try:
                publish(site)
                break
            except Killed:
                deaths += 1
    budget[0] = 0
    assert deaths > 4
    assert_same(site, OF_JOBS)


def test_on_an_object_store_that_goes_away_and_comes_back(tmp_path):
    if not (shutil.which("weed") and shutil.which("ip")):
        unavailable("SeaweedFS or iproute2 is not installed")
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*alone, sys.executable, "-m", "tests.iceberg.on_s3", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
