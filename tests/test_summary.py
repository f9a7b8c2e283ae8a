"""The stored summary changes no answer, however far behind it is."""

import shutil
from unittest.mock import patch

import pytest

from jobtide.changes import memory
from jobtide.lake import summarise, upkeep
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.summary import Summary
from jobtide.web.snapshot import Snapshots
from tests.kit import EXAMPLES, ROOT
from tests.simulation import T0, Attempt, polls, utc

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


def summary_of(site):
    lake = Lake(site.lake)
    return Summary.find(lake, {family: lake.files(family) for family in ("job", "gres")})


def assert_as_without_summary(site):
    def answers():
        reader = Reader(Lake(site.lake))
        return [reader.ask(f"FROM {view} ORDER BY ALL") for view in VIEWS]

    assert summary_of(site)
    found = answers()
    with patch.object(Summary, "find", return_value=None):
        assert found == answers()


def add(site, *inputs, **how):
    """Checks the answers while the summary is behind, and once it has caught up."""
    with patch.object(upkeep, "summarise"):
        site.ingest(*inputs, **how)
    if summary_of(site):
        assert_as_without_summary(site)
    upkeep.tidy(Lake(site.lake), None, None)
    assert summary_of(site).is_current
    assert_as_without_summary(site)


def test_real_sources_one_after_another(site, monkeypatch):
    monkeypatch.setattr(memory, "HORIZON", 1)  # so that the views have to merge them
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
    for job in ("5", "5_2", "7"):
        read = Reader(Lake(site.lake), [job]).query("SELECT DISTINCT job_id FROM job_events ORDER BY 1")
        assert [row["job_id"] for row in read.rows] == ["5_2", "7"]


def test_commands_and_the_page_on_a_summary_that_is_behind(site):
    site.ingest(TASK)
    with patch.object(upkeep, "summarise"):
        site.ingest(OTHERS, TASK_ENDED)
    assert not summary_of(site).is_current

    def answers():
        commands = [("job", "5_2"), ("events", "--job", "5"), ("at", utc(T0 + 50)), ("report", "gpu-hours")]
        page = Snapshots(Lake(site.lake)).renew().ask("FROM gpu_spans ORDER BY ALL")
        return [page, *(site._rows(*command) for command in commands)]

    found = answers()
    with patch.object(Summary, "find", return_value=None):
        assert all(found) and found == answers()


def test_what_retention_removes_leaves_the_summary(site):
    site.ingest(TASK, OTHERS)
    for day in site.lake.glob("*_events/day=2025-03-01"):
        shutil.rmtree(day)
    assert site.values("SELECT job_id FROM gpu_allocations WHERE job_id = '7'") == []
    assert_as_without_summary(site)
    upkeep.tidy(Lake(site.lake), None, DAY)
    assert not list(site.lake.glob("summary/*"))


def test_a_summary_moves_with_its_lake_and_is_ignored_where_cut_short(new_site):
    site, copy = new_site(), new_site()
    site.ingest(TASK, OTHERS)
    shutil.move(site.lake, copy.lake)
    assert summary_of(copy).is_current
    next(copy.lake.glob("summary/*/*job_facts*")).write_bytes(b"PAR1")
    assert copy.values("SELECT count(*) FROM jobs") == [(3,)]
