"""`make kinds-htcondor`: seeded workloads of every kind of job on a real HTCondor, with jobtide compared to it.

While jobs run, the lake of `run` must show what the schedd and the machines show. Afterwards it must have the hours
that HTCondor accounted, and so must lakes that are made from its files, alone and together.

Usage: kinds_htcondor.py [FIRST_SEED [COUNT]]
"""

import fcntl
import json
import random
import re
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from subprocess import CalledProcessError
from typing import NamedTuple

from tests.e2e.test_live_htcondor_and_gridengine import TROUBLES, running
from tests.support.kit import Site, jobtide, wait_for

CONFIG = """
MORE_DAEMONS = JOB_ROUTER
RANK = TARGET.IsUrgent =?= true
UNUSED_CLAIM_TIMEOUT = 3
DAGMAN_USER_LOG_SCAN_INTERVAL = 1
JOB_ROUTER_POLLING_PERIOD = 2
JOB_ROUTER_ROUTE_NAMES = here
JOB_ROUTER_ROUTE_here @=end
  UNIVERSE vanilla
  REQUIREMENTS WantJobRouter =?= true
  SET WantJobRouter false
  SET Requirements TARGET.Machine == "gpu01"
@end
"""
WAIT = "flock -s /lab/tmp/gate true"  # until the gate is opened, at no cost
CUT, STATIC = 'requirements = Machine == "gpu01"', 'requirements = Machine != "gpu01"'
ON_CPU01, ON_GPU02 = 'requirements = Machine == "cpu01"', 'requirements = Machine == "gpu02"'
SLACK = 2  # seconds by which two of HTCondor's own records may differ about a run


class Kind(NamedTuple):
    lines: tuple[str, ...]
    script: str = WAIT
    slots: int = 1
    gpus: int | None = None  # of all slots, where an epoch ad has only one slot's


PARALLEL, FULL_SLOT = "universe = parallel", "request_cpus = 4"
KINDS = {
    "plain": Kind((CUT, "request_cpus = 2")),
    "gpu": Kind((CUT, "request_gpus = 1")),
    "gpus": Kind((CUT, "request_gpus = 2")),
    "whole machine": Kind((CUT, "request_cpus = TARGET.TotalSlotCpus")),
    "larger slot": Kind((STATIC,)),
    "any slot": Kind(('requirements = (Machine == "gpu01") == (NumShadowStarts =?= 1)',)),
    "parallel": Kind((PARALLEL, ON_CPU01, "machine_count = 2"), slots=2, gpus=0),
    "parallel gpus": Kind((PARALLEL, ON_GPU02, "machine_count = 2", "request_gpus = 1"), slots=2, gpus=2),
    "parallel procs": Kind(
        (
            PARALLEL,
            FULL_SLOT,
            ON_CPU01,
            "machine_count = 1",
            "queue",
            ON_GPU02,
            "machine_count = 2",
            "request_gpus = 1",
        ),
        slots=3,
        gpus=2,
    ),
    "scheduler": Kind(("universe = scheduler",), slots=0),
    "local": Kind(("universe = local",), slots=0),
    "routed": Kind(("+WantJobRouter = true", "requirements = false")),
    "noop": Kind(("noop_job = true",), slots=0),
    "factory": Kind((CUT, "max_materialize = 1", "queue 2"), "sleep 3"),
    "retried": Kind((CUT, "max_retries = 2", "request_gpus = 1"), "sleep 3; exit 3"),
    "checkpoints": Kind(
        (CUT, "checkpoint_exit_code = 85", "should_transfer_files = yes"),
        f"test -e saved || {{ sleep 2; touch saved; exit 85; }}; {WAIT}",
    ),
    "deferred": Kind((CUT, "deferral_time = QDate + 12", "deferral_window = 600"), "sleep 1"),
    "time limit": Kind((CUT, "allowed_job_duration = 5"), "sleep 600"),
    "policy": Kind((CUT, "periodic_remove = JobStatus == 2 && time() - EnteredCurrentStatus > 5"), "sleep 600"),
    "no input": Kind((CUT, "should_transfer_files = yes", "transfer_input_files = absent")),
    "dag": Kind(()),
}
URGENT = Kind((STATIC, "+IsUrgent = true", "queue 2"), "sleep 3")
ACCOUNTS = {
    "": None,
    "accounting_group = group_physics.cms": "group_physics.cms",
    '+AccountingGroup = "group_bio.someone"': "group_bio",
    "accounting_group_user = someone": None,
    '+ProjectName = "grant7"': "grant7",
}
ACTIONS = (
    "vacate",
    "vacate",
    "hold",
    "hold and remove",
    "remove",
    "suspend",
    "suspend",
    "suspend and remove",
    "preempt",
)
DAG = "JOB first node.sub\nJOB gate node.sub NOOP\nJOB last node.sub\nPARENT first CHILD gate\nPARENT gate CHILD last\n"

