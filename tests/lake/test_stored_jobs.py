"""The tables `jobs` and `gpu_allocations` as files."""

import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobtide import connect
from jobtide.lake import job_tables
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.writer import LakeWriter
from tests.changes.test_properties import chunks, process
from tests.support.kit import ROOT, jobtide
from tests.support.simulation import T0, Attempt, polls, sacct

DAY = 86400
GPUS = {"g1": [0, 1]}
JOBS = [
    Attempt(1, T0 - 2 * DAY, T0 - DAY, T0 - DAY + 3600, gpus=GPUS),  # ends in February
    Attempt(2, T0 - DAY, T0 - DAY, T0, gpus=GPUS, account="bio"),
    Attempt(3, T0, T0 + 5, T0 + 1805, gpus=GPUS),
    Attempt(4, T0),
]
TABLES = ("jobs", "gpu_allocations")


def by_month(site, table):
    query = f"SELECT month, job_id FROM '{site.lake}/{table}/*/*.parquet' ORDER BY ALL"
    return duckdb.sql(query).fetchall()


def tables(site):
    return [site.sql(f"FROM {view} ORDER BY ALL") for view in ("job_spans", "gpu_spans")]


def test_a_row_is_in_the_month_of_its_end_and_moves_there_when_it_ends(site):
    site.ingest(sacct(JOBS[:2]), polls(JOBS[2:], 30))
    assert by_month(site, "jobs") == [("2025-02", "1"), ("2025-03", "2"), ("open", "3"), ("open", "4")]
    assert by_month(site, "gpu_allocations") == sorted(by_month(site, "jobs")[:3] * 2)
    site.ingest(sacct(JOBS[:3]))
    assert by_month(site, "jobs") == [("2025-02", "1"), ("2025-03", "2"), ("2025-03", "3"), ("open", "4")]
    assert by_month(site, "gpu_allocations") == sorted(by_month(site, "jobs")[:3] * 2)


def test_other_programs_get_the_bill_from_the_files_alone(site):
    site.ingest(polls(JOBS[2:], 30))
    site.ingest(sacct(JOBS[:3]))
    folder, expected = site.lake / "gpu_allocations", {"physics": 3, "bio": 48}
    assert pd.read_parquet(folder).groupby("account")["gpu_hours"].sum().to_dict() == expected
    assert dict(pl.read_parquet(folder).group_by("account").agg(pl.sum("gpu_hours")).rows()) == expected
    for view in TABLES:
        columns = ", ".join(f'"{name}"' for name in site.sql(f"FROM {view}")[0])
        assert site.sql(f"SELECT {columns} FROM '{site.lake}/{view}/*/*.parquet' ORDER BY ALL") == site.sql(
            f"FROM {view} ORDER BY ALL"
        )


def test_a_flush_rewrites_only_the_parts_that_it_changes_and_leaves_few_files(site, monkeypatch):
    monkeypatch.setattr(job_tables, "PART", 20_000)
    jobs = [Attempt(n, T0, T0 + 1, T0 + 3601, gpus=GPUS if n % 3 else {}) for n in range(1, 601)]
    site.ingest(sacct(jobs))
    before = set(Lake(site.lake).names(["jobs"]))
    jobs[7].account = "bio"
    site.ingest(sacct(jobs[7:8]))
    assert len(before) > 10 and len(before - set(Lake(site.lake).names(["jobs"]))) <= 2
    for number in range(6):
        for job in (changed := random.Random(number).sample(jobs, 300)):
            job.account = f"round{number}"
        site.ingest(sacct(changed))
    assert len(Lake(site.lake).names(["jobs"])) <= 4 * len(before)
    assert dict(site.values("SELECT account, count(*) FROM jobs GROUP BY 1")) == Counter(job.account for job in jobs)
    hours = Counter(job.account for job in jobs for _ in range(job.gpu_count))
    assert dict(site.values("SELECT account, sum(gpu_hours) FROM gpu_allocations GROUP BY 1")) == hours


