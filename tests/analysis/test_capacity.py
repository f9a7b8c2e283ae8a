"""Utilization and waiting, and the filters and periods that every report has."""

import json

import pytest

from jobtide.analysis.report import REPORTS
from tests.support.billing import land, row
from tests.support.kit import EXAMPLES, Site, jobtide


def rows(site, *arguments):
    result = jobtide("report", *arguments, "--lake", site.lake, "--output", "json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def figures(site, names, *arguments):
    return [tuple(each[name] for name in names.split()) for each in rows(site, *arguments)]


def nodes(at, g2="IDLE", partitions="gpu,debug"):
    listed = (
        ("g1", "IDLE", "gpu:a100:2,gpu:t4:1", partitions),
        ("g2", g2, "gpu:a100:2", "gpu"),
        ("c1", "IDLE", "", "cpu"),
    )
    entries = [
        {"name": name, "state": state, "cpus": 8, "gres": gres, "partitions": names}
        for name, state, gres, names in listed
    ]
    return f"captured 2025-11-{at}:00:00Z\n{json.dumps({'nodes': entries})}\n"


@pytest.fixture
def cluster(site):
    """Ten hours, in which g2 is drained for the last four. One job has half of both GPU nodes' CPUs for eight."""
    site.ingest(nodes("03T20") + nodes("04T02", "DRAIN") + nodes("04T06", "IDLE"))
    land(site, row(1, "11-03T20", "11-04T04", "cpu=8,gres/gpu:a100=2"))
    return site


CPUS = "cpu_hours allocated_cpu_hours idle_cpu_hours down_cpu_hours"
GPUS = CPUS.replace("cpu", "gpu")


def test_utilization_divides_what_existed(cluster):
    assert figures(cluster, f"{CPUS} {GPUS} gpu_utilization", "utilization") == [
        (240, 64, 152, 24, 50, 16, 28, 6, 0.32)
    ]
    assert figures(cluster, f"gres_type {GPUS}", "utilization", "--by", "type") == [
        ("a100", 40, 16, 18, 6),
        ("t4", 10, 0, 10, 0),
    ]
    assert figures(cluster, f"day {CPUS}", "utilization", "--by", "day") == [
        ("2025-11-03", 96, 32, 64, 0),
        ("2025-11-04", 144, 32, 88, 24),
    ]
    assert figures(cluster, "day", "utilization", "--by", "day", "--tz", "Asia/Tokyo") == [("2025-11-04",)]


def test_a_node_in_two_partitions_is_in_both_rows_and_once_in_a_total(cluster):
    by_partition = figures(cluster, "partition cpu_hours allocated_cpu_hours", "utilization", "--by", "partition")
    assert by_partition == [("cpu", 80, 0), ("debug", 80, 32), ("gpu", 160, 64)]
    assert figures(cluster, "cpu_hours allocated_cpu_hours", "utilization", "--partition", "gpu,debug") == [(160, 64)]
    assert figures(cluster, "partition", "utilization", "--partition", "debug", "--by", "partition") == [("debug",)]


def test_a_node_counts_for_a_partition_only_while_it_is_in_it(site):
    site.ingest(nodes("03T00") + nodes("03T03", partitions="gpu") + nodes("03T10", "DOWN", "gpu"))
    assert figures(site, "cpu_hours", "utilization", "--partition", "debug") == [(24,)]


def test_another_users_jobs_are_not_idle_time(cluster):
    assert figures(cluster, CPUS, "utilization", "--user", "bob") == [(240, 0, 152, 24)]


def test_a_job_without_nodes_counts_for_its_partition(cluster):
    cluster.ingest("JobID|Partition|State|Start|End|NCPUS\n2|cpu|COMPLETED|2025-11-03T20:00:00|2025-11-03T22:00:00|4\n")
    assert figures(cluster, CPUS, "utilization", "--partition", "cpu") == [(80, 8, 72, 0)]


def test_jobs_from_before_the_nodes_were_polled_give_a_warning(cluster):
    land(cluster, row(2, "11-01T00", "11-01T01"))
    assert (
        "not polled before 2025-11-03T20:00:00Z: 1 of" in jobtide("report", "utilization", "--lake", cluster.lake).err
    )


def test_pending_gives_the_wait_by_reason(site):
    def poll(at, state, reason):
        job = {
            "job_id": 1,
            "job_state": state,
            "state_reason": reason,
            "submit_time": 1762128000,
            "tres_req_str": "cpu=4,gres/gpu=2",
        }
        job |= {"start_time": 1762128000 + at * 3600, "nodes": "g1"} if state == "RUNNING" else {}
        return f"captured {1762128000 + at * 3600}\n{json.dumps({'jobs': [job]})}\n"

    site.ingest(poll(1, "PENDING", "Dependency") + poll(2, "PENDING", "Resources") + poll(5, "RUNNING", "None"))
    site.ingest(
        "JobID|State|Submit|Start|End|AllocTRES\n2|COMPLETED|1762128000|1762131600|1762135200|cpu=1,gres/gpu=1\n"
    )
    assert figures(site, "reason waiting_hours waiting_gpu_hours waiting_cpu_hours", "pending") == [
        *(("Resources", 3, 6, 12), ("Dependency", 2, 4, 8), (None, 1, 1, 1))
    ]
    assert figures(site, "waiting_hours", "pending", "--by", "cluster", "--since", "2025-11-03T04:00") == [(1,)]
    assert figures(site, "attempts", "pending", "--by", "cluster") == [(2,)]


def test_each_waiting_task_of_an_array_counts_as_an_attempt(site):
    site.ingest("JobID|JobIDRaw|State|Submit|Start|End\n7_[1-5]|7|CANCELLED|1762128000|None|1762131600\n")
    assert figures(site, "attempts waiting_hours", "pending") == [(5, 5)]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("lab"))
    site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue", EXAMPLES / "simulated-logs")
    return site


