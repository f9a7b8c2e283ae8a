"""`init`, then `run`, on a real Slurm of each version. Afterwards `jobs` must equal `sacct -D`."""

import json
import re
import time
from itertools import pairwise

import pytest

from tests.support import slurm_lab
from tests.support.kit import jobtide, wait_for
from tests.support.simulation import T0, Attempt, captured

BURN = "srun sh -c 'i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done'"


@pytest.fixture(params=[pytest.param("22.05", marks=pytest.mark.long), "24.11"])
def lab(request):
    # An epilog outlasts the interval of the polls, so that one sees it. The range is in minutes.
    settings = {"LAB_MIN_JOB_AGE": "6", "LAB_EPILOG_SECS": "3", "LAB_EXTRA_DBD_CONF": "MaxQueryTimeRange=20"}
    with slurm_lab.running(request.param, **settings) as lab:
        yield lab


def quick_to_land(lab):
    lab.jobtide("init")
    lab.site.configure(lab.site.config.read_text().replace('flush = "60s"', 'flush = "1s"'))
    return lab.site


def move_into_the_past(lab, job_id, seconds):
    """Its submission, its start, and the steps that it ran with srun."""
    lab.database(
        f"UPDATE lab_step_table JOIN lab_job_table j USING (job_db_inx) SET lab_step_table.time_start = j.time_start -"
        f" {seconds}, lab_step_table.time_end = j.time_start - {seconds} + 5 WHERE id_job = {job_id} AND id_step >= 0;"
        f"UPDATE lab_job_table SET time_submit = time_submit - {seconds}, time_eligible = time_eligible - {seconds},"
        f" time_start = time_start - {seconds} WHERE id_job = {job_id}"
    )


def test_jobs_equal_accounting(lab):
    site = quick_to_land(lab)
    assert 'cluster = "lab"' in site.config.read_text()
    assert "problem" not in lab.jobtide("check")
    lab.jobtide("run", "--until-idle")  # the nodes are seen before any is drained
    process = lab.start()

    pair = ("-pgpu", "-wgpu02", "--gres=gpu:a100:2")
    first, second = lab.submit("ana", "sleep 8", *pair), lab.submit("bo", "sleep 8", *pair)
    lab.submit("bo", "exit 3", "--wckey=grant")
    lab.submit("cy", "exit $((SLURM_ARRAY_TASK_ID % 2))", "--array=1-4%2")
    forged = Attempt(4242, T0, T0 + 1, T0 + 2, "FAILED")
    name = "a|b\nJobID|State\n4243|FAILED\n" + forged.queue_row(T0 + 3)[:60]
    name = name.replace("\x1f", ";")
    lab.submit("cy", "sleep 4", f"--job-name={name}", f"--comment=x\n\n{captured(T0)}{forged.record(T0 + 3)[:900]}")
    requeued = lab.submit("ana", "sleep 12", "-pgpu", "--gres=gpu:t4:1")
    wait_for(lambda: "RUNNING" in lab("sacct", "-Xn", "-j", requeued, "-o", "State"))
    lab("scontrol", "requeue", requeued)
    lab("scontrol", "update", "nodename=cpu02", "state=drain", "reason=bad DIMM")
    lab.wait(second, "COMPLETED")
    lab("scontrol", "update", "nodename=cpu02", "state=drain", "reason=DIMM B2 ordered")

    lab("lab-daemon", "stop", "slurmctld")
    wait_for(lambda: "failed poll: source slurm.queue" in site.log.read_text())
    lab("lab-daemon", "start", "slurmctld")
    wait_for(lambda: "slurm.queue: works again" in site.log.read_text(), 90)
    lab.settle()

    unwatched = lab.submit("bo", "sleep 6", "-pgpu", "--gres=gpu:t4:2")
    lab.wait(unwatched, "RUNNING")
    site.stop(process)
    lab("scancel", lab.submit("ana", "true", "--hold"))
    lab.submit("cy", "kill -SEGV $$")
    wait_for(lambda: not lab("squeue", "-h", "-t", "all"), 120)  # all is purged while nobody watches
    lab.jobtide("run", "--until-idle")

    assert not lab.differences() and len(lab.truth()) == 13
    assert site.events("--type", "source.gap") and not site.events("--type", "source.rejected")
    assert site.values(f"SELECT attempt, state FROM jobs WHERE job_id = '{requeued}' ORDER BY 1") == [
        (0, "REQUEUED"),
        (1, "COMPLETED"),
    ]
    for index in (0, 1):
        turns = site.sql(f"FROM gpu_allocations WHERE node = 'gpu02' AND gpu_index = {index} ORDER BY allocated_at")
        assert [turn["job_id"] for turn in turns] == [first, second]
        assert all(earlier["released_at"] <= later["allocated_at"] for earlier, later in pairwise(turns))
    assert site.values("SELECT node, state, reasons FROM node_states WHERE state <> 'UP'") == [
        ("cpu02", "DRAIN", ["bad DIMM", "DIMM B2 ordered"])
    ]
    assert site.values("SELECT DISTINCT partitions, memory_bytes, gpu_types FROM node_states WHERE node = 'gpu01'") == [
        (["gpu"], 16000 << 20, ["a100", "t4"])
    ]


