"""Input that is extreme in one way: a very long reply, very wide jobs, very many files."""

from benchmarks.feeds import write_accounting
from benchmarks.measuring import apart, jobtide, kafka_section
from tests.support import simulation
from tests.support.kit import Site
from tests.support.simulation import SACCT_HEADER, T0, Attempt


def long_reply(work, broker):
    """All of it is one poll of a command, so no role can take it in pieces."""
    source = '[[source]]\nname = "sacct"\ncommand = ["cat", "sacct.txt"]\ntz = "UTC"\n'
    site = Site(work / "reply").configure(source, kafka_section(broker, "reply"))
    reply = apart(write_accounting, site.folder / "sacct.txt", 65_000)
    site.run_until_idle("--role", "connect")
    worker = jobtide("run", "--until-idle", "--role", "process", "--config", site.config)
    site.run_until_idle("--role", "sink")
    assert site.values("SELECT count(*) FROM jobs") == [(65_000,)]
    replay = jobtide("replay", "--lake", site.lake, site.folder / "replayed")
    ingest = jobtide("ingest", reply, "--tz", "UTC", "--lake", site.folder / "ingested")
    yield f"one poll of 130,000 sacct rows: the Kafka worker {worker}; replay {replay}; ingest {ingest}"


def wide_jobs(work, _):
    rows = (Attempt(number, T0, T0 + 5, T0 + 9).sacct_row() for number in range(1, 3001))
    site = Site(work / "wide")
    path = site.write("sacct.txt", SACCT_HEADER + "".join(rows).replace("cpu01", "n[0001-9000]"))
    yield f"3,000 jobs on 9,000 nodes each: {jobtide('ingest', path, '--tz', 'UTC', '--lake', site.lake)}"


def growth(work, _):
    for what, run, sizes in (("tailed files", _tail, (400, 4000)), ("nodes with GPUs", _spread, (10_000, 40_000))):
        small, large = (run(Site(work / f"{what} {size}"), size) for size in sizes)
        yield f"{sizes[0]:,} {what}: {small}; {sizes[1]:,}: {large}; {large.cpu / small.cpu:.1f}x the CPU"


def _tail(site, files):
    for at in range(T0, T0 + 60 * files, 60):
        name = "queue." + "".join(filter(str.isdigit, simulation.iso(at)))[:12]
        site.write(f"polls/{name}", simulation.poll([Attempt(1, T0, T0)], at))
    site.configure('[[source]]\nname = "polls"\ntail = "polls/queue.*"\ntz = "UTC"\n')
    return jobtide("run", "--until-idle", "--config", site.config)


def _spread(site, nodes):
    """Neighbours hold different GPUs, so that Slurm prints a row for each node."""
    job = Attempt(1, T0, T0, gpus={f"g{number}": [number % 2] for number in range(nodes)})
    text = simulation.json_poll([job], T0 + 60)
    path = site.write("poll.json", text)
    cost = jobtide("ingest", path, "--tz", "UTC", "--lake", site.lake)
    assert site.values("SELECT count(gpu_index) FROM gpu_allocations") == [(nodes,)]
    return cost
