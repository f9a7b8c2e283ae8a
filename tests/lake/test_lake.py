"""The lake as its readers and keepers meet it."""

import json
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import suppress

import duckdb
import msgspec
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zstandard

from jobtide.changes.context import Context
from jobtide.lake import commits, merging
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide.model.schemas import FAMILIES
from jobtide.service import upkeep
from tests.support.kit import EXAMPLES, ROOT, jobtide
from tests.support.simulation import T0, Attempt, polls, utc

JOBS = [Attempt(1, T0, T0 + 10, T0 + 100, name="=SUM(A1)\x1b[31m", gpus={"g": [0]}), Attempt(2, T0 + 60, user="bo")]


def everything(site):
    return [site.sql(f"FROM {family}_events ORDER BY event_id") for family in FAMILIES]


def two_files(site):
    site.ingest(polls(JOBS, 20))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merging, "merge", lambda *_: None)
        site.ingest(polls(JOBS, 110))
    assert len(Lake(site.lake).files("job")) == 2
    return everything(site)


def test_views_work_on_an_empty_lake(site):
    for view in ("events", "jobs", "gpu_allocations", "managers", *(f"{family}_events" for family in FAMILIES)):
        assert site.values(f"SELECT count(*) FROM {view}") == [(0,)]


def test_views_can_be_listed(site):
    assert {("jobs",), ("job_events",), ("profiles",)} <= set(site.values("SHOW TABLES"))


def test_filters_and_outputs(site):
    site.ingest(polls(JOBS, 20, 110))
    assert (
        site.types("--type", "gres")
        == site.types("--type", "gres.*", "--job", "1")
        == ["gres.allocated", "gres.released"]
    )
    assert site.types("--user", "bo") == site.types("--job", "2") == ["job.seen"]
    assert site.types("--since", utc(T0 + 100)) == ["job.state_changed", "gres.released"]
    assert site.types("--since", "2025-03-02") == site.types("--since", "2h") == []

    def printed(output):
        return jobtide(
            "sql", "SELECT name, ended_at FROM jobs WHERE job_id = '1'", "--lake", site.lake, "--output", output
        ).out

    assert json.loads(printed("jsonl")) == {"name": "=SUM(A1)\x1b[31m", "ended_at": "2025-03-01T09:01:40Z"}
    assert printed("csv").splitlines()[1].startswith("'=SUM(A1)")
    assert "\x1b" not in printed("table") and "\\x1b[31m" in printed("table")


def test_tables_hold_only_parquet_and_the_archive_is_private(site):
    site.ingest(EXAMPLES / "slurm")
    assert {path.suffix for path in site.lake.glob("*_events/**/*") if path.is_file()} == {".parquet"}
    assert sorted(pd.read_parquet(site.lake / "gres_events").event_id) == sorted(
        e["event_id"] for e in site.events("--type", "gres")
    )
    assert all(
        path.stat().st_mode & 0o077 == 0
        for path in [site.lake / "raw", site.lake / "state", *site.lake.glob("raw/*/*")]
    )


def test_a_lake_under_an_odd_name_and_without_its_state(new_site):
    site, copy = new_site(), new_site()
    site.ingest(polls(JOBS, 20, 110))
    copy.lake = shutil.copytree(site.lake, copy.folder / "it's [1] day=3", ignore=shutil.ignore_patterns("state"))
    assert " 0 events" in copy.ingest(polls(JOBS, 20, 110)).err
    assert everything(copy) == everything(site)


def test_files_of_an_older_schema_are_read_and_merged(site):
    before = two_files(site)
    oldest = Lake(site.lake).files("job")[0]
    pq.write_table(pq.ParquetFile(oldest).read().drop_columns(["het_job_id"]), oldest)
    assert everything(site) == before
    upkeep.run_upkeep(Lake(site.lake), None, None)
    assert len(Lake(site.lake).files("job")) == 1 and everything(site) == before


@pytest.mark.parametrize(
    "step", [("parquet:concatenate", "after", 1), ("commits:_finish", "before", 1), ("commits:_remove", "after", 1)]
)
def test_a_crash_in_mid_merge(site, step):
    before = two_files(site)
    chaos = json.dumps([["die_at", f"jobtide.lake.{step[0]}", *step[1:]]])
    command = [sys.executable, "-m", "tests.chaos.victim", "run", "--until-idle", "--config", site.configure("").config]
    assert subprocess.run(command, env={"CHAOS": chaos}, cwd=ROOT).returncode == -9
    assert everything(site) == before
    site.run_until_idle()
    assert len(Lake(site.lake).files("job")) == 1 and everything(site) == before


def test_a_file_that_lands_in_mid_merge_is_kept(site, monkeypatch):
    two_files(site)
    concatenate = merging.parquet.concatenate
    with LakeWriter(Lake(site.lake)) as writer:

        def land_and_concatenate(*arguments):
            context = Context("c", "s", None, T0, T0)
            times = {"submitted_at": None, "started_at": None, "reported_at": 0}
            context.emit("job.seen", ("late",), "e", T0, "", {"run_key": "c/9/1", "job_id": "9"}, times)
            writer.add_events(context.events)
            writer.commit()
            concatenate(*arguments)

        monkeypatch.setattr(
            merging.parquet,
            "concatenate",
            lambda *given: (land_and_concatenate if given[1] == "job" else concatenate)(*given),
        )
        upkeep.run_upkeep(writer.lake, None, None)
    assert site.values("SELECT DISTINCT job_id FROM job_events ORDER BY 1") == [("1",), ("2",), ("9",)]


