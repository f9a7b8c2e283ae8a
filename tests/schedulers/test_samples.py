"""Third-party files, where they lie beside the checkout. Expected values were read from their text."""

import pytest


def test_a_sites_job_page(site, samples):
    site.ingest(samples / "reference" / "slurm-job-page.txt", options=())
    events = [event for event in site.events() if event["type"] != "job.usage"]
    assert [(event["type"], event["occurred_at"], event.get("to_state")) for event in events] == [
        ("job.seen", "2025-08-22T13:21:06Z", "RUNNING"),
        ("gres.allocated", "2025-08-22T13:21:06Z", None),
        ("job.state_changed", "2025-08-24T19:28:38Z", "COMPLETED"),
        ("gres.released", "2025-08-24T19:28:38Z", None),
    ]
    assert [events[1][name] for name in ("node", "gres_type", "indices")] == ["srvrocgpu007", "pascal", [0, 1, 2, 3]]
    assert site.values("SELECT run_seconds, round(max_rss_bytes / 2 ** 30, 1) FROM jobs") == [(194852, 60.4)]
    assert site.values("SELECT round(sum(gpu_hours), 1) FROM gpu_allocations") == [(216.5,)]
    assert "Example Person" not in str(site.events()) and "example.org" not in str(site.events())


def test_a_managers_table(site, samples):
    site.ingest(samples / "reference" / "workqueue-record.txt", options=())
    assert site.values("SELECT workers, tasks_done, tasks_waiting, gpus_inuse FROM managers") == [(9, 209, 19, 8)]
    assert site.types() == ["manager.seen"]


JOBS = [  # file, how many attempts, and one of them
    ("scontrol-job-d_mixed*", 9, {"job_id": "153291", "gpus": 4, "nodes": ["node-06"], "memory_bytes": 80 << 30}),
    (
        "scontrol-job-d_mixed*",
        9,
        {"job_id": "20547", "state": "PENDING", "started_at": None, "partition": "short,long,other"},
    ),
    ("scontrol-job-d_array*", 2, {"display_id": "30185_28", "gpus": 8, "account": "test2_account"}),
    ("scontrol-job-d_multi*", 1, {"gpus": 64, "cpus": 2048, "time_limit_seconds": 7 * 86400}),
    ("scontrol-job_20.11*", 2, {"job_id": "2", "attempt": 11, "started_at": None, "gpus": 1}),
    ("scontrol-job_pre-17*", 1, {"time_unlimited": True, "time_limit_seconds": None, "memory_bytes": 16 << 30}),
    ("scontrol-job-o_epoch*", 1, {"started_at": "2026-06-16T08:00:38Z", "gpus": 4, "cpus": 288}),
    ("scontrol-job-o_pending*", 3, {"name": "OOD Code Server", "user_name": "uc-10008", "started_at": None}),
    ("scontrol-job-o_no-acc*", 15, {"job_id": "6833", "account": None, "qos": None, "nodes": ["linux1"]}),
    ("squeue-json*", 2, {"display_id": "58948420_[1-10]", "name": "some job name", "time_limit_seconds": 1439 * 60}),
    ("rest-jobs_v0.0.38*", 3, {"job_id": "23772", "state": "COMPLETED", "run_seconds": 6192}),
    ("rest-jobs_v0.0.39*", 5, {"job_id": "307", "state": "COMPLETED", "run_seconds": 360, "cpus": 128}),
    ("rest-jobs_v0.0.40*", 2, {"display_id": "7725337_411", "job_id": "7745162", "state": "RUNNING", "ended_at": None}),
    ("rest-jobs_v0.0.41*", 5, {"job_id": "649719", "state": "FAILED", "exit_code": 1, "signal": 0}),
    ("rest-job_v0.0.43*", 1, {"gpus": 8, "nodes": ["gpu1", "gpu2"]}),
    ("rest-jobs_v0.0.44*", 6, {"job_id": "5737", "state": "TIMEOUT", "signal": 15, "run_seconds": 82}),
    ("sacct-json*", 1, {"job_id": "4", "state": "RUNNING", "gpus": 2, "memory_bytes": 32 << 30}),
    ("sacct-P_multi*", 2, {"job_id": "201729", "exit_code": 6, "run_seconds": 79396, "max_rss_bytes": 6972 << 10}),
    ("sacct-P_multi*", 2, {"job_id": "201844", "state": "REQUEUED", "gpus": 256, "run_seconds": 87356}),
    ("jobcomp*", 150, {"job_id": "1003", "user_name": "user4", "run_seconds": 155, "time_limit_seconds": 960}),
    ("slurmctld*", None, {"job_id": "49384", "state": "FAILED", "exit_code": 130, "ended_at": "2022-09-20T11:49:50Z"}),
    ("slurmctld*", None, {"job_id": "49421", "state": "OUT_OF_MEMORY"}),
    ("slurmctld*", None, {"job_id": "49477", "attempt": 1, "state": "REQUEUED"}),
]
NODES = [
    ("scontrol-node-d*", 3, {"node": "oxygen-04", "to_state": "DRAIN", "reason": "memory issues?", "gpus": 0}),
    ("scontrol-node_20*", 2, {"node": "test-node", "to_state": "UP", "gpus": 8, "cpus": 80}),
    ("scontrol-node-o*", 7, {"node": "c1", "reason": "planned_maintenance", "occurred_at": "2026-07-22T23:31:17Z"}),
    ("rest-nodes*", 12, {"node": "n0161", "to_state": "UP", "gpus": 21}),
    ("rest-nodes*", 12, {"node": "dtn1", "to_state": "DOWN", "reason": "Not responding"}),
]
REFUSED = [("sacct-P_no-header*", "header row is missing"), ("rest-error*", "Protocol authentication error")]


@pytest.mark.parametrize(
    ("table", "pattern", "count", "row"), [("jobs", *c) for c in JOBS] + [("node_events", *c) for c in NODES]
)
def test_public_file(site, samples, table, pattern, count, row):
    site.ingest(*(samples / "slurm-public").glob(pattern))
    rows = site.sql(f"FROM {table}")
    assert count in (None, len(rows))
    assert any(row.items() <= found.items() for found in rows)


@pytest.mark.parametrize(("pattern", "cause"), REFUSED)
def test_public_file_that_lacks_something(site, samples, pattern, cause):
    assert cause in site.ingest(*(samples / "slurm-public").glob(pattern), status=1).err
    assert not site.sql("FROM jobs")


def test_every_public_file_is_covered(samples):
    folder = samples / "slurm-public"
    covered = {path for pattern, *_ in JOBS + NODES + REFUSED for path in folder.glob(pattern)}
    assert covered == set(folder.iterdir()) - {folder / "SOURCES.md"}