def test_a_reader_stays_with_its_commit(site):
    site.ingest(polls(JOBS[2:], 30))
    reader, query = (
        Reader(Lake(site.lake)),
        "SELECT state FROM jobs JOIN gpu_allocations USING (job_id) WHERE released_at IS NULL",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jobtide.ingest.delivery.run_upkeep", lambda *_: None)
        site.ingest(sacct(JOBS[:3]))
    assert reader.fetch(query) == [{"state": "RUNNING"}] * 2 and not site.sql(query)


def test_no_reader_of_the_folder_gets_a_wrong_answer_while_jobs_end(site):
    jobs = [Attempt(n, T0, T0 + 1, T0 + 40 * DAY * (n % 3) + 100, gpus=GPUS) for n in range(1, 13)]
    site.ingest(polls(jobs, 30))
    script = (
        "import sys; from jobtide.cli.app import execute; from jobtide.lake import merging\n"
        "merging.crowded_days = lambda *_: []\n"
        "for path in sys.argv[2:]: assert not execute(['ingest', path, '--tz', 'UTC', '--lake', sys.argv[1]])"
    )
    files, folder = [site.write(f"{job.job_id}.txt", sacct([job])) for job in jobs], site.lake / "jobs"
    connection = connect(site.lake)
    readers = {
        "connect": lambda: [job_id for (job_id,) in connection.sql("SELECT job_id FROM jobs").fetchall()],
        "connect to events": lambda: [
            job_id for (job_id,) in connection.sql("SELECT DISTINCT job_id FROM job_events").fetchall()
        ],
        "jobtide": lambda: [job_id for (job_id,) in site.values("SELECT job_id FROM jobs")],
        "duckdb": lambda: [
            job_id for (job_id,) in duckdb.connect().sql(f"SELECT job_id FROM '{folder}/*/*.parquet'").fetchall()
        ],
        "pandas": lambda: list(pd.read_parquet(folder, columns=["job_id"]).job_id),
        "polars": lambda: list(pl.read_parquet(folder, columns=["job_id"])["job_id"]),
    }
    answers, errors = Counter(), (duckdb.Error, OSError, pa.ArrowInvalid, pl.exceptions.PolarsError)
    with subprocess.Popen([sys.executable, "-c", script, site.lake, *files], stderr=subprocess.DEVNULL) as writer:
        while writer.poll() is None:
            for name, read in readers.items():
                with suppress(*(() if name.startswith(("jobtide", "connect")) else errors)):
                    assert sorted(map(int, read())) == [job.job_id for job in jobs], name
                    answers[name] += 1
    assert writer.returncode == 0 and answers.keys() == readers.keys()


@pytest.mark.parametrize(
    "step", [("_write", "after", 1), ("sync", "after", 14), ("_remove", "after", 1), ("_write", "before", 2)]
)
def test_after_a_kill_in_mid_commit_jobtide_reads_one_commit_and_other_programs_none_that_is_wrong(new_site, step):
    site, calm = new_site(), new_site()
    for each in (site, calm):
        each.ingest(polls(JOBS[2:], 30))
    before, ending = tables(calm), site.write("sacct.txt", sacct(JOBS[:3]))
    calm.ingest(ending)
    chaos = json.dumps([["die_at", f"jobtide.lake.commits:{step[0]}", *step[1:]]])
    command = [sys.executable, "-m", "tests.chaos.victim", "ingest", ending, "--tz", "UTC", "--lake", site.lake]
    assert subprocess.run(command, env={"CHAOS": chaos}, cwd=ROOT).returncode == -9
    assert tables(site) in (before, tables(calm))
    with suppress(duckdb.Error):
        assert [job_id for _, job_id in by_month(site, "jobs")] in (["3", "4"], ["1", "2", "3", "4"])
    site.ingest(ending)
    assert tables(site) == tables(calm) and by_month(site, "jobs") == by_month(calm, "jobs")
    assert jobtide("verify", "--lake", site.lake).status == 0


@pytest.mark.parametrize("damage", ["removed", "cut"])
@pytest.mark.parametrize("pattern", ["jobs/month=2025-03/*", "gpu_allocations/*/*", "job_sources/*/*", "jobs/*/*"])
def test_a_lost_file_is_warned_of_and_rebuilt_without_the_archive(site, pattern, damage):
    site.ingest(polls(JOBS[2:], 30), sacct(JOBS[:2]))
    before = tables(site)
    for path in list(site.lake.glob(pattern)):
        path.unlink() if damage == "removed" else path.write_bytes(path.read_bytes()[:100])
    assert "results may be incomplete" in jobtide("sql", "SELECT 1", "--lake", site.lake).err
    assert jobtide("verify", "--repair", "--lake", site.lake).status == 0
    assert tables(site) == before
    site.ingest(sacct(JOBS[:3]))
    assert site.values("SELECT count(*), sum(gpu_hours) FROM gpu_allocations") == [(6, 51)]


def test_a_repair_says_what_to_do_if_jobs_and_its_events_are_both_gone(site):
    site.ingest(sacct(JOBS[:2]))
    for path in [*site.lake.glob("jobs/*/*"), *site.lake.glob("gres_events/*/*"), *site.lake.glob("raw/**/*.zst")]:
        path.unlink()
    assert "give them up with --forget" in jobtide("verify", "--repair", "--lake", site.lake).err
    jobtide("verify", "--forget", "--lake", site.lake)
    assert site.values("SELECT count(*) FROM jobs") == [(2,)]


def test_giving_up_lost_files_does_not_shorten_the_bill(site):
    site.ingest(sacct(JOBS[:2]))
    shutil.rmtree(site.lake / "gpu_allocations")
    assert jobtide("verify", "--forget", "--lake", site.lake).status == 0
    assert site.values("SELECT count(*), sum(gpu_hours) FROM gpu_allocations") == [(4, 50)]


@pytest.mark.parametrize("lost", [("gpu_allocations",), ("gpu_allocations", "job_sources")], ids=str)
def test_a_table_that_is_lost_along_with_the_manifest_is_noticed(site, lost):
    site.ingest(sacct(JOBS[:2]))
    for folder in (*lost, "manifest"):
        shutil.rmtree(site.lake / folder)
    if "job_sources" in lost:  # as in a partial copy, which nothing writes to
        assert site.values("SELECT sum(gpu_hours) FROM gpu_allocations") == [(50,)]
    site.ingest(sacct(JOBS[2:3]))
    assert pd.read_parquet(site.lake / "gpu_allocations").gpu_hours.sum() == 51
    assert jobtide("verify", "--lake", site.lake).status == 0


def test_a_part_holds_a_bounded_number_of_gpus(site, monkeypatch):
    monkeypatch.setattr(job_tables, "PART", 500 * job_tables.GPU)
    wide = {f"g{n:02}": list(range(8)) for n in range(25)}
    site.ingest(sacct([Attempt(n, T0, T0, T0 + 3600, gpus=wide) for n in range(1, 11)]))
    sizes = [pq.read_metadata(path).num_rows for path in site.lake.glob("gpu_allocations/*/*")]
    assert sum(sizes) == 2000 and max(sizes) <= 500


@pytest.mark.parametrize("lost", ["jobs", "gpu_allocations"])
def test_a_table_that_is_rebuilt_during_an_erasure_lacks_the_name(site, lost):
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 3600, gpus=GPUS, user="zelda")]))
    for path in site.lake.glob(f"{lost}/*/*"):
        path.write_bytes(path.read_bytes()[:-1] + b"x")
    assert jobtide("forget", "zelda", "--yes", "--lake", site.lake).status == 0
    for table, count in zip(TABLES, (1, 2), strict=True):
        names = pd.read_parquet(site.lake / table).user_name
        assert len(names) == count and "zelda" not in set(names)


