"""Real recordings give the same tables in any order, however much other work lies between their sources."""

import gzip
import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobtide.changes import job_store
from jobtide.lake import job_files
from jobtide_connectors.capture import Capture
from tests.support.kit import RECORDINGS
from tests.support.merging import READ_AT, SOURCES, Merge, captures_of
from tests.support.simulation import T0, Attempt, polls, sacct

OTHERS = 9_000_000  # the first id of the other work
BILLED = ("user_name", "account", "state", "ended_at", "cpus", "gpus")


def other_work(first, count):
    return sacct([Attempt(OTHERS + first + number, T0, T0 + 1, T0 + 2) for number in range(count)])


def own(merge):
    return {key: row for key, row in merge.tables().items() if len(key[0]) < len(str(OTHERS))}


def in_turn(sources):
    return Merge().feed(capture for path in sources for capture in captures_of(path))


@pytest.mark.parametrize("recording", SOURCES)
@given(random=st.randoms(use_true_random=True))
@settings(max_examples=20)
def test_any_sources_in_any_order_with_a_cache_of_one_give_the_same_tables(recording, random):
    chosen = set(random.sample(SOURCES[recording], random.randint(2, len(SOURCES[recording]))))
    sources = [path for path in SOURCES[recording] if path in chosen]
    expected, mixed = own(in_turn(sources)), Merge()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job_store, "CACHE", 1)
        for number, path in enumerate(random.sample(sources, len(sources))):
            work = other_work(100 * number, random.randint(2, 40)).encode()
            mixed.feed(
                [*captures_of(path), Capture(kind="snapshot", source="other", tz="UTC", read_at=READ_AT, data=work)]
            )
            if random.random() < 0.3:
                mixed.restart()
    assert own(mixed) == expected != {}
    assert len({event["event_id"] for event in mixed.events}) == len(mixed.events)


@pytest.mark.parametrize("recording", SOURCES)
@given(random=st.randoms(use_true_random=True))
@settings(max_examples=5)
def test_a_state_that_is_recalled_from_the_table_bills_the_same(recording, random):
    def bill(merge):
        return {key: [len(row["gpu_allocations"]), *map(row.get, BILLED)] for key, row in own(merge).items()}

    sources, forgetful = random.sample(SOURCES[recording], len(SOURCES[recording])), Merge()
    for path in sources:
        before = forgetful.feed(captures_of(path)).tables()
        forgetful.lose_state()
        assert forgetful.tables() == before
    assert bill(forgetful) == bill(in_turn(sources))


@pytest.mark.parametrize("loses", [(), ("state",), ("state", "raw")], ids=str)
def test_htcondors_history_meets_its_log_after_other_jobs_have_filled_the_cache(site, monkeypatch, loses):
    def ingest(name):
        text = gzip.decompress((RECORDINGS / "htcondor" / f"{name}.gz").read_bytes())
        os.utime(path := site.write(name, text), (READ_AT, READ_AT))
        site.ingest(path)

    monkeypatch.setattr(job_store, "CACHE", 50)
    ingest("EventLog")
    site.ingest(other_work(0, 100))
    for folder in loses:
        shutil.rmtree(site.lake / folder)
    ingest("history.json")
    truth = json.loads((RECORDINGS / "htcondor" / "truth.json").read_text())["jobs"]
    expected = in_turn([RECORDINGS / "htcondor" / name for name in ("EventLog", "history.json")]).rows.values()
    [(held,)] = site.values("SELECT round(sum(gpu_hours) * 3600) FROM gpu_allocations")
    assert held == sum(row["gpus"] * (row["run_seconds"] or 0) for row in expected)
    # The log and the history differ by a second on one run.
    assert abs(held - sum(row["gpus"] * (row["end"] - row["start"]) for row in truth if row["start"])) <= 1
    assert site.values(f"SELECT count(*) FROM jobs WHERE job_id::DOUBLE < {OTHERS}") == [(len(truth),)]


@pytest.mark.parametrize("recording", SOURCES)
def test_attempts_that_are_rebuilt_from_events_meet_their_other_sources(site, recording):
    def ingest(path):
        packed = path if path.exists() else path.with_name(f"{path.name}.gz")
        os.utime(copy := site.write(packed.name, packed.read_bytes()), (READ_AT, READ_AT))
        site.ingest(copy, options=("--tz", captures_of(path)[0].tz))

    first, *others = SOURCES[recording]
    ingest(first)
    for folder in ("state", "raw", "manifest", "jobs", "gpu_allocations", "job_sources"):
        shutil.rmtree(site.lake / folder)
    for path in others:
        ingest(path)
    expected = [(row["job_id"], row["attempt"], row["state"]) for row in in_turn(SOURCES[recording]).rows.values()]
    assert sorted(site.values("SELECT job_id, attempt, state FROM jobs")) == sorted(expected)


def test_a_job_with_hundreds_of_attempts_forgets_none(site):
    runs = [Attempt(1, T0 + 100 * n, T0 + 100 * n + 1, T0 + 100 * n + 61, "REQUEUED", restarts=n) for n in range(260)]
    site.ingest(sacct(runs))
    runs[3].account = "bio"
    site.ingest(sacct(runs[:5]))
    assert site.values("SELECT attempt, account FROM jobs ORDER BY 1") == [
        (n, run.account) for n, run in enumerate(runs)
    ]
    site.ingest(polls([Attempt(1, runs[3].submit, restarts=3)], 90_000))  # a stale record, far from its own time
    assert site.values("SELECT count(*), count(ended_at) FROM jobs") == [(len(runs), len(runs))]
    assert site.types().count("job.seen") == len(runs)


def test_rows_that_are_recalled_after_a_new_state_has_passed_their_version_are_not_lost(tmp_path):
    job, files = Attempt(1, T0, T0 + 100, T0 + 3700, gpus={"g": [0, 1]}), (tmp_path / "sacct", tmp_path / "polls")
    for path, text in zip(files, (sacct([job]), polls([job], 50, 200)), strict=True):
        path.write_text(text)
    lake, new = (Merge().feed(captures_of(path)) for path in files)
    assert [row["version"] for each in (lake, new) for row in each.rows.values()] == [1, 2]
    new.processor.recall(job_files.rows_of(job_files.tabulated(list(lake.rows.values()))))
    assert [(row["state"], row["run_seconds"]) for row in new.rows.values()] == [("COMPLETED", 3600)]
