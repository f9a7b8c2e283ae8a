"""HTCondor's kinds of job, through each of its sources. The ads and events follow those of a real 23.9."""

import asyncio
import json
import re
from datetime import UTC, datetime
from itertools import pairwise, permutations
from random import Random

import pytest

from jobtide.model.rows import gpus_of
from jobtide.parsing.framing import Framer
from jobtide.schedulers.htcondor import ads
from jobtide.schedulers.htcondor.preset import PRESET
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.poller import Poller
from jobtide_connectors.spool import Spool
from tests.support.kit import jobtide
from tests.support.merging import Merge
from tests.support.simulation import T0

HOUR = 3600
START, END = T0 + 60, T0 + 60 + 2 * HOUR


def ad(**values):
    """A job that ran once, for two hours. None takes an attribute away."""
    job = {"ClusterId": 5, "ProcId": 0, "QDate": T0, "Owner": "ana", "JobUniverse": 5, "RequestCpus": 4}
    job |= {"NumShadowStarts": 1, "JobStartDate": START, "JobCurrentStartDate": START, "LastRemoteHost": "slot1@c01"}
    job |= {"JobStatus": 4, "LastJobStatus": 2, "ExitCode": 0, "CompletionDate": END, "EnteredCurrentStatus": END}
    job |= {"RemoteWallClockTime": 2.0 * HOUR, "LastRemoteWallClockTime": 2.0 * HOUR}
    return {name: value for name, value in (job | values).items() if value is not None}


def unfinished(job, **values):
    own = {"JobStatus": 2, "LastJobStatus": 1, "EnteredCurrentStatus": job["JobCurrentStartDate"]}
    own["RemoteWallClockTime"] = job["RemoteWallClockTime"] - job["LastRemoteWallClockTime"]
    own["RemoteHost"] = job.get("LastRemoteHost")
    gone = ("CompletionDate", "LastRemoteHost", "LastRemoteWallClockTime")
    return {name: value for name, value in (job | own | values).items() if value is not None and name not in gone}


def selected(*jobs):
    """As the preset's commands print them."""
    return json.dumps([{name: job[name] for name in ads.ATTRIBUTES if name in job} for job in jobs])


def long_form(*jobs):
    lines = ("".join(f"{name} = {json.dumps(value)}\n" for name, value in job.items()) for job in jobs)
    return "".join(f"{each}*** Offset = 0 ClusterId = 5\n" for each in lines)


def event(code, at, words, *lines, job="005.000.000"):
    stamp = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S")
    return f"{code:03} ({job}) {stamp} {words}\n" + "".join(f"\t{line}\n" for line in lines) + "...\n"


def started(at, *lines, host="<192.0.2.7:9618?alias=c01>"):
    return event(1, at, f"Job executing on host: {host}", *lines)


def terminated(at, *lines, **how):
    return event(5, at, "Job terminated.", "(1) Normal termination (return value 0)", *lines, **how)


def merged(*inputs):
    """Each input is a file, or a list of the pieces in which one is tailed."""
    merge = Merge()
    for number, pieces in enumerate(inputs):
        framer = Framer()
        template = Capture(kind="bytes", source=f"s{number}", tz="UTC", captured_at=T0 + 9e6, read_at=T0 + 9e6)
        offset = 0
        for piece in [pieces] if isinstance(pieces, str) else pieces:
            merge.feed(framer.feed(template.replace(data=piece.encode(), offset=offset), FORMATS))
            merge.feed(framer.feed(template.replace(kind="idle"), FORMATS))
            offset += len(piece)
        merge.feed(framer.feed(template.replace(kind="end"), FORMATS))
    assert not [each["reason"] for each in merge.events if each["type"] == "source.rejected"]
    return merge


def rows(*inputs):
    return sorted(merged(*inputs).rows.values(), key=lambda row: (row["job_id"], row["attempt"]))


def hours(*inputs):
    """Returns the CPU-hours and the GPU-hours."""
    found = rows(*inputs)
    cpu_seconds = sum((row["cpus"] or 0) * (row["run_seconds"] or 0) for row in found)
    return cpu_seconds / HOUR, round(sum(gpu["gpu_hours"] for row in found for gpu in gpus_of(row)), 6)


def notices(*inputs):
    return " ".join(each["reason"] for each in merged(*inputs).events if each["type"] == "source.notice")


