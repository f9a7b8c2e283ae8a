"""LSF, on made-up records and on public ones. No LSF server was run."""

from itertools import permutations

import pytest

from tests.support import lsf
from tests.support.kit import jobtide
from tests.support.simulation import T0

RUNS = f"""
SELECT display_id, attempt, state, epoch(started_at) - {T0}, epoch(ended_at) - {T0} FROM jobs ORDER BY job_id, attempt
"""


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({}, ("COMPLETED", 0, None)),
        ({"status": 32, "exit_status": 32512}, ("FAILED", 127, None)),
        ({"status": 32, "exit_status": 9, "info": 14}, ("CANCELLED", None, 9)),
        ({"status": 32, "exit_status": 35840, "info": 5}, ("TIMEOUT", 140, None)),
        ({"status": 32, "exit_status": 33280, "info": 16}, ("OUT_OF_MEMORY", 130, None)),
        ({"status": 32, "start": None}, ("CANCELLED", None, None)),
    ],
)
def test_endings(site, record, expected):
    site.ingest(lsf.finish(**{"job": 7, "start": 5, "end": 65} | record))
    assert site.values("SELECT state, exit_code, signal, name FROM jobs") == [(*expected, 'say "hi"')]
    assert "hunter2" not in str(site.events())


@pytest.mark.parametrize(
    ("request_", "gpus"), [("", 0), ("rusage[ngpus_physical=2.00]", 4), ("rusage[ngpus_physical=1.00/task]", 3)]
)
def test_gpus_are_for_each_host_unless_they_are_for_each_task(site, request_, gpus):
    site.ingest(lsf.finish(7, 0, 3600, hosts=("2*g1", "g2"), gpus=request_))
    assert site.values("SELECT cpus, nodes, gpus FROM jobs") == [(3, ["g1", "g2"], gpus)]
    assert site.values("SELECT coalesce(sum(gpu_hours), 0) FROM gpu_allocations") == [(gpus,)]


def test_one_record_ends_the_waiting_tasks_of_an_array(site):
    events = lsf.new(8, "scan[1-7:2]%1") + lsf.start(8, 5, index=1) + lsf.status(8, 9, 64, index=1)
    site.ingest(events, lsf.finish(8, None, 20, 32, info=15, index=-1, ranges="1 3 7 2"))
    assert site.values(RUNS) == [
        ("8[1]", 0, "COMPLETED", 5, 9),
        *((f"8[{n}]", 0, "CANCELLED", None, 20) for n in (3, 5, 7)),
    ]
    assert "8[5]" in jobtide("job", "8", "--lake", site.lake).out


def requeued():
    """It runs from 09:00:10, is requeued at 09:05:20, and runs again from 09:10:30 to 09:20:40."""
    running = {"JOBID": "7", "STAT": "RUN", "EXEC_HOST": "g1:g1", "FINISH_TIME": "Mar  1 12:00 L"}
    first = running | {"START_TIME": "Mar  1 09:00", "GPU_ALLOC": "g1:0,1,0,1"}
    second = running | {"START_TIME": "Mar  1 09:10", "GPU_ALLOC": "g1:2,3,2,3"}
    done = second | {"STAT": "DONE", "FINISH_TIME": "Mar  1 09:20 L"}
    waiting = {"JOBID": "7", "STAT": "PEND"}
    polls = [
        lsf.bjobs(at, record)
        for at, record in ((5, waiting), (300, first), (600, waiting), (900, second), (1260, done))
    ]
    begun = lsf.new(7) + lsf.start(7, 10) + lsf.status(7, 320, 1) + lsf.start(7, 630)
    gpus = "rusage[ngpus_physical=2.00]"
    accounting = lsf.finish(7, 10, 320, 32, 33280, 10, gpus=gpus) + lsf.finish(7, 630, 1240, gpus=gpus)
    return "".join(polls), begun, begun + lsf.status(7, 1240, 64) + lsf.status(7, 1241, 192), accounting


@pytest.mark.parametrize("order", list(permutations(range(4)))[::3])
def test_a_requeued_job_has_one_history_in_any_order(site, order):
    for number in order:
        site.ingest(requeued()[number])
    assert site.values(RUNS) == [("7", 0, "REQUEUED", 10, 320), ("7", 1, "COMPLETED", 630, 1240)]
    held = site.values("SELECT attempt, gpu_index, round(gpu_hours * 3600) FROM gpu_allocations ORDER BY ALL")
    assert held == [(0, 0, 310), (0, 1, 310), (1, 2, 610), (1, 3, 610)]


def test_a_reused_id_is_another_job(site):
    site.ingest(lsf.finish(7, 5, 65) + lsf.finish(7, 900_005, 900_065, submit=900_000))
    assert [row[1:3] for row in site.values(RUNS)] == [(0, "COMPLETED")] * 2


def test_polls_keep_command_lines_out_and_tell_an_empty_queue_from_a_cut_one(site):
    job = {
        "JOBID": "7",
        "STAT": "RUN",
        "START_TIME": "Mar  1 09:00",
        "JOB_NAME": "run hunter2",
        "COMMAND": "run hunter2",
    }
    site.ingest(
        lsf.bjobs(10, job) + lsf.bjobs(20, job | {"STAT": "UNKWN"}) + lsf.bjobs(30, job)[:-30] + "\n" + lsf.bjobs(40),
        status=1,
    )
    assert site.values("SELECT state, name FROM jobs") == [("RUNNING", None)]
    site.ingest(lsf.bjobs(50))
    assert site.values("SELECT state FROM jobs") == [("UNKNOWN",)]


def test_a_full_host_is_up(site):
    site.ingest(lsf.bhosts(0, a="closed_Full", b="closed_Adm", c="unavail", d="ok"))
    assert site.values("SELECT state, gpus FROM node_states ORDER BY node") == [
        ("UP", 4),
        ("DRAIN", 4),
        ("DOWN", 4),
        ("UP", 4),
    ]


def test_the_two_public_logs_agree(new_site, samples):
    facts = """
    SELECT display_id, attempt, user_name, account, partition, state, exit_code,
        submitted_at, started_at, ended_at, nodes, cpus
    FROM jobs ORDER BY ALL
    """
    found = []
    for names in (["lsb.acct"], ["lsb.events"], ["lsb.acct", "lsb.events"], ["lsb.events", "lsb.acct"]):
        site = new_site()
        for name in names:
            site.ingest(samples / "lsf" / name)
        found.append(site.values(facts))
    assert found[1:] == found[:1] * 3
    assert site.values("SELECT state, exit_code, count(*) FROM jobs GROUP BY ALL ORDER BY ALL") == [
        ("COMPLETED", 0, 45),
        ("FAILED", 127, 42),
    ]


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("lsb.acct-9.13", {"COMPLETED": 2}),
        ("lsb.acct-array-killed", {"CANCELLED": 323}),
        ("bjobs-run-pend.json", {"PENDING": 3, "RUNNING": 4}),
        ("bjobs-finished.json", {"COMPLETED": 3, "FAILED": 3}),
        ("bjobs-done-wide.json", {"COMPLETED": 1}),
    ],
)
def test_other_public_files(site, samples, name, states):
    site.ingest(samples / "lsf" / name)
    assert dict(site.values("SELECT state, count(*) FROM jobs GROUP BY ALL")) == states