@pytest.mark.parametrize("name", REPORTS)
def test_every_report_takes_every_filter_and_period(lab, name):
    for options in (
        ("--account", "bio"),
        ("--user", "o'x"),
        ("--partition", "gpu"),
        ("--by", "day"),
        ("--by", "month"),
    ):
        found = rows(lab, name, *options)
        if options[0] == "--by":
            assert {each[options[1]][:7] for each in found} == {"2026-12"} or name in (
                "budgets",
                "profiles",
                "limits",
                "shares",
            )
        elif options[0] == "--user":
            assert found == [] or name in ("utilization", "idle-gpus")


@pytest.mark.parametrize("name", ["gpu-hours", "cpu-hours", "waits", "failures", "pending", "charges"])
@pytest.mark.parametrize(
    ("option", "column", "value"),
    [("user", "user_name", "bo"), ("account", "account", "bio"), ("partition", "partition", "gpu")],
)
def test_a_filter_gives_the_row_of_its_grouping(lab, name, option, column, value):
    [own] = [each for each in rows(lab, name, "--by", option) if each[column] == value]
    assert rows(lab, name, "--by", option, f"--{option}", value.upper()) == [pytest.approx(own)]


@pytest.mark.parametrize(
    "name", ["gpu-hours", "cpu-hours", "waits", "failures", "pending", "nodes", "idle-gpus", "utilization"]
)
def test_each_day_equals_the_report_for_that_day(site, name):
    site.ingest(nodes("01T05") + nodes("01T20", "DOWN") + nodes("03T09") + nodes("04T00", "DOWN"))
    header = "JobID|State|Submit|Start|End|NodeList|AllocTRES\n"
    jobs = (
        f"{n}|FAILED|2025-11-01T0{n}:00:00|2025-11-0{n}T12:00:00|2025-11-0{n + 1}T0{n}:00:00|g1|cpu=2,gres/gpu=1\n"
        for n in (1, 2, 3)
    )
    site.ingest(header + "".join(jobs))
    zone = ("--tz", "America/New_York")  # 2 November has 25 hours there
    days = rows(site, name, "--by", "day,cluster", *zone)
    assert len(days) > 1
    for each in days:
        day = each.pop("day")
        following = f"2025-11-{int(day[-2:]) + 1:02}" if day != "2025-10-31" else "2025-11-01"
        assert rows(site, name, "--by", "cluster", "--since", day, "--until", following, *zone) == [pytest.approx(each)]


def test_a_mistyped_name_gives_a_warning(lab):
    warnings = jobtide("report", "gpu-hours", "--user", "ana,anna", "--partition", "gpus", "--lake", lab.lake).err
    assert "no user 'anna'; did you mean 'ana'" in warnings and "no partition 'gpus'" in warnings
