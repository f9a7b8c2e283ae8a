"""Exports of accounting that overlap: corrections, slices, and tasks under different ids or under one."""

import os
import re
from itertools import permutations

import pytest

from jobtide.changes import job_store
from jobtide.ingest import reading_ahead
from jobtide.schedulers.slurm.table import FREE_TEXT
from tests.support.kit import ROOT
from tests.support.tables import USUAL, notices, report, table

WRONG = {"Start": "09:00", "End": "2025-03-13T09:00:00"}
RIGHT = {"Start": "09:00", "End": "10:00", "AllocTRES": "cpu=4,gres/gpu=1"}


@pytest.mark.parametrize("state", ["NODE_FAIL", "COMPLETED"])
@pytest.mark.parametrize("way", ["in order", "reversed", "together"])
def test_the_later_export_corrects_a_record(site, state, way):
    files = [site.write("wrong", table(WRONG | {"State": state})), site.write("right", table(RIGHT))]
    for number, path in enumerate(files):
        os.utime(path, (1750000000 + number,) * 2)
    for some in [files] if way == "together" else zip(files[:: 1 if way == "in order" else -1]):
        site.ingest(*some)
    assert site.values("SELECT state, run_seconds, gpus FROM jobs") == [("COMPLETED", 3600, 1)]
    assert report(site)[0] == 1 and ["the later export, by" in each for each in notices(site)] == [True]


def test_each_correction_has_its_notice(site):
    for number, end in enumerate(("12:00", "11:00", "10:00")):
        os.utime(path := site.write(f"export{number}", table(RIGHT | {"End": end})), (1750000000 + number,) * 2)
        assert ("the later export" in site.ingest(path).err) == (number > 0)


def test_a_correction_can_move_the_start(site):
    for number, start in enumerate(("08:30", "09:30")):
        site.ingest(f"captured {1750000000 + number}\n" + table({"Start": start, "End": "10:00"}))
    assert report(site)[0] == 1


SLICES = [("09:00", "10:00"), ("10:00", "11:00"), ("11:00", "12:30")]


@pytest.mark.parametrize("order", list(permutations(SLICES)))
def test_slices_at_any_hour_add_up(site, order):
    for start, end in order:
        site.ingest(table({"Start": start, "End": end}))
    assert report(site)[0] == 7


@pytest.mark.parametrize(("start", "end"), SLICES)
def test_a_slice_of_several_jobs_corrects_none(site, start, end):
    for times in ({"Start": "09:00", "End": "12:30"}, {"Start": start, "End": end}):
        site.ingest(table(times, times | {"JobID": "2"}))
    assert report(site)[0] == 14


RUN = {"Start": "09:00", "End": "10:00"}
ARRAY = [("100_1", "101", RUN), ("100_2", "102", RUN), ("100_3", "100", RUN | {"End": "11:00"})]
HET = [("100+0", "100", RUN), ("100+1", "101", RUN | {"AllocTRES": "cpu=8,gres/gpu=6"})]


def tables(tasks, **more):
    """Job 90 is no task, and differs from one only by its owner."""
    rows = [("90", "90", RUN | {"User": "bo"}), *tasks]
    return {
        "display": table(*(row | more | {"JobID": shown} for shown, _, row in rows)),
        "raw": table(*(row | more | {"JobID": None, "JobIDRaw": raw} for _, raw, row in rows)),
        "both": table(*(row | more | {"JobID": shown, "JobIDRaw": raw} for shown, raw, row in rows)),
    }


@pytest.mark.parametrize("more", [{}, {"Submit": None}], ids=["", "no submit time"])
@pytest.mark.parametrize("tasks", [ARRAY, HET], ids=["array", "het"])
@pytest.mark.parametrize("order", list(permutations(("display", "raw"))), ids="-".join)
def test_a_task_under_either_id_is_one_job(site, monkeypatch, order, tasks, more):
    monkeypatch.setattr(job_store, "CACHE", 1)
    texts = tables(tasks, **more)
    for names in (order, (*order, "both")):
        for name in names:
            site.ingest(texts[name] + "\n" * len(names))  # which makes it new input
        found = dict(site.values("SELECT display_id, job_id FROM jobs"))
        assert found.keys() == {shown for shown, *_ in tasks} | {"90"}
        assert more or all(found[shown] == raw for shown, raw, _ in tasks)
        assert report(site)[0] == 10


