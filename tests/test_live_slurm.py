"""`init`, then `run`, on a real Slurm in namespaces of its own. Afterwards `jobs` must equal `sacct -D`."""

import os
import shutil
import signal
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest

from jobtide.lake.layout import Lake
from tests.kit import PROGRAM, ROOT, unavailable, wait_for
from tests.simulation import T0, Attempt, captured

LAB = ROOT / "tests" / "labs" / "slurm-lab.sh"


class Lab:
    def __init__(self, folder):
        self.bin = folder / "bin"

    def __call__(self, *command, **how):
        how |= {"check": True, "capture_output": True, "text": True, "env": os.environ | {"SLURM_TIME_FORMAT": "%s"}}
        return subprocess.run([self.bin / command[0], *command[1:]], **how).stdout.strip()

    def submit(self, user, script, *options):
        return self("lab-as", user, "sbatch", "--parsable", "-t5", *options, "--wrap", script, cwd="/")

    def wait(self, job_id, state):
        wait_for(lambda: self("squeue", "-h", "-t", "all", "-o", "%i %T").split("\n").count(f"{job_id} {state}"), 90)

    def settle(self):
        wait_for(lambda: not self("squeue", "-h"), 120)


@pytest.fixture
def lab():
    if os.geteuid() != 0 or not all(
        shutil.which(name, path="/usr/sbin") for name in ("slurmctld", "slurmdbd", "mariadbd")
    ):
        unavailable(
            "a real Slurm needs root, and Debian's slurmctld, slurmd, slurmdbd, slurm-client, munge and mariadb-server"
        )
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        try:
            subprocess.run(
                ["bash", LAB, "up", folder],
                check=True,
                env={"LAB_EPILOG_SECS": "1", "LAB_MIN_JOB_AGE": "6", "TZ": "Europe/Paris"},
            )
            yield Lab(Path(folder))
        finally:
            subprocess.run(["bash", LAB, "down", folder], check=True)


def test_jobs_equal_accounting(site, lab):
    def start():
        # Entering the lab puts a process between us and jobtide; the group reaches both.
        with site.log.open("a") as log:
            command = [lab.bin / "lab", *PROGRAM, "run"]
            site.processes.append(subprocess.Popen(command, cwd=site.folder, stderr=log, start_new_session=True))

    def stop():
        os.killpg(site.processes[-1].pid, signal.SIGTERM)
        wait_for(lambda: not Lake(site.lake).is_locked("connector"))

    lab("lab", *PROGRAM, "init", cwd=site.folder)
    assert 'cluster = "lab"' in site.config.read_text()
    assert "problem" not in lab("lab", *PROGRAM, "check", cwd=site.folder)
    lab("lab", *PROGRAM, "run", "--until-idle", cwd=site.folder)  # the nodes are seen before any is drained
    start()
    wait_for(lambda: "running" in site.log.read_text())

    pair = ("-pgpu", "-wgpu02", "--gres=gpu:a100:2")
    first, second = lab.submit("ana", "sleep 6", *pair), lab.submit("bo", "sleep 6", *pair)
    lab.submit("bo", "exit 3")
    lab.submit("cy", "exit $((SLURM_ARRAY_TASK_ID % 2))", "--array=1-4%2")
    forged = Attempt(4242, T0, T0 + 1, T0 + 2, "FAILED").record(T0 + 3)[:900]
    row = ("|" + "~" * 46 + "|").join(["4243", "4243", "FAILED"])
    forger = lab.submit("cy", "sleep 4", f"--job-name=a|b\n{row}", f"--comment=x\n\n{captured(T0)}{forged}")
    requeued = lab.submit("ana", "sleep 12", "-pgpu", "--gres=gpu:t4:1")
    wait_for(lambda: "RUNNING" in lab("sacct", "-Xn", "-j", requeued, "-o", "State"))
    lab("scontrol", "requeue", requeued)
    lab("scontrol", "update", "nodename=cpu02", "state=drain", "reason=bad DIMM")
    lab.wait(second, "COMPLETED")

    lab("lab-daemon", "stop", "slurmctld")
    wait_for(lambda: "failed poll" in site.log.read_text())
    lab("lab-daemon", "start", "slurmctld")
    wait_for(lambda: "slurm.queue: works again" in site.log.read_text(), 90)
    lab.settle()

    unwatched = lab.submit("bo", "sleep 6", "-pgpu", "--gres=gpu:t4:2")
    lab.wait(unwatched, "RUNNING")
    stop()
    lab("scancel", lab.submit("ana", "true", "--hold"))
    lab.submit("cy", "kill -SEGV $$")
    wait_for(lambda: not lab("squeue", "-h", "-t", "all"), 120)  # all is purged while nobody watches
    start()
    wait_for(lambda: "gap: source slurm.queue" in site.log.read_text())
    stop()
    lab("lab", *PROGRAM, "run", "--until-idle", cwd=site.folder)

    columns = "JobIDRaw,Submit,JobID,User,State,ExitCode,Start,End,ElapsedRaw,AllocTRES,NodeList"
    ids = ",".join(map(str, range(1, 30)))
    truth = []
    for line in lab("sacct", "-aDXPn", "-j", ids, "-o", columns).split("\n"):
        raw, submit, shown, user, state, code, began, end, elapsed, tres, nodes = line.split("|")
        gpus = dict(item.split("=") for item in tres.split(",") if item).get("gres/gpu", 0)
        # A job cancelled while it waits may be given a start time.
        ran = (int(began), int(elapsed)) if nodes != "None assigned" else (None, None)
        truth.append((int(raw), int(submit), shown, user, state.split()[0], code, *ran, int(end), int(gpus)))
    found = site.values(
        "SELECT job_id::INT, epoch(submitted_at), display_id, user_name, state, exit_code || ':' || signal,"
        " epoch(started_at), run_seconds, epoch(ended_at), gpus FROM jobs ORDER BY ALL"
    )
    assert found == sorted(truth) and len(truth) == 13
    assert site.values(f"SELECT attempt, state FROM jobs WHERE job_id = '{requeued}' ORDER BY 1") == [
        (0, "REQUEUED"),
        (1, "COMPLETED"),
    ]
    assert site.values(f"SELECT name FROM jobs WHERE job_id = '{forger}'") == [(f"a|b\n{row}",)]
    for index in (0, 1):
        turns = site.sql(f"FROM gpu_allocations WHERE node = 'gpu02' AND gpu_index = {index} ORDER BY allocated_at")
        assert [turn["job_id"] for turn in turns] == [first, second]
        assert all(earlier["released_at"] <= later["allocated_at"] for earlier, later in pairwise(turns))
    billed = sum(gpus * seconds for *_, seconds, _, gpus in truth if gpus)
    assert site.values("SELECT round(sum(gpu_hours) * 3600) FROM gpu_allocations") == [(billed,)]
    assert [(e["node"], e["to_state"], e["reason"]) for e in site.events("--type", "node.state_changed")] == [
        ("cpu02", "DRAIN", "bad DIMM")
    ]
    assert not site.events("--type", "source.rejected")
