"""`jobtide wait`, and the field that tells a consumer that an ending is final."""

import json
import subprocess
import time
from itertools import permutations

import pytest

from jobtide.consumer import subscribe
from tests.schedulers.test_gridengine_kinds import fields, run
from tests.support.kit import PROGRAM, jobtide, wait_for
from tests.support.simulation import T0, Attempt, polls, queue_table, sacct
from tests.support.tables import table

LOST = Attempt(7, T0, T0 + 10, T0 + 100, "NODE_FAIL")
RERUN = Attempt(7, T0 + 100, T0 + 130, T0 + 200, restarts=1)
ENDINGS = "SELECT DISTINCT to_state FROM job_events WHERE is_final"


def wait(site, *arguments):
    result = jobtide("wait", *arguments, "--timeout", "0", "--lake", site.lake, "-o", "json")
    return result.status, {row["display_id"]: row["state"] for row in json.loads(result.out)}


@pytest.mark.parametrize("order", list(permutations(range(2))))
def test_a_job_that_is_rerun_has_one_final_ending(site, order):
    requeued = Attempt(7, T0, T0 + 10, T0 + 100, "REQUEUED")
    for place in order:
        site.ingest((polls([requeued, RERUN], 50, 120), sacct([LOST]))[place])
        assert wait(site, 7) == (124, {}) and not site.values(ENDINGS)
    site.ingest(sacct([LOST, RERUN]))
    assert wait(site, 7) == (0, {"7": "COMPLETED"}) and site.values(ENDINGS) == [("COMPLETED",)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_lost_node_is_final_once_the_queue_shows_it_so(site, step):
    for each in (polls([LOST], 50, 120), sacct([LOST]))[::step]:
        site.ingest(each)
    assert wait(site, 7) == (1, {"7": "NODE_FAIL"}) and site.values(ENDINGS) == [("NODE_FAIL",)]


def test_from_accounting_alone_it_is_final_once_the_data_has_gone_on(site):
    site.ingest(sacct([LOST]))
    assert wait(site, 7)[0] == 124
    site.ingest(sacct([Attempt(8, T0, T0 + 5, T0 + 800)]))
    assert wait(site, "7,8") == (1, {"7": "NODE_FAIL", "8": "COMPLETED"})


def test_an_array_ends_with_its_last_task(site):
    def task(index, raw, state):
        return {"JobID": f"5_{index}", "JobIDRaw": raw, "State": state, "Start": "09:00", "End": "09:01"}

    site.ingest(table(task(1, 6, "COMPLETED")))
    assert wait(site, "5_1") == (0, {"5_1": "COMPLETED"}) and wait(site, 5)[0] == wait(site, "5_2")[0] == 124
    site.ingest(table(task(2, 5, "FAILED")))
    assert wait(site, "5;hpc") == (1, {"5_1": "COMPLETED", "5_2": "FAILED"})


def test_one_ending_that_comes_before_any_listing_does_not_end_an_array(site, new_site):
    site.ingest(table({"JobID": "5_3", "JobIDRaw": 5, "Start": "09:00", "End": "09:01"}))
    assert wait(site, 5)[0] == 124
    record = "03/03/2025 09:01:00;E;7[1].srv;user=ann ctime=1740992400 start=1740992400 end=1740992460 Exit_status=0\n"
    (pbs := new_site()).ingest(record)
    assert wait(pbs, "7[1].srv")[0] == 0 and wait(pbs, "7[].srv")[0] == 124
    pbs.ingest(record.replace("7[1]", "8").replace("2460", "3460").replace("09:01:00", "09:17:40"))
    assert "name its tasks" in jobtide("wait", "7[]", "--lake", pbs.lake).err
    pbs.ingest(polls([Attempt(9, 1740993500)], 1740993510 - T0))
    assert wait(pbs, "7[].srv") == wait(pbs, "7[]") == (0, {"7[1]": "COMPLETED"})


def test_a_task_that_was_cancelled_while_it_waited_fails_its_array(site):
    def task(name, raw, **cells):
        return {"JobID": name, "JobIDRaw": raw, "Start": "09:00", "End": "09:01"} | cells

    site.ingest(table(task("5_[1-3]", 5, State="PENDING", Start="Unknown", End="Unknown")))
    site.ingest(table(task("5_1", 6), task("5_3", 5)))
    assert wait(site, "5_[1,3]") == (0, {"5_1": "COMPLETED", "5_3": "COMPLETED"})
    assert wait(site, 5)[0] == wait(site, "5_2")[0] == 124
    site.ingest(table(task("9", 9, End="09:12")))
    assert wait(site, 5) == (1, {"5_1": "COMPLETED", "5_2": "UNKNOWN", "5_3": "COMPLETED"})
    assert wait(site, "5_2") == (1, {"5_2": "UNKNOWN"}) and wait(site, "5_4")[0] == 124


def test_a_range_of_grid_engines_names_its_tasks(site):
    site.ingest("".join(fields(run(array=task, status=int(task == 3))) for task in (1, 2, 3)))
    assert wait(site, "7.1-2:1") == (0, {"7.1": "COMPLETED", "7.2": "COMPLETED"})
    assert [wait(site, name)[0] for name in ("7.1-3:2", "7.1-4:1", "7.2")] == [1, 124, 0]


def test_an_id_that_is_used_again_or_on_two_clusters(site):
    site.ingest(sacct([Attempt(7, T0, T0, T0 + 9, "FAILED")]))
    assert wait(site, 7, "--since", f"@{T0 + 60}")[0] == 124
    site.ingest(sacct([Attempt(7, T0 + 86400, T0 + 86400, T0 + 86409)]))
    assert wait(site, 7)[0] == 0
    site.ingest(sacct([Attempt(7, T0 + 77, T0 + 99, T0 + 999, user="bo")]), options=("--tz", "UTC", "--cluster", "b"))
    assert "give --cluster" in jobtide("wait", 7, "--lake", site.lake).err and wait(site, 7, "--cluster", "b")[0] == 0


@pytest.mark.parametrize("arguments", [("",), ("7", "--timeout", "soon"), ("7", "--lake", "nowhere")])
def test_wrong_usage_does_not_wait(site, arguments):
    site.ingest(sacct([RERUN]))
    assert jobtide("wait", "--lake", site.lake, *arguments).status == 2


@pytest.mark.parametrize("mode", ["embedded", "kafka"])
def test_it_waits_for_a_job_that_no_poll_has_seen_yet_and_through_its_requeue(site, mode, request):
    """On Kafka no sink runs, so the topics are all that it has."""
    kafka = request.getfixturevalue("kafka") if mode == "kafka" else ""
    site.configure('flush = "0.3s"\n[[source]]\nname = "queue"\ncommand = ["cat", "queue"]\nevery = "0.2s"', kafka)
    began = int(time.time()) - 30
    attempts = [
        Attempt(7, began, began + 1, began + 10, "REQUEUED"),
        Attempt(7, began + 10, began + 15, began + 20, restarts=1),
    ]

    def show(offset):
        site.write("next", queue_table(attempts, began + offset)).replace(site.folder / "queue")

    def has(summary):
        return any(summary in event.summary for event in subscribe("job", config=site.config, follow=False))

    site.write("queue", queue_table([Attempt(1, began)], began))
    site.start(*("--role", "connect", "--role", "process") * bool(kafka))
    site.processes.append(
        waiter := subprocess.Popen([*PROGRAM, "wait", "7", "--config", site.config], stdout=subprocess.PIPE)
    )
    for offset, summary in ((5, "job 7 seen RUNNING"), (12, "REQUEUED")):
        show(offset)
        wait_for(lambda: has(summary), 120)  # noqa: B023
    assert waiter.poll() is None
    show(25)
    assert waiter.communicate(timeout=120)[0].split()[2:] == [b"7", b"COMPLETED"] and waiter.returncode == 0
