"""Saved GPU samples, in each format and from each exporter."""

import json

import pytest

from jobtide.kafka import codec
from jobtide.model.samples import GpuSeries, short_host
from jobtide.operations.gpu_coverage import position
from tests.support import gpus
from tests.support.gpus import MIB, Reading
from tests.support.simulation import T0, captured

FOUND = [
    Reading("gpu01", gpu, T0 + 60 * step, 25 * gpu + step, 500 + step, 70.125 + gpu, 9000 + 4200 * step)
    for gpu in (0, 1)
    for step in range(3)
]
STORED = """
SELECT node, gpu_index, epoch(sampled_at), util_percent, memory_used_bytes / 1048576, power_watts, energy_counter_joules
FROM gpu_samples ORDER BY ALL
"""
WITHOUT_ENERGY = [reading._replace(joules=None) for reading in FOUND]
CSV = gpus.csv(FOUND)


@pytest.mark.parametrize("write", [gpus.pages, gpus.reply])
@pytest.mark.parametrize("exporter", gpus.EXPORTERS)
def test_every_exporter_gives_the_same_samples(site, write, exporter):
    site.ingest(write(FOUND, exporter))
    assert site.values(STORED) == (WITHOUT_ENERGY if exporter == "jobstats" else FOUND)
    assert not site.events()


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace(" %,", ",").replace(" MiB,", ",").replace(" W\n", "\n"),
        "\ufeffGPU log\n\n" + CSV.replace(", ", ";").replace("70.", "70,").replace("71.", "71,").replace("\n", "\r\n"),
        CSV.replace(", ", "\t").replace("/", "-").upper(),
        gpus.csv(FOUND[:2]) + "\n" + gpus.csv(FOUND[2:]).rstrip(),
    ],
)
def test_nvidia_smi_as_people_save_it(site, text):
    site.ingest(site.write("GPU01.example.org.csv", text))
    assert site.values(STORED) == WITHOUT_ENERGY


def test_nvidia_smi_without_a_header_in_a_folder_for_each_node(site):
    path = site.write("logs/gpu01/smi.csv", CSV.partition("\n")[2])
    columns = "timestamp,index,uuid,utilization.gpu,memory.used,power.draw"
    site.ingest(path, options=("--tz", "UTC", "--node", "{node}/*.csv", "--columns", columns))
    assert site.values(STORED) == WITHOUT_ENERGY


def test_unknown_values_are_null(site):
    dcgm = captured(T0) + gpus.page([Reading("gpu01", 0, T0, "NaN", 9223372036854775794, 55)])
    smi = gpus.csv([Reading("gpu02", 0, T0, 1, 2, 3)]).replace("1 %", "[N/A]").replace("3 W", "[Not Supported]")
    site.ingest(dcgm, site.write("gpu02.csv", smi))
    assert site.values(STORED) == [("gpu01", 0, T0, None, None, 55, None), ("gpu02", 0, T0, None, 2, None, None)]


def test_copies_of_a_series_for_each_job_are_one(site):
    page = gpus.page(FOUND[:1])
    site.ingest(captured(T0) + page.replace("{", '{hpc_job="7",') + page.replace("{", '{hpc_job="8",'))
    assert site.values(STORED) == FOUND[:1]


def test_a_slice_has_its_own_use_and_not_the_power_of_its_card(site):
    labels = 'gpu="0",UUID="GPU-a",GPU_I_ID="7",Hostname="gpu01"'
    values = {"PROF_GR_ENGINE_ACTIVE": 0.25, "DEV_FB_USED": 3, "DEV_POWER_USAGE": 200}
    site.ingest(captured(T0) + "".join(f"DCGM_FI_{name}{{{labels}}} {value}\n" for name, value in values.items()))
    query = "SELECT mig_instance, is_mig, util_percent, memory_used_bytes, power_watts FROM gpu_samples"
    assert site.values(query) == [(7, True, 25, 3 * MIB, None)]


def test_two_machines_with_one_short_name_are_not_mixed(site):
    page = gpus.page(FOUND[:1])
    result = site.ingest(captured(T0) + page + page.replace("example.org", "example.net").replace("GPU-", "GPU-b"))
    assert "several hosts have this name" in result.err
    assert not site.values(STORED)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (gpus.reply(FOUND).replace('"__name__"', '"was"'), "query the metrics without a function"),
        (gpus.reply(FOUND, only="SM_CLOCK"), "only DCGM_FI_DEV_SM_CLOCK"),
        (gpus.reply(FOUND)[:-40], "not a complete reply"),
        (json.dumps({"status": "error", "errorType": "bad_data", "error": "exceeded 11,000 points"}), "11,000 points"),
        (gpus.page(FOUND), "put a `captured` line above each"),
        ("index, utilization.gpu [%]\n0, 5 %\n", "the samples have no time"),
        ("timestamp, utilization.gpu [%]\n2025/03/01 09:00:00.000, 5 %\n", "add index"),
        ("timestamp,index,utilization.gpu\n03/01/2025 09:00,0,5\n", "expected the year first"),
    ],
)
def test_input_that_cannot_be_used_says_why(site, text, words):
    assert words in site.ingest(text, status=1).err
    assert not site.values(STORED)