NOW = """
SELECT job_id, state, epoch(started_at)::BIGINT, cpus, gpus, (
    SELECT count(*) FROM gpu_allocations g WHERE g.run_key = jobs.run_key AND released_at IS NULL
) FROM jobs WHERE state IN ('RUNNING', 'SUSPENDED')
"""
USED = """
SELECT
    job_id, max(cpus), max(gpus), count(started_at), max(account), sum(coalesce(suspended_seconds, 0))::BIGINT,
    coalesce(sum(cpus * (run_seconds + coalesce(suspended_seconds, 0))), 0)::BIGINT,
    coalesce(round(sum((SELECT sum(gpu_hours) * 3600 FROM gpu_allocations g WHERE g.run_key = jobs.run_key))), 0),
    arg_max(state, attempt)
FROM jobs GROUP BY job_id
"""


class Used(NamedTuple):
    runs: int
    account: str | None
    suspended: int
    cpu_seconds: int  # with the suspended ones, as HTCondor counts them
    gpu_seconds: float
    state: str


class Workload:
    def __init__(self, lab, seed):
        self.lab, self.seed, self.pick = lab, seed, random.Random(seed)
        self.submitted, self.done = {}, Counter()  # a kind and an account for each batch name
        self.unlike_history, self.of_several_procs = set(), set()

    def ads(self, program, *options):
        return json.loads(self.lab("cy", program, *options, "-json") or "[]")

    def queue(self):
        return {job_id(ad): ad for ad in self.ads("condor_q", "-allusers")}

    def submit(self, name, kind):
        user, (line, account) = self.pick.choice(("ana", "bo", "cy")), self.pick.choice([*ACCOUNTS.items()])
        batch = f"s{self.seed}-{len(self.submitted)}"
        self.done[name] += 1
        if name == "dag":
            self.submitted[batch] = kind, None
            home = self.lab.folder / "home" / user
            (home / "node.sub").write_text(description(Kind((CUT,), "sleep 4")))
            (home / f"{batch}.dag").write_text(DAG)
            self.lab(user, "condor_submit_dag", "-batch-name", batch, f"{batch}.dag")
        else:
            self.submitted[batch] = kind, account
            self.lab(user, "condor_submit", "-disable", input=description(kind, line, f"batch_name = {batch}"))

    def disturb(self):
        action, queue = self.pick.choice(ACTIONS), self.queue()
        targets = [
            name
            for name, ad in sorted(queue.items())
            if ad["JobStatus"] == 2 and "flock" in ad.get("Arguments", "") and "RoutedToJobId" not in ad
            if ad["JobUniverse"] == 5 or (ad["ProcId"] == 0 and "suspend" not in action)
        ]
        if action == "preempt":
            return self.submit(action, URGENT)
        if not targets:
            return None
        target = self.pick.choice(targets).partition(".")[0]
        first = {"vacate": "condor_vacate_job", "hold": "condor_hold", "remove": "condor_rm"}
        with suppress(CalledProcessError):  # the job may just have been preempted
            self.lab("root", first.get(action.split()[0], "condor_suspend"), target)
            self.done[action] += 1
            time.sleep(self.pick.uniform(3, 5) if action not in ("vacate", "remove") else 0)
            if action.endswith("and remove"):
                self.lab("root", "condor_rm", target)
        return None

    def let_go_on(self):
        """Returns whether the queue is empty."""
        queue = self.queue()
        for name, ad in queue.items():
            with suppress(CalledProcessError):
                if ad["JobStatus"] == 7:
                    self.lab("root", "condor_continue", name)
                elif ad["JobStatus"] == 5:
                    self.lab("root", "condor_release" if ad.get("HoldReasonCode") == 1 else "condor_rm", name)
        time.sleep(2)
        return not queue

    def running_now(self):
        """The state and the start are the schedd's, and the size is that of the machines' own slots."""
        cpus, gpus = Counter(), Counter()
        for slot in self.ads("condor_status", "-constraint", 'Activity == "Busy" || Activity == "Suspended"'):
            cpus[slot.get("JobId")] += slot["Cpus"]
            gpus[slot.get("JobId")] += slot["GPUs"]
        queue, found = self.queue(), set()
        for name, ad in queue.items():
            if ad["JobStatus"] in (2, 7) and "JobCurrentStartDate" in ad:
                procs = [each for each in queue if queue[each]["ClusterId"] == ad["ClusterId"]]
                parts = procs if ad["JobUniverse"] == 11 else [name]
                size = [sum(counts[part] for part in parts) for counts in (cpus, gpus, gpus)]
                found.add((name, "RUNNING" if ad["JobStatus"] == 2 else "SUSPENDED", ad["JobCurrentStartDate"], *size))
        return found

    def compare_now(self):
        """The lake is some seconds behind, so it must agree once the pool stands still."""
        for _ in range(25):
            time.sleep(2)
            before, stored, after = self.running_now(), set(self.lab.site.values(NOW)), self.running_now()
            if before == stored == after:
                self.done["compared while running"] += len(stored)
                return []
        return [f"while running: HTCondor has {sorted(after - stored)}, and the lake {sorted(stored - after)}"]

    def accounted(self):
        own = ("-constraint", f'regexp("^s{self.seed}-", JobBatchName)')
        epochs, suspended, found = defaultdict(list), logged_suspensions(self.lab.folder / "log/EventLog"), {}
        for ad in self.ads("condor_history", "-epochs", *own):
            epochs[job_id(ad)].append({name.lower(): value for name, value in ad.items()})
        for ad in self.ads("condor_history", *own):
            name, (kind, account) = job_id(ad), self.submitted[ad["JobBatchName"]]
            runs = [(run["epochwritedate"] - run["jobcurrentstartdate"], run) for run in epochs[name]]
            slots = 0 if ad["JobUniverse"] == 7 or ad.get("RoutedToJobId") else kind.slots
            cpu_seconds = slots * ad.get("CumulativeSlotTime", 0)
            if slots and abs(sum(seconds for seconds, _ in runs) - ad.get("RemoteWallClockTime", 0)) > SLACK * len(
                runs
            ):
                # A schedd that crashes loses the current run from its totals.
                self.done["totals that differ from HTCondor's own epochs"] += 1
                self.unlike_history.add(name)
                cpu_seconds = sum(slots * seconds * run["machineattrcpus0"] for seconds, run in runs)
            if kind.lines.count("queue"):
                self.of_several_procs.add(name)
            gpu_seconds = sum(
                seconds * (run.get("gpusprovisioned", 0) if kind.gpus is None else kind.gpus) for seconds, run in runs
            )
            state = "CANCELLED" if ad["JobStatus"] == 3 else "FAILED" if ad.get("ExitCode") else "COMPLETED"
            found[name] = Used(len(runs), account, suspended[name], cpu_seconds, gpu_seconds, state)
        return found

    def run(self):
        names = self.pick.sample(sorted(KINDS), 7)
        # The schedd of 23.9 may crash when one parallel job stops waiting while another waits on.
        for name in [name for name in names if PARALLEL in KINDS[name].lines][1:]:
            names.remove(name)
        with (self.lab.folder / "tmp/gate").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            for name in names:
                self.submit(name, KINDS[name])
            time.sleep(5)
            found = self.compare_now()
            for _ in range(2):
                for _ in range(2):
                    self.disturb()
                found += self.compare_now()
                self.let_go_on()
        wait_for(self.let_go_on, 300)
        return found


