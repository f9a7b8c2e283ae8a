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
    forwarded = (samples / "lsf" / "lsb.acct").read_bytes().count(b'@lsf1" -1 0')
    assert site.values("SELECT count(*) FILTER (cpus = 0), max(suspended_seconds) FROM jobs") == [(forwarded, None)]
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


HOUR = 3600
HOURS = "SELECT (SELECT sum(cpu_hours) FROM cpu_allocations), (SELECT coalesce(sum(gpu_hours), 0) FROM gpu_allocations)"
TWO_GPUS = "rusage[ngpus_physical=2.00]"


def polled(**fields):
    done = {"JOBID": "7", "STAT": "DONE", "EXEC_HOST": "g1:g1", "START_TIME": "Mar  1 09:00"}
    return lsf.bjobs(11 * HOUR, done | {"FINISH_TIME": "Mar  1 19:00 L"} | fields)


@pytest.mark.parametrize(
    "source",
    [
        lsf.finish(7, 0, 10 * HOUR, run=2 * HOUR, gpus=TWO_GPUS),
        polled(RUN_TIME="7200 second(s)", EFFECTIVE_RESREQ=TWO_GPUS),
        polled(RUN_TIME="02:00:00", GPU_ALLOC="g1:0,1", FINISH_TIME="Mar  1 19:00:00 2025"),
        lsf.start(7, 0, gpus=TWO_GPUS)
        + "".join(lsf.status(7, at * HOUR, bits) for at, bits in ((1, 8), (3, 16), (9, 4), (10, 64))),
        lsf.start(7, 0, gpus=TWO_GPUS) + lsf.status(7, 2 * HOUR, 16) + lsf.status(7, 10 * HOUR, 32, 9, 14),
    ],
    ids=["lsb.acct", "bjobs", "bjobs with seconds", "suspended twice over", "killed while suspended"],
)
def test_a_suspended_job_keeps_only_its_gpus(site, source):
    site.ingest(source)
    assert site.values(HOURS) == [(2 * 2, 2 * 10)]


def test_a_poll_knows_how_long_a_running_job_was_suspended(site):
    site.ingest(polled(STAT="RUN", RUN_TIME="7200 second(s)"))
    assert site.values(HOURS) == [(2 * 2, 0)]


@pytest.mark.parametrize(
    "source",
    [
        lsf.finish(7, 0, HOUR, slots=["g1"] * 32, gpus="rusage[ngpus_physical=1/task]"),
        lsf.finish(7, 0, HOUR, slots=["32*g1"], gpus=TWO_GPUS),
        lsf.start(7, 0, slots=["32*g1"], gpus=TWO_GPUS),
        polled(ALLOC_SLOT="32*g1", EFFECTIVE_RESREQ=TWO_GPUS),
        polled(NALLOC_SLOT="32", EFFECTIVE_RESREQ=TWO_GPUS),
    ],
    ids=range(5),
)
def test_an_exclusive_job_holds_all_the_slots(site, source):
    site.ingest(source)
    assert site.values("SELECT cpus, gpus FROM jobs") == [(32, 2)]


REQUESTS = [
    ("1*{span[hosts=1]} + 4*{rusage[ngpus_physical=2.00] span[ptile=2]}", 4, None),
    (
        "1*{rusage[ngpus_physical=1:mem=100]} + 2*{select[ngpus>0]} + {rusage[mem=10/task, ngpus_physical=3/task]}",
        7,
        120,
    ),
    ("rusage[mem=8000.00]", 0, 24000),
    ("rusage[ngpus_physical=2/job:mem=2G/job]", 2, 2048),
    ("select[mem>9 && ngpus_shared>0] rusage[gmem=5:mem=(10 30):duration=(5):ngpus_physical=1.00/host]", 3, 90),
    ("rusage[ngpus_excl_p=1]", None, None),
    ("rusage[gpu=1]", None, None),
]


@pytest.mark.parametrize("source", ["lsb.acct", "lsb.events", "bjobs"])
def test_gpus_and_memory_come_from_each_term_of_the_request(site, source):
    hosts, numbered = ("c1", "g1", "g1", "2*g2"), [(number, each[0]) for number, each in enumerate(REQUESTS, 1)]
    forged = "rusage[ngpus_physical=0]"
    records = [{"JOBID": str(number), "EFFECTIVE_RESREQ": request} for number, request in numbered]
    running = {"STAT": "RUN", "START_TIME": "Mar  1 09:00", "EXEC_HOST": ":".join(hosts)}
    texts = {
        "lsb.acct": [lsf.finish(n, 0, 9, hosts=hosts, request=f'"{text}"', about=forged) for n, text in numbered],
        "lsb.events": [lsf.start(n, 0, hosts=hosts, gpus=text) for n, text in numbered],
        "bjobs": [lsf.bjobs(9, *(running | record for record in records))],
    }
    site.ingest("".join(texts[source]))
    assert site.values("SELECT gpus, memory_bytes >> 20 FROM jobs ORDER BY job_id") == [each[1:] for each in REQUESTS]


def test_the_memory_of_a_job_that_never_ran_is_known_if_its_hosts_do_not_matter(site):
    asked = ["rusage[mem=10] span[hosts=1]", "rusage[mem=10/task]", "rusage[mem=10]"]
    site.ingest("".join(lsf.finish(n, None, 9, 32, asked=text) for n, text in enumerate(asked, 1)))
    assert site.values("SELECT memory_bytes >> 20 FROM jobs ORDER BY job_id") == [(10,), (20,), (None,)]


