"""`make bench`: each figure beside its baseline, from one run. Usage: run.py [NAME...]"""

import asyncio
import csv
import gzip
import json
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import zstandard

from benchmarks import audit, extremes, history, large_site
from benchmarks.feeds import Cluster, write_accounting
from benchmarks.measuring import apart, finish, jobtide, kafka_section, launch, measure, middle, size
from scripts.kafka import JarBroker
from tests.support.kit import PROGRAM, RECORDINGS, ROOT, Site
from tests.support.simulation import captured, iso

BASELINE = (sys.executable, ROOT / "benchmarks" / "baseline.py")


def write_polls(folder, jobs, count, packed=False):
    folder.mkdir(parents=True)
    for number, poll in enumerate(Cluster(jobs).polls(count)):
        data = zstandard.compress(poll.encode(), 1) if packed else poll.encode()
        (folder / f"{number:04}.txt{'.zst' * packed}").write_bytes(data)
    return sorted(folder.iterdir())


def write_tables(folder, jobs, count):
    folder.mkdir()
    cluster = Cluster(jobs, running=large_site.RUNNING)
    for number in range(count):
        (folder / f"{number:04}.txt").write_text(captured(cluster.now) + large_site.table_of(cluster))
        cluster.advance()
    return sorted(folder.iterdir())


def write_json_polls(folder, jobs, count):
    recorded = gzip.decompress((RECORDINGS / "slurm" / "squeue.json.gz").read_bytes()).decode()
    padding, _ = json.JSONDecoder().raw_decode(recorded, re.search(r'"jobs": \[\s*(?={)', recorded).end())
    folder.mkdir()
    cluster = Cluster(jobs)
    for number in range(count):
        (folder / f"{number:04}.json").write_bytes(cluster.json_poll(padding))
        cluster.advance()
    return sorted(folder.iterdir())


def ingest(work, *paths):
    shutil.rmtree(work / "lake", ignore_errors=True)
    return jobtide("ingest", "--tz", "UTC", "--lake", work / "lake", *paths)


@cache
def hundred_polls(work):
    """The files, and the costs of the baseline and of `ingest`: of three runs in turn, the middle ones."""
    polls = apart(write_polls, work / "polls", 10_000, 100)
    runs = [(measure(*BASELINE, *polls), ingest(work, *polls)) for _ in range(3)]
    return polls, *map(middle, zip(*runs, strict=True)), size((work / "lake" / "raw").rglob("*"))


def answer(site, query):
    return subprocess.check_output([*PROGRAM, "sql", query, "--lake", site.lake, "-o", "csv"], text=True).split()[1]


def fingerprint(site):
    return answer(site, "SELECT count(*), bit_xor(hash(e)) FROM (FROM job_events UNION ALL BY NAME FROM gres_events) e")


def polls(work, _):
    files, baseline, cost, archived = hundred_polls(work)
    yield f"ingest of 100 polls of 10,000 jobs: {cost}; baseline {baseline}; {baseline.seconds / cost.seconds:.1f}x"
    yield f"raw archive: 1/{size(files) / archived:.0f} of {size(files) / 1e6:.0f} MB"


def kafka(work, broker):
    files, baseline, *_ = hundred_polls(work)

    def site_named(name):
        source = f'[[source]]\nname = "polls"\ntail = "{files[0].parent}/*"\n'
        return Site(work / name).configure(source, kafka_section(broker, name))

    one = site_named("together")
    cost = jobtide("run", "--until-idle", "--config", one.config)
    yield f"the same through Kafka: {cost}; baseline {baseline}; {baseline.seconds / cost.seconds:.1f}x"
    sites = [site_named(f"apart{number}") for number in range(3)]
    events = int(answer(one, "SELECT count(*) FROM job_events"))
    runs = [(measure(*BASELINE, *files).seconds, with_process_apart(each, broker, events)) for each in sites]
    assert all(fingerprint(each) == fingerprint(one) for each in sites), "the lakes differ"
    usual, seconds = medians(runs)
    yield f"with the process role apart: {seconds:.1f} s; baseline {usual:.1f} s; {usual / seconds:.1f}x"
    yield f"its raw archive: 1/{size(files) / size((one.lake / 'raw').rglob('*')):.0f}"


