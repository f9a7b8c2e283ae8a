"""When a waiting job will start, and what the commands print for people."""

import csv
import gzip
import json
import re
import shutil
import statistics
from bisect import bisect_left
from datetime import UTC, datetime

import pytest

from jobtide.analysis.forecast import LOOKBACK, Wait, forecast
from jobtide.parsing.user_times import read_period, read_time
from tests.support import slurm_lab
from tests.support.kit import jobtide, wait_for
from tests.support.simulation import T0, Attempt, captured, polls, queue_table, sacct
from tests.support.tables import table


def steps(site, job_id):
    return {
        step["step"]: step["detail"]
        for step in json.loads(jobtide("job", job_id, "--lake", site.lake, "-o", "json").out)
    }


def test_a_waiting_job_is_told_who_is_ahead_and_how_long_like_jobs_took_from_there(site):
    """The earlier jobs waited 1 to 51 minutes. Of the 41 that waited 11 or more, the 21st has 31, the 39th 49."""
    past = [Attempt(n, T0 - 9000, T0 - 9000 + 60 * n, T0 - 10) for n in range(1, 52)]
    waiting = [Attempt(100, T0 - 5), Attempt(101, T0 - 5, reason="Dependency"), Attempt(102, T0), Attempt(103, T0 + 1)]
    waiting += [Attempt(98, T0 - 5, reason="PartitionTimeLimit"), Attempt(99, T0 - 5, reason="AssocGrpGRES")]
    site.ingest(sacct(past), polls(waiting, 10, 660))
    site.ingest(sacct([Attempt(60, T0 + 659, T0 + 659, T0 + 660)]))
    assert steps(site, 102)["ahead"].startswith("1 eligible job ahead by priority in ")
    assert steps(site, 102)["forecast"].startswith("half start within another 20 min, and 90% within 38 min")
    assert steps(site, 101)["forecast"] == "none, as it cannot start while it waits for Dependency"
    assert steps(site, 98)["forecast"] == "none, as it cannot start while it waits for PartitionTimeLimit"


def test_the_last_poll_gives_the_estimate_and_the_order_though_neither_is_an_event(site):
    jobs = [Attempt(number, T0 + number) for number in (1, 2, 3)]

    def poll(offset, priorities):
        header, *rows = queue_table(jobs, T0 + offset).split("\x1e\n")[:-1]
        rows = (row.replace("\x1f", f"/{each}\x1f", 1) for row, each in zip(rows, priorities, strict=True))
        return captured(T0 + offset) + "\x1e\n".join((header.replace("TIME", "TIME/PRIORITY", 1), *rows, ""))

    site.ingest(poll(10, (9, 8, 7)))
    events = site.values("SELECT count(*) FROM job_events")
    site.ingest(poll(40, (5, 6, 7)))
    assert site.values("SELECT count(*) FROM job_events") == events
    assert (
        steps(site, 1)["estimate"]
        == "the scheduler expects it to start at 2025-03-01T09:10:40Z, 10 min after the last poll"
    )
    assert [steps(site, number)["ahead"].split()[0] for number in (1, 2, 3)] == ["2", "1", "no"]
    shutil.rmtree(site.lake / "raw")
    assert steps(site, 3)["ahead"].startswith("2 eligible jobs waited longer") and "estimate" not in steps(site, 3)


def test_jobs_that_still_wait_make_the_forecast_longer_and_a_thin_history_gives_none():
    started = [Wait(60 * n, True, 4, 0, 3600) for n in range(1, 21)]
    job = Wait(0, False, 4, 0, 3600)
    assert forecast(job, started).bound <= 1200 and forecast(job, started[1:]) is None
    assert forecast(job, [*started, *[Wait(9000, False, 4, 0, 3600)] * 10]).bound == 9000


def test_the_bound_holds_for_nine_in_ten_jobs_of_a_real_trace_and_is_mostly_tighter_than_one_for_all(samples):
    with gzip.open(samples / "traces" / "theta-2023.csv.gz", "rt") as file:
        columns = ("submit_time", "wait_time", "cpu_num", "wall_time")
        rows = sorted(tuple(int(float(row[name])) for name in columns) for row in csv.DictReader(file))
    times, found = [row[0] for row in rows], []
    whole = [Wait(wait, True, cpus, 0, limit) for _, wait, cpus, limit in rows]
    for now, wait, cpus, limit in rows[300::12]:
        past = range(bisect_left(times, now))[::-1][:LOOKBACK]
        others = [
            whole[n] if times[n] + whole[n].seconds <= now else Wait(now - times[n], False, *whole[n][2:]) for n in past
        ]
        found.append((wait, forecast(Wait(0, False, cpus, 0, limit), others).bound))
    one_for_all = statistics.quantiles([row[1] for row in rows], n=10)[-1]
    assert 0.87 <= sum(wait <= bound for wait, bound in found) / len(found) <= 0.95
    assert statistics.median(bound for _, bound in found) < one_for_all / 2


