"""Steps are never billed as jobs, and their memory adds up to the job's."""

import json

import pytest

from tests.support.kit import ROOT, jobtide
from tests.support.tables import report, table

RUN = {"Start": "09:00", "End": "11:00"}
GIB = 1 << 30


@pytest.mark.parametrize("state", ["PREEMPTED", "REQUEUED", "NODE_FAIL", "COMPLETED"])
@pytest.mark.parametrize("limit", [{"Timelimit": "12:00:00"}, {"TimelimitRaw": "720"}])
@pytest.mark.parametrize("users", [("ann", ""), (None, None), ("ann", "ann")], ids=["empty", "absent", "filled in"])
def test_a_step_with_a_time_limit_is_no_job(site, state, limit, users):
    step = {"JobID": "1.0", "User": users[1], "State": "CANCELLED", "Submit": "09:01", "Start": "09:01"}
    site.ingest(table(RUN | limit | {"User": users[0], "State": state}, RUN | limit | step))
    assert (site.values("SELECT state FROM jobs"), report(site)[0]) == ([(state,)], 4)


def test_a_step_with_a_time_limit_is_no_job_when_it_comes_alone(site):
    site.ingest(table(RUN | {"JobID": "1.0", "User": "", "Timelimit": "12:00:00"}))
    assert site.sql("FROM jobs") == []


def with_steps(*steps):
    empty = dict.fromkeys((name for step in steps for name in step), "")
    job = empty | RUN | {"JobID": "1", "AllocTRES": "cpu=4,mem=8G,node=2"}
    return table(job, *(job | {"User": ""} | step for step in steps))


SCRIPT = {"JobID": "1.batch", "MaxRSS": "10M"}
FIRST, SECOND = ({"JobID": f"1.{number}", "MaxRSS": "1G"} for number in (0, 1))
TOTAL = {"TRESUsageInTot": "cpu=00:00:01,energy=0,fs/disk=9,mem=3G,pages=8,vmem=7G"}


@pytest.mark.parametrize(
    ("steps", "gibibytes"),
    [
        ([SCRIPT, FIRST | TOTAL], 3),
        ([SCRIPT, FIRST | {"NTasks": 4, "AveRSS": "768M"}], 3),
        ([SCRIPT, FIRST | {"NTasks": 1}], 1),
        ([SCRIPT, FIRST | {"AllocTRES": "cpu=1,node=1"}], 1),
        ([SCRIPT | {"MaxRSS": "1G"}], 1),
        ([FIRST | TOTAL | {"End": "10:00"}, SECOND | {"NTasks": 1, "Start": "10:00"}], 3),
        ([FIRST | TOTAL | {"End": "10:30"}, SECOND | {"NTasks": 1, "Start": "10:00"}], 4),
        ([SCRIPT, FIRST | {"NTasks": 4}], None),
        ([SCRIPT, FIRST], None),
    ],
)
def test_the_peak_memory_is_that_of_all_tasks_or_unknown(site, steps, gibibytes):
    site.ingest(with_steps(*steps))
    assert site.values("SELECT max_rss_bytes, peak_memory_bytes FROM jobs") == [(GIB, gibibytes and gibibytes * GIB)]
    [row] = json.loads(jobtide("report", "cpu-hours", "--lake", site.lake, "--output", "json").out)
    assert row["memory_efficiency"] == (gibibytes and gibibytes / 8)


def test_the_peak_memory_in_json(site):
    used = {name: [{"type": "mem", "count": count}] for name, count in (("max", GIB), ("total", 3 * GIB))}
    times = {"submission": 1740988800, "start": 1740992400, "end": 1740999600}
    job = {"job_id": 1, "state": {"current": "COMPLETED"}, "time": times, "nodes": "g1"}
    site.ingest(json.dumps({"jobs": [job | {"steps": [{"step": {"name": "mpi"}, "tres": {"requested": used}}]}]}))
    assert site.values("SELECT max_rss_bytes, peak_memory_bytes FROM jobs") == [(GIB, 3 * GIB)]


@pytest.mark.parametrize("name", ["lsb-acct", "htcondor-history"])
def test_other_schedulers_state_the_whole_jobs_memory(site, name):
    site.ingest(
        *(path for path in (ROOT / "tests/fixtures" / name).iterdir() if "events" not in path.name), status=None
    )
    peaks = site.values("SELECT max_rss_bytes, peak_memory_bytes FROM jobs WHERE max_rss_bytes > 0 AND len(nodes) < 2")
    assert peaks and all(stated == peak for stated, peak in peaks)


@pytest.mark.parametrize("cell", ["bio ", " bio", "bio\t", "bio\xa0"])
def test_spaces_around_a_cell_are_no_part_of_it(site, cell):
    names = ("Account", "QOS", "Reservation")
    site.ingest(table(RUN | dict.fromkeys(names, cell) | {"NodeList": " g1 ", "NCPUS": "4 ", "JobName": "a | b"}))
    query = f"SELECT {', '.join(names)}, nodes, cpus, name FROM jobs"
    assert site.values(query) == [("bio", "bio", "bio", ["g1"], 4, "a | b")]
