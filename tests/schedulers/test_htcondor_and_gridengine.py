"""The recordings of HTCondor and Grid Engine, against what really happened."""

import gzip
import json
import os
import shutil
from random import Random

import pytest

from jobtide.changes import job_store
from jobtide.core import snapshots
from jobtide.schedulers.htcondor.ad import EXPRESSION
from tests.support import gpus
from tests.support.kit import RECORDINGS, Site, jobtide
from tests.support.simulation import T0
from tests.support.truth import differences

RECORDED_AT = 1_798_268_000  # the global event log has no year, so its file's date matters
FILES = {
    "htcondor": [
        "jobs.txt",
        "nodes.txt",
        "EventLog",
        "user-ana.log",
        "history",
        "epoch_history",
        "history.json",
        "epochs.json",
    ],
    "gridengine": [
        "jobs.txt",
        "jobs-full.txt",
        "nodes.txt",
        "nodes-gpu.txt",
        "accounting",
        "reporting",
        "qacct.txt",
        "qconf-sc.txt",
    ],
}


def truth(scheduler):
    rows = json.loads((RECORDINGS / scheduler / "truth.json").read_text())["jobs"]
    # HTCondor says only that a policy removed the job.
    return [row | {"outcome": "CANCELLED"} if row["cause"] == "periodic_remove" else row for row in rows]


def text(scheduler, name):
    return gzip.decompress((RECORDINGS / scheduler / f"{name}.gz").read_bytes()).decode()


def copy(site, scheduler, name):
    os.utime(path := site.write(f"{scheduler}/{name}", text(scheduler, name)), (RECORDED_AT, RECORDED_AT))
    return path


@pytest.fixture(scope="module", params=FILES)
def recorded(request, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("lake"))
    site.ingest(*(copy(site, request.param, name) for name in FILES[request.param]))
    return request.param, site


def test_all_sources_together_equal_the_truth(recorded):
    scheduler, site = recorded
    assert not differences(site, truth(scheduler))
    assert site.values("SELECT DISTINCT scheduler FROM events") == [(scheduler,)]
    changes = "SELECT node, to_state FROM node_events WHERE type = 'node.state_changed' ORDER BY occurred_at"
    assert site.values(changes) == [("gpu02", "DRAIN"), ("gpu02", "UP")]
    assert site.values("SELECT node, max(gpus) FROM node_events WHERE gpus > 0 GROUP BY ALL ORDER BY ALL") == [
        ("gpu01", 4),
        ("gpu02", 2),
    ]
    assert not site.values("FROM source_events WHERE type <> 'source.notice'")
    assert "/lab/" not in str(site.events())


def test_reports_and_commands_need_no_special_case(recorded):
    scheduler, site = recorded
    site.configure("[[rate]]\ngpu_hour = 3600")
    ran = [row for row in truth(scheduler) if row["start"]]
    rows = json.loads(jobtide("report", "charges", "--by", "cluster", "--config", site.config, "--output", "json").out)
    assert rows[0]["charge"] == pytest.approx(sum(row["gpus"] * (row["end"] - row["start"]) for row in ran), abs=1)
    assert "node gpu02 is drained" in jobtide("alerts", "test", "--lake", site.lake).out
    story = jobtide("job", "9", "--lake", site.lake).out
    assert "REQUEUED" in story and "queued again" in story
    [train] = [row for row in ran if row["name"] == "train"]
    gpu = ("--gpu", f"gpu02:{train['gpu_ids'][0]}") if train["gpu_ids"] else ("--node", "gpu02")
    assert "train" in jobtide("at", train["start"] + 5, *gpu, "--lake", site.lake).out


@pytest.mark.parametrize("scheduler", FILES)
@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_the_sources_does_not_matter(site, scheduler, seed):
    names = [name for name in FILES[scheduler] if "nodes" not in name]
    for name in names[:: 1 - 2 * seed] if seed < 2 else Random(seed).sample(names, len(names)):
        site.ingest(copy(site, scheduler, name))
    assert not differences(site, truth(scheduler))


@pytest.mark.parametrize(
    ("scheduler", "names"),
    [
        ("htcondor", ["EventLog"]),
        ("htcondor", ["history", "EventLog"]),
        ("htcondor", ["epochs.json", "history.json"]),
        ("gridengine", ["reporting", "qconf-sc.txt"]),
    ],
)
def test_logs_alone_have_every_attempt(site, scheduler, names):
    for name in names:
        site.ingest(copy(site, scheduler, name))
    assert not differences(site, truth(scheduler), ("outcome", "start", "end", "gpus", "gpu_ids"))


