"""Recordings of the real programs, against what the programs themselves know to be true."""

import gzip
import json
import re
from collections import Counter
from datetime import datetime

import pytest

from jobtide.lake import archive
from jobtide.lake.layout import Lake
from tests.support.kit import EXAMPLES, RECORDINGS

TRUTH = json.loads((RECORDINGS / "slurm" / "truth.json").read_text())
SOURCES = [
    EXAMPLES / "slurm" / name for name in ("jobs.txt.gz", "nodes.txt.gz", "slurmctld.log", "jobcomp.txt", "sacct.txt")
]
SAME = {"display_id": "display_id", "name": "name", "user_name": "user", "submitted_at": "submit_utc"}
SAME |= {"started_at": "start_utc", "nodes": "nodes", "gpus": "gpus"}


def attempts(site):
    return {(int(job["job_id"]), job["attempt"]): job for job in site.sql("FROM jobs")}


def held(site):
    rows = site.sql("FROM gpu_allocations")
    return {
        key: Counter(r["gres_type"] for r in rows if (int(r["job_id"]), r["attempt"]) == key) for key in attempts(site)
    }


def seconds(true):
    return (datetime.fromisoformat(true["end_utc"]) - datetime.fromisoformat(true["start_utc"])).total_seconds()


def test_polls_agree_with_the_truth_and_invent_nothing(site):
    site.ingest(SOURCES[0])
    jobs, gpus = attempts(site), held(site)
    seen = {(true["job_id"], true["attempt"]): true for true in TRUTH["jobs"] if true["seen_in_polls"]}
    assert jobs.keys() == seen.keys()
    for key, true in seen.items():
        assert {column: jobs[key][column] for column in SAME} == {column: true[name] for column, name in SAME.items()}
        assert gpus[key] == true["gpus_by_type"]
        if true["final_state_in_polls"]:
            assert (jobs[key]["state"], jobs[key]["ended_at"]) == (true["final_state"], true["end_utc"])
        else:
            assert jobs[key]["state"] == ("REQUEUED" if true["final_state"] == "REQUEUED" else "UNKNOWN")
            assert (jobs[key]["inferred"], jobs[key]["ended_at"], jobs[key]["exit_code"]) == (True, None, None)
    inferred = site.values(
        "SELECT job_id, attempt FROM gres_events WHERE type = 'gres.released' AND inferred ORDER BY 1"
    )
    assert inferred == [("22", 0), ("29", 0)]
    assert site.types("--type", "source") == ["source.failed", "source.recovered", "source.gap"]


@pytest.mark.parametrize("name", ["jobs-oneline.txt.gz", "squeue.json.gz"])
def test_other_layouts_agree_with_the_truth(site, name):
    site.ingest(RECORDINGS / "slurm" / name)
    jobs, truth = attempts(site), {(true["job_id"], true["attempt"]): true for true in TRUTH["jobs"]}
    assert len(jobs) > 20
    for key, job in jobs.items():
        assert (job["name"], job["submitted_at"]) == (truth[key]["name"], truth[key]["submit_utc"])
        assert job["ended_at"] in (None, truth[key]["end_utc"])
        assert job["exit_code"] is None or job["state"] == truth[key]["final_state"]


