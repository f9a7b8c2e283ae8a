"""A real Slurm in namespaces of its own, and the comparison of a lake with its accounting."""

import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.kit import PROGRAM, ROOT, Result, Site, unavailable, wait_for

LABS = ROOT / "tests" / "labs"
VERSIONS = ("22.05", "24.11")
DEBIAN13 = Path(os.environ.get("DEBIAN13", Path.home() / ".cache" / "jobtide" / "debian13"))
LOGINS = {"0": "root", "7001": "ana", "7002": "bo", "7003": "cy"}
ENDINGS = "--state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"
_COLUMNS = (
    "JobIDRaw,JobID,User,Account,Partition,QOS,State,ExitCode,Submit,Eligible,Start,End,ElapsedRaw,TimelimitRaw,"
    "NodeList,AllocTRES,WCKey,Reservation,MaxRSS,TotalCPU,Suspended,JobName"
)
_IN_THE_LAKE = """
SELECT
    job_id, epoch(submitted_at)::BIGINT AS submitted_at, display_id, name, user_name, account, partition, qos, state,
    exit_code, signal, ended_by, wckey, reservation, epoch(ended_at)::BIGINT AS ended_at, inferred,
    epoch(started_at)::BIGINT AS started_at, epoch(eligible_at)::BIGINT AS eligible_at, run_seconds, time_limit_seconds,
    nodes, cpus, memory_bytes, gpus, billing, max_rss_bytes, round(cpu_seconds, 3) AS cpu_seconds,
    coalesce(gpu_seconds, 0) AS gpu_seconds
FROM jobs
LEFT JOIN (SELECT run_key, round(sum(gpu_hours) * 3600) AS gpu_seconds FROM gpu_allocations GROUP BY 1) USING (run_key)
"""