def test_the_files_of_today_are_merged_once_they_are_many(site):
    with LakeWriter(Lake(site.lake)) as writer:
        for number in range(1, merging.CROWD + 2):
            context = Context("c", "s", None, time.time(), T0)
            context.emit("source.gap", (number,), "e", T0, "", {"reason": ""})
            writer.add_events(context.events)
            writer.commit()
            upkeep.run_upkeep(writer.lake, None, None)
            assert len(writer.lake.files("source")) == (number if number <= merging.CROWD else 1)
    assert len(site.ids()) == merging.CROWD + 1


def test_readers_get_no_wrong_answer_during_writes_and_merges(site, monkeypatch):
    monkeypatch.undo()  # commits pause for other programs
    assert commits.SETTLE
    lake, table, landed, done = Lake(site.lake), site.lake / "source_events", [0], threading.Event()

    def by_pandas():
        return list(pd.read_parquet(table).line)

    def write(writer):
        context = Context("c", "s", None, T0, T0)
        context.emit("source.gap", (landed[0],), "e", T0, "", {"reason": "", "line": landed[0]})
        writer.add_events(context.events)
        writer.commit()
        landed[0] += 1
        if landed[0] % 3 == 0 and landed[0] % 60 < 20:  # in bursts, or no slow reader would ever finish
            upkeep.run_upkeep(lake, None, None)

    def keep_writing(writer):
        while not done.wait(0.02) and landed[0] < 1500:
            write(writer)

    readers = {
        "jobtide": lambda: [line for (line,) in site.values("SELECT line FROM source_events")],
        "duckdb": lambda: [line for (line,) in duckdb.sql(f"SELECT line FROM '{table}/*/*.parquet'").fetchall()],
        "pandas": by_pandas,
    }
    with LakeWriter(lake) as writer:
        write(writer)
        (thread := threading.Thread(target=keep_writing, args=[writer])).start()
        try:
            for name, read in readers.items():
                answers = 0
                while answers < 25:
                    # Other tools may fail on a file that was merged away; they must never be wrong.
                    with suppress(*(() if name == "jobtide" else (duckdb.Error, OSError, ValueError))):
                        least, lines = landed[0], read()
                        assert sorted(lines) == list(range(len(lines))) and len(lines) >= least
                        answers += 1
        finally:
            done.set()
            thread.join()
    assert landed[0] > 10


def test_replay_rebuilds_a_lake_or_a_span_of_it(new_site):
    site, whole, span = new_site(), new_site(), new_site()
    for path in sorted(EXAMPLES.glob("[sw]*/*")):
        site.ingest(path)
    assert jobtide("replay", whole.lake, "--lake", site.lake).status == 0
    assert everything(whole) == everything(site)
    bounds = "--since", "2026-12-25T11:28:00Z", "--until", "2026-12-25T11:29:00Z"
    assert jobtide("replay", span.lake, "--lake", site.lake, *bounds).status == 0
    assert span.ids() == sorted(event["event_id"] for event in site.events(*bounds)) != []
    assert jobtide("replay", whole.lake, "--lake", site.lake).status == 2


def test_what_was_rejected_can_be_given_again_after_a_replay(new_site):
    site, replayed, text = new_site(), new_site(), polls(JOBS, 20).replace("UTC", "IST")
    site.ingest(text, options=(), status=1)
    assert jobtide("replay", replayed.lake, "--lake", site.lake).status == 0
    replayed.ingest(text, options=("--tz", "Asia/Kolkata"))
    assert replayed.values("SELECT job_id FROM jobs") == [("1",)]


def test_a_folder_that_is_no_lake_and_a_lake_that_nothing_writes_are_named(site):
    site.ingest(polls(JOBS, 20))
    assert "is not a lake" in jobtide("report", "gpu-hours", "--lake", site.lake / "job_events").err
    assert "is not a lake" not in jobtide("report", "gpu-hours", "--lake", site.lake).err
    site.configure('[[source]]\nname = "a"\ntail = "*.log"')
    assert "no jobtide is running" in jobtide("status", "--config", site.config).err
    with LakeWriter(Lake(site.lake)):
        assert "no jobtide is running" not in jobtide("status", "--config", site.config).err


def test_retention_removes_old_days_and_they_do_not_come_back(site):
    site.ingest(polls(JOBS, 20))
    [archived] = site.lake.glob("raw/day=*")
    archived.rename(archived.with_name("day=2025-03-01"))
    site.configure("").run_until_idle()
    assert site.types() and list(site.lake.glob("raw/day=*"))
    site.configure('keep_raw = "30d"').run_until_idle()
    assert site.types() and not list(site.lake.glob("raw/day=*"))
    site.configure('keep_events = "30d"').run_until_idle()
    site.ingest(polls(JOBS, 20))
    assert not site.types()


@pytest.mark.parametrize("part", ["lake", "state", "ledger"])
def test_a_format_that_is_too_new_is_refused_by_name(site, part):
    site.ingest(polls(JOBS, 20))
    with sqlite3.connect(site.lake / "state" / "ledger.sqlite") as ledger:
        if part == "lake":
            site.write("lake/lake.json", '{"format": 99}')
            assert "format version 99" in jobtide("sql", "FROM jobs", "--lake", site.lake).err
        elif part == "state":
            state = zstandard.compress(msgspec.msgpack.encode({"version": 99, "clusters": "quite different"}))
            ledger.execute("UPDATE saved SET value = ? WHERE name = 'processor'", [state])
        else:
            ledger.execute("PRAGMA user_version = 99")
    assert "format version 99" in site.ingest(polls(JOBS, 50), status=1).err
