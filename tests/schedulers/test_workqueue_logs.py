"""Transactions logs, and the catalog beside them. Expected values are the recording's truth.json."""

import gzip
import json
from collections import Counter

import pytest

from tests.support.kit import EXAMPLES, RECORDINGS, wait_for

FOLDER = RECORDINGS / "workqueue"
WQ, VINE = FOLDER / "wq-transactions.log.gz", FOLDER / "vine-transactions.log.gz"
CATALOG = EXAMPLES / "workqueue" / "catalog.jsonl.gz"
RUNS = json.loads((FOLDER / "truth.json").read_text())["managers"]


def log(*lines, pid=7, start=1_700_000_000):
    return "".join(f"{(start + place) * 10**6} {pid} {line}\n" for place, line in enumerate(lines))


def test_tasks_and_workers_agree_with_the_truth(site):
    site.ingest(WQ, VINE)
    for run in RUNS:
        own = f"run_key LIKE '%/pid-{run['pid']}/%'"
        tasks = site.sql(f"FROM task_events WHERE {own}")
        told = Counter(
            "SUCCESS_NONZERO_EXIT" if task["result"] == "SUCCESS" and not task["succeeded"] else task["result"]
            for task in tasks
        )
        assert told == run["results_returned_to_application"]
        assert all(task["category"] for task in tasks)
        assert all(task["worker_id"].startswith("worker-") for task in tasks if task["result"] != "CANCELLED")
        fates = run["worker_fates"]
        assert dict(site.values(f"SELECT type, count(*) FROM worker_events WHERE {own} GROUP BY 1")) == +Counter(
            {
                "worker.connected": fates["started"],
                "worker.disconnected": fates["started"] - fates.get("connected_when_manager_died", 0),
            }
        )
    causes = "SELECT cause, count(*) FROM worker_events WHERE run_key LIKE '%pid-2795%' AND cause > '' GROUP BY 1"
    assert dict(site.values(causes)) == {"IDLE_OUT": 1, "FAST_ABORT": 1, "FAILURE": 5}
    retried = "SELECT attempts, category FROM task_events WHERE run_key LIKE '%pid-12580%' AND task_id = 3"
    assert site.values(retried) == [(2, "fit")]


def test_a_log_tells_finished_from_died_only_where_it_can(site):
    site.ingest(WQ, VINE)
    assert site.values("SELECT pid, state, cause FROM managers ORDER BY started_at") == [
        (2795, "ended", "died"),
        (2920, "ended", "finished"),
        (10830, "running", None),  # killed, but nothing in the log shows that
        (12580, "ended", "finished"),
    ]


@pytest.mark.parametrize("steps", [[[CATALOG, WQ, VINE]], [[CATALOG], [WQ, VINE]], [[WQ, VINE], [CATALOG]]])
def test_a_catalog_and_a_log_of_one_run_are_not_added(site, steps):
    for inputs in steps:
        site.ingest(*inputs)
    columns = "project, cause, basis, workers_joined, tasks_ended"
    assert site.values(f"SELECT {columns} FROM manager_totals ORDER BY started_at") == [
        (
            run["project"],
            {"clean": "finished", "sigkill": "died"}[run["ended_by"]],
            "log",
            run["worker_fates"]["started"],
            sum(run["results_returned_to_application"].values()),
        )
        for run in sorted(RUNS, key=lambda run: run["starttime"])
    ]
    types = Counter(site.types("--type", "manager"))
    assert (types["manager.seen"], types["manager.ended"], types["manager.stalled"]) == (4, 4, 3)


def test_a_copy_that_lacks_its_beginning_doubles_nothing(site):
    text = gzip.decompress(WQ.read_bytes())
    site.ingest(text)
    before = site.ids()
    site.ingest(text[text.index(b"\n", 50_000) + 1 :], text + b"\n")
    assert site.ids() == before


def test_a_cancellation_that_is_logged_twice_ends_the_task_once(site):
    site.ingest(log("MANAGER START", "TASK 1 WAITING a b FIRST_RESOURCES {}", "TASK 1 CANCELED", "TASK 1 CANCELED"))
    assert site.values("SELECT category, result, exit_code, succeeded FROM task_events") == [
        ("a b", "CANCELED", None, False)
    ]


def test_managers_that_share_a_file_keep_their_own_tasks(site):
    site.ingest(
        log("MASTER START", "TASK 1 WAITING one FIRST_RESOURCES {}")
        + log("MASTER START", "TASK 1 WAITING two FIRST_RESOURCES {}", pid=8, start=1_700_000_010)
        + log("TASK 1 DONE SUCCESS 0 {} {}", start=1_700_000_020)
    )
    assert site.values("SELECT category FROM task_events") == [("one",)]
    assert site.values("SELECT state FROM managers") == [("running",), ("running",)]


def test_a_bad_line_is_named_and_spoils_no_other(site):
    result = site.ingest(log("MANAGER START", "TASK 1 DONE SUCC", "TASK 2 DONE SUCCESS 0 {} {}"), status=1)
    assert ":2: the task's ending lacks" in result.err
    assert site.values("SELECT task_id FROM task_events") == [(2,)]


def test_a_log_is_followed_as_it_grows(site, new_site):
    text = gzip.decompress(WQ.read_bytes())
    path = site.write("wq.log", b"")
    process = site.configure('flush = "200ms"\n[[source]]\nname = "wq"\ntail = "wq.log"').start()
    for start in range(0, len(text), 45_001):
        with path.open("ab") as file:
            file.write(text[start : start + 45_001])
        ended = text[: text.rfind(b"\n", 0, start + 45_001)].count(b" DONE ")
        wait_for(lambda ended=ended: site.values("SELECT count(*) FROM task_events") == [(ended,)])
    wait_for(lambda: site.types().count("manager.ended") == 2)
    site.stop(process)
    (whole := new_site()).ingest(WQ)
    assert site.ids() == whole.ids()


@pytest.mark.parametrize("name", ["catalog-detail.html", "work_queue_status-l.json"])
def test_other_views_of_a_record(site, name):
    site.ingest(FOLDER / name)
    # As plain work_queue_status printed them at that moment.
    assert site.values("SELECT project, port, tasks_waiting, tasks_running, tasks_done, workers FROM managers") == [
        ("ttbar-reco", 9123, 134, 6, 66, 2)
    ]


def test_one_schedulers_status_ends_no_manager_of_the_other(site):
    def poll(at, name):
        return f"captured {at}\n{(FOLDER / name).read_text()}"

    later = [poll(1798197995 + 10 * step, "vine_status-l.json") for step in range(3)]
    site.ingest(poll(1798197991, "work_queue_status-l.json") + "".join(later))
    assert site.types() == ["manager.seen", "manager.seen"]


def test_a_list_of_workers_is_not_taken_for_managers(site):
    assert (
        "work_queue_status-W-l.json:1: this is a list of workers"
        in site.ingest(FOLDER / "work_queue_status-W-l.json", status=1).err
    )
