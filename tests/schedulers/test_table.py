"""The formats `table` and `swf`."""

import json
import os
import re

import duckdb
import pytest

from tests.support import lsf
from tests.support.erasure import forget, traces
from tests.support.kit import ROOT, jobtide

T = 1772438400  # 2026-03-02 08:00 UTC
HOURS = "SELECT (SELECT sum(cpu_hours) FROM cpu_allocations), (SELECT coalesce(sum(gpu_hours), 0) FROM gpu_allocations)"
RUNS = f"SELECT job_id, attempt, state, epoch(started_at) - {T}, epoch(ended_at) - {T}, cpus FROM jobs ORDER BY ALL"
CLEAN = """job_id,state,user_name,name,submitted_at,started_at,ended_at,cpus,gpus
1,COMPLETED,ana,"a, b",2026-03-02T08:00:00Z,2026-03-02T08:01:00Z,2026-03-02T10:01:00Z,1024,2
2,CANCELLED,bo,x,2026-03-02T08:00:00Z,,2026-03-02T08:30:00Z,4,0
"""
EXPECTED = [("1", 0, "COMPLETED", 60, 7260, 1024), ("2", 0, "CANCELLED", None, 1800, 4)]
SAVED = {
    "clean": CLEAN,
    "title and empty rows": "Jobs of March,,,\n,,,\n" + CLEAN.replace("\n", "\n,,,,,,,,\n\n"),
    "Windows": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n").replace("job_id,state", '"Job ID","State"'),
    "German": CLEAN.replace(",", ";").replace("2026-03-02T", "02.03.2026 ").replace(":00Z", ""),
    "grouped": CLEAN.replace(",", ";").replace("1024", "1.024"),
    "tabs": CLEAN.replace(",", "\t").replace("CANCELLED", " Canceled ").replace("T0", " 0").replace("Z", "+00"),
    "reals": CLEAN.replace("\n1,", "\n1.0,").replace("1024,2", '"1,024",2.0').replace("Z,,", "Z,NaN,"),
    "joined, with a total": CLEAN + CLEAN + "Total,,,,,,,1028,2\n",
    "unix": "job_id,state,submitted_at,wait_seconds,run_seconds,ended_at,cpus,gpus\n"
    f"1,completed,{T}000,60,2:00:00,,1024,2\n"
    f"2,CANCELLED by 0,{T},-1,0,{T + 1800},4,0",
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_spreadsheets_and_databases_save_it(site, name):
    site.ingest(SAVED[name])
    assert site.values(RUNS) == EXPECTED
    assert site.values(HOURS) == [(2048, 4)]


@pytest.mark.parametrize(
    ("cell", "damaged", "cause"),
    [
        ("2026-03-02T08:01:00Z", "3/2/2026 8:01", "started_at: the time"),
        ("2026-03-02T08:01:00Z", "46083.334", "not an offset or a count of days"),
        ("\n1,", "\n1.2E+11,", "rounded"),
        ('"a, b"', '"a, b', "does not fit"),
        ("ana", "an\ufffd", "save the file as CSV UTF-8"),
        ("1024", "many", "cpus: expected a number"),
    ],
)
def test_a_bad_row_is_rejected_alone_with_its_cause(site, cell, damaged, cause):
    assert cause in site.ingest(CLEAN.replace(cell, damaged), status=1).err
    assert site.values(RUNS) == EXPECTED[1:]


def test_a_name_cannot_forge_a_row_or_a_header_wherever_the_file_is_cut(site, monkeypatch):
    forged = f"x\n9,COMPLETED,eve,x,{T},{T},{T + 9},9,9\njob_id,started_at\n"
    monkeypatch.setattr("jobtide.ingest.scan.MIB", 7)
    site.ingest(CLEAN.replace("a, b", forged))
    assert site.values(RUNS) == EXPECTED


@pytest.mark.parametrize("order", [1, -1])
def test_reruns_and_later_exports_of_the_same_jobs(site, order):
    head = "job_id,submitted_at,state,started_at,ended_at,cpus\n"
    earlier = f"{head}1,{T},RUNNING,{T + 1},{T + 999},1\n2,{T},PENDING,,,2\n"
    later = f"{head}1,{T},Killed,{T + 7},{T + 9},1\n1,{T},REQUEUED,{T + 1},{T + 5},1\n2,{T},,{T + 3},{T + 4},2\n"
    for text in (earlier, later)[::order]:
        site.ingest(text)
    assert site.values(RUNS) == [
        ("1", 0, "REQUEUED", 1, 5, 1),
        ("1", 1, "UNKNOWN", 7, 9, 1),
        ("2", 0, "UNKNOWN", 3, 4, 2),
    ]


def test_tasks_under_one_id_are_all_billed_and_a_later_export_corrects_a_row(site):
    def row(job, start, end):
        return f"{job},{T},COMPLETED,{T + start},{T + end},1\n"

    head = "job_id,submitted_at,state,started_at,ended_at,cpus\n"
    first = site.write("first.csv", head + row(1, 0, 3600) + row(1, 1800, 3600) + row(2, 0, 7200) + row(3, 0, 7200))
    os.utime(first, (T + 9000, T + 9000))
    site.ingest(first)
    site.ingest(head + row(2, 3600, 7200) + row(3, 0, 3600))
    assert site.values(HOURS) == [(1.5 + 1 + 1, 0)]


def test_a_running_job_counts_up_to_its_run_time_or_the_newest_time_in_the_table(site):
    rows = [f"1,RUNNING,{T},,,1", f"2,RUNNING,{T},,1800,10", f"3,COMPLETED,{T},{T + 7200},,100"]
    site.ingest("\n".join(["job_id,state,started_at,ended_at,run_seconds,cpus", *rows, ""]))
    assert site.values(HOURS) == [(2 + 5 + 200, 0)]


@pytest.mark.parametrize("way", ["csv", "parquet", "files"])
def test_a_lakes_jobs_go_round_the_trip(new_site, way):
    first, second = new_site(), new_site()
    for cluster, inputs in {"a": ["sacct"], "b": ["pbs-accounting"]}.items():
        found = [
            path for name in inputs for path in (ROOT / "tests/fixtures" / name).iterdir() if "events" not in path.name
        ]
        first.ingest(found[0], options=("--tz", "UTC", "--cluster", cluster), status=None)
    rerun = lsf.finish(7, 0, 900, 32, 9, 10, run=600) + lsf.finish(7, 1000, 4600, gpus="rusage[ngpus_physical=2]")
    first.ingest(rerun.replace("say", "=say"), options=("--cluster", "c"))
    exported = first.write("jobs.csv", jobtide("sql", "FROM jobs", "--lake", first.lake, "--output", "csv").out)
    if way == "parquet":
        duckdb.sql(f"COPY (FROM '{exported}') TO '{(exported := first.folder / 'jobs.bin')}' (FORMAT parquet)")
    second.ingest(first.lake / "jobs" if way == "files" else exported)
    same = "SELECT * EXCLUDE (scheduler, run_key, provisional, inferred) FROM jobs ORDER BY cluster, job_id, started_at"
    assert second.sql(same) == first.sql(same)
    assert second.values(HOURS)[0] == pytest.approx(first.values(HOURS)[0])
    if way == "files":
        held = "SELECT cluster, job_id, node, gpu_index, gres_type, gpu_hours FROM gpu_allocations ORDER BY ALL"
        assert second.sql(held) == first.sql(held)


def test_an_id_of_htcondor_is_not_taken_for_a_real_number(site):
    rest = f",ana,4,{T},{T + 60}\n"
    site.ingest("scheduler,job_id,user_name,cpus,started_at,ended_at\n" + f"htcondor,21.0{rest},22.0{rest},1e+05{rest}")
    assert site.values("SELECT job_id FROM jobs ORDER BY 1") == [("100000",), ("21.0",), ("22",)]


@pytest.mark.parametrize("options", [(), ("--format", "table")])
def test_utf_16_is_refused_by_name(site, options):
    (path := site.folder / "jobs.csv").write_text(CLEAN, "utf-16")
    assert "save it as UTF-8" in site.ingest(path, options=options, status=1).err


def test_gpus_that_were_released_early_stay_so(site):
    share = "{{name: 'gpu', quantity: 1, node: '{}', indices: [0], released_at: to_timestamp({}), inferred: false}}"
    gres = f"[{share.format('a', T + 3600)}, {share.format('b', T + 7200)}]"
    row = f"1 job_id, 'COMPLETED' state, {T} submitted_at, {T} started_at, {T + 7200} ended_at, {gres} gres"
    duckdb.sql(f"COPY (SELECT {row}) TO '{site.folder / 'jobs.parquet'}'")
    site.ingest(site.folder / "jobs.parquet")
    assert site.values("SELECT node, gpu_hours FROM gpu_allocations ORDER BY ALL") == [("a", 1), ("b", 2)]


@pytest.mark.parametrize("name", ["old.csv", "old.parquet"])
def test_another_table_gets_a_query_that_works(site, monkeypatch, name):
    monkeypatch.chdir(site.folder)
    header = "id,status,login,project,submit,start,finish,cores,cards"
    site.write("old.csv", f"{header}\n1,COMPLETED,hunter2,p,{T},{T},{T + 3600},4,1\n")
    duckdb.connect().sql("COPY (FROM 'old.csv') TO 'old.parquet'")
    said = site.ingest(site.folder / name, status=1).err
    assert "hunter2" not in said and not traces(site.lake, "hunter2")
    duckdb.connect().sql(re.search(r"COPY .* TO jobs.parquet", said)[0])
    site.ingest(site.folder / "jobs.parquet")
    assert site.values(HOURS) == [(4, 1)]


def test_a_cut_parquet_file_is_named(site):
    assert "not a whole Parquet file" in site.ingest(b"PAR1\0\0\0", status=1).err


def test_a_column_of_command_lines_is_not_stored(site):
    site.ingest(CLEAN.replace("name,sub", "command,sub").replace("a, b", "run\n--token, hunter2"))
    assert site.values(RUNS) == EXPECTED
    assert not traces(site.lake, "hunter2")


SWF = f"""; Version: 2.2
; UnixStartTime: {T}
1   0 60 7200 16 3600 1024 16 9000 2048  1 7654321 5 -1  2 1 -1 -1
2 100 20 3600  4   -1   -1  4   -1   -1  1 7002 5 -1 -1 1 -1 -1
2 100 20 1000  4   -1   -1  4   -1   -1  2 7002 5 -1 -1 1 -1 -1
2  -1 50 2600  4   -1   -1  4   -1   -1  3 7002 5 -1 -1 1 -1 -1
3 200 10  900  2   -1   -1  2   -1   -1  2 7002 5 -1 -1 1 -1 -1
3  -1 90  900  2   -1   -1  2   -1   -1  4 7002 5 -1 -1 1 -1 -1
4 300 40   -1 -1   -1   -1  8   -1   -1  5   -1 -1 -1 -1 -1 -1 -1
5 400 -1 3600  1   -1   -1 -1   -1   -1 -1 7002 5 -1 -1 1 -1 -1
"""


@pytest.mark.parametrize("piece", [40, 1 << 20])
def test_swf_with_partial_executions_and_unknown_values(site, monkeypatch, piece):
    monkeypatch.setattr("jobtide.ingest.scan.MIB", piece)
    site.ingest(SWF)
    assert site.values(RUNS) == [
        ("1", 0, "COMPLETED", 60, 7260, 16),
        ("2", 0, "COMPLETED", 120, 3720, 4),
        ("3", 0, "PREEMPTED", 210, 1110, 2),
        ("3", 1, "FAILED", 1200, 2100, 2),
        ("4", 0, "CANCELLED", None, 340, 8),
        ("5", 0, "UNKNOWN", 400, 4000, 1),
    ]
    assert site.values(HOURS) == [(32 + 4 + 1 + 1, 0)]
    facts = (
        "SELECT user_name, partition, wait_seconds, cpu_seconds, memory_bytes FROM jobs WHERE job_id IN ('1', '4', '5')"
    )
    assert site.values(f"{facts} ORDER BY job_id") == [
        ("7654321", "2", 60, 16 * 3600, 16 * 2048 * 1024),
        (None, None, None, None, None),
        ("7002", "1", None, None, None),
    ]


def test_swf_without_its_start_says_what_to_add(site):
    assert "; UnixStartTime:" in site.ingest(SWF.replace("UnixStartTime", "Note"), status=1).err


@pytest.mark.parametrize("form", ["csv", "parquet", "swf"])
def test_a_history_is_tried_replayed_forgotten_and_undone(site, form):
    path = site.write("jobs.txt", SWF if form == "swf" else CLEAN.replace("ana", "7654321").replace("a, b", "patient"))
    if form == "parquet":
        duckdb.sql(f"COPY (FROM read_csv('{path}')) TO '{(path := site.folder / 'jobs.parquet')}'")
    assert ("38" if form == "swf" else "2048") in site.ingest(path, options=("--dry-run",)).out
    site.ingest(path)
    runs = site.values(RUNS)
    assert traces(site.lake, "7654321")
    forget(site, "7654321")
    assert not traces(site.lake, "7654321", "patient")
    assert jobtide("replay", site.folder / "again", "--lake", site.lake).status == 0
    original, site.lake = site.lake, site.folder / "again"
    assert site.values(RUNS) == runs and not site.values("FROM jobs WHERE user_name = '7654321'")
    site.lake = original
    import_id = json.loads(jobtide("imports", "--lake", site.lake, "--output", "json").out)[0]["id"]
    assert jobtide("undo", import_id, "--yes", "--lake", site.lake).status == 0
    assert site.values(RUNS) == []


@pytest.mark.long
def test_both_formats_on_kafka_with_pseudonyms(site, kafka):
    site.write("key", "k" * 32).chmod(0o600)
    site.configure('pseudonym_key_file = "key"', kafka)
    duckdb.sql(f"COPY (FROM read_csv('{site.write('jobs.csv', CLEAN)}')) TO '{site.folder / 'jobs.parquet'}'")
    for cluster, path in {"a": site.folder / "jobs.parquet", "b": site.write("log.swf", SWF)}.items():
        assert jobtide("ingest", path, "--config", site.config, "--cluster", cluster).status == 0
    site.run_until_idle()
    assert site.values(HOURS) == [(2048 + 38, 4)]
    assert site.values("SELECT DISTINCT user_name[:2] FROM jobs WHERE user_name IS NOT NULL") == [("u-",)]


@pytest.mark.long
@pytest.mark.parametrize("form", ["csv", "parquet", "swf"])
def test_a_real_trace_gives_what_a_plain_query_does(site, samples, form):
    """Times are stored in whole seconds."""
    trace = f"(SELECT *, round(run_time) AS ran FROM '{samples / 'traces' / 'theta-2023.csv.gz'}')"
    path = site.folder / f"theta.{form}"
    times = "to_timestamp(submit_time) submitted_at, to_timestamp(submit_time + wait_time) started_at"
    mapped = f"job job_id, cpu_num cpus, {times}, to_timestamp(submit_time + wait_time + run_time) ended_at"
    if form == "swf":
        rows = duckdb.sql(f"SELECT job, submit_time - 1e9, wait_time, run_time, cpu_num FROM {trace}").fetchall()
        path.write_text(
            "; UnixStartTime: 1000000000\n" + "".join(f"{' '.join(map(str, row))}{' -1' * 13}\n" for row in rows)
        )
    else:
        duckdb.sql(f"COPY (SELECT {mapped} FROM {trace}) TO '{path}'")
    site.ingest(path)
    figures = "SELECT count(*), sum({0} * {1})::BIGINT, sum({2}), median({2}), quantile_cont({2}, 0.95) FROM {3}"
    plain = duckdb.sql(figures.format("cpu_num", "ran", "wait_time", trace)).fetchall()
    assert site.values(figures.format("cpus", "run_seconds", "wait_seconds", "jobs")) == plain


def test_columns_under_other_names_are_pointed_out_and_a_missing_state_is_no_inferred_ending(site):
    said = site.ingest(f"job_id,user,project,started_at,ended_at,cpus,gpus\n1,ana,bio,{T},{T + 3600},2,0\n").err
    assert "lacks user_name, account, and has columns that are not read" in said and "project" in said
    closed = jobtide("statement", "close", "2026-03", "--config", site.configure("[[rate]]\ncpu_hour = 1").config)
    assert closed.status == 0 and "inferred" not in closed.err


def test_a_run_time_may_be_an_interval(site):
    query = f"SELECT 1 AS job_id, to_timestamp({T}) AS started_at, INTERVAL '1 day 2 hours' AS run_seconds, 3 AS cpus"
    site.folder.mkdir(exist_ok=True)
    duckdb.sql(f"COPY ({query}) TO '{site.folder}/jobs.parquet'")
    site.ingest(site.folder / "jobs.parquet")
    assert site.values(HOURS) == [(78, 0)]


EXACT = [("08:00:17", "08:01:21", "10:01:25", 7204), ("08:00:00", "08:01:50", "08:02:10", 20)]
EXACT += [("08:00:17", "08:01:21", "08:01:51", 30), ("08:00:00", "08:01:00", "08:05:59", 299)]
EXPORTS = {
    "table": ("job_id,state,submitted_at,started_at,ended_at,cpus,gpus", "{0},COMPLETED,{1},{2},{3},8,1"),
    "no submit time": ("job_id,state,started_at,ended_at,cpus,gpus", "{0},COMPLETED,{2},{3},8,1"),
    "run time": ("job_id,submitted_at,started_at,ended_at,run_seconds,cpus,gpus", "{0},{1},{2},{3},{4},8,1"),
    "no end": ("job_id,submitted_at,started_at,run_seconds,cpus,gpus", "{0},{1},{2},{4},8,1"),
    "sacct": ("JobID;State;Submit;Start;End;ElapsedRaw;AllocTRES", "{0};COMPLETED;{1};{2};{3};{4};cpu=8,gres/gpu=1"),
}


def exported(name, width):
    header, row = EXPORTS[name]
    rows = (
        row.format(job, *(f"02.03.2026 {at[:width]}" for at in times), seconds)
        for job, (*times, seconds) in enumerate(EXACT, 1)
    )
    return "\n".join((header, *rows, ""))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("exact", "cut"), [*zip(EXPORTS, EXPORTS, strict=True), ("sacct", "no submit time")])