SIX = ",".join(f"slot1@c0{number}" for number in range(1, 7))
PARALLEL = {"JobUniverse": 11, "MinHosts": 6, "MaxHosts": 6, "AllRemoteHosts": SIX}
NO_HOST = {"LastRemoteHost": None, "RequestGPUs": 1}
SIZES = {
    "parallel": (PARALLEL | {"RequestCpus": 5, "RequestGPUs": 2}, 30, 12),
    "parallel on one machine": (PARALLEL | {"AllRemoteHosts": "slot1@c01", "RequestGPUs": 1}, 24, 6),
    "parallel in larger slots": (PARALLEL | {"MachineAttrCpus0": 8}, 48, 0),
    "scheduler": (NO_HOST | {"JobUniverse": 7}, 0, 0),
    "grid": (NO_HOST | {"JobUniverse": 9}, 0, 0),
    "local": (NO_HOST | {"JobUniverse": 12}, 0, 0),
    "routed": (NO_HOST | {"RoutedToJobId": "6.0", "Managed": "External", "CpusProvisioned": 4}, 0, 0),
    "handed back by the router": ({"RoutedToJobId": "6.0", "Managed": "Schedd"}, 4, 0),
    "java": ({"JobUniverse": 10}, 4, 0),
    "vm": ({"JobUniverse": 13}, 4, 0),
    "unknown": ({"JobUniverse": 14, "RequestGPUs": 1}, None, None),
    "whole machine": ({"RequestCpus": 1, "MachineAttrCpus0": 64, "MachineAttrGPUs0": 4}, 64, 4),
    "gpus by an expression": ({"RequestGPUs": "/Expr(TotalGPUs)/", "GPUsProvisioned": 3}, 4, 3),
    "a slot that knows no gpus": (
        {"AssignedGPUs": "GPU-1", "GPUsProvisioned": 1, "ProvisionedResources": "Cpus"},
        4,
        0,
    ),
    "an earlier run's gpus": ({"AssignedGPUs": "GPU-1", "GPUsProvisioned": 0}, 4, 0),
}


@pytest.mark.parametrize("kind", SIZES)
def test_each_kind_holds_what_its_slots_have_in_every_source(kind):
    values, cpus, gpus = SIZES[kind]
    job = ad(**values)
    epoch, polled = unfinished(job, EpochWriteDate=END), unfinished(job, ServerTime=START + 60)
    for text in (selected(job), long_form(job), selected(epoch), long_form(epoch)):
        assert hours(text) == (2 * (cpus or 0), 2 * (gpus or 0))
        assert ("is unknown" in notices(text)) == (cpus is None)
    [row] = rows(selected(polled))
    assert (row["state"], row["cpus"], row["gpus"], len(gpus_of(row))) == ("RUNNING", cpus, gpus, gpus or 0)


def test_a_rerun_that_waits_for_its_input_does_not_hold_the_slot_of_the_run_before():
    stale = {"CpusProvisioned": 64, "AssignedGPUs": "GPU-1", "JobCurrentStartExecutingDate": START - 30}
    [row] = rows(selected(unfinished(ad(**stale, NumShadowStarts=2, MachineAttrCpus0=8), ServerTime=END)))
    assert (row["cpus"], row["gpus"], gpus_of(row)) == (8, 0, [])


def test_a_parallel_job_has_its_gpus_on_each_machine():
    [row] = rows(selected(ad(**PARALLEL, RequestGPUs=1)))
    assert list(row["nodes"]) == [gpu["node"] for gpu in gpus_of(row)] == re.findall(r"c0\d", SIX)


def test_the_procs_of_a_parallel_job_are_one_job():
    first = ad(**PARALLEL | {"MinHosts": 1, "MaxHosts": 1, "RequestCpus": 1})
    polled = unfinished(first, ServerTime=START + 60)
    second = polled | {"ProcId": 1, "MinHosts": 5, "RequestCpus": 8, "RequestGPUs": 1}
    del second["JobCurrentStartDate"]
    assert hours(selected(polled, second), selected(first)) == (2 * 41, 2 * 5)
    idle = {"JobStatus": 1, "JobCurrentStartDate": None, "JobStartDate": None, "NumShadowStarts": None}
    inputs = selected(polled | idle, second | idle), selected(first), event(13, T0, "Released", job="005.001.000")
    assert (hours(*inputs), len(rows(*inputs)), notices(*inputs)) == ((2 * 41, 2 * 5), 1, "")
    assert [row["cpus"] for row in rows(selected(first))] == [None]
    assert "several procs" in notices(selected(first))


