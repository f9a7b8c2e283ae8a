"""`init`, `check` and `run` as an ordinary user on a real HTCondor and a real Grid Engine, with a node going down."""

import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.kit import PROGRAM, Site, unavailable, wait_for
from tests.support.slurm_lab import DEBIAN13, LABS

RUNS = """
SELECT display_id, user_name, epoch(started_at)::BIGINT, epoch(ended_at)::BIGINT, gpus FROM jobs
WHERE started_at IS NOT NULL ORDER BY ALL
"""
TROUBLES = "SELECT source, reason FROM source_events WHERE type IN ('source.rejected', 'source.failed')"


class Lab:
    def __init__(self, folder, programs):
        self.folder, self.site = folder, Site(folder / "site")
        for program in programs:
            self.site.write(
                f"bin/{program}", f'#!/bin/sh\nPATH=/usr/bin:/bin exec {folder}/bin/lab-as cy {program} "$@"\n'
            ).chmod(0o755)
        self.env = {"PATH": f"{self.site.folder}/bin"}  # so that `init` finds no other scheduler

    def __call__(self, user, *command, **how):
        prefix = [self.folder / "bin/lab"] if user == "root" else [self.folder / "bin/lab-as", user]
        return subprocess.run([*prefix, *command], check=True, capture_output=True, text=True, **how).stdout

    def jobtide(self, *arguments):
        how = {"cwd": self.site.folder, "env": os.environ | self.env, "capture_output": True, "text": True}
        return subprocess.run([*PROGRAM, *arguments], **how)

    def watch(self):
        self.jobtide("init")
        self.site.configure(self.site.config.read_text().replace('"60s"', '"1s"').replace('"30s"', '"1s"'))
        return self.site.start(env=self.env)

    def wait(self, job_id, state, attempt=0):
        query = f"FROM jobs WHERE display_id = '{job_id}' AND state = '{state}' AND attempt = {attempt}"
        wait_for(lambda: self.site.lake.exists() and self.site.values(query), 120)

    def is_audited(self):
        result = self.jobtide("audit")
        assert result.returncode == 0 and "compared with the accounting" in result.stderr, result.stdout + result.stderr

    def states(self):
        return self.site.values("SELECT display_id, attempt, state FROM jobs ORDER BY ALL")


@contextmanager
def running(name, programs, **settings):
    if os.geteuid() != 0 or not (DEBIAN13 / "usr/bin/condor_q").exists():
        unavailable(f"it needs root, and `bash tests/labs/debian13-root.sh {DEBIAN13}`")
    script, lab = LABS / f"{name}-lab.sh", None
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        try:
            subprocess.run(
                ["bash", script, "up", folder], check=True, env={"LAB_ROOT": DEBIAN13, "TZ": "UTC", **settings}
            )
            yield (lab := Lab(Path(folder), programs))
        finally:
            if lab:
                lab.site.close()
            subprocess.run(["bash", script, "down", folder], check=True)


def test_htcondor():
    with running("htcondor", ("condor_q", "condor_status", "condor_history", "condor_config_val")) as lab:

        def submit(user, script, *lines, count=1):
            lines = ("executable=/bin/sh", f"arguments=\"-c '{script}'\"", "transfer_executable=false", *lines)
            lab(user, "condor_submit", input="\n".join((*lines, "environment=TOKEN=hunter2", f"queue {count}\n")))

        process = lab.watch()
        until_told = "until test -e /lab/tmp/stop; do sleep 0.3; done"
        submit("ana", until_told, "request_gpus=2", 'requirements=Machine=="gpu02" || NumShadowStarts > 0')
        submit("bo", "exit $(Process)", count=2)
        elsewhere = 'requirements=Machine!="gpu02"'  # only the first job is to be lost with that machine
        submit("bo", until_told, elsewhere)
        submit("cy", "sleep 600")
        submit("cy", "exit 7", "max_retries=1", elsewhere)
        for job_id in ("1.0", "3.0", "4.0"):
            lab.wait(job_id, "RUNNING")
        lab("bo", "condor_hold", "3")
        lab("cy", "condor_rm", "4")
        lab.wait("3.0", "PENDING", 1)
        lab("bo", "condor_release", "3")
        master = re.search(r"PID = (\d+)", (lab.folder / "var/gpu02/log/MasterLog").read_text())[1]
        lab("root", "kill", "-QUIT", master)
        wait_for(lambda: lab.site.values("FROM node_states WHERE node = 'gpu02' AND state = 'OFF'"))
        lab.wait("1.0", "RUNNING", 1)
        lab.wait("3.0", "RUNNING", 1)
        checked = lab.jobtide("check").stdout
        assert all(f"htcondor.{name}" in checked for name in ("queue", "nodes", "epochs", "accounting"))
        assert not [line for line in checked.splitlines() if "problem" in line and "raise `every`" not in line]
        (lab.folder / "tmp/stop").touch()
        wait_for(lambda: not lab("cy", "condor_q", "-allusers", "-json"), 120)
        lab.site.stop(process)
        lab.jobtide("run", "--until-idle")

        assert lab.states() == [
            *(("1.0", 0, "REQUEUED"), ("1.0", 1, "COMPLETED"), ("2.0", 0, "COMPLETED"), ("2.1", 0, "FAILED")),
            *(("3.0", 0, "REQUEUED"), ("3.0", 1, "COMPLETED"), ("4.0", 0, "CANCELLED")),
            *(("5.0", 0, "REQUEUED"), ("5.0", 1, "FAILED")),
        ]
        epochs = json.loads(lab("cy", "condor_history", "-epochs", "-json"))
        epochs.sort(key=lambda ad: (ad["ClusterId"], ad["ProcId"], ad["NumShadowStarts"]))
        for (job_id, user, start, end, gpus), ad in zip(lab.site.values(RUNS), epochs, strict=True):
            assert (job_id, user, start) == (
                f"{ad['ClusterId']}.{ad['ProcId']}",
                ad["Owner"],
                ad["JobCurrentStartDate"],
            )
            assert abs(end - ad["EpochWriteDate"]) <= 2 and gpus == ad.get("RequestGPUs", 0)
        held = lab.site.values("SELECT node, gpu_id, gpu_index FROM gpu_allocations WHERE attempt = 0 ORDER BY ALL")
        assert held == [("gpu02", "GPU-72f1e520", None), ("gpu02", "GPU-c8035d21", None)]
        assert not lab.site.values(TROUBLES)
        assert "hunter2" not in str(lab.site.events())
        lab.is_audited()


