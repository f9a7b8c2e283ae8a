"""What jobs did with their GPUs: the view, the report and the job's story."""

import json
import shutil
from itertools import pairwise
from random import Random

import pytest

from jobtide.gpus import summarise_samples
from tests.support import gpus
from tests.support.gpus import MIB, Reading, job_polls, readings
from tests.support.kit import jobtide
from tests.support.node_simulation import node_poll
from tests.support.simulation import T0, Attempt, captured, sacct, utc

HOUR, DAY = 3600, 86400
USAGE = """
SELECT job_id, gpu_index, sampled_hours, idle_hours, mean_util_percent, unknown_because FROM gpu_usage ORDER BY ALL
"""


def job(job_id, start, end, indices, node="gpu01", **rest):
    return Attempt(job_id, T0 + start, T0 + start, end and T0 + end, gpus={node: indices}, limit=30 * DAY, **rest)


def report(site, *options):
    result = jobtide("report", "gpu-efficiency", "--lake", site.lake, "--output", "json", *options)
    assert result.status == 0, result.err
    return json.loads(result.out), result.err


def test_a_job_that_uses_one_of_its_two_gpus(site):
    found = readings("gpu01", 0, 0, 2 * HOUR, lambda at: 80 * (at > HOUR / 2), mebibytes=2048, watts=300)
    site.ingest(job_polls([job(7, 0, 2 * HOUR, [0, 1])]), gpus.reply(found + readings("gpu01", 1, 0, 2 * HOUR, 0)))
    assert site.values(USAGE) == [("7", 0, 2, 0.5, 60, None), ("7", 1, 2, 2, 0, None)]
    site.configure("[[rate]]\nuntil = 2025-03-01T10:00:00Z\ngpu_hour = { a100 = 2 }\n[[rate]]\ngpu_hour = 10")
    assert report(site, "--config", site.config)[0] == [
        {
            "user_name": "ana",
            "attempts": 1,
            "gpu_hours": 4,
            "sampled_hours": 4,
            "idle_hours": 2.5,
            "spinning_hours": 0,
            "mean_util_percent": 30,
            "peak_memory_bytes": 2048 * MIB,
            "energy_joules": 400 * 2 * HOUR,
            "idle_cost": 1.5 * 2 + 1 * 10,
            "reported_peak_percent": None,
        }
    ]
    story = jobtide("job", "7", "--lake", site.lake).out
    assert "GPU 0 on gpu01 was 60% used on average, and idle for 30 min in the 2 h sampled; peak memory 2 GiB" in story
    assert "GPU 1 on gpu01 was idle for all of the 2 h sampled" in story


def test_time_without_samples_is_unknown(site):
    found = readings("gpu01", 0, 0, HOUR, 0) + readings("gpu01", 0, 3 * HOUR, 4 * HOUR, 0)
    site.ingest(job_polls([job(7, 0, 4 * HOUR, [0, 1])]), gpus.reply(found))
    assert site.values(USAGE) == [("7", 0, 2, 2, 0, None), ("7", 1, 0, None, None, "no samples")]
    assert "only 25% of the GPU-hours have usable samples" in report(site)[1]
    assert (
        "the use of GPU 1 on gpu01 is unknown, as there are no usable" in jobtide("job", "7", "--lake", site.lake).out
    )


def test_a_job_between_two_samples_is_not_called_idle(site):
    site.ingest(job_polls([job(7, 70, 110, [0])]), gpus.reply(readings("gpu01", 0, 0, 300, 0)))
    assert site.values(USAGE) == [("7", 0, 0, None, None, "no samples")]


def test_energy_goes_on_through_a_counter_reset(site):
    counter = [5000, 17_000, 29_000, 600, 12_600]
    found = [Reading("gpu01", 0, T0 + 60 * step, 50, watts=150, joules=joules) for step, joules in enumerate(counter)]
    site.ingest(job_polls([job(7, 0, 240, [0])]), gpus.reply(found))
    assert site.values("SELECT energy_joules FROM gpu_usage") == [(3 * 12_000 + 150 * 60,)]


@pytest.mark.parametrize(("step", "joules"), [(60, 0), (600, 100)])
def test_energy_from_metrics_that_were_saved_at_different_times(site, step, joules):
    power = readings("gpu01", 0, -593, HOUR, 50, step)
    counter = [Reading("gpu01", 0, T0 + at, 50, joules=joules * (at + 1)) for at in range(0, HOUR + 1, step)]
    site.ingest(job_polls([job(7, 0, HOUR, [0])]), gpus.reply(readings("gpu01", 0, 0, HOUR, 50), only="UTIL"))
    site.ingest(gpus.reply(power, only="POWER"), gpus.reply(counter, only="ENERGY"))
    assert site.values("SELECT energy_joules FROM gpu_usage") == [(pytest.approx(100 * HOUR, abs=6000 * (not joules)),)]


