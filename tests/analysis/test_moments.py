"""`jobtide at` and `jobtide job`, and times as people type them."""

import csv
import json
from collections import Counter
from datetime import UTC, datetime

import pytest

import jobtide as package
from jobtide.parsing.user_times import read_time
from tests.support.kit import EXAMPLES, RECORDINGS, ROOT, Site, jobtide
from tests.support.simulation import T0, Attempt, controller_log, polls, sacct, utc

TRUTH = json.loads((RECORDINGS / "slurm" / "truth.json").read_text())
SUSPENSION = [action["at_utc"] for action in TRUTH["actions"] if action.get("job") == "15"]
NOW = datetime(2025, 3, 10, 2, 30, tzinfo=UTC)


def ask(site, *arguments):
    result = jobtide(*arguments, "--lake", site.lake, "--output", "json")
    assert result.status == 0, result.err
    return json.loads(result.out), result.err


def states(site, offset):
    return [(job["job_id"], job["attempt"], job["state"]) for job in ask(site, "at", utc(T0 + offset))[0]]


def steps(site, *arguments):
    return ask(site, "job", *arguments)[0]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("lab"))
    site.ingest(EXAMPLES / "slurm")
    return site


@pytest.mark.parametrize("only", ["", "sacct.txt"])
def test_every_edge_of_every_job_agrees_with_the_truth(site, only):
    site.ingest(EXAMPLES / "slurm" / only)
    connection = package.connect(site.lake)
    for view in ("job_spans", "gpu_allocations", "attempt_events"):  # worked out once, for a hundred moments
        connection.execute(f"CREATE TABLE kept AS FROM {view}; DROP VIEW {view}; ALTER TABLE kept RENAME TO {view}")
    edges = {job[name] for job in TRUTH["jobs"] for name in ("submit_utc", "start_utc", "end_utc") if job[name]}
    for moment in sorted(edges | {*SUSPENSION}):
        expected = {}
        for job in TRUTH["jobs"]:
            if job["submit_utc"] <= moment < job["end_utc"]:
                runs = job["start_utc"] and job["start_utc"] <= moment
                paused = job["job_id"] == 15 and not only and SUSPENSION[0] <= moment < SUSPENSION[1]
                state = "SUSPENDED" if paused else "RUNNING" if runs else "PENDING"
                expected[job["job_id"], job["attempt"]] = (state, job["gpus"], job["nodes"]) if runs else (state, 0, [])
        rows = connection.sql(f"SELECT job_id::INT, attempt, state, len(gpus_held), nodes FROM jobs_at('{moment}')")
        assert sorted((row[:2], row[2:]) for row in rows.fetchall()) == sorted(expected.items()), moment


def test_who_held_a_gpu(site):
    first = Attempt(1, T0, T0, T0 + 100, gpus={"g1": [2], "g2": [0]})
    second = Attempt(2, T0, T0 + 100, T0 + 200, user="bo", gpus={"g1": [1, 2]})
    site.ingest(polls([first, second], 0, 100, 200))

    def holders(offset, *options):
        return [(job["user_name"], job["gpus_held"]) for job in ask(site, "at", utc(T0 + offset), *options)[0]]

    assert holders(99, "--node", "g1", "--gpu", 2) == [("ana", ["g1:2", "g2:0"])]
    assert holders(100, "--node", "g1", "--gpu", 2) == [("bo", ["g1:1", "g1:2"])]
    assert holders(99, "--node", "g1", "--gpu", 0) == holders(200, "--node", "g1") == []
    assert "has no node 'g3'" in ask(site, "at", utc(T0), "--node", "g3")[1]


def test_accounting_cannot_name_a_device_and_says_so(site):
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 100, gpus={"g1": [2]})]))
    jobs, said = ask(site, "at", utc(T0 + 5), "--node", "g1", "--gpu", 2)
    assert not jobs and "no source reported their GPUs: 1" in said


