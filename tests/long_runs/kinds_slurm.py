"""`make kinds-slurm`: seeded workloads of every kind of job that the Slurm lab can run.

While jobs run, the lake must show what `scontrol` shows. Afterwards it must equal `sacct -D`, and so must a second lake
that is given Slurm's other outputs in a random order. The audit must find nothing.

Usage: kinds_slurm.py [SEEDS [FIRST_SEED [VERSION...]]]
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import zoneinfo
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from jobtide.config import values
from tests.support import slurm_lab
from tests.support.kit import Site, wait_for

USERS = ("ana", "bo", "cy")
ROUNDS = 3  # of each seed: some jobs are submitted, some are disturbed, and the lake is compared
CONF = """
PreemptType=preempt/partition_prio
PreemptMode=SUSPEND,GANG
SchedulerTimeSlice=10
RequeueExit=42
RequeueExitHold=43
ScronParameters=enable
TrackWCKey=yes
PartitionName=all Nodes=ALL PreemptMode=OFF
PartitionName=requeued Nodes=ALL PriorityTier=0 PreemptMode=REQUEUE
PartitionName=cancelled Nodes=ALL PriorityTier=0 PreemptMode=CANCEL
PartitionName=suspended Nodes=cpu[01-02] PriorityTier=0 PreemptMode=SUSPEND
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
PartitionName=sliced Nodes=cpu02 OverSubscribe=FORCE:2
"""
ONCE = '[ "$SLURM_RESTART_COUNT" ] || exit'
SHRINK = "scontrol update job=$SLURM_JOB_ID NumNodes"
# Each kind is a list of jobs, and each of those a script and its options. WORK is a sleep of random length.
KINDS = {
    "plain": [("WORK",)],
    "short": [("exit 3", "-pgpu", "--gres=gpu:1")],
    "gpus": [("WORK", "-pgpu", "--gres=gpu:t4:2")],
    "mixed gpus": [("WORK", "-pgpu", "--gres=gpu:3")],
    "shards": [("WORK", "-pgpu", "--gres=shard:1")] * 2,
    "exclusive": [("WORK", "-pgpu", "--exclusive", "--gres=gpu:1")],
    "wide": [("WORK; WORK", "-pall", "-N4", "--no-kill")],
    "wide gpus": [("WORK; WORK", "-pgpu", "-N2", "--gres=gpu:1", "--no-kill")],
    "shrinks at once": [(f"{SHRINK}=1; WORK", "-pgpu", "-N2", "--gres=gpu:1")],
    "shrinks twice": [(f"sleep 3; {SHRINK}=3; sleep 1; {SHRINK}=2; {SHRINK}=1; WORK", "-pall", "-N4")],
    "shrinks last": [(f"WORK; {SHRINK}=1", "-pgpu", "-N2", "--gres=gpu:1")],
    "array": [("sleep 4", "--array=1-4%2")],
    "gpu array": [(f"sleep 3; {SHRINK}=1; sleep 3", "--array=1-2", "-pgpu", "-N2", "--gres=gpu:1")],
    "heterogeneous": [("WORK", "-n2", ":", "-t5", "-pgpu", "--gres=gpu:1")],
    "heterogeneous and preempting": [
        ("WORK; WORK", "-prequeued", "-wgpu02", "--gres=gpu:2"),
        ("sleep 4", "-n2", ":", "-t5", "-pgpu", "-wgpu02", "--gres=gpu:1"),
    ],
    "requeue on exit": [(f"sleep 3; {ONCE} 42; WORK",)],
    "special exit": [(f"sleep 3; {ONCE} 43; WORK", "-pgpu", "--gres=gpu:1")],
    "held": [("WORK", "--hold")],
    "deferred": [("WORK", "--begin=now+12")],
    "reserved": [("WORK", "--reservation=course")],
    "preempted and requeued": [
        ("WORK; WORK", "-prequeued", "-wgpu02", "--gres=gpu:2"),
        ("sleep 4", "-purgent", "-wgpu02", "-c8"),
    ],
    "preempted and cancelled": [
        ("WORK; WORK", "-pcancelled", "-wgpu01", "--gres=gpu:1"),
        ("sleep 4", "-purgent", "-wgpu01", "-c8"),
    ],
    "preempted and suspended": [
        ("WORK; WORK", "-psuspended", "-wcpu01", "-c2"),
        ("sleep 4", "-purgent", "-wcpu01", "-c8"),
    ],
    "time slices": [("WORK; WORK", "-psliced", "-c5")] * 2,
}
# What is done to a job in a state. Slurm refuses some of it for some jobs.
ACTIONS = {
    "RUNNING": [
        *[("scontrol", "update", "job=JOB", "NumNodes=1")] * 3,
        ("scontrol", "suspend", "JOB"),
        ("scontrol", "requeue", "JOB"),
        ("scontrol", "requeuehold", "JOB"),
        ("scontrol", "requeuehold", "State=SpecialExit", "JOB"),
        ("scontrol", "update", "job=JOB", "TimeLimit=7"),
        ("scancel", "--signal=STOP", "--full", "JOB"),
        ("scancel", "JOB"),
    ],
    "SUSPENDED": [*[("scontrol", "resume", "JOB")] * 3, ("scancel", "JOB"), ("scontrol", "requeue", "JOB")],
    "PENDING": [
        *[("scontrol", "release", "JOB")] * 2,
        ("scontrol", "update", "job=JOB", "Account=bio"),
        ("scontrol", "update", "job=JOB", "QOS=high"),
        ("scontrol", "update", "job=JOB", "Partition=all"),
        ("scontrol", "update", "job=JOB", "StartTime=now"),
    ],
    "SPECIAL_EXIT": [("scontrol", "release", "JOB")],
}
_RESIZE = r"(?m)^JobId=(\d+) .* JobState=RESIZING .* EndTime=(\S+)"
SEEDS_A_LAB, TRIES = 10, 3
OPEN_ATTEMPTS = """
SELECT
    job_id, state, user_name, account, partition, qos, epoch(started_at)::BIGINT AS started_at, nodes, cpus, gpus,
    (SELECT list_sort(list(node || ':' || gpu_index)) FROM gpu_allocations g
     WHERE g.run_key = j.run_key AND released_at IS NULL) AS devices
