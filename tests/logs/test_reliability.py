"""The reports `faults` and `reliability`."""

from math import comb

import pytest

from jobtide.analysis.reliability.suspects import binomial_tail
from tests.support import fleet
from tests.support.faults import node_poll
from tests.support.kit import jobtide
from tests.support.node_logs import gpu_list, line, oom, xid
from tests.support.simulation import T0, Attempt, polls, sacct

HOUR, DAY = 3600, 86400


def report(site, name, by, *options):
    return site._rows("report", name, "--by", by, *options)


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def suspects(site, by="node"):
    return {row["node"] for row in report(site, "reliability", by) if row["is_suspect"]}


@pytest.fixture
def ten_days(site):
    """gpu01 loses a GPU and a job after 2 h, and is up again 12 h later. gpu02 takes a job with it on the third day."""
    jobs = [
        Attempt(1, T0, T0, T0 + 2 * HOUR + 8, "FAILED", gpus={"gpu01": [2, 3]}, limit=DAY),
        Attempt(2, T0, T0 + 2 * DAY, T0 + 2 * DAY + HOUR, "NODE_FAIL", gpus={"gpu02": [0]}, user="bo"),
    ]
    down = {2 * HOUR + 60: ("DOWN", "bus", T0 + 2 * HOUR + 60)}
    nodes = [node_poll(T0 + at, gpu01=down.get(at), gpu02=None) for at in (0, *down, 14 * HOUR + 60, 10 * DAY)]
    switch = "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up"
    log = line(2 * HOUR, xid(79)) * 3 + line(2 * HOUR + 5, switch) + line(5 * DAY, xid(63)) + line(6 * DAY, xid(13))
    site.ingest(
        polls(jobs, 60), sacct(jobs), "".join(nodes), log + oom(10 * DAY - 0.003, "/slurm/uid_7001/job_9"), gpu_list()
    )
    return site


def test_reliability_counts_each_failure_once_against_the_days_in_service(ten_days):
    names = "node", "node_days", "hardware_failures", "users_hit", "lost_gpu_hours", "repair_hours", "is_suspect"
    assert columns(report(ten_days, "reliability", "node"), *names) == [
        ("gpu01", pytest.approx(9.5), 1, 1, pytest.approx(2 * (2 + 8 / HOUR)), pytest.approx(12 + 1 / 60), False),
        ("gpu02", pytest.approx(10), 1, 1, 1, None, False),
    ]
    [whole] = report(ten_days, "reliability", "cluster")
    assert (whole["failures_per_1000_node_days"], whole["mtbf_hours"]) == pytest.approx((2000 / 19.5, 234))
    exact = 0.2422 * 1000 / 19.5, 7.2247 * 1000 / 19.5  # the tabulated 95% limits for a count of 2
    assert (whole["rate_low"], whole["rate_high"]) == pytest.approx(exact, rel=0.08)
    assert columns(report(ten_days, "reliability", "kind"), "kind", "hardware_failures") == [
        ("node_fail", 1),
        ("xid", 1),
    ]
    assert columns(report(ten_days, "reliability", "gpu"), "node", "gpu_index") == [("gpu01", 2)]
    days = report(ten_days, "reliability", "day", "--since", "2025-03-02", "--until", "2025-03-04")
    assert columns(days, "day", "node_days", "hardware_failures") == [("2025-03-02", 2, 0), ("2025-03-03", 2, 1)]
    assert columns(report(ten_days, "reliability", "node", "--user", "bo"), "node") == [("gpu02",)]


@pytest.mark.parametrize(
    "later", [line(10 * DAY, xid(79)), sacct([Attempt(1, T0, T0, T0 + 10 * DAY)])], ids=["log", "job"]
)
def test_node_days_after_the_last_poll_are_pointed_out(site, later):
    site.ingest(node_poll(T0, gpu01=None) + node_poll(T0 + 60, gpu01=None, gpu02=None), later)
    assert "count in their last known state from" in jobtide("report", "reliability", "--lake", site.lake).err