def description(kind, *more):
    lines = ("executable = /bin/sh", f"arguments = \"-c '{kind.script}'\"", "transfer_executable = false", *more)
    last = () if kind.lines[-1].startswith("queue") else ("queue",)
    return "\n".join((*lines, *kind.lines, *last, ""))


def job_id(ad):
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def logged_suspensions(log):
    since, seconds = {}, Counter()
    events = re.findall(r"^(00[4579]|01[012]) \((\d+)\.(\d+)\.\d+\) \S+ (\d\d):(\d\d):(\d\d)", log.read_text(), re.M)
    for code, *numbers in events:
        cluster, proc, hour, minute, second = map(int, numbers)
        name, at = f"{cluster}.{proc}", 3600 * hour + 60 * minute + second
        seconds[name] += (at - since.pop(name, at)) % 86400
        if code == "010":
            since[name] = at
    return seconds


def differences(site, accounted, label, ignoring=()):
    stored = {name: (cpus, gpus, Used(*rest)) for name, cpus, gpus, *rest in site.values(USED)}
    for name, right in accounted.items():
        if name not in stored:
            yield f"{label}: job {name} is missing"
            continue
        (cpus, gpus, got), slack = stored[name], SLACK * max(right.runs, 1)
        allowed = {"cpu_seconds": slack * (cpus or 0), "gpu_seconds": slack * (gpus or 0)}
        allowed["suspended"] = slack if right.suspended else 0
        # No epoch ad is written for a job that holds no slot, so a short run of it may pass unseen.
        for field in set(Used._fields) - set(ignoring) - ({"runs"} if right.cpu_seconds == 0 else set()):
            mine, theirs = getattr(got, field), getattr(right, field)
            if mine != theirs and (field not in allowed or abs(mine - theirs) > allowed[field]):
                yield f"{label}: job {name} has {field} {mine}, and HTCondor {theirs}"


