"""GPUs that report use and do no work."""

import json
import time

import pytest
from pytest import approx

from tests.support.kit import jobtide
from tests.support.simulation import T0, Attempt, poll, polls, utc

HOUR = 3600
SPINNING = "SELECT spinning_hours FROM gpu_usage ORDER BY job_id"
ASLEEP = {"DCGM_FI_DEV_GPU_UTIL": 0, "DCGM_FI_DEV_POWER_USAGE": 130, "DCGM_FI_DEV_FB_USED": 900}
AT_WORK = ASLEEP | {"DCGM_FI_DEV_GPU_UTIL": 100}


def reply(began, *phases):
    moments = [(began + n * HOUR + minute * 60, phase) for n, phase in enumerate(phases) for minute in range(1, 61)]
    series = [
        {
            "metric": {"__name__": name, "gpu": "0", "Hostname": "gpu01"},
            "values": [[at, str(phase[name])] for at, phase in [(began, phases[0]), *moments] if name in phase],
        }
        for name in sorted({name for phase in phases for name in phase})
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": series}})


def spinning(site, *phases):
    """One job for each phase of an hour, with a sample each minute."""
    jobs = [Attempt(n + 1, T0, T0 + n * HOUR, T0 + (n + 1) * HOUR, gpus={"gpu01": [0]}) for n in range(len(phases))]
    site.ingest(polls(jobs, *(n * HOUR + 10 for n in range(len(phases) + 1))), reply(T0, *phases))
    return [hours for (hours,) in site.values(SPINNING)]


def test_power_is_judged_against_the_cards_own_rest_and_light_work_is_not_accused(site):
    powers = (AT_WORK | {"DCGM_FI_DEV_POWER_USAGE": watts} for watts in (132, 150, 690))
    assert spinning(site, ASLEEP, *powers) == approx([0, 1, 0, 0])
    assert "for 1 h it only looked busy" in jobtide("job", 2, "--lake", site.lake).out


@pytest.mark.parametrize("before", [AT_WORK, ASLEEP | {"DCGM_FI_DEV_POWER_USAGE": 70, "DCGM_FI_DEV_FB_USED": 1}])
def test_without_a_sleeping_process_to_compare_with_it_is_unknown(site, before):
    assert spinning(site, before, AT_WORK)[1] is None


def test_the_activity_of_the_multiprocessors_decides_where_there_is_one(site):
    phases = (AT_WORK | {"DCGM_FI_PROF_SM_ACTIVE": share} for share in (0.01, 0.2))
    assert spinning(site, ASLEEP, *phases) == approx([0, 1, 0])


@pytest.mark.parametrize("name", ["query.csv", "wide-nounits.csv", "dmon.txt"])
def test_a_real_card_spins_only_in_the_job_whose_kernel_waits(site, samples, name):
    folder = samples / "gpu-live"
    site.ingest(folder / "jobs.txt", folder / name, options=("--tz", "UTC", "--node", "gpu01"))
    phases = json.loads((folder / "truth.json").read_text())
    seconds = [(phase["until"] - phase["since"]) * (phase["phase"] == "spin") for phase in phases]
    assert [hours * HOUR for (hours,) in site.values(SPINNING)] == approx(seconds, abs=4)


def test_rows_above_the_first_header_of_dmon_are_read(site, samples):
    lines = (samples / "gpu-live" / "dmon.txt").read_text().splitlines(keepends=True)
    rows = [line for line in lines if not line.startswith("#")]
    site.ingest("".join(["Our GPU\n", *rows[:5], *lines[:2], *rows[5:]]), options=("--tz", "UTC", "--node", "gpu01"))
    assert site.values("SELECT count(*) FROM gpu_samples") == [(len({tuple(row.split()[:3]) for row in rows}),)]


HUNG, LIGHT = (AT_WORK | {"DCGM_FI_DEV_POWER_USAGE": watts} for watts in (132, 150))


def test_the_rule_fires_after_an_hour_of_spinning_and_resolves_with_work_or_the_end(site):
    job = Attempt(1, T0, T0, T0 + 7 * HOUR, gpus={"gpu01": [0]}, limit=24 * HOUR)
    site.ingest(polls([job], 10, 7 * HOUR + 10), reply(T0, ASLEEP, LIGHT, HUNG, HUNG, LIGHT, HUNG, HUNG))
    alerts = json.loads(jobtide("alerts", "test", "--lake", site.lake, "-o", "json").out)
    found = [(each["occurred_at"], each["resolved_at"]) for each in alerts if each["rule"] == "gpu_spinning"]
    expected = [(3 * HOUR, 4.25 * HOUR), (6 * HOUR, 7 * HOUR)]
    assert found == [tuple(utc(T0 + at) for at in each) for each in expected]


def test_a_running_pipeline_fires_once_for_a_spinning_gpu_and_resolves(site):
    now = int(time.time())
    job = Attempt(1, now - 4 * HOUR, now - 4 * HOUR, gpus={"gpu01": [0]}, limit=24 * HOUR)
    site.configure('[[source]]\nname = "all"\ntail = "logs/*"\ntz = "UTC"')
    site.write("logs/jobs", poll([job], now - 30))
    site.write("logs/samples.json", reply(now - 3 * HOUR - 120, ASLEEP, HUNG, HUNG))

    def alerts():
        site.run_until_idle()
        return [event["type"] for event in site.events("--type", "alert.*") if event["rule"] == "gpu_spinning"]

    assert alerts() == alerts() == ["alert.fired"]
    job.end = now - 20
    site.write("logs/jobs", poll([job], now - 30) + poll([job], now - 10))
    assert alerts() == ["alert.fired", "alert.resolved"]