@pytest.mark.parametrize("scheduler", FILES)
def test_polls_alone_invent_no_outcome_and_skip_what_is_unchanged(new_site, scheduler, monkeypatch):
    (site := new_site()).ingest(copy(site, scheduler, "jobs.txt"))
    seen = {(row["job_id"], row["attempt"]): row["outcome"] for row in truth(scheduler) if row["seen_in_polls"]}
    expected = {key: "REQUEUED" if outcome == "REQUEUED" else "UNKNOWN" for key, outcome in seen.items()}
    assert {row[:2]: row[2] for row in site.values("SELECT display_id, attempt, state FROM jobs")} == expected
    snapshot_of = snapshots.snapshot_of
    monkeypatch.setattr(snapshots, "snapshot_of", lambda capture, listed: snapshot_of(capture, {}))
    (plain := new_site()).ingest(copy(site, scheduler, "jobs.txt"))
    assert plain.ids() == site.ids()


@pytest.mark.parametrize(
    ("scheduler", "names"), [("htcondor", ["EventLog", "epoch_history"]), ("gridengine", ["accounting", "qacct.txt"])]
)
def test_jobs_that_the_state_has_forgotten_are_not_doubled(site, scheduler, names, monkeypatch):
    site.ingest(copy(site, scheduler, names[0]))
    count = site.values("SELECT count(*) FROM jobs")
    monkeypatch.setattr(job_store, "CACHE", 1)
    shutil.rmtree(site.lake / "raw")
    shutil.rmtree(site.lake / "state")
    site.ingest(copy(site, scheduler, names[1]))
    assert site.values("SELECT count(*) FROM jobs") == count