FROM jobs j WHERE state IN ('RUNNING', 'SUSPENDED')
"""
REQUEUED = """
SELECT job_id, epoch(submitted_at)::BIGINT, epoch(started_at)::BIGINT, epoch(ended_at)::BIGINT
FROM jobs WHERE state = 'REQUEUED'
"""


class Workload:
    def __init__(self, lab):
        self.lab, self.done, self.compared = lab, Counter(), 0
        self.saved = {"jobs.txt": [], "squeue.json": []}
        self.suspended_by_hand = set()

    def run(self, seed):
        """Returns the differences that were seen while its jobs ran."""
        pick, differences = random.Random(seed), []
        for _ in range(ROUNDS):
            differences += self.run_round(pick, seed)
        for user in USERS:  # those of this seed run on into the next
            self.lab("scancel", f"--user={user}", f"--name=seed{seed - 1}")
            self.lab("scancel", f"--user={user}", f"--name=seed{seed}", "--state=PENDING")
        return differences

    def run_round(self, pick, seed):
        for kind in pick.sample(list(KINDS), 4):
            self.submit(kind, pick, seed)
        time.sleep(2)
        for _ in range(6):
            self.disturb(pick)
        if pick.random() < 0.2:
            self.fail_node(pick.choice(["gpu02", "cpu02"]))
        return self.compare_running()

    def submit(self, kind, pick, seed):
        user = pick.choice(USERS)
        for number, (script, *options) in enumerate(KINDS[kind]):
            time.sleep(2 * number)
            self.lab.submit(user, script.replace("WORK", f"sleep {pick.randint(8, 25)}"), f"-Jseed{seed}", *options)
        self.done[kind] += 1

    def disturb(self, pick):
        rows = [line.split() for line in self.lab("squeue", "-ho", "%i %T %D %P").splitlines()]
        if rows := [row for row in rows if row[1] in ACTIONS]:
            weights = [int(row[2]) * (1 if row[1] == "PENDING" else 3) for row in rows]
            job, state, nodes, partition = pick.choices(rows, weights)[0]
            command = pick.choice(ACTIONS[state])
            if ("NumNodes=1" in command and nodes == "1") or self.may_crash_controller(command[1], job, partition):
                return
            if command[1] == "suspend":
                self.suspended_by_hand.add(job)
            with suppress(subprocess.CalledProcessError):
                self.lab(*(word.replace("JOB", job) for word in command))
                self.done[f"{' '.join(command)} while {state}"] += 1

    def may_crash_controller(self, verb, job, partition):
        """If a job is requeued after `scontrol suspend`, 24.11 may keep it in its nodes' lists after it is freed."""
        if self.lab.version == "22.05":
            return False
        return partition == "requeued" if verb == "suspend" else "requeue" in verb and job in self.suspended_by_hand

    def fail_node(self, node):
        self.lab("scontrol", "update", f"nodename={node}", "state=down", "reason=fan")
        self.lab("scontrol", "update", f"nodename={node}", "state=resume")
        self.done["node failure"] += 1

    def compare_running(self):
        """Compares the jobs that stay as they are for a while. A busy machine gets several such whiles."""
        before, wrong = self.running(), None
        for _ in range(5):
            time.sleep(5)
            rows = self.lab.site.sql(OPEN_ATTEMPTS)
            after = self.running()
            steady = {job for job in before.keys() | after.keys() if before.get(job) == after.get(job)}
            steady |= {row["job_id"] for row in rows} - before.keys() - after.keys()
            found = {job: [row for row in rows if row["job_id"] == job] for job in steady}
            wanted = {job: [after[job][0]] if job in after else [] for job in steady}
            if wrong is None:
                self.compared += len(steady)
            wrong = {job for job in steady if found[job] != wanted[job] and (wrong is None or job in wrong)}
            if not wrong:
                return []
            before = after
        return [(job, "while it ran", found[job], wanted[job]) for job in wrong]

    def running(self):
        """What `scontrol` says of each job that runs or is suspended, and when that last changed."""
        stamp = f"captured {time.time():.0f}\n"
        text = self.lab("scontrol", "-d", "show", "job")
        self.saved["jobs.txt"].append(f"{stamp}{text}\n\n")
        self.saved["squeue.json"].append(f"{stamp}{self.lab('squeue', '--json', '--states=all')}\n")
        jobs = {}
        for record in re.split(r"\n(?=JobId=)", text):
            keys = dict(reversed(re.findall(r"(\w+)=(\S*)", record)))
            state = {"STOPPED": "RUNNING", "SIGNALING": "RUNNING"}.get(keys.get("JobState"), keys.get("JobState"))
            if state not in ("RUNNING", "SUSPENDED"):
                continue
            tres = dict(item.split("=") for item in (keys.get("AllocTRES") or keys["TRES"]).split(","))
            row = {"job_id": keys["JobId"], "state": state, "user_name": keys["UserId"].partition("(")[0]}
            row |= {"account": keys["Account"], "partition": keys["Partition"], "qos": keys["QOS"]}
            row |= {"started_at": max(int(keys["StartTime"]), int(keys.get("ResizeTime", 0)))}
            row |= {"nodes": self.lab.hosts(keys["NodeList"]), "cpus": int(tres["cpu"])}
            row |= {"gpus": int(tres.get("gres/gpu", 0)), "devices": self.devices(record)}
            jobs[keys["JobId"]] = row, keys["SuspendTime"]
        return jobs

    def devices(self, record):
        held = [
            f"{node}:{index}"
            for hosts, gres in re.findall(r" Nodes=(\S+) .* GRES=(\S+)", record)
            for node in self.lab.hosts(hosts)
            for indices in re.findall(r"gpu[^(]*\(IDX:([\d,-]+)\)", gres)
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", indices)
            for index in range(int(first), int(last or first) + 1)
        ]
        return sorted(held) or None

    def from_files(self, seed, zone):
        """Returns a site with a lake of Slurm's other outputs, ingested in a random order."""
        lab, site = self.lab, Site(self.lab.folder / f"files-{seed}")
        columns = "JobID,JobIDRaw,State,ExitCode,Submit,Eligible,Start,End,Suspended,Timelimit,NodeList,AllocTRES"
        period = ("-aD", slurm_lab.ENDINGS, "-S", "now-1days", "-E", "now+1hour")
        table = lab("sacct", *period, "-P", "-o", f"{columns},UID,User,Account,Partition,QOS,Reservation,WCKey,JobName")
        files = [site.write(name, "".join(polls)) for name, polls in self.saved.items()]
        files += [
            site.write("sacct.txt", f"{table}\n"),
            lab.folder / "log/jobcomp.txt",
            lab.folder / "log/slurmctld.log",
        ]
        random.Random(seed).shuffle(files)
        for path in files:
            site.ingest(path, options=("--tz", zone))
        return site, [path.name for path in files]


