"""Redraws docs/page.png from a simulated day on a small cluster. Usage: python -m scripts.picture"""

import tempfile
import time
from pathlib import Path
from random import Random

from tests.support.browsing import LOGIN, chromium, serving, visit
from tests.support.kit import ROOT, Site
from tests.support.node_simulation import node_poll
from tests.support.simulation import Attempt, json_poll, sacct

HOUR = 3600
T0 = int(time.time()) - 24 * HOUR  # the day ends now, or the page would warn of old data
START, END, EVERY = T0 - 12 * HOUR, T0 + 24 * HOUR, 300
NODES = [f"gpu{number:02}" for number in range(1, 9)]
OUTAGES = [("gpu03", "DOWN", 7, 11.5, "PSU failure"), ("gpu06", "IDLE+DRAIN", 15, 20, "firmware update")]
UNWATCHED = range(T0 + 13 * HOUR, T0 + 13 * HOUR + 2400)
WORK = {
    "physics": ["lattice-qcd", "nbody", "plasma"],
    "bio": ["fold", "cryo-em", "docking"],
    "vision": ["train-vit", "finetune", "sweep"],
    "climate": ["downscale", "ensemble"],
    "chem": ["md-run", "dft"],
}
OUTCOMES = {"COMPLETED": 76, "FAILED": 8, "TIMEOUT": 6, "CANCELLED": 6, "REQUEUED": 4}


def outage(node, now):
    """Its state and reason, if it is out."""
    during = (each for each in OUTAGES if each[0] == node and each[2] <= (now - T0) / HOUR < each[3])
    return next(((state, reason) for _, state, _, _, reason in during), None)


def arrival(random, job_id, now):
    account = random.choices(list(WORK), [5, 4, 4, 2, 1])[0]
    user, name = f"{account}{random.randint(1, 3)}", random.choice(WORK[account])
    outcome = random.choices(list(OUTCOMES), list(OUTCOMES.values()))[0]
    return Attempt(job_id, now, outcome=outcome, name=name, user=user, account=account, limit=8 * HOUR)


def history(random):
    attempts, waiting, holders = [], [], {(node, index): None for node in NODES for index in range(4)}
    for now in range(START, END, 60):
        if random.random() < (0.13 if (now - T0) % (24 * HOUR) < 11 * HOUR else 0.05):
            attempts.append(arrival(random, 48100 + len(attempts), now))
            attempts[-1].gpus = {"": list(range(random.choice([1, 1, 1, 2, 2, 4])))}
            waiting.append(attempts[-1])
        for (node, index), job in holders.items():
            if job and job.end > now and (outage(node, now) or [""])[0] == "DOWN":
                job.end, job.outcome = now, "NODE_FAIL"
            if job and job.end <= now:
                holders[node, index] = None
        for job in [*waiting]:
            for node in random.sample(NODES, len(NODES)):
                free = [index for index in range(4) if not holders[node, index] and not outage(node, now)]
                if len(free) >= job.gpu_count:
                    job.gpus, job.start = {node: free[: job.gpu_count]}, now
                    job.end = now + int(random.triangular(0.3, 7, 1.5) * HOUR)
                    holders |= {(node, index): job for index in job.gpus[node]}
                    waiting.remove(job)
                    break
    return attempts


def simulate(site):
    attempts = history(Random(4))
    moments = [now for now in range(START, END + 1, EVERY) if now not in UNWATCHED]
    site.ingest(
        "".join(json_poll(attempts, now) for now in moments),
        "".join(node_poll({node: outage(node, now) for node in NODES}, now) for now in moments),
        sacct([attempt for attempt in attempts if attempt.end and attempt.end <= END]),
        options=("--tz", "UTC", "--cluster", "simulated"),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        simulate(site := Site(Path(folder)))
        with serving(site.lake) as address, chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 940}, extra_http_headers=LOGIN)
            visit(page, f"{address}gpus")
            page.screenshot(path=ROOT / "docs" / "page.png")