def table(*lines):
    return ("Partitionable Resources :    Usage  Request Allocated Assigned", *lines)


def node(number, host, cpus, gpus=0):
    slot = f"SlotName: slot{number}@{host}", f"Cpus = {cpus}", f"GPUs = {gpus}"
    return event(14, START + number, f"Node {number} executing on host: <x>", *slot, job=f"005.000.{number:03}")


@pytest.mark.parametrize("order", list(permutations(("log", "tailed", "history"))))
def test_the_log_has_each_slot_of_a_parallel_job(order):
    log = [node(0, "c01", 4), node(1, "g01", 8, 1), node(2, "g01", 8, 1), started(START, host="MPI_job")]
    log.append(terminated(END, *table("   Cpus                 :        0        1         4")))
    history = ad(JobUniverse=11, MinHosts=3, AllRemoteHosts="slot0@c01,slot1@g01,slot2@g01")
    inputs = {"log": "".join(log), "tailed": log, "history": selected(history)}
    assert hours(*(inputs[name] for name in order)) == (2 * 20, 2 * 2)


OLD_TABLES = {
    "full": ("   Cpus                 :     3.00        4         4", '   Gpus    : 0.90  2  2 "CUDA0,CUDA1"'),
    "no usage": (
        "   Cpus                 :                 1         4",
        "   GPUs (Average)       :                 2         2",
    ),
}


@pytest.mark.parametrize("ending", ["terminated", "evicted", "removed"])
@pytest.mark.parametrize("cells", OLD_TABLES)
def test_an_old_log_has_the_size_at_the_end_of_a_run(ending, cells):
    lines = table(*OLD_TABLES[cells], "   GpusMemory (MB)      :      900")
    evicted = event(4, END, "Job was evicted.", *lines)
    last = {"terminated": terminated(END, *lines), "evicted": evicted, "removed": evicted + event(9, END, "Aborted.")}
    [row] = rows(log := started(START) + last[ending])
    assert hours(log) == (8, 4)
    assert {gpu["node"] for gpu in gpus_of(row)} == {"c01"}


def test_an_old_log_of_a_parallel_job_has_the_table_of_one_slot():
    nodes = "".join(event(14, START, f"Node {number} executing on host: <x>") for number in range(3))
    log = [nodes, started(START, host="MPI_job"), terminated(END, *table(*OLD_TABLES["full"]))]
    assert hours(log) == (3 * 8, 3 * 4)


@pytest.mark.parametrize("host", ["17.0", "", "condor ce.example.org ce.example.org:9619", "batch slurm"])
def test_a_logged_job_that_runs_elsewhere_holds_nothing(host):
    assert hours([started(START, host=host), terminated(END, *table(*OLD_TABLES["full"]))]) == (0, 0)


def test_events_that_change_nothing_are_skipped_and_an_unknown_one_is_named():
    acting = {0, 1, 2, 4, 5, 7, 9, 10, 11, 12, 13, 14, 24}
    others = "".join(event(code, START + 9, "Something") for code in range(48) if code not in acting)
    noop = terminated(END, job="000.2147483647.001")
    log = started(START, "Cpus = 4") + others + event(48, START + 9, "New") + terminated(END) + noop
    assert [(row["state"], row["run_seconds"]) for row in rows(log)] == [("COMPLETED", 2 * HOUR)]
    assert notices(log) == "an event of the unknown type 048 is left out (1 record: 5.0)"


@pytest.mark.parametrize("before_end", [0, 1, 60])
@pytest.mark.parametrize("step", [1, -1])
def test_a_run_that_only_executes_just_before_its_end_is_one_run(before_end, step):
    inputs = selected(ad()), started(END - before_end, "Cpus = 4") + terminated(END)
    assert hours(*inputs[::step]) == (8, 0)