def with_process_apart(site, broker, events):
    """With `--until-idle`, the worker would stop early whenever it got ahead of the connector."""
    began = time.monotonic()
    processes = [site.start("--role", "process"), site.start("--role", "connect", "--role", "alert", "--role", "sink")]
    apart(wait_for_job_events, broker.bootstrap, site.folder.name, events)
    for process in processes:
        site.stop(process)
    return time.monotonic() - began


def wait_for_job_events(bootstrap, prefix, count):
    from jobtide_connectors.broker import Broker, started

    async def wait():
        broker, topic = Broker(bootstrap, prefix), f"{prefix}.events.job"
        async with asyncio.timeout(240), started(broker.admin()) as admin, started(broker.consumer()) as consumer:
            while topic not in await admin.list_topics():
                await asyncio.sleep(1)
            partitions = await broker.partitions(topic)
            while sum((await consumer.end_offsets(partitions)).values()) < count:
                await asyncio.sleep(0.2)

    asyncio.run(wait())


def medians(runs):
    return map(statistics.median, zip(*runs, strict=True))


def steady_poll(work, files):
    """Its seconds, and the cost of the whole runs. The two that are compared each start, load and save once."""
    first = ingest(work, *files[:2])
    few, many = (jobtide("ingest", "--tz", "UTC", "--lake", work / "lake", *some) for some in (files[2:3], files[3:]))
    return (many.seconds - few.seconds) / (len(files) - 4), f"first two polls {first}; last {len(files) - 3} {many}"


def large(work, _):
    files = apart(write_polls, work / "large", 100_000, 14)
    trials = [(*steady_poll(work, files), measure(*BASELINE, *files[:4]).seconds / 4) for _ in range(3)]
    (steady, usual), runs = medians((steady, usual) for steady, _, usual in trials), trials[-1][1]
    yield f"steady poll of 100,000 jobs: {steady:.2f} s; baseline {usual:.2f} s; {steady / usual:.2f} of it; {runs}"
    shutil.rmtree(work / "large")


def site(work, _):
    """By the 17th poll, the GPU indices of all jobs that were running at the start have been fetched."""
    files = apart(write_polls, work / "text", 250_000, 3)
    usual = middle([measure(*BASELINE, *files) for _ in range(3)]).cpu / 3
    shutil.rmtree(work / "text")
    steady, runs = steady_poll(work, apart(write_tables, work / "tables", 250_000, 10))
    yield f"250,000 jobs, a saved table: {steady:.2f} s a poll, {steady / usual:.2f} of {usual:.1f} s; {runs}"
    shutil.rmtree(work / "tables")
    cpu, peak, facts = large_site.watch(work / "site", 250_000, warm=32, steady=8)
    yield f"the same, the default config: {cpu:.2f} s of CPU, {cpu / usual:.2f} of it; {peak:.0f} MiB; {facts}"
    shutil.rmtree(work / "site")


def million(work, _):
    cpu, peak, facts = large_site.watch(work / "million", 1_000_000, warm=16, steady=4)
    yield f"1,000,000 jobs, the default config: {cpu:.1f} s a poll; {peak:.0f} MiB; {facts}"
    shutil.rmtree(work / "million")


def as_json(work, _):
    files = apart(write_json_polls, work / "json", 10_000, 24)
    steady, runs = steady_poll(work, files)
    yield f"steady poll of 10,000 jobs as JSON ({size(files[:1]) / 1e6:.0f} MB): {steady:.2f} s; {runs}"
    shutil.rmtree(work / "json")