@pytest.mark.parametrize("offset", [0, 20])
@pytest.mark.parametrize("together", [False, True])
def test_two_cards_under_one_name_are_both_kept_and_neither_is_used(site, offset, together):
    own, other = (
        gpus.reply(readings("gpu01", 0, 0, HOUR, 0)),
        gpus.reply(readings("gpu01", 0, offset, HOUR + offset, 99)),
    )
    files = [
        job_polls([job(7, 0, HOUR, [0])]),
        own,
        other.replace("GPU-gpu", "GPU-other"),
        own.replace("GPU-gpu", "GPU"),
    ]
    for some in [files] if together else zip(files):
        site.ingest(*some)
    assert site.values("SELECT count(*) FROM gpu_samples") == [(2 * 61,)]
    assert site.values(USAGE) == [("7", 0, 0, None, None, "different cards")]


def swapped(site):
    """The scheduler's 0 is the exporter's 1. A day later, two jobs fill the node, and hide that."""
    jobs = [job(7, 0, HOUR, [0]), job(8, DAY, DAY + HOUR, [0]), job(9, DAY, DAY + HOUR, [1])]
    found = [r for at in (0, DAY) for gpu in (0, 1) for r in readings("gpu01", gpu, at, at + HOUR, 90 * gpu)]
    site.ingest(
        job_polls([*jobs, job(10, 0, HOUR, [0], "gpu02")]), gpus.reply(found + readings("gpu02", 0, 0, HOUR, 0))
    )


def test_a_likely_mismatch_leaves_the_node_unknown_until_a_map_settles_it(site):
    swapped(site)
    unknown = [(job_id, gpu, 0, None, None, "mismatch") for job_id, gpu in (("7", 0), ("8", 0), ("9", 1))]
    assert site.values(USAGE) == [("10", 0, 1, 1, 0, None), *unknown]
    rows, notes = report(site, "--since", utc(T0 + DAY))
    assert [row["idle_hours"] for row in rows] == [None]
    assert "the scheduler's GPU indices do not seem to match" in notes
    site.configure('[[gpu_map]]\nnodes = "GPU0[1,3].example.org"\norder = [1, 0]')
    rows, notes = report(site, "--config", site.config, "--by", "job")
    assert {row["job_id"]: row["idle_hours"] for row in rows} == {"7": 0, "8": 0, "9": 1, "10": 1}
    assert "gpu01" not in notes
    site.run_until_idle()
    assert [row[3] for row in site.values(USAGE)] == [1, 0, 0, 1]


def test_a_map_that_the_samples_contradict_is_reported(site):
    swapped(site)
    site.configure('[[gpu_map]]\nnodes = "*"\norder = "index"')
    assert "check the map of gpu01" in report(site, "--config", site.config)[1]


@pytest.mark.parametrize("cause", ["a short burst", "a job with no index", "a job on several nodes"])
def test_other_work_on_a_free_gpu_is_no_mismatch(site, cause):
    other = job(8, 0, HOUR, [1])
    other.gpus |= {"gpu02": [0]} if "several" in cause else {}
    found = readings("gpu01", 1, 0, HOUR, lambda at: 90 * (at < 600 or "job" in cause))
    site.ingest(job_polls([job(7, 0, HOUR, [0])]), gpus.reply(found + readings("gpu01", 0, 0, HOUR, 0)))
    site.ingest(sacct([other] * ("job" in cause)))
    first, *others = site.values(USAGE)
    assert first == ("7", 0, 1, 1, 0, None)
    assert all(row[2:] == (0, None, None, "no index") for row in others)


def test_minor_numbers_that_differ_need_a_map(site):
    found = [r for gpu in (0, 1) for r in readings("gpu01", gpu, 0, HOUR, 90 * gpu)]
    text = gpus.pages(found, "jobstats").replace('number="0"', "X").replace('number="1"', 'number="0"')
    site.ingest(job_polls([job(7, 0, HOUR, [0]), job(8, 0, HOUR, [1])]), text.replace("X", 'number="1"'))
    assert {row[-1] for row in site.values(USAGE)} == {"mismatch"}
    site.configure('[[gpu_map]]\nnodes = "gpu*"\norder = "minor"').run_until_idle()
    assert site.values(USAGE) == [("7", 0, 1, 0, 90, None), ("8", 1, 1, 1, 0, None)]


