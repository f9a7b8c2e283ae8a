"""Records that lack a time, hold an impossible one, or disagree: the right hours, or a notice."""

import json
import os
import re
from itertools import permutations

import pytest

from jobtide.changes import job_store
from tests.support import pbs
from tests.support.tables import TWO_GPUS, notices, report, table

NO_GPUS = (None, "jobtide: there are no rows, as nothing in the period held a GPU\n")
SPAN = "SELECT strftime(started_at, '%H:%M'), strftime(ended_at, '%H:%M'), run_seconds FROM jobs"


@pytest.mark.parametrize(
    "columns",
    [
        {"Start": "09:00", "Elapsed": "02:00:00"},
        {"End": "11:00", "Elapsed": "02:00:00"},
        {"Start": "09:00", "End": "Unknown", "ElapsedRaw": 7200},
        {"Start": "", "End": "11:00", "ElapsedRaw": 7200},
        {"Start": "09:00", "CPUTimeRAW": 28800},
        {"End": "11:00", "NCPUS": 4, "CPUTime": "08:00:00"},
    ],
)
def test_any_two_of_start_end_and_elapsed_give_the_third(site, columns):
    site.ingest(table(columns))
    assert site.values(SPAN) == [("09:00", "11:00", 7200)]
    assert (report(site), report(site, "cpu-hours"), notices(site)) == ((4, ""), (8, ""), [])


def test_suspended_time_is_added_to_elapsed(site):
    site.ingest(table({"Start": "09:00", "Elapsed": "02:00:00", "Suspended": "00:30:00"}))
    assert site.values(SPAN) == [("09:00", "11:30", 7200)]


def test_a_running_job_has_run_for_its_elapsed_time(site):
    site.ingest(table({"State": "RUNNING", "Start": "09:00", "End": "Unknown", "Elapsed": "7-00:00:00"}))
    assert report(site)[0] == 2 * 7 * 24


def test_cputime_gives_the_cpus(site):
    site.ingest(table({"AllocTRES": None, "Start": "09:00", "Elapsed": "02:00:00", "CPUTimeRAW": 57600}))
    assert report(site, "cpu-hours")[0] == 16


def test_reqgres_counts_where_accounting_tracks_no_gpus(site):
    site.ingest(table({"AllocTRES": "cpu=4,node=2", "ReqGRES": "gpu:2", "Start": "09:00", "End": "10:00"}))
    assert report(site)[0] == 4


def test_a_run_time_alone_is_kept_but_not_placed_in_a_period(site):
    site.ingest(table({"Submit": None, "Elapsed": "02:00:00"}))
    assert site.values(SPAN) == [(None, None, 7200)]
    for options in ((), ("--since", "2025-03-01")):
        hours, warning = report(site, "gpu-hours", *options)
        assert hours is None
        assert "cannot place them in a period: 1 of the attempts, with 4.00 GPU-hours" in warning


def test_an_unknown_end_is_not_zero_hours(site):
    site.ingest(table({"Start": "09:00"}))
    assert site.values("SELECT DISTINCT gpu_hours FROM gpu_allocations") == [(None,)]
    for name in ("gpu-hours", "cpu-hours"):
        hours, warning = report(site, name)
        assert (hours, "their end is unknown: 1 of the attempts" in warning) == (None, True)


