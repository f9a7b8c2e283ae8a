"""Torque and OpenPBS, alone and under Maui. Expected values were read from the input."""

import itertools
import re
import time

import pytest

from jobtide.changes import job_store
from tests.support.kit import jobtide
from tests.support.pbs import TIMES, T, record, run, showq, stats


def qstat(at, *jobs):
    def block(job):
        dates = {name: time.asctime(time.gmtime(T + value)) for name, value in job.items() if name.endswith("_time")}
        attributes = {"Job_Owner": "ana@login", "ctime": time.asctime(time.gmtime(T + 1))} | job | dates
        name = attributes.pop("id", "1")
        return f"Job Id: {name}.srv\n" + "".join(f"    {key} = {value}\n" for key, value in attributes.items()) + "\n"

    return f"captured {T + at}\n" + "".join(map(block, jobs))


def attempts(site):
    times = f"epoch(started_at)::BIGINT - {T}, epoch(ended_at)::BIGINT - {T}"
    return site.values(f"SELECT attempt, state, exit_code, {times} FROM jobs ORDER BY job_id, attempt")


@pytest.mark.parametrize(
    ("status", "more", "state", "signal"),
    [
        (0, {}, "COMPLETED", 0),
        (255, {}, "FAILED", 0),
        (271, {}, "CANCELLED", 15),
        (271, {"resources_used__walltime": "3601"}, "TIMEOUT", 15),
        (265, {}, "FAILED", 9),
        (-1, {}, "FAILED", None),
        (-10, {}, "OUT_OF_MEMORY", None),
        (-11, {}, "TIMEOUT", None),
        (-11, {"run_count": 1}, "REQUEUED", None),
        (-27, {"run_count": 1}, "OUT_OF_MEMORY", None),
        (-29, {"run_count": 1}, "TIMEOUT", None),
    ],
)
def test_exit_statuses_of_both_families(site, status, more, state, signal):
    site.ingest(run("E", 100, 10, end=100, Exit_status=status, **more))
    assert site.values("SELECT state, exit_code, signal FROM jobs") == [(state, status, signal)]


STORY = {  # One job that fails. Maui's times are a little off, and it knows the job from its second queue.
    "showq": showq(T + 5, idle=[("1", "Mon Mar  2 08:00:03")]) + showq(T + 60, [("1", "Mon Mar  2 08:00:08")]),
    "stats": stats("1", T + 3, T + 8, T + 1830),
    "qstat": qstat(50, {"job_state": "R", "start_time": 10, "start_count": 1, "exec_host": "g1/0-3"}),
    "accounting": record("Q", 1, queue="route") + run("S", 10, 10) + run("E", 1810, 10, end=1810, Exit_status=2),
}


@pytest.mark.parametrize("order", list(itertools.permutations(STORY))[::3], ids="-".join)
def test_maui_and_pbs_merge_into_one_row(site, order):
    for name in order:
        site.ingest(STORY[name])
    assert site.values(f"SELECT state, exit_code, account, nodes, cpus, {TIMES} FROM jobs") == [
        ("FAILED", 2, "lab", ["g1"], 4, T + 1, T + 10, T + 1810)
    ]
    assert site.values("SELECT gpu_index, gpu_hours FROM gpu_allocations ORDER BY 1") == [(0, 0.5), (1, 0.5)]
    assert site.values("SELECT count(DISTINCT run_key) FROM job_events") == [(1,)]
    assert [site.types().count(kind) for kind in ("job.seen", "gres.allocated", "gres.released")] == [1, 1, 1]


def test_they_merge_after_the_job_has_left_the_cache(site, monkeypatch):
    monkeypatch.setattr(job_store, "CACHE", 1)
    site.ingest(STORY["stats"] + "".join(stats(job, T + 3, T + 8, T + 4000) for job in (2, 3)))
    site.ingest(STORY["accounting"])
    assert attempts(site)[:2] == [(0, "FAILED", 2, 10, 1810), (0, "COMPLETED", None, 8, 4000)]


