"""A job without an end is billed only for as long as something shows that it ran."""

import json

import pytest

from tests.support import pbs, simulation
from tests.support.kit import jobtide
from tests.support.simulation import T0
from tests.support.tables import TWO_GPUS, notices, report, table

DAY = 86400
RUNNING = {"State": "RUNNING", "Start": "09:00", "End": "Unknown"}


def other(day):
    times = dict.fromkeys(("Submit", "Start", "End"), f"2025-03-{day:02}T12:00:00")
    return times | {"JobID": "2", "AllocTRES": "cpu=1"}


def running_at(site, moment):
    return [job_id for (job_id,) in site.values(f"SELECT job_id FROM jobs_at({moment})")]


@pytest.mark.parametrize("limit", [None, "UNLIMITED", "60-00:00:00"])
@pytest.mark.parametrize("day", [3, 28])
def test_an_export_tells_only_of_its_own_moment(site, limit, day):
    site.ingest(table(RUNNING | {"Elapsed": "01:00:00", "Timelimit": limit}), table(other(day)))
    assert (report(site)[0], report(site, "cpu-hours")[0]) == (2, 4)
    assert running_at(site, "'2025-03-15T00:00:00Z'") == [] or day == 3


def test_it_is_not_in_the_next_months_statement(site):
    times = {"Submit": "2025-02-28T22:00:00", "Start": "2025-02-28T22:00:00", "Elapsed": "01:00:00"}
    site.ingest(table(RUNNING | times), table(other(28)))
    site.configure("[[rate]]\ngpu_hour = 1")
    for month in ("2025-02", "2025-03"):
        assert jobtide("statement", "close", month, "--config", site.config).status == 0
    assert site.values("SELECT period, charge::DOUBLE FROM statement_lines WHERE job_id = '1'") == [("2025-02", 2)]


def test_each_later_export_adds_its_hours(site):
    for days in (1, 3):
        site.ingest(table(RUNNING | {"Elapsed": f"{days}-00:00:00"}))
        assert report(site)[0] == 2 * 24 * days


def test_a_record_in_json_has_run_for_its_elapsed_time(site):
    tres = {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]}
    times = {"submission": T0, "start": T0, "end": 0, "elapsed": 3600}
    job = {"job_id": 1, "state": {"current": "RUNNING"}, "time": times, "nodes": "g1", "tres": tres}
    site.ingest(json.dumps({"jobs": [job]}), table(other(28)))
    assert report(site)[0] == 2


def test_any_table_of_jobs_is_an_export_too(site):
    header = "job_id,state,submitted_at,started_at,run_seconds,time_limit_seconds,gpus\n"
    site.ingest(f"{header}1,RUNNING,{T0},{T0},3600,{9 * DAY},2\n2,COMPLETED,{T0},{T0 + 2 * DAY},60,60,0\n")
    assert report(site)[0] == 2


def test_a_runaway_record_counts_up_to_its_time_limit(site):
    site.ingest(table(RUNNING | {"Elapsed": "200-00:00:00", "Timelimit": "10:00:00"}))
    assert report(site)[0] == 20 and ["past its time limit" in each for each in notices(site)] == [True]


def queue(at, *started):
    jobs = [
        {"job_id": job_id, "job_state": "RUNNING", "nodes": "g1", "submit_time": start, "start_time": start}
        | {"tres_alloc_str": TWO_GPUS if job_id == 1 else "cpu=1"}
        for job_id, start in started
    ]
    return simulation.captured(at) + json.dumps({"jobs": jobs}) + "\n"


LATE = T0 + 27 * DAY


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("later", [table(other(28)), queue(LATE, (3, LATE))], ids=["accounting", "one poll"])
def test_a_poll_that_no_other_confirms(site, later, order):
    for each in (queue(T0 + 3600, (1, T0)), later)[::order]:
        site.ingest(each)
    assert (report(site)[0], running_at(site, f"to_timestamp({T0 + 9 * DAY})")) == (2, [])


def test_polls_in_which_nothing_changes_are_signs_of_life(site):
    site.ingest(queue(T0 + 3600, (1, T0)), queue(T0 + DAY, (1, T0)), table(other(28)))
    assert report(site)[0] == 2 * 24


def test_a_partial_poll_says_nothing_of_other_jobs(site):
    site.ingest(queue(T0 + 3600, (1, T0)))
    site.ingest(queue(LATE, (3, LATE)), options=("--scope", "partial"))
    assert report(site)[0] == 2


def test_a_job_that_is_listed_again_has_run_all_along(site):
    site.ingest(queue(T0 + 3600, (1, T0)), queue(T0 + 2 * DAY, (3, T0)), queue(LATE, (1, T0), (4, LATE)))
    assert report(site)[0] == 2 * 27 * 24


@pytest.mark.parametrize(
    ("walltime", "days", "hours"),
    [(None, 0.5, 12), (None, 2, 0), ("1000:00:00", 5, 120), ("1000:00:00", 27, 0), ("10:00:00", 2, 0)],
)
def test_the_silence_of_a_log_is_believed_for_a_while(site, walltime, days, hours):
    limit, at = {"Resource_List__walltime": walltime} if walltime else {}, int(days * DAY) + 1
    ghost = pbs.record("S", 1, 1, user="ann", ctime=1, start=1, Resource_List__ngpus=1, **limit)
    site.ingest(ghost + pbs.record("E", at, 2, user="bo", ctime=at, start=at, end=at, Exit_status=0))
    assert report(site)[0] == hours