def test_gridengine():
    with running("gridengine", ("qstat", "qhost", "qacct", "qconf")) as lab:

        def submit(user, script, *options):
            lab(user, "qsub", "-N", "work", "-P", "bio", "-o", "/dev/null", "-e", "/dev/null", *options, input=script)

        # This lake is fed by qacct, as on a host that lacks the cell's files.
        by_qacct = Site(lab.folder / "other").configure('[[source]]\nname = "a"\npreset = "gridengine"')
        by_qacct.run_until_idle(env=lab.env)
        lab.env |= {"SGE_ROOT": f"{lab.folder}/sge"}
        process = lab.watch()
        until_told = "until test -e /lab/tmp/stop; do sleep 0.3; done"
        submit("ana", until_told, "-q", "gpu.q", "-l", "gpu=1", "-pe", "mpi", "2")
        submit("bo", "exit $((SGE_TASK_ID - 1))", "-q", "cpu.q", "-t", "1-2")
        submit("bo", "test $RESTARTED = 1 || { sleep 2; exit 99; }", "-q", "cpu.q")
        submit("cy", "sleep 600", "-q", "cpu.q")
        submit("cy", "true", "-h", "-t", "1-2")
        submit("cy", "sleep 600", "-q", "cpu.q", "-l", "h_rt=3")
        for job_id, state in (("1", "RUNNING"), ("4", "RUNNING"), ("5.2", "PENDING")):
            lab.wait(job_id, state)
        lab("cy", "qdel", "4,5")
        (lab.folder / "tmp/stop").touch()
        wait_for(lambda: not lab("cy", "qstat", "-u", "*"), 120)
        lab("root", "qconf", "-ke", "gpu02")
        wait_for(lambda: lab.site.values("FROM alert_events WHERE rule = 'node_down'"), 120)
        assert "problem" not in lab.jobtide("check").stdout
        time.sleep(3)  # the master writes its files every two seconds
        lab.site.stop(process)
        lab.jobtide("run", "--until-idle")
        by_qacct.run_until_idle(env={"PATH": lab.env["PATH"]})

        assert lab.states() == [
            *(("1", 0, "COMPLETED"), ("2.1", 0, "COMPLETED"), ("2.2", 0, "FAILED"), ("3", 0, "REQUEUED")),
            *(("3", 1, "COMPLETED"), ("4", 0, "CANCELLED"), ("5.1", 0, "CANCELLED"), ("5.2", 0, "CANCELLED")),
            ("6", 0, "TIMEOUT"),
        ]
        lines = (lab.folder / "sge/default/common/accounting").read_text().splitlines()
        records = [line.split(":") for line in lines if line[0] != "#"]
        accounted = [
            (f"{f[5]}.{f[35]}".removesuffix(".0"), f[3], int(f[9]), int(f[10]), int(f[34]) * ("gpu=1" in f[39]))
            for f in records
        ]
        assert lab.site.values(RUNS) == by_qacct.values(RUNS) == sorted(accounted)
        assert lab.site.values("SELECT node, account FROM gpu_allocations ORDER BY 1") == [
            ("gpu01", "bio"),
            ("gpu02", "bio"),
        ]
        assert lab.site.values("SELECT node, gpus FROM node_states WHERE state = 'DOWN'") == [("gpu02", 2)]
        lab.is_audited()
        for site in (lab.site, by_qacct):
            assert not site.values(TROUBLES)