def compare_files(lab, zone, accounted, workloads, pick):
    """The history has no machines of earlier runs, no unfinished suspension, and only one proc of a parallel job."""
    log = lab.folder / "log"
    whole = {name: used for name, used in accounted.items() if not any(name in w.of_several_procs for w in workloads)}
    totalled = {name: used for name, used in whole.items() if not any(name in w.unlike_history for w in workloads)}
    everything = ["history", "epoch_history", "EventLog"]
    lakes = [
        (["history"], totalled, ("runs", "suspended", "gpu_seconds")),
        (["history", "epoch_history"], whole, ()),
        (["epoch_history", "history"], whole, ()),
        (["history", "EventLog"], accounted, ("runs", "cpu_seconds", "gpu_seconds")),
        *((pick.sample(everything, 3), accounted, ()) for _ in range(2)),
    ]
    for number, (names, right, ignoring) in enumerate(lakes):
        site = Site(lab.folder / f"files-{number}")
        for name in names:
            site.ingest(log / name, options=("--tz", zone, "--cluster", "head"))
        yield from differences(site, right, " + ".join(names), ignoring)
        yield from audit(site, " + ".join(names))


def audit(site, label):
    result = jobtide("audit", "--lake", site.lake)
    return [f"{label}: audit says {result.out}{result.err}"] if result.status else []


def audited_live(lab):
    result = lab.jobtide("audit")  # with the config, and the lab's commands
    return [f"run: audit says {result.stdout}{result.stderr}"] if result.returncode else []


def main(first=1, count=20):
    hours = (23 - datetime.now(UTC).hour + 12) % 24 - 12  # so that the lab's midnight comes within the hour
    zone, programs = f"Etc/GMT{-hours:+}", ("condor_q", "condor_status", "condor_history", "condor_config_val")
    found, done, accounted, workloads = [], Counter(), {}, []
    with running("htcondor", programs, TZ=zone, LAB_EXTRA_CONF=CONFIG, LAB_STATIC="gpu02 cpu01") as lab:
        lab.site.configure('flush = "2s"\n[[source]]\nname = "htcondor"\npreset = "htcondor"\nevery = "3s"')
        process = lab.site.start(env=lab.env)
        wait_for(lambda: (lab.site.lake / "manifest").exists(), 120)
        for seed in range(first, first + count):
            workloads.append(workload := Workload(lab, seed))
            new, own = workload.run(), workload.accounted()
            for _ in range(10):
                time.sleep(3)
                if not (late := list(differences(lab.site, own, "run"))):
                    break
            print(f"seed {seed}: {len(own)} jobs, {len(new + late)} differences", *new, *late, sep="\n  ", flush=True)
            found, done, accounted = found + new + late, done + workload.done, accounted | own
        lab.site.stop(process)
        last = [*map(str, lab.site.values(TROUBLES)), *audited_live(lab)]
        last += compare_files(lab, zone, accounted, workloads, random.Random(first))
        print(f"at the end: {len(last)} differences", *last, sep="\n  ")
    print(f"{count} seeds, {len(accounted)} jobs, {sum(used.runs for used in accounted.values())} runs: {dict(done)}")
    return 1 if found or last else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
