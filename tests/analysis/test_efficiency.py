"""Waste, advice and energy, from made-up tables whose figures can be worked out by hand."""

import json
import random

import pytest
from pytest import approx

from tests.support.kit import jobtide
from tests.support.simulation import T0, iso
from tests.support.tables import table

HOUR, DAY, GIB = 3600, 86400, 1 << 30
USUAL = {
    "user_name": "ann",
    "name": "vasp_std",
    "account": "bio",
    "state": "COMPLETED",
    "nodes": "n1",
    "cpus": 64,
    "gpus": 0,
}
USUAL |= {
    "memory_bytes": 200 * GIB,
    "peak_memory_bytes": 9 * GIB,
    "max_rss_bytes": None,
    "time_limit_seconds": 2 * DAY,
    "energy_joules": "",
}
SUGGESTED = ("suggested_cpus", "suggested_memory_bytes", "suggested_time_limit_seconds")


def history(*runs):
    """Each run is on its own day, and by default keeps 3.2 CPUs busy for two and a half hours."""
    rows = []
    for number, run in enumerate(runs):
        run = {"job_id": number + 1, "ran": 2.5 * HOUR, "busy": 3.2, "at": T0 + number * DAY} | USUAL | run
        ran, busy, at = (run.pop(name) for name in ("ran", "busy", "at"))
        rows.append(run | {"started_at": iso(at), "ended_at": iso(at + ran), "cpu_seconds": busy and ran * busy})
    return "".join(
        ",".join("" if cell is None else str(cell) for cell in cells) + "\n"
        for cells in (rows[0], *map(dict.values, rows))
    )


def report(site, name, *options):
    where = ("--config", site.config) if site.config.exists() else ("--lake", site.lake)
    result = jobtide("report", name, *where, "-o", "json", *options)
    assert result.status == 0, result.err
    return json.loads(result.out), result.err


def advice(site, *runs):
    site.ingest(history(*runs))
    [row], _ = report(site, "efficiency", "--by", "user,name")
    return tuple(row[name] for name in SUGGESTED)


def test_waste_and_its_cost_count_only_what_is_known_and_the_worst_comes_first(site):
    unknown = {"busy": None, "peak_memory_bytes": None}
    site.configure("[[rate]]\ncpu_hour = 0.5\ngib_hour = 0.01\nnode_hour = 2")
    site.ingest(history({"user_name": "al", "busy": 64}, {}, unknown, unknown | {"user_name": "cy"}))
    rows, _ = report(site, "efficiency")
    assert [row["user_name"] for row in rows] == ["ann", "al", "cy"]
    assert rows[0] | {"user_name": 0} == approx(
        {"user_name": 0, "attempts": 2, "cpu_hours": 320, "cpu_efficiency": 0.05, "wasted_cpu_hours": 152}
        | {"memory_efficiency": 0.045, "wasted_gib_hours": 477.5, "gpu_hours": None, "wasted_gpu_hours": None}
        | {"wasted_cost": 85.53, "time_limit_share": 2.5 / 48}  # 76 for CPUs, 4.775 for memory, 4.75 for the node
    )
    assert [rows[2][name] for name in ("wasted_cpu_hours", "wasted_gib_hours", "wasted_cost")] == [None] * 3


def test_days_add_up_to_the_whole(site):
    site.ingest(history({"ran": 40 * HOUR}))
    days, _ = report(site, "efficiency", "--by", "day")
    assert [row["wasted_cpu_hours"] for row in days] == approx([60.8 * hours for hours in (15, 24, 1)])


