"""Each GPU and moment has one row, whatever happens to the input or the lake."""

import shutil
from pathlib import Path
from random import Random

import pytest

from jobtide.gpus import deliveries, samples
from jobtide.lake import manifest
from jobtide.lake.layout import Lake
from tests.support import gpus
from tests.support.gpus import Reading
from tests.support.kit import jobtide
from tests.support.simulation import T0
from tests.telemetry.test_formats import STORED

FOUND = [
    Reading(node, gpu, T0 + 3600 * hour, hour, 10 + hour, 50 + hour, 1000 * hour + 1)
    for node in ("gpu01", "gpu02")
    for gpu in (0, 1)
    for hour in range(10, 20)  # across midnight
]
METRICS = ("GPU_UTIL", "FB_USED", "POWER", "ENERGY")


def verified(site):
    return jobtide("verify", "--lake", site.lake).status == 0


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_parts_in_any_order_give_each_sample_once(site, seed, monkeypatch):
    monkeypatch.setattr(samples, "BUFFERED", 15)
    random = Random(seed)
    parts = [gpus.reply(half, only=metric) for metric in METRICS for half in (FOUND[::2], FOUND[1::2])]
    parts += [gpus.pages(random.sample(FOUND, 9)) for _ in range(2)]
    random.shuffle(parts)
    for start in range(0, len(parts), 3):
        site.ingest(*parts[start : start + 3])
    assert site.values(STORED) == FOUND
    assert "40 GPU samples from gpu01, gpu02, which gave 0 new rows" in site.ingest(gpus.reply(FOUND)).err
    assert verified(site)


def test_two_clusters_keep_their_own_samples(site):
    for cluster in "ab":
        site.ingest(gpus.reply(FOUND), options=("--cluster", cluster))
    assert site.values("SELECT cluster, count(*) FROM gpu_samples GROUP BY ALL ORDER BY ALL") == [("a", 40), ("b", 40)]


@pytest.mark.parametrize("has_moved", [False, True])
@pytest.mark.parametrize("adds_values", [False, True])
def test_a_crash_while_a_file_is_moved_leaves_the_lake_sound(site, monkeypatch, has_moved, adds_values):
    site.ingest(gpus.reply(FOUND, only="GPU_UTIL") if adds_values else gpus.reply(FOUND[:3]))
    replace = Path.replace

    def crash(path, target):
        if has_moved or "samples drafts" not in path.parts:
            replace(path, target)
        if "samples drafts" in path.parts:
            raise OSError("crashed")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", crash)
        assert "crashed" in site.ingest(gpus.reply(FOUND), status=1).err
    assert verified(site)
    site.ingest(gpus.reply(FOUND))
    assert site.values(STORED) == FOUND


def test_small_files_are_merged(site):
    for hour in range(10):
        site.ingest(gpus.reply(FOUND[hour::10]))
    assert len(list(site.lake.glob("gpu_samples/*/*.parquet"))) == 2
    assert site.values(STORED) == FOUND


def test_samples_have_their_own_retention(site):
    site.configure('keep_samples = "30d"')
    site.ingest(gpus.reply(FOUND), "not a snapshot", options=("--config", site.config), status=1)
    assert site.events() and not site.values(STORED)
    assert verified(site)


def test_a_lost_file_is_reported_and_a_damaged_one_does_not_stop_landing(site):
    site.ingest(gpus.reply(FOUND))
    first, second = sorted(site.lake.glob("gpu_samples/*/*.parquet"))
    first.unlink()
    second.write_bytes(b"PAR1")
    assert "it held 20 samples" in jobtide("verify", "--lake", site.lake).out
    site.ingest(gpus.reply(FOUND))
    assert site.values(STORED) == FOUND
    assert "lost 2 files of GPU samples" in jobtide("report", "gpu-efficiency", "--lake", site.lake).err
    assert jobtide("verify", "--forget", "--lake", site.lake).status == 0
    assert manifest.sample_warning(Lake(site.lake)) is None


@pytest.mark.parametrize("command", ["backup", "replay"])
def test_a_copy_of_the_lake_has_the_samples_and_the_map(site, new_site, command):
    site.configure('[[gpu_map]]\nnodes = "gpu[01-02]"\norder = [1, 0]')
    site.ingest(gpus.reply(FOUND), options=("--config", site.config))
    copy = new_site()
    assert jobtide(command, copy.lake, "--lake", site.lake).status == 0
    assert copy.values(STORED) == FOUND
    assert copy.values("SELECT nodes, devices FROM gpu_map") == [("gpu01", ["1", "0"]), ("gpu02", ["1", "0"])]
    assert verified(copy)