@pytest.mark.parametrize(
    ("values", "account"),
    [
        ({"AccountingGroup": "group_physics.ana"}, "group_physics"),
        ({"AccountingGroup": "group_physics.cms.a.b@example.org", "AcctGroupUser": "a.b"}, "group_physics.cms"),
        ({"AccountingGroup": "group_physics.prod"}, "group_physics"),
        ({"AccountingGroup": "group_physics"}, "group_physics"),
        ({"AccountingGroup": "zed", "AcctGroupUser": "zed"}, None),
        ({"ProjectName": "grant7"}, "grant7"),
        ({"ProjectName": "grant7", "AcctGroup": "bio"}, "bio"),
    ],
)
def test_the_account(values, account):
    [row] = rows(selected(ad(**values)))
    assert (row["account"], row["wckey"]) == (account, values.get("ProjectName"))


def test_a_flocked_run_is_in_the_partition_of_its_pool():
    flocked = ad(LastRemotePool="cm.example.org")
    assert [row["partition"] for row in rows(selected(flocked))] == ["cm.example.org"]
    assert [row["partition"] for row in rows(selected(unfinished(flocked, ServerTime=END)))] == [None]


@pytest.mark.parametrize(
    "values",
    [
        {"JobStatus": 3, "LastJobStatus": 5},
        {"JobStatus": 3, "LastJobStatus": 1},
        {"JobStatus": 3, "LastJobStatus": None},
        {"JobStatus": 5, "ServerTime": T0 + 300 * HOUR},
        {"JobStatus": 3, "LastJobStatus": 5, "NumShadowStarts": 3, "JobCurrentStartDate": END},
        {"JobStatus": 4},
    ],
)
def test_a_run_does_not_last_until_the_jobs_latest_change(values):
    late = {"EnteredCurrentStatus": T0 + 240 * HOUR, "CompletionDate": 0, "LastRemoteWallClockTime": None}
    assert hours(selected(ad(**late, **values, RequestGPUs=1))) == (8, 2)


def test_earlier_runs_in_slots_of_another_size():
    sizes = {"CpusProvisioned": 4, "MachineAttrSlotWeight0": 4, "CumulativeSlotTime": (9 * 16 + 2 * 4) * HOUR}
    job = ad(NumShadowStarts=2, QDate=T0 - 99 * HOUR, JobStartDate=T0 - 20 * HOUR, RemoteWallClockTime=11 * HOUR)
    assert hours(selected(job | sizes)) == (9 * 16 + 2 * 4, 0)


@pytest.mark.parametrize(("runs", "earlier_cpus"), [(2, 2), (3, 8)])
def test_the_slot_before_the_latest_gives_the_size_of_one_earlier_run(site, runs, earlier_cpus):
    job = ad(NumShadowStarts=runs, QDate=T0 - 99 * HOUR, JobStartDate=T0 - 20 * HOUR, RemoteWallClockTime=5 * HOUR)
    said = site.ingest(selected(job | {"CpusProvisioned": 8, "MachineAttrCpus0": 8, "MachineAttrCpus1": 2})).err
    assert site.values("SELECT sum(cpu_hours) FROM cpu_allocations") == [(3 * earlier_cpus + 2 * 8,)]
    assert ("are assumed to be those of the job's latest run" in said) == (runs == 3)


def test_a_run_that_is_stopped_while_suspended():
    epoch = unfinished(ad(), EpochWriteDate=END, CumulativeSuspensionTime=600, LastSuspensionTime=END - 3000)
    changes = ((10, START + 60), (11, START + 660), (10, END - 3000), (4, END))
    log = started(START, "Cpus = 4") + "".join(event(code, at, "Changed") for code, at in changes)
    history = selected(ad(JobStatus=3, LastJobStatus=7, CumulativeSuspensionTime=600))
    for complete in (selected(epoch), log):
        assert hours(complete) == hours(complete, history) == hours(history, complete) == (4, 0)


def test_a_routed_copy_is_not_billed_for_the_copy_before_it():
    waiting = ad(RoutedFromJobId="4.0", QDate=END + 60, JobStatus=1, EnteredCurrentStatus=END + 60, ServerTime=END + 90)
    assert [(row["state"], row["started_at"]) for row in rows(selected(waiting))] == [("PENDING", None)]