@pytest.mark.parametrize(
    ("columns", "span", "notice"),
    [
        ({"Start": "1970-01-01T00:00:00", "End": "11:00"}, (None, "11:00", None), "the start is impossible"),
        ({"Start": "1969-12-31T19:00:00", "End": "11:00"}, (None, "11:00", None), "the start is impossible"),
        ({"Start": "2000-01-01T00:00:00", "End": "11:00"}, (None, "11:00", None), "the start is impossible"),
        (
            {"Submit": None, "Start": "2000-01-01T00:00:00", "End": "11:00"},
            (None, "11:00", None),
            "the start is impossible",
        ),
        (
            {"Start": "2024-03-03T09:00:00", "End": "11:00", "Elapsed": "02:00:00"},
            ("09:00", "11:00", 7200),
            "the start is impossible",
        ),
        ({"Start": "09:00", "End": "2286-02-07T06:28:15"}, ("09:00", None, None), "the end is impossible"),
        (
            {"Start": "09:00", "End": "2286-02-07T06:28:15", "Elapsed": "02:00:00"},
            ("09:00", "11:00", 7200),
            "the end is impossible",
        ),
        ({"Start": "09:00", "Elapsed": "20150-09:00:00"}, ("09:00", None, None), "the run time is impossible"),
        ({"Start": "09:01", "End": "09:00", "Elapsed": "00:00:00"}, ("09:01", "09:01", 0), "end is before the start"),
        ({"Start": "07:00", "End": "11:00"}, ("08:00", "11:00", 10800), "start is before the submit time"),
        ({"Start": "09:00", "End": "10:00", "Elapsed": "02:00:00"}, ("09:00", "11:00", 7200), "Elapsed disagrees"),
        ({"Start": "09:00", "End": "11:00", "Elapsed": "300-02:00:00"}, ("09:00", "11:00", 7200), "more than a day"),
        ({"Start": "09:00", "End": "12:00", "Elapsed": "02:00:00"}, ("09:00", "12:00", 7200), "taken as suspension"),
    ],
)
def test_times_are_checked_against_each_other(site, columns, span, notice):
    assert notice in site.ingest(table(columns)).err
    assert site.values(SPAN) == [span]
    [found] = notices(site)
    assert notice in found and found.endswith("(1 record: 1)")


def test_one_impossible_end_does_not_lengthen_the_jobs_that_are_running(site):
    running = {"JobID": "2", "State": "RUNNING", "Start": "09:00", "End": "Unknown"}
    wild, sound = {"Start": "09:00", "End": "2286-02-07T06:28:15"}, {"JobID": "3", "Start": "09:00", "End": "10:00"}
    site.ingest(table(wild, running, sound))
    assert report(site)[0] == 4


def test_a_job_cancelled_before_its_forecast_start_never_ran(site):
    site.ingest(table({"State": "CANCELLED", "Start": "12:00", "End": "09:00", "NodeList": "None assigned"}))
    assert (site.values(SPAN), report(site)) == ([(None, "09:00", None)], NO_GPUS)


def parts(submit):
    times = {
        "february": ("2025-02-28T22:00:00", "2025-03-01T00:00:00"),
        "march": ("2025-03-01T00:00:00", "2025-03-01T03:00:00"),
        "whole": ("2025-02-28T22:00:00", "2025-03-01T03:00:00"),
    }
    rows = {name: {"Submit": submit, "Start": start, "End": end} for name, (start, end) in times.items()}
    return {name: table(row) for name, row in (rows | {"running": rows["february"] | {"State": "RUNNING"}}).items()}


PAIRS = [("february", "march"), ("running", "march"), ("whole", "march"), ("whole", "february")]


@pytest.mark.parametrize("submit", ["2025-02-28T20:00:00", None])
@pytest.mark.parametrize("order", [order for pair in PAIRS for order in permutations(pair)], ids="-".join)
def test_clipped_rows_give_the_whole_run_in_either_order(site, submit, order):
    for name in order:
        site.ingest(parts(submit)[name])
    assert site.values("SELECT state, run_seconds FROM jobs") == [("COMPLETED", 5 * 3600)]
    assert (report(site)[0], report(site, "gpu-hours", "--until", "2025-03-01")[0]) == (10, 4)
    assert ["sacct -T" in notice for notice in notices(site)] == [True]