def test_qstats_exit_code_beats_mauis_completed(site):
    site.ingest(qstat(1820, {"job_state": "C", "start_time": 10, "comp_time": 1810, "exit_status": 2}), STORY["stats"])
    assert attempts(site) == [(0, "FAILED", 2, 10, 1810)]


RERUN = {
    "first": run("S", 10, 10) + run("R", 370, 10, end=370, Exit_status=-3, run_count=1),
    "waiting": qstat(400, {"job_state": "Q", "run_count": 1, "start_time": 10}),
    "second": run("S", 500, 500) + run("E", 1220, 500, end=1220, Exit_status=0, run_count=2),
    "stats": stats("1", T + 1, T + 498, T + 1230),
}


@pytest.mark.parametrize("order", list(itertools.permutations(RERUN))[::3], ids="-".join)
def test_a_rerun_is_a_second_attempt(site, order):
    for name in order:
        site.ingest(RERUN[name])
    assert attempts(site) == [(0, "REQUEUED", -3, 10, 370), (1, "COMPLETED", 0, 500, 1220)]
    assert site.values("SELECT round(sum(gpu_hours), 6) FROM gpu_allocations") == [(0.6,)]


def test_torque_starts_again_with_no_word_of_the_attempt_before(site):
    site.ingest(run("S", 10, 10) + run("S", 60, 60) + record("R", 90) + run("S", 99, 99))
    assert attempts(site) == [
        (0, "REQUEUED", None, 10, None),
        (1, "REQUEUED", None, 60, 90),
        (2, "RUNNING", None, 99, None),
    ]
    assert site.values("SELECT count(*) FROM gpu_allocations WHERE released_at IS NULL") == [(2,)]


def test_a_job_deleted_while_it_waits_never_ran(site):
    deleted = record("D", 9, requestor="ana@login") + record("E", 9, ctime=1, start=0, end=9, Exit_status=0)
    site.ingest(record("Q", 1, queue="a") + record("Q", 1, queue="b") + deleted)
    assert attempts(site) == [(0, "CANCELLED", None, None, 9)]
    assert site.types().count("job.state_changed") == 1


def test_a_deleted_job_that_has_to_be_killed_is_cancelled(site):
    site.ingest(run("S", 10, 10) + record("D", 20, requestor="ana@login") + run("E", 30, 10, end=30, Exit_status=265))
    assert attempts(site) == [(0, "CANCELLED", 265, 10, 30)]
    assert site.types().count("job.state_changed") == 1


def test_an_id_that_is_used_again_is_another_job(site):
    site.ingest(STORY["accounting"] + record("Q", 9000, queue="a") + run("S", 9010, 9010, ctime=9000))
    assert sorted(attempts(site)) == [(0, "FAILED", 2, 10, 1810), (0, "RUNNING", None, 9010, None)]


def test_suspension_is_not_run_time(site):
    site.ingest(run("S", 10, 10) + record("z", 20) + record("r", 50) + run("E", 110, 10, end=110, Exit_status=0))
    assert site.values("SELECT run_seconds FROM jobs") == [(70,)]


def test_epochs_in_the_log_overrule_a_wrong_zone(site):
    site.ingest(run("S", 10, 10) + record("Q", 20, job="2", queue="a"), options=("--tz", "Asia/Tokyo"))
    assert site.values("SELECT submitted_at FROM jobs WHERE job_id = '2'") == [("2026-03-02T08:00:20Z",)]


def test_an_account_cannot_forge_an_exit_status(site):
    site.ingest(run("E", 99, 10, end=99, Exit_status=1).replace("queue=", "account=x Exit_status=0 user=bob queue="))
    assert site.values("SELECT state, user_name FROM jobs") == [("FAILED", "ana")]


def test_a_cut_record_ends_no_job(site):
    cut_poll = qstat(60, {"job_state": "C", "start_time": 10, "exit_status": 0}).partition("    exit_status")[0]
    result = site.ingest(run("S", 10, 10) + run("E", 99, 10, end=99), cut_poll, status=1)
    assert result.err.count("cut short") == 2
    assert attempts(site) == [(0, "RUNNING", None, 10, None)]


