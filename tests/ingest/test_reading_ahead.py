"""`ingest` stores the same events and jobs whether or not helper processes work ahead of it."""

import gzip
import os
import random
from collections import Counter

import pytest

from jobtide.changes.jobs import Jobs
from jobtide.ingest import reading_ahead, scan
from jobtide.ingest.reading_ahead import ReadingAhead
from tests.changes.test_properties import voices
from tests.support import simulation
from tests.support.kit import EXAMPLES, ROOT, jobtide
from tests.support.merging import SOURCES
from tests.support.simulation import T0

ROWS = "FROM {} ORDER BY ALL"
TABLES = ("job_events", "gres_events", "node_events", "worker_events", "source_events")
TABLES += ("stored_jobs", "gpu_allocations", "job_sources")


@pytest.fixture
def readings(monkeypatch):
    """Counts the snapshots that were offered to a helper, those whose result was used, and the jobs merged there."""
    counts = Counter()

    def counted(name, method):
        return lambda *arguments: counts.update([name]) or method(*arguments)

    def adopt(self, job_of, *rest, method=Jobs.adopt):
        adopted = method(self, job_of, *rest)
        counts.update(adopted=len(adopted), known=len(set(job_of.values()) - adopted))
        return adopted

    monkeypatch.setattr(ReadingAhead, "read", counted("offered", ReadingAhead.read))
    monkeypatch.setattr(ReadingAhead, "_observations", counted("used", ReadingAhead._observations))
    monkeypatch.setattr(Jobs, "adopt", adopt)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    return counts


@pytest.fixture
def both_ways(new_site, monkeypatch, readings):
    """Runs one `ingest` for each list of files. Returns the rows of the plain path, and those with reading ahead."""

    def rows(runs, threshold, prepare):
        monkeypatch.setattr(reading_ahead, "WORTH_IT", threshold)
        options = ("--tz", "UTC", *prepare(site := new_site()))
        readings.clear()
        statuses = [site.ingest(*files, options=options, status=None).status for files in runs]
        return statuses, {table: site.sql(ROWS.format(table)) for table in TABLES}

    return lambda *runs, prepare=lambda site: (): (rows(runs, float("inf"), prepare), rows(runs, 0, prepare))


@pytest.fixture
def small_parts(monkeypatch):
    """A job's records then lie in several parts of a log, and most jobs are on the shelf."""
    monkeypatch.setattr(scan, "MIB", 3000)
    monkeypatch.setattr("jobtide.changes.job_store.CACHE", 5)


def damaged(text, pick):
    start = pick.randrange(len(text))
    return text[:start] + pick.choice(["", "\0", "\nerror: timed out\n"]) + text[start + pick.choice([1, 50, 3000]) :]


@pytest.mark.parametrize("seed", range(6))
def test_any_history_in_any_mix_of_formats_gives_the_same_events(site, both_ways, readings, small_parts, seed):
    pick = random.Random(seed)
    texts = voices(simulation.history(pick, 25), pick)
    files = [site.write(name, damaged(text, pick) if pick.random() < 0.4 else text) for name, text in texts.items()]
    pick.shuffle(files)
    cut = pick.randint(1, len(files))
    plain, ahead = both_ways(files[:cut], files[cut - 1 :])
    assert plain == ahead and len(plain[1]["job_events"]) >= 50
    assert readings["used"] > 5


def test_the_fixtures_and_examples_of_every_format_give_the_same_events(both_ways, readings):
    fixtures = sorted(path for path in (ROOT / "tests" / "fixtures").rglob("*.*") if ".events." not in path.name)
    plain, ahead = both_ways([*fixtures, EXAMPLES / "slurm", EXAMPLES / "workqueue"])
    assert plain == ahead and all(plain[1].values())
    assert readings["used"] > len(fixtures) / 2


@pytest.mark.parametrize("scheduler", ["slurm-text", "gridengine", "htcondor"])
def test_the_jobs_of_real_logs_are_the_same_when_merged_apart(both_ways, readings, small_parts, scheduler):
    files = [path if path.exists() else path.with_name(f"{path.name}.gz") for path in SOURCES[scheduler]]
    plain, ahead = both_ways(files[:0:-1], files[:1])
    assert plain == ahead
    assert readings["adopted"] > 0 < readings["known"]


def test_jobs_that_depend_on_others_are_not_merged_apart(site, both_ways, readings):
    """The canceller's uid is known from a later job only, and two jobs share a display id. A notice is no obstacle."""
    times = "2025-03-01T09:00:00|2025-03-01T10:00:00|2025-03-01T11:00:00"
    file = site.write(
        "sacct",
        f"""JobID|JobIDRaw|User|UID|State|Submit|Start|End
9|9|bo|7002|CANCELLED by 7001|{times}
2|2|ana|7001|CANCELLED by 7001|{times}
1|1|bo|7002|CANCELLED by 7001|{times}
3_1|4|ana|7001|FAILED|{times}
3_1|5|ana|7001|COMPLETED|{times}
6|6|ana|7001|COMPLETED|2025-03-01T09:00:00|2025-03-01T10:00:00|2025-03-01T09:30:00
7|7|ana|7001|COMPLETED|{times}
8|8|ana|7001|COMPLETED|{times}
""",
    )
    plain, ahead = both_ways([file])
    assert plain == ahead and readings["adopted"] == 4
    cancellers = {row["job_id"]: row["ended_by"] for row in ahead[1]["stored_jobs"] if row["ended_by"]}
    assert cancellers == {"9": "7001", "2": "ana", "1": "ana"}