def test_a_table_that_is_saved_again_with_whole_minutes(site, exact, cut, order):
    first, second = [exported(exact, 8), exported(cut, 5)][::order]
    site.ingest(first)
    [added] = json.loads(site.ingest(second, options=("--tz", "UTC", "--dry-run", "-o", "json")).out)
    assert added["new_jobs"] == 0
    site.ingest(second)
    times = "SELECT strftime(started_at, '%X'), strftime(ended_at, '%X'), run_seconds FROM jobs ORDER BY job_id"
    assert site.values(times) == [run[1:] for run in EXACT]
    hours = sum(run[3] for run in EXACT) / 3600
    assert site.values(HOURS) == [pytest.approx((8 * hours, hours))]


def test_whole_minutes_do_not_hide_the_same_jobs_in_another_cluster(site):
    site.ingest(exported("table", 8))
    refusal = site.ingest(exported("table", 5), options=("--tz", "UTC", "--cluster", "b"), status=2).err
    assert f"the lake has {len(EXACT)} of these jobs" in refusal


def test_two_runs_in_one_minute_stay_two(site):
    runs = "".join(f"1,{T},{T + start},{T + end},1\n" for start, end in [(0, 10), (20, 50)])
    site.ingest(f"job_id,submitted_at,started_at,ended_at,cpus\n{runs}")
    assert site.values("SELECT run_seconds FROM jobs ORDER BY 1") == [(10,), (30,)]


