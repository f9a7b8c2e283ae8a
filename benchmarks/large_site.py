"""`jobtide init`, then `jobtide run`, on a large Slurm site whose commands are stood in for."""

import json
import os
import pickle
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.feeds import EVERY, Cluster
from benchmarks.measuring import apart, size
from tests.support.kit import PROGRAM, Site, wait_for
from tests.support.simulation import QUEUE_HEADER, clock

RUNNING = 50_000
STAND_IN = Path(__file__).with_name("stand_in.py")
# Writing the polls takes minutes, and the first must be taken at the time that it shows.
SET_BACK = (
    "import time; now = time.time; time.time = lambda: now() - {seconds}; import jobtide.cli.app as app; app.main()"
)


def table_of(cluster):
    listed = sorted([*cluster.ended, *cluster.running, *cluster.waiting], key=lambda job: job.job_id)
    return QUEUE_HEADER + "".join(_spread(job, job.queue_row(cluster.now)) for job in listed)


def write_site(folder, jobs, polls, start):
    cluster, gpu_jobs, endings = Cluster(jobs, start=start, running=RUNNING), {}, {}
    for number in range(1, polls + 1):
        (folder / f"table{number}").write_text(table_of(cluster))
        gpu_jobs |= {str(job.job_id): _details(job) for job in cluster.running if job.gpus}
        endings |= {job.job_id: _accounted(job) for job in cluster.ended}
        cluster.advance()
    (folder / "gpu_jobs").write_bytes(pickle.dumps(gpu_jobs))
    (folder / "endings").write_bytes(pickle.dumps(list(endings.values())))
    return (folder / "table1").stat().st_size / jobs


def _spread(job, text):
    return text.replace("cpu01", f"gpu{job.job_id % 2000:04}")


def _details(job):
    values = {"job_id": job.job_id, "nodes": job.nodes[0], "gres_detail": [job.devices(job.nodes[0], job.start)]}
    times = {"submit_time": job.submit, "start_time": job.start}
    values |= {name: {"set": True, "infinite": False, "number": at} for name, at in times.items()}
    return {name: json.dumps(value) for name, value in values.items()}


def _accounted(job):
    names = "JobIDRaw JobID State ExitCode Submit Eligible Start End Timelimit NodeList AllocTRES TotalCPU User Account"
    values = (str(job.job_id), str(job.job_id), job.outcome, f"{job.exit_code}:0", job.submit, job.submit, job.start)
    values += (
        job.end,
        clock(job.limit),
        _spread(job, job.nodes[0]),
        job.tres,
        clock(job.end - job.start),
        job.user,
        job.account,
    )
    return dict(zip(names.split(), values, strict=True)) | {"JobName": job.name, "Partition": "gpu", "QOS": "normal"}


def own_cpu_seconds(process):
    """Without its children, which stand for Slurm."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def watch(folder, jobs, *, warm, steady):
    """`warm` polls go by, and then the CPU time of `steady` more is measured. That covers all that the process does."""
    site, start = Site(folder), int(time.time())
    row_size = apart(write_site, folder, jobs, warm + steady + 2, start)
    for name in ("squeue", "sacct", "scontrol", "sdiag"):
        site.write(f"bin/{name}", f'#!/bin/sh\nexec {sys.executable} {STAND_IN} {folder} {name} "$@"\n').chmod(0o755)
    env, polled = {"PATH": f"{folder}/bin:/usr/bin:/bin"}, site.write("polled", "")
    subprocess.run([*PROGRAM, "init"], cwd=folder, env=os.environ | env, check=True, capture_output=True)
    program = [sys.executable, "-c", SET_BACK.format(seconds=time.time() - start)]
    process, marks = site.start(program=program, env=env), []
    try:
        for count in (warm, warm + steady):
            wait_for(lambda: len(polled.read_text()) > count or process.poll(), (count + 9) * 3 * EVERY)  # noqa: B023
            marks.append(own_cpu_seconds(process))
        peak = peak_mebibytes(process)
        site.stop(process)
    finally:
        site.close()
    assert not site.events("--type", "source.failed,source.rejected,job.vanished"), site.log.read_text()
    with closing(sqlite3.connect(site.lake / "state" / "ledger.sqlite")) as ledger:
        sizes = ledger.execute("SELECT length(value) FROM saved WHERE name GLOB 'processor*' ORDER BY name").fetchall()
    checkpoints = (
        f"a whole checkpoint {sizes[0][0] / 1e6:.1f} MB, later ones {[round(n / 1e6, 1) for (n,) in sizes[1:]]}"
    )
    archived = size((site.lake / "raw").rglob("*")) / len(polled.read_text()) / 1e6
    facts = f"{row_size:.0f} bytes a job; {marks[0]:.0f} s for the first {warm} polls; archive {archived:.1f} MB a poll"
    facts += f"; {checkpoints}"
    return (marks[1] - marks[0]) / steady, peak, facts