def prepare(lab):
    lab("sacctmgr", "-i", "add", "qos", "high")
    lab("sacctmgr", "-i", "add", "user", "ana,cy", "account=bio")
    lab("sacctmgr", "-i", "modify", "user", "ana,bo,cy", "set", "qos+=high")
    course = ("ReservationName=course", "StartTime=now", "Duration=600", "Nodes=cpu01", "Flags=FLEX,IGNORE_JOBS")
    lab("scontrol", "create", "reservation", *course, f"Users={','.join(USERS)}")
    if lab.version != "22.05":  # Debian has no scrontab for it
        lab("lab-as", "cy", "scrontab", "-", input="#SCRON -t5 -Jcron\n* * * * * sleep 4\n")
    lab.jobtide("init")
    config = re.sub(r'(?m)^every = "\w+"', 'every = "2s"', lab.site.config.read_text())
    lab.site.configure(config.replace('flush = "60s"', 'flush = "1s"'))


def jobs_with_broken_records(lab):
    """Returns the raw ids and display ids of the jobs that, by its own jobcomp, 22.05 resized and then requeued.

    It keeps the time of the resize, and files the rerun under it. The rerun's own record has no end, or is missing.
    Also returns those of which accounting has only a record that it made up from the end, or has missed a resize,
    and those that 22.05 has requeued under their old submit time, so that it has written over the run's record.
    """
    resized, ended, broken = {}, set(), set()
    lines = (lab.folder / "log/jobcomp.txt").read_text()
    for job_id, state, submitted in re.findall(r"(?m)^JobId=(\d+) .* JobState=(\S+) .* SubmitTime=(\S+)", lines):
        if lab.version == "22.05" and (resized.get(job_id, submitted) != submitted or (job_id, submitted) in ended):
            broken.add(job_id)
        if state == "RESIZING":
            resized[job_id] = submitted
        else:
            ended.add((job_id, submitted))
    table = lab(
        "sacct", "-aDXPn", "-S", "now-1days", "-E", "now", "-o", "JobIDRaw,JobID,JobName,Partition,Start,End,State"
    )
    rows = [line.split("|") for line in table.splitlines()]
    broken |= {row[0] for row in rows if row[2:4] == ["allocation", ""]}
    resizes = [(job_id, time_in(lab, end)) for job_id, end in re.findall(_RESIZE, lines)]
    divided = {row[0] for row in rows if row[6] == "RESIZING"}
    for job_id, *_, start, end, _ in (row for row in rows if row[4].isdigit() and row[5].isdigit()):
        if job_id not in divided and any(each == job_id and int(start) < at <= int(end) for each, at in resizes):
            broken.add(job_id)
    tasks = re.findall(r"(?m)^JobId=(\d+) .* ArrayJobId=(\d+) ArrayTaskId=(\d+)", lines)
    rows += [(job_id, f"{array}_{task}") for job_id, array, task in tasks]
    return {name for row in rows if row[0] in broken for name in row[:2]}