def test_all_sources_give_the_whole_truth_in_any_order(new_site):
    together, forwards, backwards, log_first = (new_site() for _ in range(4))
    together.ingest(*SOURCES)
    for site, order in ((forwards, (0, 1, 2, 3, 4)), (backwards, (4, 3, 2, 1, 0)), (log_first, (2, 0, 4, 1, 3))):
        for place in order:
            site.ingest(SOURCES[place])
    jobs = attempts(together)
    assert len(jobs) == len(TRUTH["jobs"]) == 32
    columns = SAME | {"state": "final_state", "ended_at": "end_utc", "exit_code": "exit_code", "signal": "signal"}
    for true in TRUTH["jobs"]:
        job = jobs[true["job_id"], true["attempt"]]
        assert {column: job[column] for column in columns} == {column: true[name] for column, name in columns.items()}
    assert jobs[15, 0]["run_seconds"] == 22  # sacct's Elapsed: 11 of its 33 s were suspended
    hours = sum(true["gpus"] * seconds(true) for true in TRUTH["jobs"] if true["gpus"]) / 3600
    states = {"drain": "DRAIN", "down": "DOWN", "resume": "UP"}
    for site in (together, forwards, backwards, log_first):
        for view in ("jobs", "gpu_allocations"):
            assert site.sql(f"FROM {view} ORDER BY ALL") == together.sql(f"FROM {view} ORDER BY ALL")
        assert site.values("SELECT sum(gpu_hours), count(*) - count(gpu_index) FROM gpu_allocations") == [
            (pytest.approx(hours), 0)
        ]
        changes = [(e["node"], e["to_state"], e["reason"]) for e in site.events("--type", "node.state_changed")]
        assert changes == [(true["node"], states[true["change"]], true["reason"]) for true in TRUTH["node_changes"]]
        endings = "SELECT job_id, attempt FROM job_events WHERE type IN ('job.seen', 'job.state_changed')"
        endings += " AND to_state NOT IN ('PENDING', 'RUNNING', 'SUSPENDED', 'COMPLETING')"
        assert set(Counter(site.values(endings)).values()) == {1}


def test_polls_that_are_ingested_after_newer_ones(new_site):
    in_order, late = new_site(), new_site()
    jobs, nodes = (
        [b"captured " + poll for poll in gzip.decompress(path.read_bytes()).split(b"captured ")[1:]]
        for path in SOURCES[:2]
    )
    parts = [b"".join(polls) for polls in (jobs[:8], nodes[:-8], jobs[-8:], nodes[-8:])]
    in_order.ingest(*parts)
    late.ingest(*parts[2:])
    late.ingest(*parts[:2])
    assert ("UNKNOWN",) in in_order.values("SELECT state FROM jobs")
    changes = "SELECT node, from_state, to_state, occurred_at FROM node_events WHERE type = 'node.state_changed'"
    for query in ("FROM jobs", "FROM gpu_allocations", changes):
        assert late.sql(f"{query} ORDER BY ALL") == in_order.sql(f"{query} ORDER BY ALL") != []


REQUEUES = RECORDINGS / "slurm-requeues"
ST_JOHNS = ("--tz", "America/St_Johns")


def accounted():
    """sacct's job rows. Only the name, which is third, holds the delimiter."""
    header, *lines = gzip.decompress((REQUEUES / "sacct.txt.gz").read_bytes()).decode().splitlines()
    names = header.split("|")
    rows = [
        dict(zip(names[:2] + names[3:], line.split("|")[:2] + line.split("|")[3 - len(names) :], strict=True))
        for line in lines
    ]
    return [row for row in rows if "." not in row["JobID"]]


@pytest.mark.parametrize(
    "order",
    [
        "slurmctld.log jobs.txt squeue.json jobcomp.txt sacct.txt",
        "sacct.json jobcomp.txt jobs.txt slurmctld.log",
        "jobs.txt slurmctld.log sacct.txt",
    ],
)
def test_preemption_node_failure_and_resizing(site, order):
    for name in order.split():
        site.ingest(REQUEUES / f"{name}.gz", options=ST_JOHNS)
    # sacct leaves out what was cancelled before it became eligible.
    truth, billed = [("8", "8", "CANCELLED"), ("10", "10_[2-9%2]", "CANCELLED"), ("16", "16_[1-5]", "CANCELLED")], 0
    for row in accounted():
        truth.append((row["JobIDRaw"], row["JobID"], row["State"].split()[0]))
        if gpus := re.search(r"gres/gpu=(\d+)", row["AllocTRES"]):
            began = datetime.fromisoformat(max(row["Start"], row["Submit"]))
            billed += int(gpus[1]) * (datetime.fromisoformat(row["End"]) - began).total_seconds()
    assert sorted(site.values("SELECT job_id, display_id, state FROM jobs")) == sorted(truth)
    assert site.values("SELECT round(sum(gpu_hours) * 3600) FROM gpu_allocations") == [(billed,)]
    failed_over = "SELECT to_state FROM job_events WHERE job_id = '19' AND type IN ('job.seen', 'job.state_changed')"
    assert not {("FAILED",), ("CANCELLED",)} & set(site.values(failed_over))


