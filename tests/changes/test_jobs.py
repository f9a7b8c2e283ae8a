"""What successive reports of a job mean."""

import json
from dataclasses import replace

import pytest

from jobtide.changes import job_store
from tests.support.simulation import (
    T0,
    Attempt,
    captured,
    controller_log,
    iso,
    jobcomp,
    json_poll,
    poll,
    polls,
    sacct,
    utc,
)

GPUS = {"g1": [0, 1]}
RUNNING = Attempt(7, T0, T0 + 10, gpus=GPUS)
DONE = replace(RUNNING, end=T0 + 100)


def story(site, *options):
    return [(event["type"], event.get("to_state")) for event in site.events("--type", "job,gres", *options)]


def test_clocks_priorities_and_passing_reasons_are_no_events(site):
    waiting = Attempt(8)
    site.ingest(polls([RUNNING, waiting], 20, 50), polls([RUNNING, replace(waiting, reason="Resources")], 80, 110))
    assert site.types() == ["job.seen", "job.seen", "gres.allocated"]


def test_holds_limits_and_partitions_are_updates_each_time(site):
    versions = [{}, {"reason": "JobHeldUser"}, {}, {"reason": "JobHeldUser"}, {"reason": "JobHeldUser", "limit": 60}]
    versions.append({"reason": "JobHeldUser", "limit": 60, "partition": "long"})
    site.ingest("".join(poll([Attempt(8, **change)], T0 + 30 * place) for place, change in enumerate(versions)))
    changed = [event["changed"] for event in site.events("--type", "job.updated")]
    assert changed == [["reason"], ["reason"], ["reason"], ["time_limit_seconds"], ["partition"]]
    assert site.values("SELECT reason, time_limit_seconds, partition FROM jobs") == [("JobHeldUser", 60, "long")]


def test_a_limit_can_be_lifted(site):
    site.ingest(polls([RUNNING], 20) + polls([RUNNING], 50).replace("TimeLimit=02:00:00", "TimeLimit=UNLIMITED"))
    assert site.values("SELECT time_limit_seconds, time_unlimited FROM jobs") == [(None, True)]


def test_a_job_vanishes_at_the_second_omission_and_is_billed_to_its_last_sight(site):
    site.ingest(polls([RUNNING], 20, 50, 80) + polls([], 110))
    assert site.values("SELECT state FROM jobs") == [("RUNNING",)]
    site.ingest(polls([], 140))
    assert site.values("SELECT state, inferred, ended_at FROM jobs") == [("UNKNOWN", True, None)]
    assert site.values("SELECT DISTINCT released_at, inferred FROM gpu_allocations") == [(utc(T0 + 80), True)]


def test_accounting_corrects_a_vanished_job(site):
    site.ingest(polls([RUNNING], 20) + polls([], 410, 440))
    site.ingest(sacct([DONE]))
    assert site.values("SELECT state, inferred, run_seconds FROM jobs") == [("COMPLETED", False, 90)]
    assert site.values("SELECT gpu_index, gpu_hours * 3600 FROM gpu_allocations ORDER BY 1") == [(0, 90), (1, 90)]
    assert site.types("--type", "gres").count("gres.released") == 1


def test_a_vanished_job_may_come_back(site):
    site.ingest(polls([RUNNING], 20) + polls([], 30, 40) + polls([RUNNING], 50))
    assert site.values("SELECT state, inferred FROM jobs") == [("RUNNING", False)]
    assert site.values("SELECT released_at FROM gpu_allocations") == [(None,), (None,)]
    site.ingest(polls([DONE], 110))
    assert site.values("SELECT released_at FROM gpu_allocations") == [(utc(T0 + 100),)] * 2