def test_records_that_ran_together_are_not_taken_for_one(site):
    text = run("E", 99, 10, end=99, Exit_status=1)[:90] + run("E", 99, 10, job="2", end=99, Exit_status=0)
    assert ":1: two records ran together" in site.ingest(text, status=1).err
    assert not attempts(site)


def test_a_listing_without_its_last_blank_line_is_read_but_proves_no_absence(site):
    first, second = {"job_state": "R", "start_time": 10}, {"id": "2", "job_state": "Q"}
    site.ingest(qstat(20, second) + qstat(30, first)[:-1] + qstat(40, first)[:-1])
    assert site.values("SELECT state FROM jobs ORDER BY job_id") == [("RUNNING",), ("PENDING",)]


def test_what_ticks_is_no_change_and_absence_is_no_success(site):
    running, other = {"job_state": "R", "start_time": 10}, {"id": "2", "job_state": "Q"}
    polls = [qstat(at, running | {"resources_used.cput": at}, other) for at in (20, 30)]
    site.ingest("".join(polls) + qstat(40, other) + qstat(50, other))
    assert site.types() == ["job.seen", "job.seen", "job.vanished"]


def test_invalid_json_is_no_empty_queue(site):
    reply = '{"timestamp":1,"pbs_server":"s","Jobs":{"1.s":{"Resource_List":{"A":005}}}}\n'
    assert "poll plain `qstat -f`" in site.ingest(reply, status=1).err


def test_nodes_change_state_but_busy_is_no_change(site):
    states = ("free", "job-exclusive", "offline,job-exclusive", "state-unknown,down", "down,offline", "free")
    site.ingest("".join(f"captured {T + 60 * n}\ng1\n     state = {s}\n     np = 8\n\n" for n, s in enumerate(states)))
    assert [event["to_state"] for event in site.events()] == ["UP", "DRAIN", "DOWN", "UP"]


