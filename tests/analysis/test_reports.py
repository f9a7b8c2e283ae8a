"""Reports, against sums worked out here from Slurm's own accounting and from the truth of the recordings."""

import csv
import gzip
import json
import re
from collections import Counter, defaultdict
from datetime import datetime
from statistics import median, quantiles

import pytest
from pytest import approx

from jobtide.analysis.report import REPORTS
from tests.support.kit import EXAMPLES, RECORDINGS, ROOT, Site, jobtide
from tests.support.node_simulation import node_poll
from tests.support.simulation import T0, Attempt, controller_log, polls, sacct, utc

TRUTH = json.loads((RECORDINGS / "slurm" / "truth.json").read_text())
PERIOD = ("2026-12-25T11:27:38Z", "2026-12-25T11:28:40Z")  # begins in a suspension, and cuts jobs at both ends
EVER = ("2026-01-01T00:00:00Z", "2027-01-01T00:00:00Z")


def epoch(text):
    return int(datetime.fromisoformat(text.removesuffix("Z") + "Z").timestamp())


def seconds(clock):
    return sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))


def accounting(text):
    """The attempts that ran. Names may hold the delimiter, so the row is read from its user on."""
    header, *lines = text.splitlines()
    tails = (re.search(r"\|((?:ana|bo|cy)\|.*)", line) for line in lines)
    rows = csv.DictReader((tail[1] for tail in tails if tail), header.split("|")[3:], delimiter="|")
    return [row for row in rows if row["AllocTRES"]]


def gpus(row, kind=""):
    return sum(map(int, re.findall(rf"gres/gpu{kind}=(\d+)", row["AllocTRES"])))


def within(row, period):
    return set(range(max(epoch(row["Start"]), epoch(period[0])), min(epoch(row["End"]), epoch(period[1]))))


ACCOUNTING = accounting((EXAMPLES / "slurm" / "sacct.txt").read_text())


def run(site, *arguments):
    result = jobtide("report", *arguments, "--lake", site.lake, "--output", "json")
    assert result.status == 0, result.err
    return json.loads(result.out), result.err


def report(site, name, *options, key=None, period=None):
    rows, _ = run(site, name, *options, *(("--since", period[0], "--until", period[1]) if period else ()))
    return {row[key]: row for row in rows} if key else rows


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("lab"))
    site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue", EXAMPLES / "simulated-logs")
    return site


@pytest.fixture(scope="module")
def accounts_only(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("sacct"))
    site.ingest(EXAMPLES / "slurm" / "sacct.txt")
    return site


@pytest.mark.parametrize(("lake", "period"), [("lab", EVER), ("lab", PERIOD), ("accounts_only", PERIOD)])
def test_gpu_hours_agree_with_accounting(request, lake, period):
    parts = {"NODE_FAIL": "failed_hours", "TIMEOUT": "timeout_hours", "REQUEUED": "requeued_hours"}
    expected = Counter()
    for row in ACCOUNTING:
        for column in ("gpu_hours", *([parts[row["State"]], "lost_hours"] if row["State"] in parts else [])):
            expected[row["User"], column] += gpus(row) * len(within(row, period)) / 3600
    rows = report(request.getfixturevalue(lake), "gpu-hours", period=period)
    found = {
        (row["user_name"], name): hours for row in rows for name, hours in row.items() if "hours" in name and hours
    }
    assert found == approx(dict(+expected))


def test_gpu_hours_by_account_and_type(lab):
    expected = Counter()
    for row in ACCOUNTING:
        for kind in ("a100", "t4"):
            expected[row["Account"], kind] += gpus(row, f":{kind}") * len(within(row, EVER)) / 3600
    rows = lab.sql(jobtide("report", "gpu-hours", "--by", "account,type", "--sql").out)
    assert {(row["account"], row["gres_type"]): row["gpu_hours"] for row in rows} == approx(dict(+expected))


