"""The facts on a job's screen are those of the job, the task and the attempt that were asked for."""

import json

import pytest

from tests.support.kit import RECORDINGS, Site, jobtide
from tests.support.node_logs import line, xid
from tests.support.node_simulation import node_poll
from tests.support.pages import Screens, links
from tests.support.simulation import T0, Attempt, captured, poll, queue_table, sacct, utc

TASKS = {f"7_{task}": "FAILED" if task == 2 else "COMPLETED" for task in range(1, 9)}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("facts"))
    tasks = [
        Attempt(7 if name == "7_8" else 100 + number, T0, T0, T0 + 60, state).sacct_row().partition("|")
        for number, (name, state) in enumerate(TASKS.items())
    ]
    array = "".join(f"{name}|{rest.splitlines()[0]}\n" for name, (_, _, rest) in zip(TASKS, tasks, strict=True))
    rerun = [
        Attempt(20, T0, T0, T0 + 100, "NODE_FAIL", gpus={"gpu01": [2]}),
        Attempt(20, T0 + 100, T0 + 200, T0 + 500, restarts=1, gpus={"gpu02": [0]}),
    ]
    out_of_memory = Attempt(21, T0, T0, T0 + 60, "OUT_OF_MEMORY").sacct_row().replace("|0:0|", "|0:125|")
    killed = Attempt(23, T0, T0, T0 + 60, "FAILED").sacct_row().replace("|3:0|", "|0:9|")
    cancelled = poll([Attempt(22, T0, None, T0 + 30, "CANCELLED")], T0 + 40).replace("Reason=None", "Reason=BeginTime")
    site.ingest(sacct(rerun) + array + out_of_memory + killed, cancelled, line(95, xid(79)))
    site.ingest(sacct([Attempt(7, T0, T0, T0 + 5, user="bo")]), options=("--tz", "UTC", "--cluster", "other"))
    return site, Screens(site)


def test_an_array_shows_its_failed_task(lab):
    _, screens = lab
    states = {row["cluster"]: row["state"] for row in screens.csv("job?id=7&csv=choice")}
    assert states == {"default": "1 FAILED, 7 COMPLETED", "other": "COMPLETED"}
    assert "FAILED 1 7_2 COMPLETED 7" in screens.text("job?id=7&on=default")


def test_a_link_to_an_attempt_shows_that_attempt(lab):
    _, screens = lab
    for source in ("jobs?outcome=failed&q=20", "node?name=gpu01"):
        [link] = [link for link in links(screens.html(source)) if link.startswith("./job?")]
        text = screens.text(link)
        assert "run 1 of 2. The last one is COMPLETED. State NODE_FAIL" in text and "Ran 1 min 40 s" in text
    assert "State COMPLETED" in screens.text("job?id=20")


def test_a_reason_for_waiting_is_no_cause_and_running_out_of_memory_is_no_signal(lab):
    site, screens = lab
    assert "State CANCELLED it was waiting for BeginTime" in screens.text("job?id=22")
    assert "never ran, it was waiting for BeginTime" in jobtide("job", 22, "--lake", site.lake).out
    for text in (screens.text("job?id=21"), screens.text("jobs?q=21"), jobtide("job", 21, "--lake", site.lake).out):
        assert "OUT_OF_MEMORY" in text and "signal" not in text and "exit code" not in text
    assert "signal 9" in screens.text("jobs?q=23")


@pytest.mark.parametrize(
    ("typed", "found"),
    [("7_4.batch", ["7_4"]), ("7_[3-7%2]", [f"7_{task}" for task in range(3, 8)]), ("21.0", ["21"]), ("7_9.0", [])],
)
def test_steps_and_ranges_of_tasks_are_found(lab, typed, found):
    site, screens = lab
    rows = screens.csv(f"jobs?q={typed.replace('%', '%25')}&csv=jobs")
    steps = json.loads(jobtide("job", typed, "--lake", site.lake, "-o", "json").out or "[]")
    assert sorted(row["display_id"] for row in rows) == sorted({step["display_id"] for step in steps}) == found


def test_a_link_to_a_job_leaves_no_filter_on_and_a_filter_does_not_deny_a_job(lab):
    _, screens = lab
    [link] = [link for link in links(screens.html("jobs?user=bo")) if link.startswith("./job?")]
    assert screens.data(link)["job"]["cluster"] == "other" and screens.visit(link).link("jobs") == "./jobs"
    assert "no job 20 was found on other" in screens.text("job?id=20&cluster=other")


def test_a_node_that_only_accounting_names_has_a_screen(lab):
    assert "No source reports the state of this node" in lab[1].text("node?name=gpu02")


def test_a_drain_loses_a_job_only_where_it_evicts(site):
    site.ingest(RECORDINGS / "htcondor" / "epochs.json.gz", RECORDINGS / "htcondor" / "nodes.txt.gz")
    nodes = [node_poll({"g1": ("IDLE+DRAIN", "update") if at else None}, T0 + at) for at in (0, 30)]
    site.ingest(
        sacct([Attempt(1, T0, T0, T0 + 60, "REQUEUED", gpus={"g1": [0]})]),
        *nodes,
        options=("--tz", "UTC", "--cluster", "s"),
    )
    screens, truth = Screens(site), json.loads((RECORDINGS / "htcondor" / "truth.json").read_text())
    evicted = [job["job_id"] for job in truth["jobs"] if job["cause"] == "drain"]
    assert [row["display_id"] for row in screens.csv("node?name=gpu02&csv=lost")] == evicted != []
    assert not screens.csv("node?name=g1&csv=lost")


def test_a_past_queue_has_the_reasons_of_tasks_that_have_started_since(site):
    def table(at, tasks, *started):
        rows = [Attempt(7, reason="Dependency").queue_row(T0 + at, f"7_[{tasks}]")]
        rows += (Attempt(7 + task, start=T0 + 50).queue_row(T0 + at, f"7_{task}") for task in started)
        return captured(T0 + at) + queue_table([], T0) + "".join(rows)

    site.ingest(table(0, "1-5"), table(60, "3-5", 1, 2))
    rows = Screens(site).csv(f"queue?until={utc(T0 + 10)}&csv=reasons")
    assert [(row["why"], row["tasks"]) for row in rows] == [("Dependency", "5")]