@pytest.mark.parametrize("order", list(permutations(("history", "epochs", "log"))))
def test_a_routed_copy_that_has_inherited_a_count_of_runs_has_only_its_own(order):
    copy = {"RoutedFromJobId": "4.0", "QDate": START, "JobStartDate": T0 - 900, "LastRemoteWallClockTime": 20}
    first = ad(**copy, NumShadowStarts=2, RemoteWallClockTime=20)
    last = ad(**copy, NumShadowStarts=3, RemoteWallClockTime=40, JobCurrentStartDate=END - 20)
    epochs = unfinished(first, EpochWriteDate=START + 20, VacateReasonCode=1004), unfinished(last, EpochWriteDate=END)
    log = started(START + 1) + event(4, START + 20, "Evicted") + started(END - 19) + terminated(END)
    inputs = {"history": selected(last), "epochs": selected(*epochs), "log": log}
    found = rows(*(inputs[name] for name in order))
    assert [(row["state"], row["run_seconds"]) for row in found] == [("REQUEUED", 20), ("COMPLETED", 20)]


def eventful_job(pick, count=None):
    """Returns the length and the suspended time of each run, and the job's records by source."""
    at, runs, epochs, polls, log = T0, [], [], [], [event(0, T0, "Job submitted from host: <x>")]
    count, first = count or pick.randint(2, 5), T0 + pick.choice([5, 900])
    for number in range(count):
        start = at + pick.choice([1, 30, 9000]) if number else first
        length = pick.choice([20, 600, 40000])
        runs.append((length, paused := pick.choice([0, 0, 10])))
        at, is_last = start + length, number == count - 1
        job = ad(NumShadowStarts=number + 1, JobStartDate=first, JobCurrentStartDate=start, RequestGPUs=1)
        job |= {"RemoteWallClockTime": sum(each for each, _ in runs), "LastRemoteWallClockTime": length}
        job |= {"CompletionDate": at, "EnteredCurrentStatus": at, "NumJobCompletions": 1}
        job |= {"CumulativeSuspensionTime": sum(each for _, each in runs), "CommittedSuspensionTime": paused}
        epochs.append(unfinished(job, EpochWriteDate=at, VacateReasonCode=None if is_last else 1004))
        before = job["CumulativeSuspensionTime"] - paused
        polls.append(unfinished(job, ServerTime=start + 2, CumulativeSuspensionTime=before))
        log.append(started(start, "Cpus = 4", "GPUs = 1"))
        log[-1] += event(10, start + 5, "Suspended") + event(11, start + 15, "Resumed") if paused else ""
        log[-1] += terminated(at) if is_last else event(4, at, "Job was evicted.")
    return runs, {"history": [job], "epochs": epochs, "polls": polls, "log": log}


@pytest.mark.parametrize("seed", range(25))
def test_the_hours_are_the_jobs_total_whichever_runs_have_records(seed):
    pick = Random(seed)
    runs, records = eventful_job(pick)
    some_epochs, some_polls = ([each for each in records[name] if pick.random() < 0.5] for name in ("epochs", "polls"))
    inputs = [selected(*records["history"]), *(selected(each) for each in (*some_epochs, *some_polls))]
    pick.shuffle(inputs)
    total, paused = map(sum, zip(*runs, strict=True))
    cpu_hours, gpu_hours = hours(*inputs)
    assert gpu_hours * HOUR == pytest.approx(total, abs=0.1)
    assert 4 * (total - paused) <= round(cpu_hours * HOUR) <= 4 * total
    assert "overlap" not in notices(*inputs)
    for complete in (long_form(*records["epochs"]), "".join(records["log"])):
        place = pick.randint(0, len(inputs))
        found = rows(*inputs[:place], complete, *inputs[place:])
        assert [(row["run_seconds"], row["reason"]) for row in found] == [(ran - off, None) for ran, off in runs]


@pytest.mark.parametrize("seed", range(40))
def test_a_log_that_has_lost_its_beginning_or_its_end_changes_no_hours(seed):
    pick = Random(seed)
    runs, records = eventful_job(pick)
    first, last = sorted(pick.sample(range(len(records["log"]) + 1), 2))
    inputs = [selected(*records["history"]), "".join(records["log"][first:last])]
    inputs += [selected(each) for each in records["epochs"] if pick.random() < 0.3]
    pick.shuffle(inputs)
    assert hours(*inputs)[1] * HOUR == pytest.approx(sum(length for length, _ in runs), abs=0.1)