class Lab:
    """jobtide runs outside it, and calls Slurm's commands as the ordinary user cy."""

    def __init__(self, folder, version):
        self.folder, self.version, self.site = folder, version, Site(folder / "site")
        self._hosts = {}
        for program in ("getent", "sacct", "sacctmgr", "scontrol", "sdiag", "squeue"):
            script = f'#!/bin/sh\necho "{program} $*" >>{folder}/calls\nexec {folder}/bin/lab-as cy {program} "$@"\n'
            self.site.write(f"bin/{program}", script).chmod(0o755)
        self.env = {"PATH": f"{self.site.folder}/bin:/usr/bin:/bin"}
        # Only for slurmrestd, which listens on the lab's own loopback.
        self.program = ["nsenter", "--net", "--target", (folder / "lab.pid").read_text().strip(), *PROGRAM]

    def __call__(self, program, *arguments, **how):
        how = {"check": True, "capture_output": True, "text": True, "cwd": self.folder} | how
        env = os.environ | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
        return subprocess.run([self.folder / "bin" / program, *map(str, arguments)], env=env, **how).stdout.strip()

    def jobtide(self, *arguments, status=0):
        how = {"cwd": self.site.folder, "env": os.environ | self.env, "capture_output": True, "text": True}
        result = subprocess.run([*self.program, *arguments], **how)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    def audit(self, *options):
        how = {"cwd": self.site.folder, "env": os.environ | self.env, "capture_output": True, "text": True}
        done = subprocess.run([*PROGRAM, "audit", *options], **how)
        return Result(done.returncode, done.stdout, done.stderr)

    def start(self):
        return self.site.start(program=self.program, env=self.env)

    def submit(self, user, script, *options):
        return self("lab-as", user, "sbatch", "--parsable", "-t5", *options, "--wrap", script)

    def wait(self, job_id, state):
        wait_for(lambda: f"{job_id} {state}" in self("squeue", "-hr", "-t", "all", "-o", "%i %T").split("\n"), 120)

    def settle(self, seconds=180):
        """Until all jobs have ended, and accounting has their records."""
        wait_for(lambda: not self("squeue", "-h"), seconds)
        wait_for(lambda: re.search(r"DBD Agent queue size: +0\b", self("sdiag")), seconds)

    def database(self, statement):
        return self(
            "lab", "mariadb", "--no-defaults", "-S", self.folder / "run/db.sock", "slurm_acct_db", "-e", statement
        )

    def truth(self):
        """What `sacct -D` says of each attempt that has ended, by raw id and submit time."""
        options = ("-aDPn", "--noconvert", "--delimiter=\x1f", ENDINGS, "-S", "now-30days", "-E", "now+1hour")
        attempts, records = {}, []
        for text in re.split(r"\n(?=\d[\w.]*\x1f)", self("sacct", *options, "-o", f"{_COLUMNS},UID")):
            row = dict(zip(_COLUMNS.split(","), text.split("\x1f"), strict=False))
            if "." in row["JobIDRaw"]:
                records[-1][1].append(row)
            else:
                records.append((row, []))
        for row, steps in records:
            scripts = [step for step in steps if step["JobIDRaw"].endswith(".batch")]
            if row["Start"] == "None" and scripts:  # 22.05 can lose the start of an attempt whose script ran
                start, end = scripts[0]["Start"], scripts[0]["End"]
                end = end if end.isdigit() and int(row["End"]) - int(end) > 5 else row["End"]  # it was held since
                paused = sum(int(part) * 60**place for place, part in enumerate(row["Suspended"].split(":")[::-1]))
                row |= {"Start": start, "End": end, "ElapsedRaw": int(end) - int(start) - paused}
            peak = max((_bytes(step["MaxRSS"]) for step in steps if step["MaxRSS"]), default=None)
            attempts[row["JobIDRaw"], int(row["Submit"])] = self._attempt(row) | {"max_rss_bytes": peak}
        return attempts

    def differences(self, site=None, ignoring=()):
        truth = self.truth()
        found = {(job["job_id"], job["submitted_at"]): job for job in (site or self.site).sql(_IN_THE_LAKE)}
        differences = [(key, "only in the lake") for key in found.keys() - truth.keys()]
        differences += [(key, "only in accounting") for key in truth.keys() - found.keys()]
        return differences + [
            (key, name, found[key][name], value)
            for key in truth.keys() & found.keys()
            for name, value in truth[key].items()
            if found[key][name] != value and name not in ignoring
        ]

    def _attempt(self, row):
        state, _, canceller = row["State"].partition(" by ")
        code, signal = map(int, row["ExitCode"].split(":"))
        *larger, seconds = map(float, re.split("[-:]", row["TotalCPU"]))
        cpu_seconds = seconds + sum(
            amount * unit for amount, unit in zip(larger[::-1], (60, 3600, 86400), strict=False)
        )
        attempt = {
            "display_id": row["JobID"],
            "name": row["JobName"],
            "user_name": row["User"],
            "account": row["Account"],
            "partition": row["Partition"],
            "qos": row["QOS"],
            "state": state,
            "exit_code": code,
            "signal": signal,
            "wckey": None if row["WCKey"] in ("", "*") else row["WCKey"],  # a star alone is no key
            "reservation": row["Reservation"] or None,
            "ended_at": int(row["End"]),
            "time_limit_seconds": int(row["TimelimitRaw"]) * 60 if row["TimelimitRaw"] else None,
            "inferred": False,
            "ended_by": LOGINS.get(canceller),
            "cpu_seconds": round(cpu_seconds, 3) or None,
        }
        if state == "CANCELLED" and not canceller:  # accounting forgets who it was when the controller restarts
            del attempt["ended_by"]
        if row["NodeList"] == "None assigned" or row["Start"] == "None":  # it may have been given the other of the two
            return attempt | {"started_at": None, "nodes": [], "billing": None, "gpu_seconds": 0}
        # Accounting may lack what a poll saw, and a requeue may replace it with a time after the start.
        if row["Eligible"].isdigit() and int(row["Eligible"]) <= max(int(row["Start"]), int(row["Submit"])):
            attempt["eligible_at"] = int(row["Eligible"])
        tres = dict(item.split("=") for item in row["AllocTRES"].split(","))
        # After a resize, 22.05 repeats the first start, and counts Elapsed from it.
        start, gpus, nodes = max(int(row["Start"]), int(row["Submit"])), int(tres.get("gres/gpu", 0)), row["NodeList"]
        end = max(int(row["End"]), start)  # a suspended job ends when it was suspended, even if it was resized since
        return attempt | {
            "ended_at": end,
            "started_at": start,
            "run_seconds": max(int(row["ElapsedRaw"]) - (start - int(row["Start"])), 0),
            "cpus": int(tres["cpu"]),
            "memory_bytes": _bytes(tres["mem"]),
            "billing": int(tres["billing"]),
            "gpus": gpus,
            "gpu_seconds": gpus * (end - start),
            "nodes": self.hosts(nodes),
        }

    def hosts(self, names):
        if names not in self._hosts:
            self._hosts[names] = self("scontrol", "show", "hostnames", names).split()
        return self._hosts[names]


def _bytes(text):
    return int(text) if text.isdigit() else int(float(text[:-1]) * 1024 ** " KMGT".index(text[-1]))


@contextmanager
def running(version, **settings):
    """`settings` are the variables of labs/slurm-lab.sh."""
    programs = ("slurmctld", "slurmdbd", "slurmrestd", "mariadbd")
    if os.geteuid() != 0 or not all(shutil.which(name, path="/usr/sbin") for name in programs):
        unavailable("a real Slurm needs root, and the packages that labs/slurm-lab.sh names")
    if version == "24.11" and not (DEBIAN13 / ".ready").exists():
        unavailable(f"Slurm 24.11 needs `bash tests/labs/debian13-root.sh {DEBIAN13}`")
    up = [LABS / "slurm-lab.sh", "up"] if version == "22.05" else [LABS / "slurm-24.11-lab.sh", DEBIAN13]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        lab = None
        try:
            env = {"LAB_EPILOG_SECS": "1", "TZ": "Europe/Paris", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **settings}
            subprocess.run(["bash", *up, folder], check=True, env=env)
            yield (lab := Lab(Path(folder), version))
        finally:
            if lab:
                lab.site.close()
            subprocess.run(["bash", LABS / "slurm-lab.sh", "down", folder], check=True)
