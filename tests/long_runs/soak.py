"""`make soak`: `init` and `run` on each Slurm lab, under load and outages. Then the lake must equal `sacct -D`,
and the audit must find nothing.

Usage: soak.py [MINUTES [VERSION...]]
"""

import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

from tests.support import slurm_lab
from tests.support.kit import wait_for

QUEUED = 20_000
USERS = ("ana", "bo", "cy")
GREEDY = "srun sh -c 'x=$(head -c 60000000 /dev/zero | tr \"\\0\" x); sleep 3'"
SETTINGS = {
    "LAB_MIN_JOB_AGE": "300",
    "LAB_CORES": "32",
    "LAB_EXTRA_CONF": "MaxJobCount=100000\nMaxArraySize=5000\nJobAcctGatherFrequency=2\nTrackWCKey=yes",
    "LAB_EXTRA_DBD_CONF": "MaxQueryTimeRange=30\nTrackWCKey=yes",
}


def submit_one(lab, pick):
    script = pick.choice(
        [f"{GREEDY}; srun sleep 5", "srun true; srun sleep 20", "sleep 45", "true", "exit 3", "kill -SEGV $$"]
    )
    options = pick.choice(
        [
            (),
            ("-n2", f"--wckey=grant{pick.randrange(3)}"),
            ("--array=1-5%2",),
            ("--begin=now+40",),
            ("-pgpu", "--gres=gpu:1"),
            ("-pgpu", "--gres=gpu:t4:2"),
            ("-pgpu", "-N2", "--gres=gpu:a100:1"),
        ]
    )
    lab.submit(pick.choice(USERS), script, *options)


def disturb_one(lab, pick, spared):
    """Cancels, requeues or suspends a job that has run for a while."""
    rows = (line.split() for line in lab("squeue", "-h", "-tR", "-o", "%A %i %S").splitlines())
    if running := [shown for raw, shown, start in rows if raw not in spared and int(start) < time.time() - 4]:
        job, action = pick.choice(running), pick.choice(["cancel", "requeue", "suspend"])
        lab("scancel", job) if action == "cancel" else lab("scontrol", action, job)
        if action == "suspend":
            time.sleep(5)
            lab("scontrol", "resume", job)


def has_cancelled_all_waiting(lab):
    with suppress(subprocess.CalledProcessError):  # a job has started meanwhile, or the controller is too busy
        lab("scancel", "--state=PENDING")
        return not lab("squeue", "-h", "--states=PENDING")
    return False


def soak(lab, minutes):
    pick, site = random.Random(1), lab.site
    held = f"for i in $(seq {QUEUED}); do sbatch -Q -H -t5 -o /dev/null --wrap true; done"
    lab("lab-as", "bo", "sh", "-c", held)
    lab.jobtide("init")
    process, began = lab.start(), time.monotonic()
    # Their first steps end long before any window that their ends fall in.
    long = [
        lab.submit("ana", f"{GREEDY}; sleep {minutes * 50}", "-t600", *more) for more in ((), ("-pgpu", "--gres=gpu:1"))
    ]

    def daemon(action, name):
        return lambda: lab("lab-daemon", action, name)

    def restart_jobtide():
        nonlocal process
        process.kill()
        process.wait()
        time.sleep(20)
        process = lab.start()

    # By the share of the run that has gone by. The controller is away for longer than a window looks back.
    plan = [
        (0.08, lambda: lab("scontrol", "update", "nodename=gpu02", "state=down", "reason=fan")),
        (0.10, lambda: lab("scontrol", "update", "nodename=gpu02", "state=resume")),
        (0.12, daemon("stop", "slurmctld")),
        (0.14, daemon("start", "slurmctld")),
        (0.20, restart_jobtide),
        (0.28, daemon("stop", "slurmdbd")),
        (0.34, daemon("stop", "slurmctld")),
        (0.35, daemon("start", "slurmdbd")),
        (0.35 + 17 / max(minutes, 30), daemon("start", "slurmctld")),
    ]
    while (share := (time.monotonic() - began) / 60 / minutes) < 1:
        while plan and plan[0][0] < share:
            plan.pop(0)[1]()
        with suppress(subprocess.CalledProcessError):  # the controller may be away, or the job over
            submit_one(lab, pick)
            if pick.random() < 0.25:
                disturb_one(lab, pick, long)
        time.sleep(3)
    wait_for(lambda: has_cancelled_all_waiting(lab), 600)
    lab.settle(900)
    with suppress(AssertionError):  # the running pipeline must get there by itself
        wait_for(lambda: time.sleep(30) or not lab.differences(), 500)
    site.stop(process)
    truth, differences = lab.truth(), lab.differences()
    states = Counter(attempt["state"] for attempt in truth.values())
    print(f"Slurm {lab.version}, {(time.monotonic() - began) / 60:.0f} min: {len(truth):,} attempts, {dict(states)}")
    print(f"  {len(differences)} differences from sacct -D", dict(Counter(each[1] for each in differences)))
    print(*differences[:40], sep="\n")
    for job_id in list(dict.fromkeys(key[0] for key, *_ in differences))[:8]:
        print(
            lab("sacct", "-aDP", "-j", job_id, "-o", "JobID,State,ExitCode,Submit,Start,End,NodeList,AllocTRES,MaxRSS")
        )
        print(lab.jobtide("events", "--job", job_id, "-o", "json"))
    print("  events:", dict(site.values("SELECT type, count(*) FROM events GROUP BY 1 ORDER BY 1")))
    print("  alerts:", site.values("SELECT rule, count(*) FROM alert_events WHERE type = 'alert.fired' GROUP BY 1"))
    print("  GPUs held, and with an index:", *site.values("SELECT count(*), count(gpu_index) FROM gpu_allocations"))
    peaks = site.values(f"SELECT max_rss_bytes >> 20 FROM jobs WHERE job_id IN {tuple(long)} AND state = 'COMPLETED'")
    print("  peak MiB of the long jobs:", peaks, flush=True)
    print("  audit:", end=" ", flush=True)
    verdict = lab.audit()
    print(verdict.out, verdict.err, flush=True)
    is_clean = verdict.status == 0 and "compared with the accounting" in verdict.err
    return is_clean and not differences and not site.events("--type", "source.rejected")


def main(minutes="45", *versions):
    results = []
    for version in versions or slurm_lab.VERSIONS:
        with slurm_lab.running(version, **SETTINGS) as lab:
            results.append(soak(lab, int(minutes)))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