def test_an_arrays_story_opens_with_a_summary(site):
    task = {"Start": "09:00", "End": "09:05"}
    tasks = [
        task | {"JobID": f"5_{n}", "JobIDRaw": 50 + n, "State": "FAILED" if n == 17 else "COMPLETED"} for n in range(30)
    ]
    site.ingest(table(*tasks))
    short, whole = (jobtide("job", 5, "--lake", site.lake, *more).out.splitlines() for more in ((), ("--all",)))
    assert [line.split()[:5] for line in short[1:3]] == [
        ["FAILED", "1", "5", "min", "5_17"],
        ["COMPLETED", "29", "5", "min", "5_0,"],
    ]
    assert len(short) < 20 < 90 < len(whole) and any("5_17" in line and "ended" in line for line in short)


def test_a_table_has_units_and_the_other_forms_keep_the_raw_values(site):
    site.configure('currency = "EUR"\n[[rate]]\ncpu_hour = 2.5')
    site.ingest(table({"Start": "09:30", "End": "10:30", "TotalCPU": "01:00:00"}))

    def printed(name, form):
        return jobtide("report", name, "--config", site.config, "-o", form).out

    assert "1 h 30 min" in printed("waits", "table") and ",5400" in printed("waits", "csv")
    assert "25.0%" in printed("cpu-hours", "table") and ",0.25," in printed("cpu-hours", "csv")
    assert "10.00 EUR" in printed("charges", "table") and ",10.00," in printed("charges", "csv")


@pytest.mark.parametrize(
    ("text", "first", "end"),
    [
        *((text, "2025-03-01", "2025-04-01") for text in ("March 2025", "mar 2025", "2025-03", "Mar. 2025")),
        *((text, "2025-01-01", "2025-04-01") for text in ("2025-Q1", "Q1 2025")),
        ("last month", "2026-12-01", "2027-01-01"),
        ("Last  Quarter", "2026-10-01", "2027-01-01"),
        ("this year", "2027-01-01", "2028-01-01"),
        ("last week", "2027-01-04", "2027-01-11"),
        ("2024", "2024-01-01", "2025-01-01"),
    ],
)
def test_periods(text, first, end):
    now = datetime(2027, 1, 13, 12, tzinfo=UTC)
    span = tuple(datetime.fromisoformat(f"{day}T00:00+09:00") for day in (first, end))
    assert read_period(text, now, "Asia/Tokyo") == span and read_time(text, now, "Asia/Tokyo") == span[0]


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (("cpu-hours", "--period", "April 2025"), "the period has none of the lake's jobs, which are from 2025-03-03"),
        (("cpu-hours", "--period", "March 2025", "--user", "bo"), "the filters choose none of the period's 1 attempt"),
        (("gpu-hours",), "nothing in the period held a GPU"),
        (("faults",), "the lake has no faults"),
    ],
)
def test_an_empty_report_says_why(site, arguments, why):
    site.ingest(table({"Start": "09:30", "End": "10:30", "AllocTRES": "cpu=4"}))
    assert f"there are no rows, as {why}" in jobtide("report", *arguments, "--lake", site.lake).err


def test_a_short_gap_is_a_warning_for_its_hour_and_not_for_a_year(site):
    site.ingest(sacct([Attempt(1, T0 - 365 * 86400, T0 - 365 * 86400, T0 - 364 * 86400)]))
    site.ingest(polls([Attempt(2, T0, T0)], *range(0, 300, 10), *range(390, 500, 10)))
    notes = [jobtide("report", "waits", "--lake", site.lake, *more).err for more in (("--since", f"@{T0}"), ())]
    assert ["a gap in" in each for each in notes] == [True, False]


@pytest.mark.parametrize("version", [pytest.param("22.05", marks=pytest.mark.long), "24.11"])
def test_a_real_slurm_gives_its_estimate_and_its_order(version):
    with slurm_lab.running(version, LAB_EXTRA_CONF="SchedulerParameters=bf_interval=1") as lab:
        whole = ("-pgpu", "-N2", "--exclusive", "-t10")
        running = lab.submit("ana", "sleep 500", *whole)
        wait_for(lambda: lab("squeue", "-ho", "%T", "-j", running).strip() == "RUNNING")
        nice, eager = (lab.submit("bo", "true", *whole, f"--nice={amount}") for amount in (500, 0))
        wait_for(lambda: lab("squeue", "-ho", "%S", "-j", eager).strip() != "N/A")
        site = lab.site.configure('[[source]]\nname = "slurm"\npreset = "slurm"')
        site.run_until_idle(env=lab.env)
        assert re.fullmatch(r"the scheduler expects it to start at \S+ (8|9|10) min.*", steps(site, eager)["estimate"])
        assert [steps(site, job)["ahead"].split()[0] for job in (eager, nice)] == ["no", "1"]