def test_requeues_preemption_and_a_resize_are_billed_once(site):
    folder = RECORDINGS / "slurm-requeues"
    names = ("jobs.txt.gz", "slurmctld.log.gz", "jobcomp.txt.gz", "sacct.txt.gz")
    site.ingest(*(folder / name for name in names), options=("--tz", "America/St_Johns"))
    held, used = Counter(), Counter()
    for row in accounting(gzip.decompress((folder / "sacct.txt.gz").read_bytes()).decode()):
        row["Start"] = max(row["Start"], row["Submit"])  # the record after a resize repeats the first one's start
        lasted = len(within(row, EVER))
        held[row["User"]] += gpus(row) * lasted / 3600
        used[row["User"]] += int(row["NCPUS"]) * (lasted - seconds(row["Suspended"])) / 3600
    assert {row["user_name"]: row["gpu_hours"] for row in report(site, "gpu-hours")} == approx(dict(held))
    assert {row["user_name"]: row["cpu_hours"] for row in report(site, "cpu-hours")} == approx(dict(used))


def test_cpu_hours_leave_out_suspension_where_it_fell(lab):
    paused = set(range(*(epoch(each["at_utc"]) for each in TRUTH["actions"] if each.get("job") == "15")))
    expected = Counter()
    for row in ACCOUNTING:
        ran = within(row, PERIOD) - (paused if seconds(row["Suspended"]) else set())
        expected[row["User"]] += int(row["NCPUS"]) * len(ran) / 3600
    rows = report(lab, "cpu-hours", period=PERIOD)
    assert {row["user_name"]: row["cpu_hours"] for row in rows} == approx(dict(expected))


def test_adjacent_periods_add_up_with_accounting_alone(accounts_only):
    halves = [report(accounts_only, "cpu-hours", "--by", "cluster", side, PERIOD[0]) for side in ("--until", "--since")]
    whole = sum(int(row["NCPUS"]) * seconds(row["Elapsed"]) for row in ACCOUNTING)
    assert sum(half["cpu_hours"] for [half] in halves) == approx(whole / 3600)


def test_efficiency_rests_on_the_measured_attempts_only(site):
    header = "JobID|User|State|Submit|Start|End|NodeList|AllocTRES|TotalCPU|MaxRSS\n"
    times = "COMPLETED|2025-03-01T09:00:00|2025-03-01T09:00:00|2025-03-01T10:00:00|n1|cpu=4,mem=8G"
    site.ingest(f"{header}1|ana|{times}|03:00:00|2G\n2|ana|{times}||\n3|bo|{times}||\n")
    rows = report(site, "cpu-hours", key="user_name")
    columns = ("cpu_hours", "measured_hours", "cpu_efficiency", "memory_efficiency")
    assert [rows["ana"][name] for name in columns] == [8, 4, 0.75, 0.25]
    assert [rows["bo"][name] for name in columns] == [4, 0, None, None]


def test_waits_and_failures_agree_with_the_truth(lab):
    waits = defaultdict(list)
    for job in TRUTH["jobs"]:
        if job["start_utc"]:
            waits[job["user"]].append(epoch(job["start_utc"]) - epoch(job["submit_utc"]))
    rows = report(lab, "waits", "--by", "user", key="user_name")
    for user, own in waits.items():
        expected = len(own), median(own), quantiles(own, n=20, method="inclusive")[-1]
        assert tuple(rows[user][name] for name in ("started", "median_wait_seconds", "p95_wait_seconds")) == approx(
            expected
        )
    assert sum(row["never_started"] for row in rows.values()) == sum(not job["start_utc"] for job in TRUTH["jobs"])
    bad = [job for job in TRUTH["jobs"] if job["final_state"] in ("FAILED", "TIMEOUT", "NODE_FAIL")]
    rows = report(lab, "failures")
    assert {row["user_name"]: row["failures"] for row in rows} == Counter(job["user"] for job in bad)
    assert {row["user_name"]: row["ended"] for row in rows} == Counter(job["user"] for job in TRUTH["jobs"])