@pytest.mark.parametrize("scheduler", FILES)
def test_failed_and_cut_polls_end_no_job(site, scheduler):
    polls = ["captured " + each for each in text(scheduler, "jobs.txt").split("captured ")[1:]]
    failed = [each.partition("\n")[0] + "\nerror: unable to contact the scheduler\n" for each in polls[5:7]]
    site.ingest("".join([*polls[:5], *failed, *(each[: len(each) // 2] + "\n" for each in polls[7:9])]), status=1)
    assert "job.vanished" not in (types := site.types())
    assert (types.count("source.failed"), types.count("source.rejected")) == (1, 2)


def ad(**values):
    usual = {"ClusterId": 5, "ProcId": 0, "QDate": T0, "Owner": "ana", "GlobalJobId": f"a#5.0#{T0}", "RequestCpus": 1}
    ran = {"NumShadowStarts": 1, "JobCurrentStartDate": T0 + 10, "LastRemoteHost": "slot1@gpu01.example.org"}
    done = {"JobStatus": 4, "ExitCode": 0, "CompletionDate": T0 + 3610, "EnteredCurrentStatus": T0 + 3610}
    return usual | ran | done | values


def test_a_job_that_is_removed_while_held_is_billed_only_for_its_run(site):
    held = ad(JobStatus=3, LastJobStatus=5, LastVacateTime=T0 + 70, EnteredCurrentStatus=T0 + 86400, requestgpus=2)
    site.ingest(json.dumps([held]))
    assert site.values("SELECT attempt, state, run_seconds FROM jobs ORDER BY 1") == [
        (0, "REQUEUED", 60),
        (1, "CANCELLED", None),
    ]
    assert site.values("SELECT sum(gpu_hours) * 3600 FROM gpu_allocations") == [(120,)]


def test_an_expression_is_unknown_and_two_schedds_are_two_clusters(site):
    site.ingest(json.dumps([ad(RequestGPUs=f"{EXPRESSION}x)/"), ad(GlobalJobId=f"b#5.0#{T0}")]))
    assert site.values("SELECT cluster, gpus FROM jobs ORDER BY 1") == [("a", None), ("b", 0)]


def test_a_slow_transfer_of_input_is_not_another_run(site):
    log = "001 (005.000.000) 2025-03-01 09:20:00 Job executing on host: <x?alias=gpu01>\n...\n"
    running = ad(JobStatus=2, ServerTime=T0 + 60)
    site.ingest(json.dumps([running]), log, json.dumps([ad()]))
    assert site.values("SELECT state, run_seconds FROM jobs") == [("COMPLETED", 3600)]


def test_a_gpu_that_is_known_by_id_finds_its_samples(site):
    site.ingest(json.dumps([ad(RequestGPUs=1, AssignedGPUs="GPU-gpu01-1")]))
    site.ingest(gpus.reply([r for gpu in (0, 1) for r in gpus.readings("gpu01", gpu, 10, 3610, 50 * gpu)]))
    assert site.values("SELECT gpu_id, gpu_index, sampled_hours, mean_util_percent FROM gpu_usage") == [
        ("GPU-gpu01-1", None, 1, 50)
    ]


def test_a_machine_that_is_not_heard_from_is_down(site):
    slots = [{"Machine": name, "State": "Unclaimed", "LastHeardFrom": T0 - age} for name, age in (("a", 5), ("b", 700))]
    site.ingest(json.dumps(slots))
    assert site.values("SELECT node, state FROM node_states ORDER BY 1") == [("a", "UP"), ("b", "DOWN")]


@pytest.mark.parametrize(
    ("option", "expected"), [((), None), (("--gpu-resource", "nvgpu"), 4), (("--gpu-resource", "NVGPU/job"), 1)]
)
def test_a_site_names_its_gpu_resource(site, option, expected):
    [line] = [line for line in text("gridengine", "accounting").splitlines() if ":mpi:17:" in line]
    result = site.ingest(line.replace("gpu=1", "h_rt=1:00:00,nvgpu=1"), options=option)
    assert site.values("SELECT gpus, time_limit_seconds FROM jobs") == [(expected, 3600)]
    assert ("name it as gpu_resource" in result.err) == (expected is None)


def test_a_source_names_its_gpu_resource(site):
    [line] = [line for line in text("gridengine", "accounting").splitlines() if ":mpi:17:" in line]
    site.write("accounting", line.replace("gpu=1", "nvgpu=1") + "\n")
    site.configure('[[source]]\nname = "ge"\ntail = "accounting"\ngpu_resource = "NVGPU"').run_until_idle()
    assert site.values("SELECT gpus FROM jobs") == [(4,)]


def test_univas_milliseconds(site):
    fields = text("gridengine", "accounting").splitlines()[4].split(":")
    site.ingest(":".join([*fields[:8], *(f"{at}250" for at in fields[8:11]), *fields[11:], "NONE", "0"]))
    assert site.values("SELECT epoch(started_at), run_seconds FROM jobs") == [(int(fields[9]), 6)]


@pytest.mark.parametrize("order", ["log", "log history", "history log", "log log history"])
def test_retries_within_seconds_of_one_another(site, order):
    def event(code, second, words):
        return f"{code:03} (005.000.000) 2025-03-01 09:00:{second:02} {words}\n...\n"

    starts, exited = (8, 10, 11, 13), "\n\t(1) Normal termination (return value 1)"
    log = event(0, 0, "Job submitted from host: <x>")
    for at in starts:
        log += event(1, at, "Job executing on host: <x?alias=gpu01>")
        log += event(5, at, f"Job terminated.{exited}") if at == 13 else event(4, at, f"Job was evicted.{exited}")
    times = dict.fromkeys(("JobCurrentStartDate", "CompletionDate", "EnteredCurrentStatus"), T0 + 13)
    inputs = {"log": log, "history": json.dumps([ad(NumShadowStarts=4, ExitCode=1, **times)])}
    for number, name in enumerate(order.split()):
        site.ingest(inputs[name] + "\n" * number, options=("--tz", "UTC", "--cluster", "a"))
    runs = site.values(f"SELECT state, epoch(started_at) - {T0}, run_seconds FROM jobs ORDER BY attempt")
    assert runs == [("FAILED" if at == 13 else "REQUEUED", at, 0) for at in starts]


def test_removing_a_finished_job_from_the_queue_changes_nothing(site):
    site.ingest(json.dumps([ad(JobStatus=3, LastJobStatus=4, EnteredCurrentStatus=T0 + 9000)]))
    assert site.values("SELECT state, run_seconds FROM jobs") == [("COMPLETED", 3600)]


@pytest.mark.parametrize(("runs", "expected"), [(1, 3000), (2, 3500)])
def test_only_a_runs_own_suspended_time_is_taken_off(site, runs, expected):
    totals = {"CumulativeSuspensionTime": 600, "CommittedSuspensionTime": 100, "NumJobCompletions": 1}
    site.ingest(json.dumps([ad(NumShadowStarts=runs, **totals)]))
    assert site.values("SELECT run_seconds FROM jobs") == [(expected,)]


def accounting_record(submitted, started, ended, wall):
    fields = text("gridengine", "accounting").splitlines()[4].split(":")
    fields[8:17] = map(str, (submitted, started, ended, 0, 0, wall, 0.0, 0.0, 900.0 * bool(wall)))
    return ":".join(fields) + "\n"


def test_a_job_that_is_forced_off_a_dead_host_has_not_completed(site):
    site.ingest(accounting_record(T0, T0 + 1, T0 + 75, 0))
    assert site.values("SELECT state, exit_code, run_seconds FROM jobs") == [("CANCELLED", None, 74)]