def time_in(lab, text):
    return int(datetime.fromisoformat(text).replace(tzinfo=zoneinfo.ZoneInfo(lab.zone)).timestamp())


def differences_from_jobcomp(lab, site):
    """For the jobs that accounting has wrong: when each attempt that ran ended, and on which nodes."""
    broken, lines = jobs_with_broken_records(lab), (lab.folder / "log/jobcomp.txt").read_text()
    ends = re.findall(r"(?m)^JobId=(\d+) .* EndTime=(\S+) NodeList=([a-z]\S*) .* SubmitTime=(\S+)", lines)
    told = {
        (job_id, time_in(lab, end), *lab.hosts(nodes))
        for job_id, end, nodes, submitted in ends
        # A part that ends in the second of its submission has the next part's key, and lasts no time.
        if job_id in broken and (end != submitted or sum(each[0] == job_id for each in ends) == 1)
    }
    rows = site.values("SELECT job_id, epoch(ended_at)::BIGINT, nodes FROM jobs WHERE len(nodes) > 0")
    found = {(job_id, end, *nodes) for job_id, end, nodes in rows if job_id in broken}
    differing = sorted(told ^ found, key=str)
    return [(each, "only in jobcomp" if each in told else "only in the lake") for each in differing]


def undone_starts(lab):
    """Slurm takes back a component's start if another cannot start, and closes its record as PENDING."""
    table = lab("sacct", "-aDXPn", "-S", "now-1days", "-E", "now", "-o", "JobIDRaw,Submit,Start,End,State")
    rows = re.findall(r"(?m)^(\d+)\|(\d+)\|(\w+)\|(\d+)\|PENDING$", table)
    return {(job_id, int(at)): (int(start if start.isdigit() else end), int(end)) for job_id, at, start, end in rows}


def audit(lab):
    """It also asks the lab for its queue and its accounting."""
    how = {"cwd": lab.site.folder, "env": os.environ | lab.env, "capture_output": True, "text": True}
    result = subprocess.run([*lab.program, "audit", "--output", "json"], **how)
    broken = jobs_with_broken_records(lab)
    findings = json.loads(result.stdout)
    return [each for each in findings if each["check"] != "accounting" or not broken.issuperset(each["jobs"])]


