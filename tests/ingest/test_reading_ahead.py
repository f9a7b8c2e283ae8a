"""`ingest` stores the same events whether or not a second process parses ahead of it."""

import gzip
import os
import random
from collections import Counter

import pytest

from jobtide.ingest import reading_ahead
from jobtide.ingest.reading_ahead import ReadingAhead
from tests.changes.test_properties import voices
from tests.support import simulation
from tests.support.kit import EXAMPLES, ROOT
from tests.support.simulation import T0

EVENTS = "FROM {} ORDER BY event_id"
TABLES = ("job_events", "gres_events", "node_events", "worker_events", "source_events")


@pytest.fixture
def readings(monkeypatch):
    """Counts the snapshots that were offered to the second process, and those whose result was used."""
    counts = Counter()

    def counted(name, method):
        return lambda *arguments: counts.update([name]) or method(*arguments)

    monkeypatch.setattr(ReadingAhead, "read", counted("offered", ReadingAhead.read))
    monkeypatch.setattr(ReadingAhead, "_observations", counted("used", ReadingAhead._observations))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    return counts


@pytest.fixture
def both_ways(new_site, monkeypatch, readings):
    """Runs one `ingest` for each list of files. Returns the rows of the plain path, and those with reading ahead."""

    def rows(runs, threshold):
        monkeypatch.setattr(reading_ahead, "WORTH_IT", threshold)
        site = new_site()
        readings.clear()
        statuses = [site.ingest(*files, status=None).status for files in runs]
        return statuses, {table: site.sql(EVENTS.format(table)) for table in TABLES}

    return lambda *runs: (rows(runs, float("inf")), rows(runs, 0))


def damaged(text, pick):
    start = pick.randrange(len(text))
    return text[:start] + pick.choice(["", "\0", "\nerror: timed out\n"]) + text[start + pick.choice([1, 50, 3000]) :]


@pytest.mark.parametrize("seed", range(6))
def test_any_history_in_any_mix_of_formats_gives_the_same_events(site, both_ways, readings, seed):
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


def test_a_result_that_was_parsed_against_another_listing_is_not_used(site, both_ways, readings, monkeypatch):
    attempts = simulation.history(random.Random(1), 25)
    first, second = (site.write(f"{at}", simulation.polls(attempts, at, at + 30, at + 60)) for at in (300, 400))
    begin = ReadingAhead.begin
    monkeypatch.setattr(ReadingAhead, "begin", lambda self, known, listed: begin(self, known, lambda *_: {"1": 1}))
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
def test_nothing_is_lost_when_the_second_process_dies(new_site, readings, monkeypatch, step, status):
    """Between snapshots, the first process carries on alone. Within one, it stops, and is run again."""
    whole, interrupted = new_site(), new_site()
    file = whole.write("poll", simulation.poll(simulation.history(random.Random(1), 6000), T0 + 500))
    monkeypatch.setattr(reading_ahead, "WORTH_IT", float("inf"))
    whole.ingest(file)
    with monkeypatch.context() as patch:
        method = getattr(ReadingAhead, step)
        patch.setattr(ReadingAhead, step, lambda self, *rest: self._process.kill() or method(self, *rest))
        patch.setattr(reading_ahead, "WORTH_IT", 0)
        said = interrupted.ingest(file, status=status).err
    if status:
        assert "run ingest again" in said
        interrupted.ingest(file)
    assert interrupted.ids() == whole.ids()