@pytest.mark.parametrize(
    "absences",
    [
        ["No jobs in the system\n", "No jobs in the system\n\n"],
        [polls([], 5, 15)],
        [f"JOB DETAILS FOR JOB 9\n{polls([Attempt(9)], 60, 90)}"],
        [f"$ scontrol show job 9\n{polls([Attempt(9)], 60, 90)}"],
        [captured(T0 + 60) + captured(T0 + 90)],
        [polls([], 60), polls([], 60) + "\n"],
    ],
    ids=["undated", "older", "page", "command", "empty", "same poll twice"],
)
def test_what_proves_no_absence(site, absences):
    site.ingest(polls([RUNNING], 20))
    for text in absences:
        site.ingest(text, status=None)
    assert site.values("SELECT state FROM jobs WHERE job_id = '7'") == [("RUNNING",)]


def test_a_job_that_another_source_still_lists_does_not_vanish(site):
    site.ingest(polls([RUNNING], 20) + polls([], 50, 80), "".join(json_poll([RUNNING], T0 + at) for at in (25, 55, 85)))
    assert story(site) == [("job.seen", "RUNNING"), ("gres.allocated", None)]


def test_a_late_report_moves_no_job_backwards(site):
    site.ingest(polls([DONE], 120))
    site.ingest(polls([DONE], 5, 50))
    assert [state for kind, state in story(site) if kind in ("job.seen", "job.state_changed")] == ["COMPLETED"]
    assert site.values("SELECT gpu_index FROM gpu_allocations ORDER BY 1") == [(0,), (1,)]


def test_snapshots_are_ordered_by_time_not_by_name_or_place(new_site):
    for texts in ([polls([DONE], 120), polls([DONE], 50, 5)], [DONE.record(T0 + at) for at in (120, 50, 5)]):
        site = new_site()
        site.ingest(*texts)
        assert [state for _, state in story(site) if state] == ["PENDING", "RUNNING", "COMPLETED"]


def test_a_requeue_is_a_second_attempt(site):
    first = Attempt(7, T0, T0 + 10, T0 + 40, "REQUEUED", gpus={"g1": [0]})
    second = Attempt(7, T0 + 41, T0 + 200, restarts=1, gpus={"g2": [3]})
    site.ingest(polls([first, second], 20, 50, 210))
    assert site.values("SELECT attempt, state, nodes FROM jobs ORDER BY 1") == [
        (0, "REQUEUED", ["g1"]),
        (1, "RUNNING", ["g2"]),
    ]
    assert site.values("SELECT node, released_at FROM gpu_allocations ORDER BY 1") == [
        ("g1", utc(T0 + 20)),
        ("g2", None),
    ]


@pytest.mark.parametrize("form", [sacct, jobcomp, controller_log, lambda jobs: polls(jobs, 110, 90_110)])
def test_a_reused_id_is_a_new_job(site, form):
    site.ingest(form([DONE, Attempt(7, T0 + 90_000, T0 + 90_010, T0 + 90_100, "FAILED", user="bo")]))
    assert site.values("SELECT attempt, state FROM jobs ORDER BY submitted_at") == [(0, "COMPLETED"), (0, "FAILED")]


def test_a_job_that_shrinks_releases_the_nodes_it_left(site):
    wide = replace(DONE, gpus={"g1": [0], "g2": [0]})
    site.ingest(polls([wide], 20) + polls([replace(wide, gpus={"g1": [0]})], 50, 110))
    assert site.values("SELECT node, gpu_hours * 3600 FROM gpu_allocations ORDER BY 1") == [("g1", 90), ("g2", 40)]


def test_a_signal_in_the_log_does_not_end_a_polled_job(site):
    site.ingest(polls([RUNNING], 20))
    site.ingest("[2025-03-01T09:00:30.000] _slurm_rpc_kill_job: REQUEST_KILL_JOB JobId=7 uid 7001\n")
    site.ingest(polls([RUNNING], 50))
    assert story(site) == [("job.seen", "RUNNING"), ("gres.allocated", None)]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("columns", ["JobID|State|Submit|End", "JobID|State|End", "JobID|State"])