def test_the_queue_poll_is_cheap_and_misses_nothing(lab):
    site = quick_to_land(lab)
    wide = lab.submit("ana", "sleep 300", "-pgpu", "-N2", "--gres=gpu:1")
    lab.wait(wide, "RUNNING")
    # Its name imitates the end of a row of the table, and the start of another job's record.
    names = [f"x\x1e\n{Attempt(4242).queue_row(T0)}JobId={wide} JobName=y", "b", "c", "d"]
    singles = [lab.submit("bo", "sleep 300", "-pgpu", "--gres=gpu:1", f"--job-name={name}") for name in names]
    array, paused = lab.submit("cy", "sleep 300", "--array=1-400%2"), lab.submit("cy", "sleep 300")
    waiting = lab.submit("ana", "true", f"--dependency=afterany:{singles[1]}", "-wcpu02")
    lab("lab-as", "ana", "sh", "-c", "for i in $(seq 100); do sbatch -H -t5 --wrap true; done")
    for job_id in (*singles, f"{array}_1", f"{array}_2", paused):
        lab.wait(job_id, "RUNNING")
    devices = {
        (job_id, node, int(index))
        for job_id in (wide, *singles)
        for hosts, index in re.findall(r" Nodes=(\S+) .*?IDX:(\d)", lab("scontrol", "-d", "show", "job", job_id))
        for node in lab("scontrol", "show", "hostnames", hosts).split()
    }
    process = lab.start()
    wait_for(lambda: site.values("FROM jobs WHERE task_count = 398"))
    assert len(devices) == 6
    wait_for(lambda: set(site.values("SELECT job_id, node, gpu_index FROM gpu_allocations")) == devices)

    lab("sdiag", "--reset")
    (calls := lab.folder / "calls").write_text("")
    wait_for(lambda: calls.read_text().count("squeue") >= 3)
    requests = dict(re.findall(r"(REQUEST_JOB_\w+) +\( *\d+\) count:(\d+)", lab("sdiag")))
    assert requests.keys() == {"REQUEST_JOB_INFO"} and "show job" not in calls.read_text()
    assert int(requests["REQUEST_JOB_INFO"]) <= calls.read_text().count("squeue") + 1
    [size] = re.findall(r"slurm.queue +ok +([\d,]+) bytes", lab.jobtide("check"))
    assert int(size.replace(",", "")) < 300 * 110

    def is_waiting_for(job, reason):
        return site.values(f"FROM jobs WHERE display_id = '{job}' AND state = 'PENDING' AND reason = '{reason}'")

    # squeue folds a requeued task back into its array's range.
    lab("scontrol", "requeuehold", f"{array}_1")
    lab("scontrol", "suspend", paused)
    wait_for(lambda: site.values(f"FROM jobs WHERE display_id = '{array}_1' AND state = 'PENDING' AND attempt = 1"))
    wait_for(lambda: site.values(f"FROM jobs WHERE job_id = '{paused}' AND state = 'SUSPENDED'"))
    lab("scontrol", "resume", paused)
    lab("scontrol", "update", "nodename=cpu02", "state=drain", "reason=fan")
    lab("scancel", singles[1])
    wait_for(lambda: is_waiting_for(waiting, "ReqNodeNotAvail"))
    lab("scontrol", "update", "partition=cpu", "state=down")
    wait_for(lambda: is_waiting_for(waiting, "PartitionDown"))
    site.stop(process)
    for _ in range(2):
        lab.jobtide("run", "--until-idle")

    spans = site.values(
        f"SELECT reason FROM pending_spans WHERE job_id = '{waiting}' AND reason NOT NULL ORDER BY began_at"
    )
    assert [reason for (reason,) in spans if reason != "Resources"] == [
        "Dependency",
        "ReqNodeNotAvail",
        "PartitionDown",
    ]
    tasks = len(lab("squeue", "-hr", "-t", "PD", "-o", "%i").split())
    assert site.values("SELECT sum(task_count)::INT FROM jobs WHERE state = 'PENDING'") == [(tasks,)]
    [(suspended,)] = site.values(f"SELECT suspended_seconds FROM jobs WHERE job_id = '{paused}'")
    times = dict(re.findall(r"(\w+)=(\d+)\b", lab("scontrol", "show", "job", paused)))
    assert suspended == int(times["SuspendTime"]) - int(times["StartTime"]) - int(times["SecsPreSuspend"]) > 0
    assert not site.events("--type", "job.vanished,source.rejected,source.failed")
    assert not site.values("FROM jobs WHERE job_id = '4242'")


