"""The stored summary changes no answer, however far behind it is."""

import itertools
import random
import re
import shutil
import threading
from contextlib import suppress
from unittest.mock import patch

import duckdb
import pytest

from jobtide import connect
from jobtide.changes import job_store
from jobtide.config.settings import load_config
from jobtide.lake import summarise
from jobtide.lake.layout import Lake
from jobtide.lake.reader import has_summary, open_lake
from jobtide.service import upkeep
from jobtide.web.snapshot import Snapshots
from tests.support.kit import EXAMPLES, ROOT, Site, jobtide
from tests.support.simulation import T0, Attempt, polls, utc

VIEWS = ("jobs", "gpu_allocations", "job_spans", "gpu_spans", "coverage")
DAY = 86400
TASK = polls([Attempt(7, T0, T0 + 5, gpus={"g": [0, 1]})], 20).replace(
    "JobId=7 ", "JobId=7 ArrayJobId=5 ArrayTaskId=2 "
)
TASK_ENDED = f"captured {utc(T0 + DAY)}\nJobID|State|End\n5_2|FAILED|2025-03-01T09:01:40\n"
OTHERS = polls([Attempt(n, T0 + 2 * DAY, T0 + 2 * DAY + 5, gpus={"g": [2]}) for n in (8, 9)], 2 * DAY + 20)


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    for name, value in {"SMALL": 0, "TOLERATED": 0, "SLICE": 25}.items():
        monkeypatch.setattr(summarise, name, value)


def statuses(site):
    with open_lake(Lake(site.lake), use_summary=True) as database:
        return {status for (status,) in database.execute("SELECT status FROM file_status").fetchall()}


def answers(database):
    return [database.execute(f"FROM {view} ORDER BY ALL").fetchall() for view in VIEWS]


def assert_as_without_summary(site):
    assert has_summary(lake := Lake(site.lake))
    assert answers(open_lake(lake)) == answers(open_lake(lake, use_summary=False))


def add(site, *inputs, **how):
    """Checks the answers while the summary is behind, and once it has caught up."""
    with patch.object(upkeep, "summarise"):
        site.ingest(*inputs, **how)
    if has_summary(Lake(site.lake)):
        assert_as_without_summary(site)
    upkeep.run_upkeep(Lake(site.lake), None, None)
    assert statuses(site) == {"covered"}
    assert_as_without_summary(site)


def test_real_sources_one_after_another(site, monkeypatch):
    monkeypatch.setattr(job_store, "HORIZON", 1)  # so that the views have to merge them
    for name in ("slurmctld.log", "jobs.txt.gz", "sacct.txt"):
        add(site, EXAMPLES / "slurm" / name)
    fixtures = [path for name in ("pbs-accounting", "qstat", "showq") for path in ROOT.glob(f"tests/fixtures/{name}/*")]
    add(site, *(path for path in fixtures if not path.name.endswith(".events.jsonl")))
    assert len(site.sql("SELECT DISTINCT scheduler FROM jobs")) == 3


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_that_is_known_under_two_ids_on_two_days(site, monkeypatch, order):
    monkeypatch.setattr(summarise, "SLICE", 3)
    first, second = [TASK, TASK_ENDED][::order]
    add(site, first, OTHERS)
    for folder in ("state", "raw"):  # so that the job is forgotten
        shutil.rmtree(site.lake / folder)
    add(site, second)
    assert site.values("SELECT job_id, state FROM jobs ORDER BY 1") == [
        ("7", "FAILED"),
        ("8", "RUNNING"),
        ("9", "RUNNING"),
    ]


def test_commands_and_the_page_on_a_summary_that_is_behind(site):
    site.ingest(TASK, EXAMPLES / "slurm" / "sacct.txt")
    with patch.object(upkeep, "summarise"):
        site.ingest(OTHERS, TASK_ENDED)
    assert {"new", "covered"} <= statuses(site)

    def answers():
        commands = [("job", "5_2"), ("events", "--job", "5"), ("at", utc(T0 + 50)), ("report", "gpu-hours")]
        page = Snapshots(load_config(None, site.lake)).renew().session().fetch("FROM gpu_spans ORDER BY ALL")
        return [page, *(site._rows(*command) for command in commands)]

    found = answers()
    shutil.rmtree(site.lake / "summary")
    assert all(found) and found == answers()


def test_what_retention_removes_leaves_the_summary(site):
    site.ingest(TASK, OTHERS)
    for day in site.lake.glob("*_events/day=2025-03-01"):
        shutil.rmtree(day)
    assert site.values("SELECT job_id FROM gpu_allocations WHERE job_id = '7'") == []
    assert_as_without_summary(site)
    upkeep.run_upkeep(Lake(site.lake), None, DAY)
    assert not list(site.lake.glob("summary/*"))


def test_a_summary_moves_with_its_lake_and_is_ignored_where_cut_short(new_site):
    site, copy = new_site(), new_site()
    site.ingest(TASK, OTHERS)
    shutil.move(site.lake, copy.lake)
    assert statuses(copy) == {"covered"}
    next(copy.lake.glob("summary/*/*job_facts*")).write_bytes(b"PAR1")
    assert copy.values("SELECT count(*) FROM jobs") == [(3,)]


def test_a_connection_and_a_views_file_outlast_the_summary(site):
    site.ingest(TASK)
    lake = Lake(site.lake)
    assert jobtide("views", site.folder / "v.duckdb", "--lake", site.lake).status == 0
    opened = connect(site.lake), duckdb.connect(site.folder / "v.duckdb", read_only=True)

    def check():
        plain = answers(open_lake(lake, use_summary=False))
        assert [answers(database) for database in opened] == [plain, plain]

    site.ingest(OTHERS)
    for database in opened:
        plan = database.execute("EXPLAIN ANALYZE FROM jobs").fetchall()[0][1]
        assert "part_job" in "".join(re.findall(r"\w+", plan))
    check()
    shutil.copytree(first := next(lake.summaries.iterdir()), second := first.with_name(f"{first.name}-copy"))
    check()
    shutil.rmtree(second)
    next(first.glob("*job_facts*")).unlink()
    check()
    shutil.rmtree(first)
    check()


def test_a_query_never_mixes_two_summaries(site):
    def replace_summaries():
        for folder in itertools.cycle([current, outdated]):
            if stop.wait(pick.uniform(0, 0.1)):
                return
            folder.rename(lake.summaries / folder.name)
            stop.wait(pick.uniform(0, 0.5))
            (lake.summaries / folder.name).rename(folder)

    def take_summary(content):
        site.ingest(content)
        return (folder := next(lake.summaries.iterdir())).rename(site.folder / folder.name)

    lake, stop, pick = Lake(site.lake), threading.Event(), random.Random(1)
    outdated, current = take_summary(TASK), take_summary(OTHERS)
    database, counts = open_lake(lake, use_summary=True), []
    (swapper := threading.Thread(target=replace_summaries)).start()
    try:
        while len(counts) < 10:
            with suppress(duckdb.IOException, duckdb.SerializationException):
                counts += database.execute("SELECT count(*) FROM jobs").fetchall()
    finally:
        stop.set()
        swapper.join()
    assert set(counts) == {(3,)}


def test_a_lake_whose_path_looks_like_a_partition(tmp_path):
    (site := Site(tmp_path / "cluster=other")).ingest(TASK)
    assert site.values("SELECT cluster FROM jobs") == [("default",)]