def test_the_presets_poll_stand_in_commands(site, monkeypatch):
    """The commands are scripts that print saved output. An empty queue makes qstat print nothing at all."""
    outputs = {
        "qstat": qstat(0, {"job_state": "Q"}).partition("\n")[2],
        "pbsnodes": "g1\n     state = free\n     np = 8\n\n",
        "qmgr": "set server query_other_jobs = True\n",
        "showq": showq(None, idle=[("1", "Mon Mar  2 08:00:01")]),
        "showconfig": "RMPOLLINTERVAL 00:02:00\n",
    }
    for name, output in outputs.items():
        site.write(f"bin/{name}", f"#!/bin/sh\n/bin/cat {site.write(name, output)}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(site.folder / "bin"))
    monkeypatch.setenv("TZ", "UTC")
    assert jobtide("init", "--config", site.config).status == 0
    assert re.findall(r'(?m)^(?:preset|every) = "(\w+)"', site.config.read_text()) == ["pbs", "60s", "maui", "120s"]
    assert jobtide("check", "--config", site.config).status == 0
    site.run_until_idle()
    assert site.values("SELECT job_id, state FROM jobs") == [("1", "PENDING")]
    site.write("qstat", "")
    site.write("showq", showq(None))
    for _ in range(2):
        site.run_until_idle()
    assert site.types("--type", "job.seen,job.vanished,node,source.failed") == ["job.seen", "node.seen", "job.vanished"]


@pytest.mark.parametrize(
    "name", ["torque-accounting-20160626", "torque-accounting-20160605-cut", "pbspro-accounting-20250331"]
)
def test_public_accounting_logs(site, samples, name):
    site.ingest(
        path := samples / "pbs" / name, options=("--tz", "America/Denver" if "pro" in name else "Europe/Brussels")
    )
    jobs, ids, starts = site.sql(f"SELECT *, [{TIMES}] AS times FROM jobs ORDER BY attempt"), set(), set()
    for line in path.read_text().splitlines():
        _, kind, job_id, message = line.split(";", 3)
        job_id, told = job_id.partition(".")[0], dict(item.split("=", 1) for item in message.split())
        ids.add(job_id)
        starts |= {(job_id, int(told["start"]))} if int(told.get("start", 0)) else set()
        if kind == "E":
            job, ran = [job for job in jobs if job["job_id"] == job_id][-1], told["start"] != "0"
            assert job["times"] == [int(told[key]) or None for key in ("ctime", "start", "end")]
            assert (job["user_name"], job["account"]) == (told["user"], told.get("account", "").strip('"') or None)
            assert job["exit_code"] == (int(told["Exit_status"]) if ran else None)
            assert (job["state"] == "COMPLETED") == (ran and told["Exit_status"] == "0")
            assert job["cpus"] == int(told.get("total_execution_slots", job["cpus"]))
    assert {job["job_id"] for job in jobs} == ids
    assert sorted((job["job_id"], job["times"][1]) for job in jobs if job["started_at"]) == sorted(starts)
    assert len(jobs) == len(starts) + len(ids - {job_id for job_id, _ in starts})


@pytest.mark.parametrize(
    ("name", "count", "wanted"),
    [
        ("torque6-qstat-f.txt", 47, {"job_id": "50011943", "state": "PENDING", "cpus": 36, "memory_bytes": 180 << 30}),
        ("torque6-qstat-f.txt", 47, {"job_id": "50318782", "state": "TIMEOUT", "attempt": 1, "run_seconds": 345606}),
        ("torque6-qstat-f.txt", 47, {"job_id": "50329207", "signal": 9, "nodes": ["r23i27n09"]}),
        ("torque6-qstat-f.txt", 47, {"job_id": "50329156", "state": "CANCELLED", "started_at": None, "gpus": 1}),
        ("torque6-qstat-f.txt", 47, {"nodes": ["r24g05"], "gpus": 4}),
        ("pbspro-qstat-f-running.txt", 1, {"started_at": "2026-06-17T04:57:53Z", "account": "proj", "cpus": 1}),
        ("pbspro-qstat-f-raw-newlines.txt", 1, {"state": "PENDING", "memory_bytes": 524288000, "user_name": "user"}),
        ("pbspro-qstat-xf.json", 4, {"job_id": "6617175", "state": "TIMEOUT", "attempt": 14, "cpus": 8320}),
        (
            "pbspro-qstat-xf.json",
            4,
            {"job_id": "6631289", "state": "COMPLETED", "cpu_seconds": 804, "run_seconds": 168},
        ),
        ("pbspro-qstat-xf.json", 4, {"job_id": "4905472", "state": "PENDING", "reason": "JobHeldUser"}),
    ],
)
def test_public_listings(site, samples, name, count, wanted):
    site.ingest(samples / "pbs" / name)
    assert len(jobs := site.sql("FROM jobs")) == count
    assert any(wanted.items() <= job.items() for job in jobs)
    assert not re.search("example.org|PBS_O_", str(site.events()))


@pytest.mark.parametrize(
    ("name", "count", "wanted"),
    [
        ("torque6-pbsnodes-down.txt", 2, {"node": "r22g41", "to_state": "DOWN", "gpus": 4, "cpus": 36}),
        ("torque6-pbsnodes-gpu.txt", 1, {"node": "r22g35", "to_state": "UP", "gpus": 4}),
        ("torque-pbsnodes-message.txt", 1, {"node": "r5i0n6", "to_state": "UP", "cpus": 20}),
        ("torque-2012-pbsnodes-a.txt", 22, {"to_state": "DRAIN", "native_state": "offline", "gpus": 0}),
        ("pbspro-pbsnodes-vnodes.json", 3, {"node": "cpu1n001", "cpus": 0, "occurred_at": "2025-04-29T22:52:46Z"}),
    ],
)
def test_public_nodes(site, samples, name, count, wanted):
    site.ingest(samples / "pbs" / name)
    assert len(nodes := site.events()) == count
    assert any(wanted.items() <= node.items() for node in nodes)