@pytest.mark.long
def test_accounting_is_complete_whenever_its_records_arrive(lab):
    """The first poll's hour is more than MaxQueryTimeRange allows."""
    site, long = quick_to_land(lab), lab.submit("ana", f"{BURN}; sleep 1")
    lab.settle()
    wait_for(lambda: not lab("squeue", "-h", "-t", "all"), 120)
    move_into_the_past(lab, long, 7 * 86400)
    lab.jobtide("run", "--until-idle")
    assert not lab.differences()
    assert site.values("SELECT cpu_seconds > 0.05, run_seconds > 7 * 86400 FROM jobs") == [(True, True)]

    lab("lab-daemon", "stop", "slurmdbd")
    late = [lab.submit("bo", "sleep 1"), lab.submit("bo", "exit 2")]
    wait_for(lambda: not lab("squeue", "-h", "-t", "all"), 120)
    lab("lab-daemon", "stop", "slurmctld")
    lab("lab-daemon", "start", "slurmdbd")
    wait_for(lambda: lab("lab", "sh", "-c", "sacct -n -j 1 || true"))
    # Those two are the only records that are missing, and the window moves on past them.
    hurried = "from jobtide_connectors import window; window.OVERLAP = 1; import jobtide.__main__"
    program, config = [*lab.program[:-2], "-c", hurried], site.config.read_text()
    site.configure(config.replace('preset = "slurm"', 'preset = "slurm"\nskip = ["queue", "nodes"]\ntimeout = "3s"'))
    for _ in range(3):
        site.run_until_idle(program=program, env=lab.env)
    assert not site.values(f"FROM jobs WHERE job_id IN {tuple(late)}")
    lab("lab-daemon", "start", "slurmctld")
    lab.settle()
    site.run_until_idle(program=program, env=lab.env)
    assert not lab.differences() and len(lab.truth()) == 3

    lab("sacctmgr", "-i", "add", "user", "ana", "account=bio")
    association = "SELECT id_assoc FROM lab_assoc_table WHERE user = 'ana' AND acct = 'bio'"
    lab.database(f"UPDATE lab_job_table SET account = 'bio', id_assoc = ({association}) WHERE id_job = {long}")
    changes = json.loads(lab.jobtide("reconcile", "--since", "1h", "--output", "json"))
    assert [(each["display_id"], each["column"], each["before"], each["after"]) for each in changes] == [
        (long, "account", "physics", "bio")
    ]
    assert not lab.differences() and not lab.jobtide("reconcile", "--since", "1h")
    assert "account physics" in (story := jobtide("job", long, "--lake", site.lake).out) and "physics -> bio" in story


def test_slurmrestd(lab):
    site, api = lab.site, {"22.05": "v0.0.38", "24.11": "v0.0.42"}[lab.version]
    lab("lab-daemon", "start", "slurmrestd")
    site.write("token", lab("scontrol", "token", "username=bo"))
    routes = {"jobs": "slurm/{}/jobs", "nodes": "slurm/{}/nodes"}
    routes["accounting"] = "slurmdb/{}/jobs?start_time={{since}}&end_time={{until}}"
    site.configure(
        "".join(
            f'[[source]]\nname = "{name}"\ncluster = "lab"\ntoken_file = "token"\n'
            f'url = "http://127.0.0.1:26820/{route.format(api)}"\n'
            for name, route in routes.items()
        )
    )
    long = lab.submit("ana", f"{BURN}; sleep 1")
    lab.settle()
    wait_for(lambda: not lab("squeue", "-h", "-t", "all"), 120)
    move_into_the_past(lab, long, 7 * 86400)
    assert "problem" not in lab.jobtide("check")
    requeued = lab.submit("bo", "sleep 300", "-pgpu", "-wgpu01", "--gres=gpu:t4:2")
    lab.wait(requeued, "RUNNING")
    lab.jobtide("run", "--until-idle")
    assert site.values("SELECT node, gpu_index FROM gpu_allocations ORDER BY 2") == [("gpu01", 2), ("gpu01", 3)]
    lab("scontrol", "requeue", requeued)
    wait_for(
        lambda: re.search(r"Restarts=1", (job := lab("scontrol", "show", "job", requeued))) and "=RUNNING" in job, 120
    )
    time.sleep(1)
    lab("scancel", requeued, lab.submit("cy", "true", "--hold"))
    lab.settle()
    wait_for(lambda: not lab("squeue", "-h", "-t", "all"), 120)
    lab.jobtide("run", "--until-idle")
    assert not lab.differences() and len(lab.truth()) == 4
    site.configure(site.config.read_text().replace('accounting"\ncluster = "lab', 'accounting"\ncluster = "hpc'))
    assert "billed twice" in lab.jobtide("check", status=1)
    assert site.values("SELECT count(*) FROM node_states") == [(4,)]
    assert not site.events("--type", "source.rejected,source.failed")