def test_every_source_gives_a_termination_the_same_state(site):
    reasons = [
        (2, "TERM_WINDOW", "TIMEOUT"),
        (26, "TERM_REMOVE_HUNG_JOB", "CANCELLED"),
        (27, "TERM_ORPHAN_SYSTEM", "CANCELLED"),
        (31, "TERM_REQUEUE_RC", "REQUEUED"),
        (34, "TERM_RC", "PREEMPTED"),
        (99, "TERM_99", "FAILED"),
    ]
    ended = {"STAT": "EXIT", "START_TIME": "Mar  1 09:00", "FINISH_TIME": "Mar  1 09:01"}
    site.ingest(
        "".join(lsf.finish(100 + n, 0, 9, 32, 9, n) for n, *_ in reasons),
        "".join(lsf.start(200 + n, 0) + lsf.status(200 + n, 9, 32, 9, n) for n, *_ in reasons),
        lsf.bjobs(99, *(ended | {"JOBID": str(300 + n), "EXIT_REASON": f"{name}: why"} for n, name, _ in reasons)),
    )
    assert site.values("SELECT job_id::INT % 100, reason, state FROM jobs ORDER BY job_id") == reasons * 3


@pytest.mark.parametrize(
    "source",
    [
        lsf.finish(7, 0, HOUR, hosts=["g1@far"], to="far", gpus=TWO_GPUS),
        lsf.start(7, 0, hosts=["g1@far"], to="far", gpus=TWO_GPUS) + lsf.status(7, HOUR, 64),
        polled(EXEC_HOST="g1@far", FORWARD_CLUSTER="far", GPU_NUM="2"),
    ],
    ids=range(3),
)
def test_a_forwarded_job_is_billed_only_where_it_ran(site, source):
    assert "forwarded" in site.ingest(source).err
    assert site.values(HOURS) == [(0, 0)]


def test_a_leased_host_is_billed(site):
    site.ingest(lsf.finish(7, 0, HOUR, hosts=["g1@far"]))
    assert site.values(HOURS) == [(1, 0)]


def resized():
    """It has 3 hosts for an hour, 1 for two hours, and 2 for four, each with 4 slots and 2 GPUs."""
    a, b, c = "4*a", "4*b", "4*c"
    running = {"JOBID": "7", "STAT": "RUN", "START_TIME": "Mar  1 09:00", "EFFECTIVE_RESREQ": TWO_GPUS}
    polls = [
        lsf.bjobs(at, running | {"EXEC_HOST": hosts}) for at, hosts in ((99, f"{a}:{b}:{c}"), (5 * HOUR, f"{a}:{b}"))
    ]
    return (
        lsf.resize(7, 0, 0, HOUR, (a, b, c), (b, c)) + lsf.resize(7, 0, HOUR, 3 * HOUR, (a,), (b,), is_shrink=False),
        lsf.finish(7, 0, 7 * HOUR, hosts=(a, b), gpus=TWO_GPUS, resized=3 * HOUR),
        lsf.new(7) + lsf.start(7, 0, hosts=(a, b, c), gpus=TWO_GPUS) + lsf.status(7, 7 * HOUR, 64),
        "".join(polls),
    )


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (2, 3, 0, 1), (3, 1, 0, 2)], ids=str)
def test_a_resized_job_is_billed_for_each_size(site, order):
    for number in order:
        site.ingest(resized()[number])
    assert site.values(RUNS) == [
        ("7", 0, "RESIZING", 0, HOUR),
        ("7", 1, "RESIZING", HOUR, 3 * HOUR),
        ("7", 2, "COMPLETED", 3 * HOUR, 7 * HOUR),
    ]
    assert site.values(HOURS) == [(4 * (3 + 2 + 8), 2 * (3 + 2 + 8))]
    assert site.values("SELECT DISTINCT account, partition, provisional FROM jobs") == [("physics", "gpu", False)]
    assert site.values("SELECT DISTINCT account FROM gpu_allocations") == [("physics",)]


@pytest.mark.parametrize("source", [1, 3])
def test_a_resize_whose_record_is_missing_is_named(site, source):
    assert "was resized" in site.ingest(resized()[source]).err


def test_chunks_switches_and_records_that_are_not_read(site):
    other = [f'"JOB_SWITCH" "10.108" {T0 + 5} 0 7 "long" 0 "root"', f'"JOB_MODIFY2" "10.108" {T0 + 6} "7" 0']
    other += [f'"JOB_CLEAN" "10.108" {T0 + 7} 6 0', f'"LOAD_INDEX" "10.108" {T0 + 7} 1 "r15s"', ""]
    result = site.ingest(lsf.new(7) + lsf.start(7, 1, bits=0x204) + lsf.status(7, 2, 0x204) + "\n".join(other))
    assert "(1 record: JOB_MODIFY2)" in result.err
    assert site.values("SELECT state, partition FROM jobs") == [("PENDING", "long")]


@pytest.mark.parametrize(
    "text", ["JOBID|STAT|QUEUE\n41|RUN|a\n", "USER,JOBID,EXEC_HOST\na,41,b\n", "JOBID STAT\n41 RUN\n"]
)
def test_any_table_of_bjobs_gets_advice_about_bjobs(site, text):
    assert "bjobs -u all -a -json" in site.ingest(text, status=1).err