def differences_from_accounting(lab, site=None, ignoring=()):
    def is_lost_component(key, name, found=None, wanted=None):
        """The record of a heterogeneous job that never started may lack its offset."""
        return name == "display_id" and "+" in found and wanted == key[0]

    broken, differences = jobs_with_broken_records(lab), lab.differences(site, ignoring)
    # `sacct --state` cannot select an undone start, so polls alone know it, and not its times.
    undone = undone_starts(lab)
    for job_id, at, *times in (site or lab.site).values(REQUEUED):
        if (job_id, at) in undone and tuple(times) in ((None, None), undone[job_id, at]):
            differences.remove(((job_id, at), "only in the lake"))
    return [each for each in differences if each[0][0] not in broken and not is_lost_component(*each)]


def check(lab, seeds, zone):
    prepare(lab)
    lab.zone = zone
    process, workload, differences = lab.start(), Workload(lab), []
    for seed in seeds:
        found = workload.run(seed)
        print(f"seed {seed}: {len(found)} differences while its jobs ran", *found, sep="\n  ", flush=True)
        differences += found
    differences += audit(lab) and (time.sleep(15) or audit(lab))  # some jobs still run, and the lake may lag
    if lab.version != "22.05":
        lab("lab-as", "cy", "scrontab", "-r")
    for user in USERS:
        lab("scancel", f"--user={user}")
    lab.settle()
    with suppress(AssertionError):
        wait_for(lambda: time.sleep(10) or not differences_from_accounting(lab), 90)
    lab.site.stop(process)
    differences += differences_from_accounting(lab)
    differences += [(event["summary"],) for event in lab.site.events("--type", "source.rejected")]
    differences += audit(lab)
    for seed in seeds[:2]:
        site, order = workload.from_files(seed, zone)
        found = differences_from_accounting(lab, site, ignoring=("max_rss_bytes", "cpu_seconds"))
        differences += [(*each, order) for each in found + differences_from_jobcomp(lab, site)]
    states = Counter(attempt["state"] for attempt in lab.truth().values())
    print(f"Slurm {lab.version}, {len(seeds)} seeds: {states.total():,} attempts, {dict(states)}")
    print(f"  undone starts: {len(undone_starts(lab))}")
    print(f"  done: {dict(sorted(workload.done.items()))}")
    print(f"  compared only with jobcomp, as accounting has them wrong: {sorted(jobs_with_broken_records(lab))}")
    print(f"  {workload.compared} comparisons of running jobs; {len(differences)} differences in all")
    print(*differences[:60], sep="\n", flush=True)
    return not differences


def zone_with_midnight_in(minutes, folder):
    """Makes such a zone for jobtide, and returns its name and the same as a value of TZ."""
    now = datetime.now(UTC)
    ahead = (720 - now.hour * 60 - now.minute - minutes) % 1440 - 720
    size, name = f"{abs(ahead) // 60}:{abs(ahead) % 60:02}", f"Lab/East{ahead + 720}"
    east, west = (size, f"-{size}") if ahead >= 0 else (f"-{size}", size)
    subprocess.run(["/usr/sbin/zic", "-d", folder, "-"], input=f"Zone {name} {east} - LAB\n", text=True, check=True)
    zoneinfo.reset_tzpath([folder, *zoneinfo.TZPATH])
    values._zones.cache_clear()
    return name, f"LAB{west}"


def one_lab(version, seeds):
    """The workload sometimes crashes Slurm's own controller, which then loses jobs. Those seeds are run again."""
    settings = {"LAB_MIN_JOB_AGE": "30", "LAB_SHARDS": "4", "LAB_EXTRA_DBD_CONF": "TrackWCKey=yes"}
    for _ in range(TRIES):
        with tempfile.TemporaryDirectory() as zones:
            zone, posix_zone = zone_with_midnight_in(2, zones)
            with slurm_lab.running(version, TZ=posix_zone, LAB_EXTRA_CONF=CONF, **settings) as lab:
                try:
                    return check(lab, seeds, zone)
                except subprocess.CalledProcessError:
                    if " is UP" in lab("scontrol", "ping", check=False):
                        raise
                    print(f"Slurm {version}: slurmctld has crashed", flush=True)
    return False


def main(count="20", first="1", *versions):
    seeds = range(int(first), int(first) + int(count))
    labs = [seeds[start : start + SEEDS_A_LAB] for start in range(0, len(seeds), SEEDS_A_LAB)]
    results = [one_lab(version, some) for version in versions or slurm_lab.VERSIONS for some in labs]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