@pytest.mark.parametrize("on_kafka", [False, True])
def test_tailed_files_land_once_even_when_they_are_read_again(site, request, on_kafka):
    kafka = request.getfixturevalue("kafka") if on_kafka else ""
    site.configure('[[source]]\nname = "gpus"\ntail = "logs/*"\ntz = "UTC"', kafka)
    site.write("logs/pages.prom", gpus.pages(FOUND[:10]))
    site.write("logs/reply.json", gpus.reply(FOUND[10:30]))
    site.write("logs/gpu02.csv", gpus.csv(FOUND[30:]))
    expected = FOUND[:30] + [reading._replace(joules=None) for reading in FOUND[30:]]
    for _ in range(2):
        site.run_until_idle()
        assert site.values(STORED) == expected
        shutil.rmtree(site.lake / "state")
    assert not site.events("--type", "source.rejected")


def undo(site, number):
    result = jobtide("undo", site._rows("imports")[number]["id"], "--yes", "--config", site.config)
    assert result.status == 0, result.err


@pytest.mark.parametrize("seed", range(3))
def test_after_any_imports_and_undos_the_samples_are_those_of_the_other_deliveries(site, seed):
    random, delivered = Random(seed), []
    site.configure('[[source]]\nname = "gpus"\ntail = "logs/*"')
    columns = {"GPU_UTIL": "util_percent", "FB_USED": "memory_used_bytes // 1048576"}
    for step in range(7):
        imports = [each for each in delivered if not each[0]]
        if step in (4, 6):
            undo(site, number := random.randrange(len(imports)))
            delivered.remove(imports[number])
            continue
        value, metric, is_live = random.choice([step + 1, 50]), random.choice(list(columns)), step == 1 + seed
        some = [each._replace(util=value, mebibytes=value) for each in random.sample(FOUND, 25)]
        delivered.append((is_live, metric, some))
        if is_live:
            site.write("logs/reply.json", gpus.reply(some, only=metric))
            site.run_until_idle()
        else:
            site.ingest(gpus.reply(some, only=metric))
    expected = {}
    for _, metric, some in reversed(delivered):  # the first to give a value wins
        for each in some:
            expected.setdefault(each[:3], dict.fromkeys(columns))[metric] = each.util
    stored = site.values(f"SELECT node, gpu_index, epoch(sampled_at), {', '.join(columns.values())} FROM gpu_samples")
    assert sorted(stored) == sorted((*key, *values.values()) for key, values in expected.items())
    assert verified(site)


def test_an_import_of_samples_is_listed_and_held_to_its_zone(site):
    path = site.configure("").write("gpu02.csv", gpus.csv(FOUND[30:]))
    dry = site.ingest(path, options=("--tz", "UTC", "--dry-run", "-o", "csv")).out
    assert "default,nvidia-smi,UTC,2025-03-01T19:00:00Z,2025-03-02T04:00:00Z" in dry
    assert "1 snapshot," in site.ingest(path, options=("--tz", "Europe/Oslo")).err
    assert [(row["files"], row["zone"]) for row in site._rows("imports")] == [([str(path)], "Europe/Oslo")]
    assert "and not in UTC" in site.ingest(path, options=("--tz", "UTC"), status=2).err
    undo(site, 0)
    site.ingest(path, options=("--tz", "UTC"))
    assert site.values(STORED) == [reading._replace(joules=None) for reading in FOUND[30:]] and not site.events()


def test_a_log_that_is_ingested_again_and_again_stops_changing_the_files(site):
    contents = []
    for _ in range(deliveries.MOST + 2):
        site.ingest(gpus.reply(FOUND))
        contents.append([path.read_bytes() for path in sorted(site.lake.glob("gpu_samples/*/*.parquet"))])
    assert contents[-3] != contents[-2] == contents[-1] and site.values(STORED) == FOUND


def test_undone_samples_do_not_come_back_from_their_topic(site, kafka):
    site.configure("", kafka)
    for some in (FOUND[:20], FOUND[10:]):
        site.ingest(gpus.reply(some), options=("--config", site.config))
    site.run_until_idle()
    undo(site, 0)
    (site.lake / "state/sample_offsets.json").unlink()
    site.run_until_idle()
    assert site.values(STORED) == FOUND[10:]