@pytest.mark.parametrize("order", list(permutations(("february", "march"))), ids="-".join)
def test_clipped_rows_give_the_whole_run_after_the_job_has_left_the_cache(site, monkeypatch, order):
    monkeypatch.setattr(job_store, "CACHE", 2)
    site.ingest(parts("2025-02-28T20:00:00")[order[0]])
    site.ingest(table(*({"JobID": 10 + n, "Start": "09:00", "End": "10:00", "AllocTRES": "cpu=1"} for n in range(9))))
    site.ingest(parts("2025-02-28T20:00:00")[order[1]])
    assert report(site)[0] == 10 and ["sacct -T" in notice for notice in notices(site)] == [True]


def document(**more):
    times = {"@submit": "2025-02-28T20:00:00", "@start": "2025-02-28T22:00:00", "@end": "2025-03-01T03:00:00"}
    return json.dumps({"jobid": 1, "state": "COMPLETED", "nodes": "g1", "tres_alloc": TWO_GPUS} | times | more) + "\n"


@pytest.mark.parametrize("step", [1, -1])
def test_a_clipped_row_does_not_shorten_another_sources_record(site, step):
    for each in (document(), parts("2025-02-28T20:00:00")["march"])[::step]:
        site.ingest(each)
    assert report(site)[0] == 10


def test_two_records_that_disagree_give_one_notice(site):
    times = {"Start": "09:00", "End": "11:00"}
    for account in ("bio", "chem", "bio "):  # of one age, because a later export is a correction with its own notice
        os.utime(path := site.write(account, table(times | {"Account": account})), (1750000000,) * 2)
        site.ingest(path)
    assert site.values("SELECT account FROM jobs") == [("bio",)]
    assert [notice.partition(":")[0] for notice in notices(site)] == ["two records disagree on account"]


def test_two_sources_that_disagree_on_the_hours_give_a_notice(site):
    site.ingest(document(), table({"Submit": "2025-02-28T20:00:00", "Start": "2025-02-28T21:00:00", "End": "09:00"}))
    assert [notice.partition(", and")[0] for notice in notices(site)] == [
        "two kinds of source disagree on started_at, ended_at"
    ]


def test_ids_that_a_spreadsheet_saved_as_decimals_are_jobs(site):
    run = {"Start": "09:00", "End": "10:00"}
    site.ingest(table(run | {"JobID": "101.0"}, run | {"JobID": "101.0", "User": ""}, run | {"JobID": "102.0"}))
    assert site.values("SELECT job_id, display_id FROM jobs ORDER BY 1") == [("101", "101"), ("102", "102")]
    assert (report(site)[0], notices(site)) == (4, [])


def test_steps_without_their_job_are_counted_and_named(site):
    result = site.ingest(table(*({"JobID": f"{100 + n}.0", "User": None, "Start": "09:00"} for n in range(12))))
    assert "steps are left out" in result.err and "(12 records: 100, 101," in result.err
    assert site.sql("FROM jobs") == []


def test_the_steps_of_a_known_job_give_no_notice(site):
    site.ingest(table({"Start": "09:00", "End": "10:00"}))
    site.ingest(table({"JobID": "1.batch", "User": "", "Start": "09:00", "MaxRSS": "1G"}))
    assert (site.values("SELECT max_rss_bytes FROM jobs"), notices(site)) == ([(1 << 30,)], [])


def ended(**more):
    return pbs.record("E", 7300, **({"user": "ann", "ctime": 1, "start": 100, "end": 7300, "Exit_status": 0} | more))


def test_a_pbs_job_that_could_not_be_launched_has_failed(site):
    site.ingest(ended(start=0, exec_host="n1/0-3", Resource_List__nodes="1:ppn=4:gpus=1", Exit_status=-1))
    assert site.values("SELECT state, exit_code, started_at FROM jobs") == [("FAILED", -1, None)]
    assert report(site) == NO_GPUS