def test_a_run_that_a_poll_left_open_does_not_keep_a_later_runs_log():
    runs, records = eventful_job(Random(0), count=3)
    inputs = selected(records["polls"][0]), records["log"][-1], selected(*records["history"])
    assert hours(*inputs)[1] * HOUR == pytest.approx(sum(length for length, _ in runs), abs=0.1)


def test_a_job_of_very_many_runs_is_billed_once():
    runs, records = eventful_job(Random(0), count=110)
    inputs = long_form(*records["epochs"]), selected(*records["history"])
    assert [row["run_seconds"] for row in rows(*inputs)] == [length - paused for length, paused in runs]


def test_the_history_alone_bills_the_total_without_its_suspensions():
    for seed in range(10):
        runs, records = eventful_job(Random(seed))
        assert hours(long_form(*records["history"]))[0] * HOUR == pytest.approx(sum(4 * (a - b) for a, b in runs))


class History:
    """Stands for condor_history on a remote schedd, which reads only so many ads unless it is given a limit."""

    def __init__(self):
        self.times = []

    async def __call__(self, arguments):
        options = dict(pairwise(arguments))
        bounds = dict(re.findall(r"([<>])= (\d+)", options["-constraint"]))
        scanned = self.times[::-1][: int(options.get("-scanlimit", 3))]
        found = [at for at in scanned if int(bounds.get(">", 0)) <= at <= int(bounds["<"])]
        return json.dumps([{"EpochWriteDate": at} for at in found[: int(options.get("-limit", 99))]]).encode()


@pytest.mark.parametrize("is_rotated", [False, True])
def test_after_an_outage_the_history_is_read_whole_or_has_a_gap(tmp_path, monkeypatch, is_rotated):
    history, spool = History(), Spool(tmp_path / "spool", 1 << 20)
    captured = []
    monkeypatch.setattr(spool, "put", lambda new, *rest, put=spool.put: (captured.extend(new), put(new, *rest)))

    def poll_at(now):
        monkeypatch.setattr(clock, "now", lambda: now)
        poller = Poller(Capture(kind="tick", source="a"), spool, PRESET.custom_polls(history, True)["epochs"], 30)
        asyncio.run(poller.step(last=True))

    history.times = [T0 - 9 * HOUR]
    poll_at(T0)
    history.times = history.times[is_rotated:] + (later := [T0 + 600 * number for number in range(1, 6)])
    poll_at(T0 + HOUR)
    poll_at(T0 + HOUR + 30)
    read = {each["EpochWriteDate"] for capture in captured if capture.data for each in json.loads(capture.data)}
    assert read == set(later)
    assert [capture.since for capture in captured if capture.kind == "gap"] == ([T0] if is_rotated else [])


def test_a_machine_has_all_its_glideins_and_is_down_since_it_was_last_heard_from(site):
    def slots(now, heard):
        names = (("slot1@one@c01", heard), ("slot2@one@c01", heard), ("slot1@two@c01", heard), ("slot1@c02", now))
        return json.dumps([{"Name": name, "State": "Owner", "TotalCpus": 8, "LastHeardFrom": at} for name, at in names])

    site.ingest(slots(T0, T0), slots(T0 + 1000, T0 + 300))
    states = f"SELECT state, cpus, epoch(began_at) - {T0} FROM node_states WHERE node = 'c01' ORDER BY began_at"
    assert site.values(states) == [("UP", 16, 0), ("DOWN", 16, 300)]


def test_the_jobs_of_every_schedd_count_for_the_pool(site):
    slot = {"Machine": "c01", "State": "Unclaimed", "TotalCpus": 8, "TotalGPUs": 2}
    polls = (json.dumps([slot | {"LastHeardFrom": at}]) for at in (START, END))
    site.ingest(*polls, selected(ad(RequestGPUs=1)), options=("--cluster", "a"))
    site.ingest(selected(ad(ClusterId=9, Owner="bo", RequestCpus=2, RequestGPUs=1)), options=("--cluster", "b"))
    result = jobtide("report", "utilization", "--by", "cluster", "--lake", site.lake, "--output", "json")
    [row] = json.loads(result.out)
    assert (row["cluster"], row["cpu_utilization"], row["gpu_utilization"]) == ("a", 6 / 8, 1)
    assert "the jobs of b are counted for a" in result.err
    [row] = json.loads(jobtide("report", "idle-gpus", "--by", "cluster", "--lake", site.lake, "--output", "json").out)
    assert row["cluster"] == "a"