def test_a_bad_line_costs_only_itself(site):
    result = site.ingest(gpus.pages(FOUND) + 'DCGM_FI_DEV_GPU_UTIL{gpu="2",Hostname="gpu01"} many\n', status=1)
    assert "1 reject" in result.err
    assert site.values(STORED) == FOUND


def test_the_repeated_hour_is_left_out_and_named(site):
    rows = "".join(f"2025/10/26 0{hour}:30:00.000, 0, 5 %\n" for hour in (1, 2, 2, 3))
    result = site.ingest("timestamp, index, utilization.gpu [%]\n" + rows, options=("--tz", "Europe/Paris"))
    assert "the hour that repeats" in result.err
    assert site.values("SELECT hour(sampled_at) FROM gpu_samples ORDER BY sampled_at") == [(23,), (2,)]


def test_host_names_are_shortened_alike_in_python_and_sql(site):
    site.ingest(gpus.reply(FOUND))
    names = {"GPU01.example.org:9400": "gpu01", "n-1": "n-1", "10.0.0.7:9400": "10.0.0.7", "[::1]:9400": "[::1]"}
    for name, short in names.items():
        assert [(short_host(name),)] == site.values(f"SELECT short_host('{name}')") == [(short,)]


def test_slurms_own_figures_are_kept_as_peaks(site):
    site.ingest(
        "JobID|User|State|Submit|Start|End|AllocTRES|TRESUsageInMax\n"
        "7|ana|COMPLETED|2025-03-01T09:00:00|2025-03-01T09:00:00|2025-03-01T10:00:00|cpu=1,gres/gpu=4|\n"
        "7.batch||COMPLETED||2025-03-01T09:00:00|2025-03-01T10:00:00||cpu=00:00:01,gres/gpumem=0,gres/gpuutil=0\n"
        "7.0||COMPLETED||2025-03-01T09:00:00|2025-03-01T10:00:00||cpu=00:50:00,gres/gpumem=36266M,gres/gpuutil=375\n"
    )
    assert site.values("SELECT peak_gpu_util_percent, peak_gpu_memory_bytes FROM jobs") == [(375, 36266 * MIB)]
    assert set(site.values("SELECT idle_hours, mean_util_percent, sampled_hours FROM gpu_usage")) == {(None, None, 0)}


def test_public_samples(site, samples):
    folder = samples / "gpu-telemetry"
    for path in (*folder.glob("*.prom"), *folder.glob("*.csv"), folder / "prometheus-query-fb-used.json"):
        site.ingest(path, options=("--cluster", path.stem))
    stored = "SELECT util_percent, memory_used_bytes, power_watts, energy_counter_joules FROM gpu_samples WHERE "
    assert site.values(stored + "node = '0a1b2c3d4e5f'") == [(0, 0, 8.969, 128996)]
    assert site.values(stored + "node = 'nvidia-gpu-exporter-h200'") == [(100, 33934016512, 627.4, None)]
    assert site.values(stored + "node = 'nvidia-smi-h200-mig' AND is_mig") == [(None, 55 * MIB, 78.28, None)]
    assert site.values(stored + "mig_instance = 13") == [(99.57, None, None, None)]
    assert site.values(stored + "power_watts = 113.611") == [(0, None, 113.611, None)]
    assert site.values(stored + f"memory_used_bytes = {74166 * MIB}")


@pytest.mark.parametrize("devices", [["index"], ["minor"], ["1", "0:7", "0"]])
def test_a_map_is_applied_alike_in_python_and_sql(site, devices):
    site.lake.mkdir()
    for index, minor, instance in ((0, 1, None), (0, 1, 7), (2, None, None)):
        arguments = f"{devices}, {index}, {minor}, {instance}".replace("None", "NULL")
        series = GpuSeries("gpu01", index, minor_number=minor, mig_instance=instance)
        assert site.values(f"SELECT gpu_position({arguments})") == [(position(series, devices),)]


def test_the_schema_on_the_topic_stays_readable():
    """A change to the schema must keep this one readable, because topics hold messages that were written with it."""
    value = bytes.fromhex("c301a8099b4c9d7a76d80261026e020000000000020200020000000000")
    assert codec.decode_samples(value) == ("a", GpuSeries("n", 0, sampled_at=[1], util_percent=[None]))