def test_attempts_with_no_stated_end(site):
    running, vanishing = Attempt(1, T0, T0), Attempt(2, T0, T0, gpus={"g1": [0]})
    site.ingest(polls([running, vanishing], 0, 60) + polls([running], 120, 180, 240))
    assert [job["gpus_held"] for job in ask(site, "at", utc(T0 + 60))[0]] == [[], ["g1:0"]]
    assert states(site, 61) == states(site, 240) == [("1", 0, "RUNNING")]
    jobs, said = ask(site, "at", "now")
    assert not jobs and "last update" in said
    ending = [(step["step"], step["occurred_at"], step["inferred"]) for step in steps(site, 2)[-2:]]
    assert ending == [("last seen", utc(T0 + 60), True), ("released", utc(T0 + 60), True)]


def test_a_rerun_that_keeps_its_submit_time_does_not_wait_while_it_runs(site):
    def record(offset, kind, start, more=""):
        stamp = datetime.fromtimestamp(T0 + offset, UTC).strftime("%m/%d/%Y %H:%M:%S")
        return f"{stamp};{kind};7.head;user=ana queue=q ctime={T0} qtime={T0} start={T0 + start} exec_host=n1/0{more}\n"

    rerun = record(100, "R", 10, f" end={T0 + 100} Exit_status=-11")
    site.ingest(
        record(10, "S", 10) + rerun + record(130, "S", 130) + record(200, "E", 130, f" end={T0 + 200} Exit_status=0")
    )
    assert [states(site, offset) for offset in (50, 110)] == [[("7", 0, "RUNNING")], [("7", 1, "PENDING")]]
    assert ask(site, "report", "waits")[0][0]["max_wait_seconds"] == 30
    assert steps(site, "7.head") == steps(site, 7)


def test_a_moment_in_a_gap_is_flagged(lab):
    assert "that moment is in 2 gaps" in ask(lab, "at", "2026-12-25 11:29:45")[1]
    jobs, said = ask(lab, "at", "2026-12-25 12:27:40", "--tz", "Europe/Paris", "--gpu", 3)
    assert [(job["job_id"], job["state"]) for job in jobs] == [("15", "SUSPENDED")] and "gap" not in said


def test_a_requeued_jobs_story(lab):
    first, second = (job for job in TRUTH["jobs"] if job["job_id"] == 22)
    expected = [
        (job["attempt"], job[time], state)
        for job in (first, second)
        for time, state in (("submit_utc", "PENDING"), ("start_utc", "RUNNING"), ("end_utc", job["final_state"]))
    ]
    story = steps(lab, 22)
    assert [(step["attempt"], step["occurred_at"], step["state"]) for step in story if step["state"]] == expected
    assert Counter(step["step"] for step in story) >= Counter(allocated=2, released=2, usage=2)


def test_a_story_tells_of_suspension_outages_and_gaps(lab):
    assert [step["occurred_at"] for step in steps(lab, 15) if step["step"] in ("suspended", "resumed")] == SUSPENSION
    assert "gpu01 DOWN, PSU failure in rack 2" in jobtide("job", 26, "--lake", lab.lake).out
    assert "gap" in [step["step"] for step in steps(lab, 29)]


def test_arrays_and_heterogeneous_jobs_are_found_by_any_id(lab):
    for name, prefix in (("7", "7_"), ("7_4", "7_4"), ("12", "7_4"), ("24", "24+")):
        expected = {job["display_id"] for job in TRUTH["jobs"] if job["display_id"].startswith(prefix)}
        assert {step["display_id"] for step in steps(lab, name)} == expected
    result = jobtide("job", "1' OR '1", "--lake", lab.lake)
    assert (result.status, result.out) == (1, "") and "has no job" in result.err


def test_a_waiting_task_is_found_in_its_range(site):
    site.ingest("JobID|State|Submit|Start|End\n7_[3-9:2%2]|PENDING|2025-03-01T09:00:00|Unknown|Unknown\n")
    assert steps(site, "7_5")[0]["display_id"] == "7_[3-9:2%2]"
    assert jobtide("job", "7_6", "--lake", site.lake).status == 1