def test_downtime_agrees_with_the_operators_actions(lab):
    rows, changes = report(lab, "nodes", key="node"), TRUTH["node_changes"]
    assert len(rows) == 2
    for out, back in (changes[:2], changes[2:]):
        row, lasted = rows[out["node"]], epoch(back["at_utc"]) - epoch(out["at_utc"])
        assert row[f"{out['change']}_hours"] * 3600 == approx(lasted, abs=2)  # nodes were polled every 2 s
        assert (row["outages"], row["unresolved"], row["reasons"]) == (1, 0, [out["reason"]])


def test_idle_gpus_agree_with_a_count_second_by_second(lab, accounts_only):
    jobs = [job for job in TRUTH["jobs"] if job["gpus"]]
    waiting = {at for job in jobs for at in range(epoch(job["submit_utc"]), epoch(job["start_utc"]))}
    down = range(*(epoch(change["at_utc"]) for change in TRUTH["node_changes"][2:]))
    held = sum(job["gpus"] for job in jobs for at in waiting if epoch(job["start_utc"]) <= at < epoch(job["end_utc"]))
    free = sum(2 if at in down else 6 for at in waiting) - held
    [row] = report(lab, "idle-gpus")
    assert (row["waiting_hours"] * 3600, row["idle_gpu_hours"] * 3600) == approx((len(waiting), free))
    [row] = report(accounts_only, "idle-gpus")
    assert (row["waiting_hours"] * 3600, row["idle_gpu_hours"]) == (approx(len(waiting)), None)


def test_a_held_job_and_a_down_node_make_no_idle_gpus(site):
    held = Attempt(1, T0, T0 + 1500, T0 + 1600, reason="JobHeldUser", gpus={"g1": [0]})
    waiting = Attempt(2, T0 + 600, T0 + 1200, T0 + 1800, gpus={"g1": [1]})
    nodes = "".join(node_poll({"g1": None, "g2": ("DOWN", "fan") if at >= 900 else None}, T0 + at) for at in (0, 900))
    site.ingest(polls([held, waiting], *range(0, 1801, 300)), nodes)
    rows = report(site, "idle-gpus", "--by", "node", key="node")
    assert {node: row["idle_gpu_hours"] * 3600 for node, row in rows.items()} == approx({"g1": 4 * 600, "g2": 4 * 300})
    [out] = report(site, "nodes")
    assert (out["down_hours"], out["gpu_hours"], out["unresolved"]) == (0.25, 1, 1)


def test_workers_are_counted_once_where_a_log_and_a_catalog_tell_of_them(site):
    log = RECORDINGS / "workqueue" / "wq-transactions.log.gz"
    site.ingest(EXAMPLES / "workqueue", log)
    text, row = gzip.decompress(log.read_bytes()).decode(), report(site, "churn", key="project")["ttbar-reco"]
    lines = ("CONNECTION", "DISCONNECTION", "DISCONNECTION FAILURE")
    expected = [len(re.findall(rf"(?m)^\d.* WORKER worker-.* {words}\b", text)) for words in lines]
    assert [row["workers_joined"], row["workers_left"], row["lost"]] == expected


def test_profiles(site):
    site.ingest(ROOT / "tests" / "fixtures" / "maqao-csv" / "threads.csv")
    [row] = report(site, "profiles")
    assert (row["threads"], row["max_seconds"], row["load_balance"]) == (3, 10, approx((10 + 6 + 8) / 3 / 10))


def test_unfinished_attempts_earn_hours_only_while_they_were_known(site):
    def job(number, user, end=None, **more):
        return Attempt(number, T0, T0, end, user=user, gpus={f"g{number}": [0, 1]}, **more)

    running, vanishing, marker = job(1, "ana"), job(2, "bo"), Attempt(3, T0 + 3600)
    site.ingest(polls([running, vanishing], 0, 900, 1800) + polls([running, marker], 2700, 3600))
    rows, said = run(site, "gpu-hours", "--until", "2026-01-01")
    found = {row["user_name"]: (row["gpu_hours"], row["running_hours"], row["unknown_hours"]) for row in rows}
    assert found == {"ana": (2, 2, 0), "bo": (1, 0, 1)}
    assert f"last update for default is from {utc(T0 + 3600)}" in said
    # Accounting from months later says nothing of job 1, which cannot have outlived its limit of two hours.
    site.ingest(sacct([Attempt(9, T0 + 10**7, T0 + 10**7, T0 + 10**7 + 60)]))
    row = report(site, "gpu-hours", key="user_name")["ana"]
    assert row["gpu_hours"] <= 2 and row["running_hours"] == 0