@pytest.mark.parametrize("order", list(permutations(("display", "raw"))), ids="-".join)
def test_tasks_are_matched_when_helpers_read_ahead(site, monkeypatch, order):
    monkeypatch.setattr(reading_ahead, "WORTH_IT", 1)
    site.ingest(*(tables(ARRAY)[name] for name in order))
    assert report(site)[0] == 10 and site.types("--type", "job.seen") == ["job.seen"] * 4


def test_a_running_task_is_matched_with_its_end(site):
    site.ingest(table({"JobID": "100_1", "State": "RUNNING", "Start": "09:00", "End": "Unknown"}))
    site.ingest(table(RUN | {"JobID": None, "JobIDRaw": "101"}))
    assert site.values("SELECT job_id, display_id, state FROM jobs") == [("101", "100_1", "COMPLETED")]


@pytest.mark.parametrize(
    "rows",
    [
        [{"End": "10:00"}, {"End": "11:00"}],
        [{"End": "10:00", "Submit": None}, {"End": "11:00", "Submit": None}],
        [{"End": "10:00"}, {"Start": "10:30", "End": "11:00"}],
        [{"NodeList": "g1"}, {"NodeList": "g2"}],
        [{"End": "10:00"}, {"JobID": "2"}, {"End": "11:00"}, {"JobID": "2"}, {"End": "12:00"}],
    ],
)
def test_tasks_that_share_an_id_are_refused(site, rows):
    result = site.ingest(table(*(RUN | row for row in rows)), status=1)
    assert "several jobs share this id" in result.err and "sacct -T" not in result.err
    assert site.sql("FROM jobs WHERE job_id = '1'") == []


@pytest.mark.parametrize(
    ("rows", "hours"),
    [
        ([{}, {}], 2),
        ([{}, {"Start": "10:00", "End": "11:00"}], 4),
        ([{"State": "RUNNING", "End": "Unknown"}, {}], 2),
        ([{}, {"Submit": "10:30", "Start": "11:00", "End": "12:00"}], 4),
        ([{}, {"JobID": "2"}, {"End": "11:00"}], 6),
    ],
)
def test_one_job_may_be_in_several_rows(site, rows, hours):
    site.ingest(table(*(RUN | row for row in rows)))
    assert report(site)[0] == hours


def test_tasks_that_share_an_id_in_any_table_are_named(site):
    rows = "".join(f"900,1740992400,{end},4\n" for end in (1740996000, 1740999600))
    assert "give each task its own id" in site.ingest(f"job_id,started_at,ended_at,cpus\n{rows}", status=1).err


def test_the_manuals_export_has_no_text_that_users_choose(site):
    manual = (ROOT / "docs" / "slurm.md").read_text()
    [columns] = re.findall(r"sacct -a .*\n +-o (\S+)", manual)
    assert not FREE_TEXT & set(columns.lower().split(","))
    site.ingest(table(dict.fromkeys(columns.split(","), "") | USUAL | RUN | {"JobIDRaw": "1"}))
    assert report(site)[0] == 2


def test_a_tree_that_private_data_has_trimmed_moves_no_account(site):
    """The second is what sacctmgr prints for an ordinary user under PrivateData=users."""
    header = "Cluster|Account|ParentName|User|Descr\n"
    whole = "lab|root|||top\nlab|bio|root||bio\nlab|physics|root||physics\nlab|optics|physics||optics\n"
    trimmed = "|bio|||bio\nlab|physics||cy|physics\n|root|||top\n|optics|||optics\n"
    for number, rows in enumerate((whole, trimmed)):
        site.ingest(f"captured {1750000000 + number}\n{header}{rows}")
    parents = dict(site.values("SELECT account, parent FROM accounts"))
    assert parents == {"root": None, "bio": "root", "physics": "root", "optics": "physics"}