def test_a_copy_of_the_events_alone_gives_the_same_tables_read_and_written(new_site):
    site, copy = new_site(), new_site()
    site.ingest(polls(JOBS[2:], 30), sacct(JOBS[:2]))
    for folder in site.lake.glob("*_events"):
        shutil.copytree(folder, copy.lake / folder.name)
    assert tables(copy) == tables(site)
    for each in (site, copy):
        each.ingest(sacct(JOBS[:3]))
    assert tables(copy) == tables(site) and by_month(copy, "jobs") == by_month(site, "jobs")


def test_a_stale_row_does_not_bring_back_a_job_that_retention_has_removed(site):
    """A worker that was frozen sends what it had, while a late record of the ending starts again at version 1."""
    running, *_, ended = process(chunks("polls", polls([Attempt(1, T0, T0 + 10, T0 + 100)], 50, 150))).rows
    assert (running["state"], ended["state"]) == ("RUNNING", "COMPLETED")
    Lake(site.lake).create()
    with LakeWriter(Lake(site.lake)) as writer:
        writer.add_rows([ended])
        writer.expire(T0 + 1000, 0, lambda run_keys: None)
        for row, expected in ((running, []), (ended | {"version": 1}, [("COMPLETED",)])):
            writer.add_rows([row])
            writer.commit()
            assert site.values("SELECT state FROM jobs") == expected
