"""A long history of jobs: questions about it, the memory to store it, and a worker's failover with it."""

import asyncio
import shutil
import statistics
import sys
import time

from benchmarks.feeds import Cluster, write_accounting
from benchmarks.measuring import apart, jobtide, kafka_section, measure
from tests.support.kit import Site

RATES = """
[[rate]]
match = { state = "NODE_FAIL" }
cpu_hour = 0
[[rate]]
gpu_hour = { a100 = 2.0, "*" = 1.0 }
cpu_hour = 0.02
gib_hour = 0.001
"""
_BARE = """
import duckdb, sys
duckdb.sql(f"SELECT account, sum(run_seconds * gpus) FROM {sys.argv[1]!r} GROUP BY 1").fetchall()
"""


def questions(work, _):
    for jobs in (600_000, 3_000_000):
        site = Site(work / f"questions{jobs}").configure(RATES)
        accounting = apart(write_accounting, site.folder / "sacct.txt", jobs)
        yield f"{jobs:,} jobs of sacct: {jobtide('ingest', accounting, '--tz', 'UTC', '--lake', site.lake)}"
        yield from ask(site, jobs)
        shutil.rmtree(site.folder)


def ask(site, jobs):
    """Each command takes turns with a bare process that adds up one flat file of the same jobs."""
    flat = site.folder / "flat.parquet"
    jobtide("sql", f"COPY jobs TO '{flat}'", "--lake", site.lake)
    commands = {
        "job": ("job", 1_000_000 + jobs // 2),
        "at": ("at", "2025-09-10T03:00"),
        "a year's gpu-hours": ("report", "gpu-hours", "--by", "account"),
        "a month's charges": ("report", "charges", "--since", "2025-09", "--until", "2025-10", "--config", site.config),
    }
    for name, command in commands.items():
        runs = [(measure(sys.executable, "-c", _BARE, flat), jobtide(*command, "--lake", site.lake)) for _ in range(3)]
        bare, own = (statistics.median(cost.seconds for cost in costs) for costs in zip(*runs, strict=True))
        yield f"{jobs:,} jobs, {name}: {own:.2f} s; bare {bare:.2f} s; {own / bare:.1f}x as long"


def failover(work, broker):
    """The shelf is filled with copies of 20,000 real entries under other ids, and read back as a new worker does."""
    from jobtide.config.settings import load_config

    site = Site(work / "failover").configure("", kafka_section(broker, "failover"))
    site.run_until_idle()
    yield apart(_fail_over, site.lake / "state", load_config(site.config).kafka, 5_000_000)


def _fail_over(folder, kafka, attempts):
    from jobtide.changes.shelf import Shelf
    from jobtide.core.cluster import Ports
    from jobtide.core.processor import Processor
    from jobtide.kafka.shelf_log import LoggedShelf
    from jobtide_connectors.broker import started
    from jobtide_connectors.capture import Capture

    entries, shelf = [], Shelf()
    shelf.put = entries.extend
    data = "".join(Cluster(10).accounting(20_000)).encode()
    Processor(ports=Ports(shelf=shelf)).handle(Capture(kind="snapshot", tz="UTC", read_at=time.time(), data=data))

    async def run():
        async with started((broker := kafka.broker()).producer()) as producer:
            old, new = (LoggedShelf(folder, broker, 0, producer) for _ in range(2))
            for first in range(0, attempts, len(entries)):
                old.put((f"c/{first + number}", *entry[1:]) for number, entry in enumerate(entries))
                await old.send()
            began = time.monotonic()
            assert await new.restore(old.runs) and new.get(f"c/{attempts - 1}")
            return time.monotonic() - began

    return f"a new worker reads the shelf of {attempts:,} attempts in {asyncio.run(run()):.1f} s"
