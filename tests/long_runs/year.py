"""`make year`: one `jobtide run` through a simulated year, with its memory, descriptors and state by month.

Usage: year.py [MINUTES]. The process's clocks run fast. It tails a file of polls that is rotated daily, and polls a
command; 420,000 jobs go by, a node fails each week, and so does the command.
"""

import json
import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.chaos.harness import VICTIM
from tests.support import simulation
from tests.support.faults import node_listing
from tests.support.kit import ROOT, Site, jobtide, wait_for

DAY, EVERY, JOBS = 86400, 1800, 24  # a poll each half hour, with so many new jobs
CONFIG = """flush = "1d"\nkeep_raw = "30d"
[[rule]]\nname = "source_silent"\nenabled = false  # heartbeats come only as often as polls here
[[source]]\nname = "polls"\ntail = "polls.txt"\ntz = "UTC"\nevery = "30m"
[[source]]\nname = "nodes"\ncommand = ["cat", "nodes.txt"]\ntz = "UTC"\nevery = "2h"\ntimeout = "100d"
"""


def megabytes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def figures(site, process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    memory, threads = (int(status.partition(name)[2].split()[0]) for name in ("VmRSS:", "Threads:"))
    with closing(sqlite3.connect(site.lake / "state" / "ledger.sqlite", timeout=60)) as ledger:
        [(state,)] = ledger.execute("SELECT sum(length(value)) FROM saved")
    with closing(sqlite3.connect(site.lake / "state" / "spool.sqlite", timeout=60)) as spool:
        [(waiting,)] = spool.execute("SELECT count(*) FROM messages")
    databases = {f"{path.stem} MB": round(megabytes([path]), 1) for path in sorted(site.lake.glob("state/*.sqlite"))}
    descriptors = len(list(Path(f"/proc/{process.pid}/fd").iterdir()))
    return {
        "MiB": memory // 1024,
        "descriptors": descriptors,
        "threads": threads,
        "messages waiting": waiting,
        "state MB": round(state / 1e6, 1),
    } | databases


def main(minutes="20"):
    speed, pick = 365 * DAY / (60 * float(minutes)), random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        site, start, began = Site(Path(folder)).configure(CONFIG), int(time.time()) // DAY * DAY, time.monotonic()
        polls, jobs, count = site.write("polls.txt", ""), [], 0
        site.write("nodes.txt", node_listing(n1=None))
        env = {"CHAOS": json.dumps([["hurry", speed, start, began]]), "PYTHONPATH": str(ROOT)}
        process = site.start(program=VICTIM, env=env)
        try:
            for passed in range(0, 365 * DAY, EVERY):
                time.sleep(max(began + passed / speed - time.monotonic(), 0))
                day, at = passed // DAY, start + passed
                # Each is listed by three polls, and none is requeued.
                jobs = jobs[-3 * JOBS :] + [
                    simulation.Attempt(
                        100 + count + n, at - 60, at + 60, at + EVERY + pick.randrange(1, EVERY), gpus={f"g{n}": [0]}
                    )
                    for n in range(JOBS)
                ]
                count += JOBS
                if passed % DAY == 0 and day:
                    polls.rename(polls.with_name(f"polls.txt.{day}"))
                    polls.with_name(f"polls.txt.{day - 40}").unlink(missing_ok=True)
                    nodes = node_listing(n1=("DOWN", "fan", at) if day % 7 == 0 else None)
                    site.write("next.txt", nodes * (day % 7 != 3)).replace(site.folder / "nodes.txt")
                    if day % 30 == 0:
                        print(f"day {day}: {figures(site, process)}", flush=True)
                with polls.open("a") as file:
                    file.write(simulation.poll(jobs, at, min_job_age=EVERY))
            wait_for(lambda: time.sleep(5) or site.values("SELECT count(*) FROM jobs") == [(count,)], 600)
        finally:
            site.close()
        print(f"{count:,} jobs:", *site.values("SELECT type, count(*) FROM events GROUP BY 1 ORDER BY 1"))
        print(
            "files:",
            len(list(site.lake.glob("*/day=*/*"))),
            f"replaced files: {megabytes(site.lake.glob('replaced/*')):.1f} MB",
        )
        return jobtide("verify", "--lake", site.lake).status or "Traceback" in site.log.read_text()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