@pytest.mark.parametrize(
    "given",
    [
        {"Resource_List__nodect": "1:ppn=4:gpu=4"},
        {"Resource_List__nodes": "2:ppn=4:gpu=2"},
        {"Resource_List__nodes": "1:ppn=4", "Resource_List__gres": "gpu:4"},
        {"Resource_List__select": "1:ncpus=8:naccelerators=4"},
        {"resource_assigned__ngpus": 4},
        {"Resource_List__nodes": "2", "Resource_List__neednodes": "2:ppn=4:gpus=2"},
        {"Resource_List__select": "3:ncpus=4:ngpus=1+ngpus=1"},
        {"Resource_List__ngpus": 4, "start": 0, "resources_used__walltime": "02:00:00"},
    ],
)
def test_pbs_hours_come_from_whichever_attribute_has_them(site, given):
    site.ingest(ended(**given))
    assert (site.values("SELECT state, gpus FROM jobs"), report(site)[0]) == ([("COMPLETED", 4)], 8)


def member(index, state, **more):
    attributes = {"job_state": state, "ctime": pbs.T + 1, "Resource_List.ngpus": 1, **more, "project": "x"}
    return f"Job Id: 7[{index}].srv\n" + "".join(f"    {name} = {value}\n" for name, value in attributes.items()) + "\n"


def test_finished_members_of_an_openpbs_array_keep_their_own_start(site):
    first, second = pbs.T + 10, pbs.T + 600
    done = {"stime": first, "mtime": first, "comment": "Subjob finished"}
    polls = [
        (60, member(1, "R", stime=first)),
        (660, member(1, "X", **done) + member(2, "R", stime=second)),
        (1260, member(1, "X", **done) + member(2, "X", **done | {"comment": "Subjob failed"})),
    ]
    site.ingest("".join(f"captured {pbs.T + at}\n{poll}" for at, poll in polls))
    query = "SELECT job_id, state, epoch(started_at), run_seconds FROM jobs ORDER BY 1"
    assert site.values(query) == [("7[1]", "COMPLETED", first, None), ("7[2]", "FAILED", second, None)]
    assert "their end is unknown: 2 of the attempts" in report(site)[1]
    site.ingest(ended(job="7[1]", start=10, end=590) + ended(job="7[2]", start=600, end=1190, Exit_status=1))
    assert site.values(query) == [("7[1]", "COMPLETED", first, 580), ("7[2]", "FAILED", second, 590)]


def test_an_arrays_parent_is_named_once_and_only_without_its_members(new_site):
    alone, whole = new_site(), new_site()
    alone.ingest("".join(f"captured {pbs.T + at}\n{member('', 'B')}" for at in (60, 90, 120)))
    whole.ingest(member("", "B") + member(1, "Q"))
    assert (len(notices(alone)), notices(whole)) == (1, [])


def test_an_arrays_parent_in_the_accounting_log_is_named(site):
    assert "(1 record: 14[])" in site.ingest(ended(job="14[]")).err


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("gpus", [1, 4])
def test_accountings_count_of_gpus_wins_over_a_completion_record(site, gpus, step):
    for each in (document(tres_alloc=f"cpu=4,gres/gpu={gpus}"), parts("2025-02-28T20:00:00")["whole"])[::step]:
        site.ingest(each)
    assert report(site)[0] == 10
    assert [notice.partition(", and")[0] for notice in notices(site)] == ["two kinds of source disagree on gpus"]


def test_one_job_read_in_two_time_zones_gives_a_notice(site):
    site.ingest(table({"Start": "09:00", "End": "11:00"}), table({"Submit": "09:00", "Start": "10:00", "End": "12:00"}))
    assert ["wrong time zone" in notice for notice in notices(site)] == [True]


def test_a_job_whose_end_never_arrived_gives_a_warning(site):
    later = {"JobID": "2", "Start": "2025-06-01T09:00:00", "End": "2025-06-01T10:00:00"}
    site.ingest(table({"State": "RUNNING", "Start": "09:00", "End": "Unknown"}, later))
    assert "no record of an end: 1 of the attempts, such as job 1" in report(site)[1]