def test_slices_are_unknown_until_a_map_lists_them(site):
    line = 'DCGM_FI_PROF_GR_ENGINE_ACTIVE{{gpu="0",GPU_I_ID="{}",Hostname="10.0.0.7"}} {}\n'
    text = "".join(captured(T0 + at) + line.format(7, 0) + line.format(8, 0.5) for at in range(0, HOUR + 1, 300))
    site.ingest(job_polls([job(7, 0, HOUR, [0]), job(8, 0, HOUR, [1])]), text)
    site.configure('[[gpu_map]]\nnodes = "gpu01"\nhost = "10.0.0.7:9400"').run_until_idle()
    assert {row[2:] for row in site.values(USAGE)} == {(0, None, None, "MIG")}
    site.configure(site.config.read_text() + 'order = ["0:8", "0:7"]').run_until_idle()
    assert site.values(USAGE) == [("7", 0, 1, 0, 50, None), ("8", 1, 1, 1, 0, None)]


def test_a_gpu_that_two_jobs_hold_counts_for_neither(site):
    site.ingest(job_polls([job(7, 0, 2 * HOUR, [0]), job(8, HOUR, 2 * HOUR, [0])]))
    site.ingest(gpus.reply(readings("gpu01", 0, 0, 2 * HOUR, 40)))
    assert site.values(USAGE) == [("7", 0, 1, 0, 40, "shared"), ("8", 0, 0, None, None, "shared")]


def test_a_job_that_holds_a_whole_node_needs_no_index(site):
    found = [r for gpu in range(4) for r in readings("gpu01", gpu, 0, HOUR, 40 * (gpu == 2))]
    site.ingest(sacct([job(7, 0, HOUR, [0, 1, 2, 3])]), node_poll({"gpu01": None}, T0), gpus.reply(found))
    assert site.values("SELECT sum(sampled_hours), sum(idle_hours), max(gpu_index) FROM gpu_usage") == [(4, 3, None)]


def test_another_clusters_samples_do_not_count(site):
    site.ingest(job_polls([job(7, 0, HOUR, [0])]))
    site.ingest(gpus.reply(readings("gpu01", 0, 0, HOUR, 0)), options=("--cluster", "other"))
    assert "samples of gpu01 of other match no node" in report(site)[1]
    assert site.values(USAGE) == [("7", 0, 0, None, None, "no samples")]


def expected_seconds(attempt, found, since, until):
    """Applies the documented rule to each sample in turn. Returns the sampled and the idle seconds."""
    [(node, [gpu])] = attempt.gpus.items()
    own, sampled, idle = [r for r in found if (r.node, r.gpu) == (node, gpu)], 0, 0
    for before, reading in pairwise(own):
        if attempt.start < reading.at <= attempt.end and reading.at - before.at <= 900:
            seconds = max(min(reading.at, until) - max(before.at, reading.at - 300, attempt.start, since), 0)
            sampled, idle = sampled + seconds, idle + seconds * (reading.util < 1)
    return sampled, idle


@pytest.mark.parametrize("seed", range(3))
def test_random_histories_agree_with_the_rule_with_a_fresh_or_stale_summary(site, seed, monkeypatch):
    monkeypatch.setattr(summarise_samples, "SMALL", 0)
    random, jobs, found = Random(seed), [], []
    for node, gpu in (("gpu01", 0), ("gpu01", 1), ("gpu02", 0)):
        at, own = 0, []
        while at < 2 * DAY:
            start = at + random.choice([0, 0, 50, 4000])
            at = start + random.choice([20, 400, 9000, 50_000]) + random.randrange(60)
            own.append(job(len(jobs) + len(own) + 1, start, at, [gpu], node))
        moment, jobs = T0, jobs + own
        while (moment := moment + random.choice([97, 120, 240, 240, 420, 1000])) < T0 + at:
            is_held = any(each.start < moment <= each.end for each in own)
            found.append(Reading(node, gpu, moment, is_held * random.choice([0, 0, 55])))

    def check():
        since, until = sorted(T0 + random.randrange(2 * DAY) for _ in range(2))
        rows, _ = report(site, "--by", "job,day", "--tz", "Asia/Kolkata", "--since", utc(since), "--until", utc(until))
        in_view = {row["job_id"]: [row] for row in site.sql("FROM gpu_usage")}
        for each in jobs:
            in_report = [row for row in rows if row["job_id"] == str(each.job_id)]
            for own, period in ((in_view[str(each.job_id)], (0, 2 * T0)), (in_report, (since, until))):
                seconds = [sum(row[name] or 0 for row in own) * HOUR for name in ("sampled_hours", "idle_hours")]
                assert seconds == pytest.approx(expected_seconds(each, found, *period))

    late = set(random.sample(found, 40))
    site.ingest(job_polls(jobs), gpus.reply([reading for reading in found if reading not in late]))
    assert site.values("SELECT count(DISTINCT day) > 2 FROM gpu_summary") == [(True,)]
    shutil.copytree(summary := site.lake / "gpu_summary", stale := site.folder / "stale")
    site.ingest(gpus.reply(sorted(late)))
    check()
    shutil.copytree(stale, summary, dirs_exist_ok=True)
    check()