def test_advice_is_in_the_schedulers_flags_and_allows_for_the_slower_run(site):
    """On four CPUs the run may take 2.5 + 8 / 4 hours, and a tenth is added."""
    job = {"User": "ann", "JobName": "vasp_std", "Timelimit": "2-00:00:00", "NodeList": "n1", "TotalCPU": "08:00:00"}
    job |= {"AllocTRES": "cpu=64,mem=200G,node=1", "MaxRSS": "", "NTasks": "", "Submit": iso(T0)}
    rows = []
    for number in range(18):
        rows.append(job | {"JobID": number + 1, "Start": iso(T0 + number * DAY), "End": iso(T0 + number * DAY + 9000)})
        rows.append(rows[-1] | {"JobID": f"{number + 1}.batch", "MaxRSS": "9G", "NTasks": 1})
    site.ingest(table(*rows))
    [row], notes = report(site, "efficiency", "--by", "user,name")
    assert row["advice"] == "vasp_std uses 5% of 64 CPUs; ask for -c 4 --mem=12G -t 5:00:00"
    saved = f"{6 * 60 * 2.5:,.0f} CPU-hours, {6 * 188 * 2.5:,.0f} GiB-hours, {6 * 43} hours of time limits"
    assert f"killed 0 of the 6 later jobs that completed (0.0%), and saved {saved}" in notes


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], (4, 12 * GIB, 5 * HOUR)),
        ([{"state": "OUT_OF_MEMORY", "ran": 600}], (4, None, 5 * HOUR)),
        ([{"state": "OUT_OF_MEMORY", "memory_bytes": 4 * GIB, "peak_memory_bytes": 4 * GIB}], (4, 12 * GIB, 5 * HOUR)),
        ([{"state": "TIMEOUT", "ran": 3 * HOUR, "time_limit_seconds": 3 * HOUR}], (4, 12 * GIB, None)),
        ([{"state": "TIMEOUT", "ran": 47 * HOUR}], (None, 12 * GIB, None)),
        ([{"state": "CANCELLED", "peak_memory_bytes": 16 * GIB}], (4, 20 * GIB, 5 * HOUR)),
        ([{"peak_memory_bytes": 30 * GIB}], (4, None, 5 * HOUR)),
        ([{"busy": 40}], (None, 12 * GIB, 3.75 * HOUR)),
        ([{"nodes": '"n1,n2"'}], (None, None, 3.75 * HOUR)),
        ([{"peak_memory_bytes": None}] * 6, (4, None, 5 * HOUR)),
        ([{"peak_memory_bytes": None, "max_rss_bytes": 7 * GIB}], (4, None, 5 * HOUR)),
    ],
)
def test_one_run_that_speaks_against_some_advice_withholds_that(site, others, expected):
    assert advice(site, *[{}] * 6, *others, *[{}] * 6) == expected


def sentence(site, *options):
    [row], _ = report(site, "efficiency", "--by", "user,name", *options)
    return row["advice"]


def test_fewer_cpus_keep_the_largest_memory_if_its_need_is_unknown_and_tasks_count_together(site):
    varied = {"peak_memory_bytes": 100 * GIB, "max_rss_bytes": 2 * GIB}
    site.ingest(history(varied, *[{}] * 11, {"memory_bytes": 10 * GIB, "cpus": 32}))
    assert sentence(site) == "vasp_std uses 10% of 32 CPUs; ask for 4 CPUs in all, 200G of memory, 5:00 hours"


def test_advice_knows_the_runs_after_the_period_and_those_that_still_go_on(site, new_site):
    site.ingest(history(*[{}] * 12, {"state": "TIMEOUT", "ran": 47 * HOUR}))
    assert sentence(site, "--until", iso(T0 + 12 * DAY - HOUR)).endswith("ask for 12G of memory")
    runs = [{"JobID": n, "Start": iso(T0 + n * HOUR), "End": iso(T0 + n * HOUR + 600)} for n in range(1, 13)]
    runs = [run | {"JobName": "a", "Timelimit": "2-00:00:00", "Submit": iso(T0), "Elapsed": "10:00"} for run in runs]
    (other := new_site()).ingest(table(*runs))
    assert sentence(other).endswith("-t 0:15:00")
    other.ingest(table(runs[0] | {"JobID": 20, "State": "RUNNING", "End": "Unknown", "Elapsed": "11:00:00"}))
    assert sentence(other) is None


def test_a_step_that_ran_out_of_memory_had_reached_its_limit(site):
    job = {"Start": "09:00", "End": "10:00", "MaxRSS": "", "NTasks": ""}
    site.ingest(table(job, job | {"JobID": "1.0", "State": "OUT_OF_MEMORY", "MaxRSS": "1G", "NTasks": 1}))
    assert site.values("SELECT state, max_rss_bytes, peak_memory_bytes FROM jobs") == [("COMPLETED", GIB, 8 * GIB)]


def test_a_thin_or_growing_history_and_a_single_array_get_no_advice(site, new_site):
    assert advice(site, *[{}] * 9) == (None, None, None)
    assert advice(new_site(), *[{"array_job_id": 1}] * 30) == (None, None, None)
    assert advice(new_site(), *({"peak_memory_bytes": (20 + step) * GIB} for step in range(12)))[1] is None


def test_the_back_test_counts_the_jobs_that_would_have_been_killed(site):
    site.ingest(history(*[{}] * 15, {"peak_memory_bytes": 13 * GIB}, {"ran": 6 * HOUR}, {}))
    assert "killed 2 of the 6 later jobs" in report(site, "efficiency", "--by", "user,name")[1]


def test_advice_kills_under_one_in_a_hundred_of_many_kinds_of_history(site):
    pick, runs = random.Random(1), []
    for number in range(200):
        spread, drift = pick.choice([0.02, 0.1, 0.2, 0.4, 1]), pick.choice([0, 0, 0, 0.02])
        for step in range(pick.randrange(12, 60)):
            ran, peak, busy = (pick.lognormvariate(drift * step, spread) for _ in range(3))
            sizes = {
                "ran": round(ran * HOUR),
                "peak_memory_bytes": round(min(peak * 9, 200) * GIB),
                "busy": min(busy * 3, 64),
            }
            runs.append({"name": f"n{number}", "at": T0 + step * DAY} | sizes)
    site.ingest(history(*runs))
    rows, _ = report(site, "efficiency", "--by", "user,name")
    jobs, killed = (sum(row[name] or 0 for row in rows) for name in ("backtest_jobs", "backtest_killed"))
    assert jobs > 1000 and killed < jobs / 100