def many_polls(work, _):
    files = apart(write_polls, work / "long", 10_000, 1000, True)
    short, long = ingest(work, *files[:100]), ingest(work, *files)
    ratios = f"{long.seconds / short.seconds:.1f}x the time, {long.mebibytes / short.mebibytes:.2f}x the memory"
    yield f"1,000 polls: {long}; 100 polls: {short}; {ratios}"


def backfill(work, _):
    sample = apart(write_accounting, work / "sample.txt", 100_000)
    with (work / "sample.csv").open("w") as file:
        csv.writer(file).writerows(line.split("|") for line in sample.read_text().splitlines())
    # slurm2sql asks sacct for its version, even to read a file.
    script = "import slurm2sql, sys; slurm2sql.slurm_version = lambda: (23, 11); slurm2sql.main(sys.argv[1:])"
    slurm2sql = (sys.executable, "-c", script, "--csv-input", work / "sample.csv")
    runs = [(measure(*slurm2sql, work / f"other{number}.db"), ingest(work, sample)) for number in range(3)]
    other, cost = map(middle, zip(*runs, strict=True))
    yield f"100,000 jobs of sacct, with their steps: {cost}; slurm2sql {other}; {other.seconds / cost.seconds:.1f}x"
    yield f"1,000,000 jobs of sacct: {ingest(work, apart(write_accounting, work / 'sacct.txt', 1_000_000))}"