def test_accounting_without_raw_id_or_submit_time_finds_its_job(site, order, columns):
    task = polls([RUNNING], 20).replace("JobId=7 ", "JobId=7 ArrayJobId=5 ArrayTaskId=2 ")
    cells = {"JobID": "5_2", "State": "FAILED", "Submit": "2025-03-01T09:00:00", "End": "2025-03-01T09:01:40"}
    for text in [task, f"{columns}\n{'|'.join(cells[name] for name in columns.split('|'))}\n"][::order]:
        site.ingest(text)
    assert site.values("SELECT job_id, display_id, state, gpus FROM jobs") == [("7", "5_2", "FAILED", 2)]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_sources_merge_also_when_the_jobs_have_left_the_cache(new_site, monkeypatch, order):
    jobs = [Attempt(n, T0 + n, T0 + 50 + n, T0 + 200 + n, "FAILED", gpus={f"g{n}": [1]}) for n in range(1, 30)]
    texts = [polls(jobs, 100, 300, 900, 930), controller_log(jobs), sacct(jobs)]
    remembering, forgetful = new_site(), new_site()
    remembering.ingest(*texts)
    monkeypatch.setattr(job_store, "CACHE", 1)
    for place in order:
        forgetful.ingest(texts[place])
    for view in ("jobs", "gpu_allocations"):
        assert len(remembering.sql(f"FROM {view}")) == len(jobs)
        assert forgetful.sql(f"FROM {view} ORDER BY ALL") == remembering.sql(f"FROM {view} ORDER BY ALL")


@pytest.mark.parametrize("one_line", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "x JobState=FAILED",
        "UserId=root(0) GroupId=root(0)",
        "a NodeList=n9 Nodes=n9 CPU_IDs=0 Mem=1 GRES=gpu:8(IDX:0-7) MinCPUsNode=1 WorkDir=/",
        "ArrayJobId=1 ArrayTaskId=2 JobName=y",
        "Partition=x Account=y SubmitTime=2020-01-01T00:00:00 TimeLimit=1",
        "captured Sat Mar  1 10:00:00 UTC 2025",
        "No jobs in the system",
    ],
)
def test_a_name_or_comment_that_looks_like_a_field_changes_no_value(new_site, text, one_line):
    plain, odd = new_site(), new_site()
    plain.ingest(polls([RUNNING], 20))
    odd.ingest(polls([replace(RUNNING, name=text, comment=text)], 20).replace("\n   ", " " if one_line else "\n   "))
    assert odd.sql("FROM jobs") == [plain.sql("FROM jobs")[0] | {"name": text}]
    assert odd.sql("FROM gpu_allocations ORDER BY ALL") == plain.sql("FROM gpu_allocations ORDER BY ALL")


def test_a_comment_that_copies_a_real_job_ends_nothing(site):
    forged = replace(RUNNING, end=T0 + 30, outcome="FAILED").record(T0 + 50)
    forger = Attempt(8, comment=f"x\n\n{forged}".rstrip())
    assert "listed twice" in site.ingest(polls([RUNNING], 20) + polls([RUNNING, forger], 50, 80, 110), status=1).err
    assert site.values("SELECT state FROM jobs WHERE job_id = '7'") == [("RUNNING",)]


def test_json_types_that_change_on_upgrade_are_no_event(site):
    old = RUNNING.as_json(T0 + 20)
    new = {key: {"set": True, "infinite": False, "number": value} for key, value in old.items() if key.endswith("time")}
    new |= {"job_state": ["RUNNING"], "time_limit": {"set": True, "infinite": False, "number": 120}}
    site.ingest(
        "".join(captured(T0 + at) + json.dumps({"jobs": [job]}) + "\n" for at, job in ((20, old), (50, old | new)))
    )
    assert site.types() == ["job.seen", "gres.allocated"]


def test_a_restart_that_the_log_does_not_show_keeps_its_own_ending(site):
    attempts = [Attempt(2, T0, T0 + 60, T0 + 600, "REQUEUED"), Attempt(2, T0 + 600, T0 + 900, T0 + 3000, restarts=1)]
    site.ingest("".join(line for line in controller_log(attempts).splitlines(True) if iso(T0 + 900) not in line))
    assert site.values("SELECT state, started_at, ended_at FROM jobs ORDER BY attempt") == [
        ("REQUEUED", utc(T0 + 60), None),
        ("COMPLETED", None, utc(T0 + 3000)),
    ]