def test_a_story_joins_a_log_and_a_profile_to_its_attempt(site):
    job = Attempt(4, T0, T0 + 10, T0 + 200, gpus={"g1": [0]})
    site.ingest(controller_log([job]), sacct([job, Attempt(4, T0 + 10**6, T0 + 10**6, T0 + 10**6 + 5, user="bo")]))
    table = (ROOT / "tests" / "fixtures" / "maqao-csv" / "threads.csv").read_text()
    site.write("report/lprof_categorization.csv", table)
    site.write("report/local_vars.csv", f"metric;value;\nhostnames;g1.example.org;\nuniversal_timestamp;{T0 + 20};\n")
    site.ingest(site.folder / "report")
    story = steps(site, 4)
    [profiled] = [step for step in story if step["step"] == "profiled"]
    assert profiled["inferred"] and "load balance 0.80" in profiled["detail"]
    assert [step["attempt"] for step in story if step["step"] == "submitted"] == [0, 0]  # the id was reused


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(site):
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 9, name="=SUM(A1)\x1b[2J[red]", user="@x", gpus={"g1": [0]})]))
    for command in (("job", 1), ("at", utc(T0)), ("report", "gpu-hours")):
        table, sheet = (jobtide(*command, "--lake", site.lake, "--output", kind).out for kind in ("table", "csv"))
        assert "@x" in table and "\x1b" not in table
        assert not [cell for row in csv.reader(sheet.splitlines()) for cell in row if cell.startswith(("=", "@"))]


@pytest.mark.parametrize(
    ("text", "zone", "expected"),
    [
        ("now", None, "2025-03-10T02:30"),
        ("02:12", None, "2025-03-10T02:12"),
        ("3:12", None, "2025-03-09T03:12"),
        ("03:12", "Europe/Paris", "2025-03-10T02:12"),
        ("3:12 pm", None, "2025-03-09T15:12"),
        ("03:12 CET", None, "2025-03-10T02:12"),
        ("Yesterday 23:00", None, "2025-03-09T23:00"),
        ("today", "America/New_York", "2025-03-09T05:00"),
        ("2 hours ago", None, "2025-03-10T00:30"),
        ("1h30m", None, "2025-03-10T01:00"),
        ("2025-02", "Asia/Tokyo", "2025-01-31T15:00"),
        ("2025-03-01 09:00", None, "2025-03-01T09:00"),
        ("2025-03-01T09:00:00Z", "Asia/Tokyo", "2025-03-01T09:00"),
        ("2024-10-27T02:30+02:00", "Europe/Paris", "2024-10-27T00:30"),
        ("Sat Mar  1 10:00:00 CET 2025", None, "2025-03-01T09:00"),
        ("1 Mar 2025", None, "2025-03-01T00:00"),
        (f"@{T0}", "Asia/Tokyo", "2025-03-01T09:00"),
    ],
)
def test_times_as_people_type_them(text, zone, expected):
    assert read_time(text, NOW, zone) == datetime.fromisoformat(f"{expected}Z")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("teatime", "write it as"),
        ("", "no time"),
        ("9" * 500, "no time"),
        ("25:00", "cannot read"),
        ("2025-02-30", "cannot read"),
        ("03/04/2025", "ambiguous"),
        ("999999 years ago", "out of range"),
        ("2024-10-27 02:30", "occurred twice"),
        ("2025-03-30 02:30", "did not occur"),
    ],
)
def test_a_time_that_cannot_be_read_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_time(text, NOW, "Europe/Paris")


def test_options_as_people_type_them(site):
    site.ingest(sacct([Attempt(1, T0, T0 + 10, T0 + 100, "FAILED")]).replace("|3:0|", "|0:11|"))
    site.ingest(polls([Attempt(2, T0, T0 + 10, gpus={"g1": [2]})], 50))
    assert "killed by signal 11 (SIGSEGV)" in jobtide("job", "1", "--lake", site.lake).out
    assert [row["job_id"] for row in site._rows("at", "2025-03-01", "09:00:30", "--gpu", "g1:2")] == ["2"]
    assert jobtide("at", "now", "--node", "g2", "--gpu", "g1:2", "--lake", site.lake).status == 2
    [row] = site._rows("report", "gpu-hours", "--by", "account", "--by", "user")
    assert list(row)[:2] == ["account", "user_name"]