def latency(work, broker):
    for every in ("250ms", "20ms"):
        source = f'[[source]]\nname = "log"\ntail = "ctl.log"\ntz = "UTC"\nevery = "{every}"\n'
        site = Site(work / every).configure(source, kafka_section(broker, prefix := f"every{every}"))
        site.run_until_idle()
        processes = [
            site.start("--role", "connect", "--role", "process"),
            site.start("--role", "alert", "--role", "sink"),
        ]
        delays = sorted(apart(delays_of, site.folder / "ctl.log", broker.bootstrap, prefix))
        for process in processes:
            site.stop(process)
        median, high = delays[len(delays) // 2], delays[len(delays) * 99 // 100]
        yield f"log line to topic at 200 events/s, read every {every}: median {median:.3f} s, p99 {high:.3f} s"


def delays_of(log, bootstrap, prefix, warm=2000, count=6000):
    from jobtide.kafka import codec
    from jobtide_connectors.broker import Broker, started

    async def append(written):
        began = time.monotonic()
        with log.open("a", buffering=1) as file:
            for job in range(warm + count):
                await asyncio.sleep(began + job / 200 - time.monotonic())
                written[str(job)] = time.monotonic()
                file.write(f"[{iso(time.time())}.000] _slurm_rpc_submit_batch_job: JobId={job} InitPrio=1 usec=9\n")

    async def listen():
        broker, written, delays = Broker(bootstrap, prefix), {}, {}
        async with started(broker.consumer()) as consumer:
            consumer.assign(await broker.partitions(f"{prefix}.events.job"))
            writing = asyncio.create_task(append(written))
            while len(delays) < warm + count:
                job_id = codec.decode((await consumer.getone()).value)["job_id"]
                delays.setdefault(int(job_id), time.monotonic() - written[job_id])
            await writing
        return [delay for job, delay in delays.items() if job >= warm]

    return asyncio.run(listen())


def takeover(work, broker):
    source = '[[source]]\nname = "polls"\ntail = "polls.txt"\n'
    site, cluster = Site(work / "takeover").configure(source, kafka_section(broker, "takeover")), Cluster(10_000)
    site.write("polls.txt", cluster.poll())
    site.run_until_idle()
    worker = site.start("--role", "process")
    time.sleep(8)
    cluster.advance()
    worker.kill()
    began = time.monotonic()
    with (site.folder / "polls.txt").open("a") as file:
        file.write(cluster.poll())
    site.run_until_idle("--role", "connect", "--role", "process")
    yield f"from a worker's SIGKILL until its replacement has processed the next poll: {time.monotonic() - began:.1f} s"


def grid(work, broker):
    sources = ""
    for number in range(50):
        (work / f"cluster{number}.txt").write_text("".join(Cluster(1000, seed=number).polls(30)))
        sources += f'[[source]]\nname = "c{number}"\ncluster = "c{number}"\ntail = "../cluster{number}.txt"\n'
    lakes, seconds = [], []
    for count in (1, 2):
        site = Site(work / f"grid{count}").configure(f'flush = "5s"\n{sources}', kafka_section(broker, f"grid{count}"))
        site.run_until_idle("--role", "connect")
        began = time.monotonic()
        workers = [
            launch(*PROGRAM, "run", "--until-idle", "--role", "process", "--config", site.config) for _ in range(count)
        ]
        costs = [finish(worker, began) for worker in workers]
        site.run_until_idle("--role", "sink")
        lakes.append(fingerprint(site))
        seconds.append(costs[-1].seconds)
        shares = " and ".join(f"{cost.cpu / sum(each.cpu for each in costs):.0%}" for cost in costs)
        yield f"50 clusters of 1,000 jobs, 30 polls, {count} workers: {seconds[-1]:.1f} s; shares of CPU {shares}"
    yield f"speed-up {seconds[0] / seconds[1]:.2f}x; same lake: {lakes[0] == lakes[1]} (count and hash {lakes[0]})"


def year(work, _):
    from benchmarks.year import add_live_hours, live_month, repeat

    ingest(work, *apart(write_polls, work / "day", 1000, 1100))
    events, job_id = apart(repeat, work / "lake", work / "year", 10_000_000)
    storing = jobtide("run", "--until-idle", "--config", Site(work).configure('lake = "year"').config)
    yield f"{events:,} events, storing their jobs and the ledger from nothing: {storing}"
    yield from ask_year(work, f"{events:,} events", job_id)
    apart(add_live_hours, work / "year")
    yield from ask_year(work, "the same with an hour's flushes", job_id)
    yield f"files of one table after a month of flushes, one a minute: at most {apart(live_month, work / 'month')}"


def ask_year(work, label, job_id):
    config = Site(work).configure(history.RATES).config
    days = sorted(day.name.removeprefix("day=") for day in (work / "year" / "job_events").iterdir())
    month = ("--since", days[len(days) // 2], "--until", days[len(days) // 2 + 30])
    questions = {
        "one job's history": ("events", "--job", job_id),
        "GPU-hours by account": ("sql", "SELECT account, sum(gpu_hours) FROM gpu_allocations GROUP BY 1"),
        "one job's story": ("job", job_id),
        "the report gpu-hours": ("report", "gpu-hours", "--by", "account"),
        "the report gpu-hours for a month": ("report", "gpu-hours", "--by", "account", *month),
        "the report charges for a month": ("report", "charges", "--config", config, *month),
        "start-up alone": ("sql", "FROM node_events"),
    }
    for name, command in questions.items():
        best = min(jobtide(*command, "--lake", work / "year").seconds for _ in range(3))
        yield f"{label}, {name}: {best:.2f} s"


def start(*_):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True
    ).stderr
    heavy = [name for name in ("faust", "duckdb", "pyarrow") if f" {name}\n" in imports]
    yield f"--help: {jobtide('--help').seconds:.2f} s; heavy imports: {heavy or 'none'}"


def main(names):
    print(f"Python {platform.python_version()} on {os.cpu_count()} cores of {platform.machine()}")
    with tempfile.TemporaryDirectory() as folder:
        broker = JarBroker(Path(folder) / "broker").start()
        try:
            for benchmark in (
                start,
                takeover,
                polls,
                kafka,
                large,
                site,
                million,
                as_json,
                latency,
                year,
                grid,
                many_polls,
                history.questions,
                history.failover,
                audit.audit,
                backfill,
                extremes.long_reply,
                extremes.wide_jobs,
                extremes.growth,
            ):
                for line in benchmark(Path(folder), broker) if benchmark.__name__ in names or not names else ():
                    print(line, flush=True)
        finally:
            broker.stop()


if __name__ == "__main__":
    main(sys.argv[1:])