def test_a_cancelled_job_is_merged_again_only_if_the_state_knows_the_canceller(site, both_ways, readings):
    row = "{}|{}|{}|{}|2025-03-01T09:00:00|2025-03-01T10:00:00|2025-03-01T11:00:00\n".format
    header = "JobID|User|UID|State|Submit|Start|End\n"
    first = site.write("first", header + row(1, "ana", 7001, "COMPLETED"))
    later = site.write("later", header + row(2, "bo", 7002, "CANCELLED by 7001") + row(3, "bo", 7002, "CANCELLED by 9"))
    plain, ahead = both_ways([first], [later])
    assert plain == ahead and (readings["adopted"], readings["known"]) == (2, 1)
    assert {row["job_id"]: row["ended_by"] for row in ahead[1]["stored_jobs"]} == {"1": None, "2": "ana", "3": "9"}


def test_notices_keep_the_order_of_the_input_whichever_process_merges_a_job(site, both_ways, readings):
    """Each job ends before it starts. Job 5 is merged by the main process, as the state has it."""
    row = "{}|COMPLETED|2025-03-01T09:00:00|2025-03-01T10:00:00|2025-03-01T09:30:00\n".format
    header = "JobID|State|Submit|Start|End\n"
    first = site.write("first", header + "5|PENDING|2025-03-01T09:00:00|Unknown|Unknown\n")
    plain, ahead = both_ways([first], [site.write("later", header + row(9) + row(5) + row(1))])
    assert plain == ahead and (readings["adopted"], readings["known"]) == (3, 1)
    assert "3 records: 9, 5, 1" in str(ahead[1]["source_events"])


@pytest.mark.parametrize("has_key", [False, True])
def test_helpers_store_no_name_that_the_lake_hides(site, both_ways, readings, has_key):
    row = "{0}|{1}|secret-{1}|COMPLETED|2025-03-01T09:00:00|2025-03-01T10:00:00|2025-03-01T11:00:00\n"
    header = "JobID|User|JobName|State|Submit|Start|End\n"
    first = site.write("first", header + row.format(1, "ana"))
    later = site.write("later", header + "".join(row.format(n, user) for n, user in enumerate(["ana", "bo", "cy"], 2)))

    def prepare(new):
        new.write("key", "k" * 32).chmod(0o600)
        options = ("--config", new.configure('pseudonym_key_file = "key"' if has_key else "").config)
        new.ingest(first, options=("--tz", "UTC", *options))
        assert jobtide("forget", "ana", "--yes", *options).status == 0
        return options

    _, (_, tables) = both_ways([later], prepare=prepare)
    assert readings["adopted"] >= 2 and len(tables["stored_jobs"]) == 4
    assert "ana" not in str(tables) and ("'bo'" in str(tables)) != has_key


def test_a_result_that_was_parsed_against_another_listing_is_not_used(site, both_ways, readings, monkeypatch):
    attempts = simulation.history(random.Random(1), 25)
    first, second = (site.write(f"{at}", simulation.polls(attempts, at, at + 30, at + 60)) for at in (300, 400))
    monkeypatch.setattr("jobtide.core.processor.Processor.listed", lambda *_: {"1": 1})
    plain, ahead = both_ways([first], [second])
    assert plain == ahead
    assert (readings["offered"], readings["used"]) == (6, 4)


def test_a_compressed_file_counts_at_its_full_size(site, readings):
    polls = simulation.polls(simulation.history(random.Random(1), 300), *range(300, 600, 30))
    file = site.write("polls.gz", gzip.compress(polls.encode()))
    assert file.stat().st_size < reading_ahead.WORTH_IT < len(polls)
    site.ingest(file)
    assert readings["used"] == 10


@pytest.mark.parametrize(("step", "status"), [("begin", 0), ("_observations", 1)])
def test_nothing_is_lost_when_a_helper_dies(new_site, readings, monkeypatch, step, status):
    """Between snapshots, the main process carries on alone. Within one, it stops, and is run again."""
    whole, interrupted = new_site(), new_site()
    file = whole.write("poll", simulation.poll(simulation.history(random.Random(1), 6000), T0 + 500))
    monkeypatch.setattr(reading_ahead, "WORTH_IT", float("inf"))
    whole.ingest(file)
    with monkeypatch.context() as patch:
        method = getattr(ReadingAhead, step)
        patch.setattr(ReadingAhead, step, lambda self, *rest: self._helpers[0].kill() or method(self, *rest))
        patch.setattr(reading_ahead, "WORTH_IT", 0)
        said = interrupted.ingest(file, status=status).err
    if status:
        assert "run ingest again" in said
        interrupted.ingest(file)
    assert interrupted.ids() == whole.ids()