def test_faults_counts_incidents_and_what_they_cost(ten_days):
    names = "kind", "faults", "nodes", "lines", "jobs_killed", "users_hit", "lost_gpu_hours"
    lost = pytest.approx(2 * (2 + 8 / HOUR))
    assert columns(report(ten_days, "faults", "kind"), *names) == [
        *(("xid", 3, 1, 5, 1, 1, lost), ("oom_kill", 1, 1, 1, 0, 0, 0), ("sxid", 1, 1, 1, 1, 1, lost))
    ]
    assert columns(report(ten_days, "faults", "month"), "faults", "jobs_killed", "lost_gpu_hours") == [(5, 1, lost)]
    assert report(ten_days, "faults", "kind", "--user", "bo") == []


@pytest.mark.parametrize("by", ["type", "month,node", "gpu,kind", "type,month,cluster"])
@pytest.mark.parametrize("name", ["faults", "reliability"])
def test_every_grouping_works_also_on_an_empty_lake(ten_days, new_site, name, by):
    assert report(ten_days, name, by) and report(new_site(), name, by) == []


def test_a_wide_jobs_failure_goes_to_the_node_that_shows_it_or_else_to_all_in_part(site):
    wide = {node: [0] for node in ("gpu01", "gpu02", "gpu03", "gpu04")}
    jobs = [Attempt(n, T0 + n * DAY, T0 + n * DAY, T0 + n * DAY + HOUR, "NODE_FAIL", gpus=wide) for n in (1, 2, 3)]
    jobs.append(Attempt(4, T0 + 2 * DAY, T0 + 2 * DAY, T0 + 2 * DAY + HOUR, "NODE_FAIL", gpus={"gpu02": [1]}))
    site.ingest(sacct(jobs), line(DAY + HOUR - 300, xid(79)))
    assert columns(report(site, "reliability", "node"), "node", "hardware_failures") == [
        *(("gpu01", 1.25), ("gpu02", 1.25), ("gpu03", 0.25), ("gpu04", 0.25))
    ]
    assert columns(report(site, "reliability", "cluster"), "hardware_failures", "lost_gpu_hours") == [(3, 13)]


def test_accounting_alone_is_said_to_be_alone(site):
    site.ingest(sacct([Attempt(1, T0, T0, T0 + DAY, "NODE_FAIL", limit=2 * DAY)]))
    assert "only NODE_FAIL and BOOT_FAIL" in jobtide("report", "reliability", "--lake", site.lake).err
    assert columns(report(site, "reliability", "node"), "node_days", "mtbf_hours") == [(1, 24)]


@pytest.mark.parametrize("evidence", fleet.EVIDENCE)
def test_lemons_are_found_and_neither_busy_nodes_nor_a_broken_script_are_accused(site, evidence):
    made = fleet.simulate(1, evidence, nodes=60, days=40, lemons=2, factor=300)
    site.ingest(*made.inputs)
    assert suspects(site) == made.lemons


def test_one_gpu_of_many_is_a_suspect_from_logs_alone(site):
    log = [line(at * DAY, "tick", f"n{number}") for number in range(30) for at in (0, 30)]
    log += [line(day * DAY, xid(79, gpu=1), "n7") for day in range(1, 9)]
    log += [line(day * DAY, xid(48, gpu=0), f"n{day}") for day in range(1, 9)]
    log += [line(hour * HOUR, xid(31, gpu=0), "n20") for hour in range(200)]
    site.ingest("".join(sorted(log)))
    rows = report(site, "reliability", "gpu")
    assert columns([row for row in rows if row["is_suspect"]], "node", "pci_address", "node_days") == [
        ("n7", "0000:3b:00", 30)
    ]


@pytest.mark.parametrize(("least", "trials", "share"), [(3, 10, 0.1), (6, 6, 0.25), (9, 400, 0.001)])
def test_the_tail_of_the_binomial_distribution(least, trials, share):
    exact = sum(comb(trials, k) * share**k * (1 - share) ** (trials - k) for k in range(least, trials + 1))
    assert binomial_tail(least, trials, share) == pytest.approx(exact)