@pytest.mark.parametrize("start", ["", "2025-10-26 02:30:05"])
def test_the_wait_says_in_which_of_the_repeated_hours_a_job_ran(site, start):
    header = "job_id,submitted_at,started_at,ended_at,wait_seconds,run_seconds\n"
    row = f"1,2025-10-26 01:30:05,{start},2025-10-26 02:40:05,7200,600\n"
    site.ingest(header + row, options=("--tz", "Europe/Berlin"))
    assert site.values("SELECT wait_seconds, run_seconds FROM jobs") == [(7200, 600)]


def test_what_r_writes_for_a_missing_value_is_no_node(site):
    site.ingest(f"job_id,state,started_at,ended_at,nodes\n1,COMPLETED,{T},{T + 60},NA\n2,COMPLETED,{T},{T + 60},na1\n")
    assert site.values("SELECT nodes FROM jobs ORDER BY job_id") == [(None,), (["na1"],)]


def test_a_range_of_slurms_tasks_finds_no_other_schedulers_array(site):
    site.ingest(f"job_id,array_job_id,state,started_at,ended_at\n7.3,7,COMPLETED,{T},{T + 60}\n")
    assert [jobtide("job", typed, "--lake", site.lake).status for typed in ("7", "7_[3-7%2]")] == [0, 1]
