"""The built-in rule `gpu_idle`."""

import json
import time

import pytest

from tests.support import gpus
from tests.support.gpus import job_polls, readings
from tests.support.kit import jobtide
from tests.support.simulation import T0, poll, polls, utc
from tests.telemetry.test_usage import DAY, HOUR, job, swapped


def backtest(site, *options):
    result = jobtide("alerts", "test", "--lake", site.lake, "--output", "json", *options)
    assert result.status == 0, result.err
    return [row for row in json.loads(result.out) if row["rule"] == "gpu_idle"]


def times(alerts):
    return [(alert["occurred_at"], alert["resolved_at"]) for alert in alerts]


def test_it_fires_once_for_a_job_and_resolves_when_its_gpus_are_used_or_released(site):
    found = readings("gpu01", 0, 0, 3 * DAY, lambda at: 70 * (at > 2 * DAY), every=300)
    found += readings("gpu01", 1, 0, 3 * DAY, 0, every=300) + readings(
        "gpu02", 0, 0, 5 * HOUR, lambda at: 9 * (at > 2 * HOUR)
    )
    site.ingest(
        job_polls([job(7, 0, 3 * DAY, [0, 1]), job(8, 600, 5 * HOUR, [0], "gpu02")]),
        gpus.reply(found),
    )
    first, second = alerts = backtest(site)
    assert times(alerts) == [(utc(T0 + HOUR), utc(T0 + 3 * DAY)), (utc(T0 + HOUR + 600), utc(T0 + 2 * HOUR + 60))]
    assert first["summary"] == "job 7 of ana has left GPU gpu01:0, gpu01:1 idle for 1 h"
    assert second["count"] == 1


def test_missing_samples_brief_work_and_a_mismatch_raise_nothing(site):
    swapped(site)
    found = readings("gpu03", 0, 0, 1800, 0) + readings("gpu03", 0, 2 * HOUR, 2 * HOUR + 1800, 0)
    found += readings("gpu04", 0, 0, 5 * HOUR, lambda at: 5 * (at % 3000 == 0))
    jobs = [job(number, 0, 5 * HOUR, [0], f"gpu0{number}") for number in (3, 4, 5)]
    site.ingest(job_polls(jobs), gpus.reply(found))
    assert [alert["summary"] for alert in backtest(site)] == ["job 10 of ana has left GPU gpu02:0 idle for 1 h"]
    site.configure('gpu_idle_after = "45m"')
    assert len([alert for alert in backtest(site, "--config", site.config) if "gpu04" in alert["summary"]]) == 6


def test_saved_polls_that_show_no_change_keep_a_job_running(site):
    site.ingest(
        polls([job(7, 0, None, [0])], *range(1, 2 * HOUR, 300)), gpus.reply(readings("gpu01", 0, 0, 5 * HOUR, 0))
    )
    assert times(backtest(site)) == [(utc(T0 + HOUR), None)]


def test_a_suspended_job_raises_nothing(site):
    attempt = job(7, 0, 3 * HOUR, [0])
    suspended = poll([attempt], T0 + 600).replace("=RUNNING", "=SUSPENDED")
    suspended = suspended.replace("SuspendTime=None", "SuspendTime=2025-03-01T09:09:00")
    site.ingest(poll([attempt], T0 + 1) + suspended + poll([attempt], T0 + 3 * HOUR + 1))
    site.ingest(gpus.reply(readings("gpu01", 0, 0, 3 * HOUR, 0)))
    assert not backtest(site)


@pytest.mark.parametrize("loses_state", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_running_pipeline_fires_once_across_restarts_and_resolves(site, webhook, loses_state):
    now = int(time.time()) - T0
    jobs = [job(7, now - 2 * HOUR, None, [0]), job(8, now - 2 * HOUR, None, [1]), job(9, now - 2 * HOUR, None, [2])]
    site.configure('[[source]]\nname = "all"\ntail = "logs/*"\ntz = "UTC"', webhook.route)
    site.write("logs/jobs", poll(jobs, T0 + now - 30))
    found = [r for gpu in (0, 1) for r in readings("gpu01", gpu, now - 2 * HOUR, now - 120, 0)]
    site.write("logs/first.json", gpus.reply(found + readings("gpu01", 2, now - 2 * HOUR, now - HOUR // 2, 0)))

    def alerts():
        if loses_state:
            (site.lake / "state" / "alerts.sqlite").unlink(missing_ok=True)
        site.run_until_idle()
        return sorted(
            (event["type"], event["summary"].split("job ")[1][0]) for event in site.events("--type", "alert.*")
        )

    assert alerts() == alerts() == [("alert.fired", "7"), ("alert.fired", "8")]
    jobs[1].end = T0 + now - 20
    site.write("logs/jobs", poll(jobs, T0 + now - 30) + poll(jobs, T0 + now - 10))
    site.write("logs/second.json", gpus.reply(readings("gpu01", 0, now - 60, now - 60, 50)))
    assert alerts()[2:] == [("alert.resolved", "7"), ("alert.resolved", "8")]
    assert len(webhook.story()) == 4