def test_a_start_in_an_old_log_does_not_run_on_for_years(site):
    log = controller_log([Attempt(2, T0, T0, T0 + 60, "NODE_FAIL"), Attempt(4, T0, T0, T0 + 900)])  # 2 has no last line
    site.ingest(log)
    assert report(site, "cpu-hours", "--by", "cluster")[0]["running_hours"] == 4 * 900 / 3600
    site.ingest(sacct([Attempt(9, T0 + 10**8, T0 + 10**8, T0 + 10**8 + 900)]))
    [row] = report(site, "cpu-hours", "--by", "cluster")
    assert (row["cpu_hours"], row["running_hours"]) == (2 * 4 * 900 / 3600, 0)


def test_clusters_unknown_users_and_mig_slices_stay_apart(site):
    header = "JobID|State|Submit|Start|End|NodeList|AllocTRES\n"
    hour = "1|COMPLETED|2025-03-01T09:00:00|2025-03-01T09:00:00|2025-03-01T10:00:00|g1|"
    site.ingest(f"{header}{hour}gres/gpu=2,gres/gpu:1g.10gb=2\n", options=("--tz", "UTC", "--cluster", "o'mig"))
    site.ingest(f"{header}{hour}gres/gpu=1\n", options=("--cluster", "default", "--force"))
    [row] = report(site, "gpu-hours")
    assert (row["user_name"], row["attempts"], row["gpu_hours"], row["mig_hours"]) == (None, 2, 3, 2)
    assert [row["gpu_hours"] for row in report(site, "gpu-hours", "--by", "node")] == [2, 1]
    assert [row["gpu_hours"] for row in report(site, "gpu-hours", "--cluster", "o'mig")] == [2]
    rows, said = run(site, "gpu-hours", "--cluster", "x' OR '1")
    assert not rows and "only for default, o'mig" in said


def test_a_report_says_what_it_could_not_count(site):
    site.ingest(controller_log([Attempt(2, T0, T0 + 5, T0 + 60)]))
    rows, said = run(site, "gpu-hours")
    assert not rows and "GPUs or start are unknown: 1 of" in said


def test_a_report_names_the_gaps_in_its_period_only(lab):
    assert "includes 2 gaps" in run(lab, "waits", "--since", "2026-12-25T11:29:40")[1]
    assert "gap" not in run(lab, "waits", "--until", "2026-12-25T11:28:50")[1]
    assert "gap" not in run(lab, "churn")[1]


@pytest.mark.parametrize("name", REPORTS)
def test_the_printed_query_runs_in_every_grouping_and_on_an_empty_lake(lab, site, name):
    options = (name, "--by", ",".join(REPORTS[name].groupings), "--since", PERIOD[0], "--cluster", "default")
    query = jobtide("report", *options, "--sql").out
    rows = lab.sql(query)
    assert rows or name in ("profiles", "budgets", "limits", "shares")  # the lab has none
    assert site.sql(query) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("hours",), "choose from gpu-hours"),
        (("waits", "--by", "1; DROP"), "only by partition, user"),
        (("waits", "--since", "2025-03-02", "--until", "2025-03-01"), "the period is empty"),
        (("waits", "--since", "today", "--tz", "Mars"), "unknown time zone"),
    ],
)
def test_wrong_usage_names_its_cause(site, arguments, cause):
    result = jobtide("report", *arguments, "--lake", site.lake)
    assert (result.status, result.out) == (2, "") and cause in result.err