def test_a_rule_matches_on_efficiency(site):
    rule = '[[rule]]\nname = "waste"\nnotice = true\nmessage = "{display_id}: {cpu_percent}, {wasted_cpu_hours}"\n'
    site.configure(
        rule + 'match = { type = "job.usage", cpu_percent = { max = 10 }, wasted_cpu_hours = { min = 100 } }'
    )
    site.ingest(history({}, {"busy": 60}, {"ran": 600}, {"busy": None}))
    alerts = json.loads(jobtide("alerts", "test", "--config", site.config, "-o", "json").out)
    assert [alert["summary"] for alert in alerts] == ["1: 5.0, 152.0"]


FACTORS = "[[energy]]\nprice_per_kwh = 0.25\nco2e_kg_per_kwh = 0.4\npue = 1.2\n"


def test_energy_has_the_factors_of_its_time_and_says_how_much_it_covers(site):
    site.configure(f"[[energy]]\nuntil = {iso(T0 + HOUR)}\nprice_per_kwh = 1\n{FACTORS}")
    site.ingest(history({"energy_joules": 36_000_000, "ran": 2 * HOUR}, {"ran": 6 * HOUR}))
    [row], notes = report(site, "energy")
    assert "co2e_kg leaves out 1 of the attempts" in notes and "energy_cost leaves out" not in notes
    assert [row[name] for name in ("kwh", "energy_cost", "co2e_kg", "covered_share")] == approx([10, 6.5, 2.4, 0.25])


@pytest.mark.parametrize(("setting", "expected"), [("", [1.25, 0.75, 1]), ('metered_by = "job"', [2, 1, 1])])
def test_jobs_that_share_a_node_divide_its_meter(site, setting, expected):
    """The node draws 1 kW. The second job has three quarters of the busy CPUs for one of the first one's two hours."""
    runs = (("09:00", "11:00", 4, 2), ("10:00", "11:00", 12, 1), ("11:00", "12:00", 1, 1))
    rows = [
        {"JobID": number, "Start": start, "End": end, "NodeList": "n1", "AllocTRES": f"cpu={cpus}"}
        | {"ConsumedEnergyRaw": kwh * 3_600_000, "User": f"user{number}"}
        for number, (start, end, cpus, kwh) in enumerate(runs, 1)
    ]
    site.configure(FACTORS + setting).ingest(table(*rows))
    found, _ = report(site, "energy", "--by", "job")
    assert {row["job_id"]: row["kwh"] for row in found} == approx(dict(zip("123", expected, strict=True)))
    assert report(site, "energy", "--user", "user1")[0][0]["kwh"] == approx(expected[0])


def test_energy_of_a_real_card_is_its_counters_unless_accounting_has_a_figure(site, samples):
    folder = samples / "gpu-live"
    site.ingest(folder / "jobs.txt", folder / "query.csv", options=("--tz", "UTC", "--node", "gpu01"))
    rows, _ = report(site, "energy", "--by", "job")
    phases = json.loads((folder / "truth.json").read_text())
    counted = {str(number): phase["joules"] / 3.6e6 for number, phase in enumerate(phases, 1)}
    assert {row["job_id"]: row["kwh"] for row in rows} == approx(counted, rel=0.04)
    times = {"Submit": "2027-01-02T07:58:47", "Start": "2027-01-02T07:59:17", "End": "2027-01-02T07:59:57"}
    held = {"User": "ana", "AllocTRES": "cpu=4,gres/gpu=1", "ConsumedEnergyRaw": 36_000}
    site.ingest(table({"JobID": 2} | times | held))
    [row], _ = report(site, "energy")
    assert row["accounting_kwh"] == approx(0.01)
    assert row["kwh"] == approx(sum((counted | {"2": 0.01}).values()), rel=0.04)


def test_samples_do_not_count_while_a_neighbours_meter_includes_them(site, samples):
    folder = samples / "gpu-live"
    site.ingest(folder / "jobs.txt", folder / "query.csv", options=("--tz", "UTC", "--node", "gpu01"))
    times = {"Submit": "2027-01-02T07:00:00", "Start": "2027-01-02T07:00:00", "End": "2027-01-02T09:00:00"}
    site.ingest(table({"JobID": 9, "NodeList": "gpu01", "AllocTRES": "cpu=4", "ConsumedEnergyRaw": 3_600_000} | times))
    [row], _ = report(site, "energy", "--by", "cluster")
    assert row["gpu_kwh"] is None and row["kwh"] <= 1
    assert report(site, "energy", "--user", "ana")[0][0]["gpu_kwh"] is None