def test_the_log_alone_tells_a_node_failure_with_requeue(site):
    site.ingest(REQUEUES / "slurmctld.log.gz", options=ST_JOHNS)
    found = site.values("SELECT job_id, attempt, state FROM jobs WHERE job_id IN ('1', '8', '19') ORDER BY ALL")
    assert found == [
        ("1", 0, "PREEMPTED"),
        ("1", 1, "COMPLETED"),
        ("19", 0, "NODE_FAIL"),
        ("19", 1, "COMPLETED"),
        ("8", 0, "CANCELLED"),
    ]


def test_undated_json_bills_a_requeued_attempt_up_to_its_last_sight(site):
    site.ingest(REQUEUES / "squeue.json.gz")
    [(seconds,)] = site.values(
        "SELECT DISTINCT gpu_hours * 3600 FROM gpu_allocations WHERE job_id = '19' AND attempt = 0"
    )
    assert 0 < seconds <= 26  # the node failed 26 s after the start


def archived_bytes(site):
    return sum(len(message.value) for message in archive.read_on(archive.files(Lake(site.lake)), pytest.fail))


def test_the_same_input_again_adds_nothing(site):
    site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue")
    tables, archived = sorted(site.lake.rglob("*.parquet")), archived_bytes(site)
    assert " 0 events" in site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue").err
    assert sorted(site.lake.rglob("*.parquet")) == tables and archived_bytes(site) == archived


def test_what_structure_reveals_of_a_forgery_is_caught(site):
    result = site.ingest(RECORDINGS / "slurm" / "jobs-forged.txt", status=1)
    assert "jobs-forged.txt:32: job 4242" in result.err
    assert site.values("SELECT job_id, state FROM jobs ORDER BY 1") == [
        (job_id, "PENDING") for job_id in ("18", "19", "20")
    ]
    assert site.values("SELECT DISTINCT observed_at FROM events") == [("2026-12-25T11:25:13Z",)]


def test_a_catalog_gives_each_runs_churn(site):
    site.ingest(EXAMPLES / "workqueue" / "catalog.jsonl.gz")
    truth = json.loads((RECORDINGS / "workqueue" / "truth.json").read_text())["managers"]
    runs = {run["start"]: run for run in site.sql("SELECT epoch(started_at)::BIGINT AS start, * FROM managers")}
    assert runs.keys() == {true["starttime"] for true in truth}
    workers = site.events("--type", "worker")
    for true in truth:
        run, last = runs[true["starttime"]], true["last_seen_in_catalog"]
        for kind, counter in (("worker.joined", "workers_joined"), ("worker.left", "workers_removed")):
            assert (
                sum(e["quantity"] for e in workers if (e["type"], e["run_key"]) == (kind, run["run_key"]))
                == last[counter]
            )
        assert (run["project"], run["tasks_done"]) == (true["project"], last["tasks_done"])
        if last["then"] != "still_listed":
            assert (run["state"], run["cause"]) == ("ended", "finished" if true["ended_by"] == "clean" else "died")
    stalls = [(event["project"], event["cause"]) for event in site.events("--type", "manager.stalled")]
    assert stalls == [("ttbar-reco", "no_workers"), ("genome-align", "no_worker_fits"), ("genome-align", "no_workers")]


def test_a_catalogs_text_and_json_agree(new_site):
    text, document = new_site(), new_site()
    text.ingest(RECORDINGS / "workqueue" / "catalog-query.txt")
    document.ingest(RECORDINGS / "workqueue" / "catalog-query.json")
    assert text.values("SELECT project, tasks_done FROM managers ORDER BY 1") == [
        ("genome-align", 31),
        ("ttbar-reco", 66),
    ]
    assert text.sql("FROM managers ORDER BY ALL") == document.sql("FROM managers ORDER BY ALL")