def test_cputime_is_preferred_to_the_requested_cpus(site):
    site.ingest(table({"AllocTRES": None, "ReqCPUS": 1, "Start": "09:00", "End": "11:00", "CPUTimeRAW": 460800}))
    assert report(site, "cpu-hours")[0] == 128


def test_an_old_allocgres_names_gpus_by_number(site):
    site.ingest(table({"AllocTRES": "cpu=4", "AllocGRES": "7696487:2", "Start": "09:00", "End": "11:00"}))
    assert report(site)[0] == 4


# The clocks went back at 03:00. Each start and end, and the seconds between them.
AROUND_THE_CHANGE = [("02:10", "02:40", 5400), ("01:00", "02:30", 9000), ("02:30", "04:00", 5400)]
AROUND_THE_CHANGE += [("02:50", "02:20", 1800), ("01:00", "02:30", 5400), ("02:30", "04:00", 9000)]
WITH_A_RUN_TIME = {
    "table": "job_id,cpus,started_at,ended_at,run_seconds\n1,1,2025-10-26 {0},2025-10-26 {1},{2}\n",
    "sacct": "JobID|State|Start|End|ElapsedRaw\n1|COMPLETED|26.10.2025 {0}|26.10.2025 {1}|{2}\n",
    "qacct": "=" * 62 + "\nqname all.q\nhostname a\nowner ana\njobnumber 1\nqsub_time Sat Oct 25 10:00:00 2025\n"
    "start_time Sun Oct 26 {0}:00 2025\nend_time Sun Oct 26 {1}:00 2025\nslots 1\nfailed 0\nexit_status 0\n"
    "ru_wallclock {2}s\nmaxvmem 0\n",
    "qstat": "Job Id: 1.srv\n    job_state = F\n    ctime = Sat Oct 25 10:00:00 2025\n    Exit_status = 0\n"
    "    stime = Sun Oct 26 {0}:00 2025\n    obittime = Sun Oct 26 {1}:00 2025\n    resources_used.walltime = {2}\n\n",
    "bjobs": '{{"COMMAND":"bjobs","JOBS":1,"RECORDS":[{{"JOBID":"1","STAT":"DONE","SUBMIT_TIME":"Oct 25 10:00:00 2025",'
    '"START_TIME":"Oct 26 {0}:00 2025","FINISH_TIME":"Oct 26 {1}:00 2025","RUN_TIME":"{2} second(s)"}}]}}',
}


@pytest.mark.parametrize("name", WITH_A_RUN_TIME)
def test_the_run_time_tells_which_of_the_repeated_hours_is_meant(site, name):
    texts = [
        re.sub(r"(?<=\n)1(?=[,|])|(?<=jobnumber )1|(?<=Id: )1|(?<=JOBID\":\")1", str(job), WITH_A_RUN_TIME[name])
        for job in range(1, len(AROUND_THE_CHANGE) + 1)
    ]
    inputs = [text.format(*run) for text, run in zip(texts, AROUND_THE_CHANGE, strict=True)]
    site.ingest(*inputs, options=("--tz", "Europe/Berlin"))
    spans = site.values("SELECT epoch(ended_at - started_at), run_seconds FROM jobs ORDER BY job_id")
    assert spans == [(seconds, seconds) for *_, seconds in AROUND_THE_CHANGE]


@pytest.mark.parametrize("start", ["25.03.2026 09:00", "3/25/2026 9:00 AM", "2026-03-25 09:00", "2026-03-25T09:00Z"])
def test_a_time_without_seconds(site, start):
    site.ingest(f"JobID;State;Start;End;AllocCPUS\n1;COMPLETED;{start};2026-03-25T11:00:30;1\n")
    assert site.values("SELECT run_seconds FROM jobs") == [(2 * 3600 + 30,)]
