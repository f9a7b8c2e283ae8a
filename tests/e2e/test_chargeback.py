"""Charges, the tree of accounts and utilization, against a real Slurm's sacct and sreport."""

import json
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support import slurm_lab
from tests.support.kit import wait_for

WEIGHTS = 'PartitionName=paid Nodes=gpu0[1-2] TRESBillingWeights="CPU=1,Mem=2G,GRES/gpu:a100=10,GRES/gpu:t4=3"'
DAY = 86400
RESOURCES = {"cpu": "cpu_hours", "gres/gpu": "gpu_hours", "billing": "billing_hours"}


@pytest.fixture(params=slurm_lab.VERSIONS)
def lab(request):
    with slurm_lab.running(request.param, LAB_EXTRA_CONF=WEIGHTS, LAB_EPILOG_SECS="0") as lab:
        yield lab


def stamp(at):
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def report(lab, *arguments):
    return json.loads(lab.jobtide("report", *arguments, "--output", "json"))


def test_hours_agree_with_sacct_and_sreport(lab):
    first_hour = int(time.time()) // 3600 * 3600 - 3600
    lab("lab", "sacctmgr", "-i", "add", "account", "science", "description=The faculty")
    lab("lab", "sacctmgr", "-i", "modify", "account", "physics,bio", "set", "parent=science")
    lab.jobtide("init")
    lab.site.configure(lab.site.config.read_text().replace('"60s"', '"1s"') + "\n[[rate]]\nbilling_hour = 3600\n")
    lab.jobtide("run", "--until-idle")
    process = lab.start()
    lab.submit("ana", "sleep 6", "-ppaid", "--gres=gpu:a100:2", "-c2", "--mem=2G")
    lab.submit("bo", "sleep 4; exit 1", "-ppaid", "--gres=gpu:t4:1", "--mem=1G")
    lab.submit("cy", "sleep 3", "-N2", "-n4", "--array=1-2")
    lab.settle()
    lab("scontrol", "update", "nodename=cpu02", "state=down", "reason=fan")
    wait_for(lambda: lab.site.values("FROM node_states WHERE state = 'DOWN'"))
    time.sleep(3)
    lab("scontrol", "update", "nodename=cpu02", "state=resume")
    wait_for(lambda: lab.site.values("FROM node_states WHERE state = 'DOWN' AND ended_at IS NOT NULL"))
    lab.settle()
    lab.site.stop(process)
    lab.jobtide("run", "--until-idle")

    assert lab.site.values("SELECT account, parent FROM accounts ORDER BY 1") == [
        *(("bio", "science"), ("physics", "science"), ("root", None), ("science", "root"))
    ]
    billed = Counter()
    for line in lab("sacct", "-aDXPn", "-S", "now-1hour", "-o", "Account,ElapsedRaw,AllocTRES").split("\n"):
        account, seconds, tres = line.split("|")
        billed[account] += int(seconds) * int(dict(item.split("=") for item in tres.split(","))["billing"])
    assert billed["physics"] >= 6 * 26  # the weights apply
    charges = report(lab, "charges")
    assert {row["account"]: row["charge"] for row in charges} == billed
    assert {row["account"]: round(row["billing_hours"] * 3600) for row in charges} == billed

    # sreport reads totals of whole hours that have passed, so accounting's records are moved back by a day.
    for table, times in (("job", ("submit", "eligible", "start", "end")), ("event", ("start", "end"))):
        moves = ", ".join(f"time_{name} = IF(time_{name}, time_{name} - {DAY}, 0)" for name in times)
        lab.database(f"UPDATE lab_{table}_table SET {moves}")
    start, end = stamp(first_hour - DAY), stamp(first_hour - DAY + 3 * 3600)
    lab("lab", "sacctmgr", "-i", "rollup", start, end)
    options = ("-Pn", "-t", "seconds", "-T", ",".join(RESOURCES), f"start={start}", f"end={end}")
    used = lab("lab", "sreport", "cluster", "AccountUtilizationByUser", *options, "format=Account,Login,TresName,Used")
    rolled_up = {row["tree"].rpartition("/")[2]: row for row in report(lab, "charges", "--by", "tree")}
    rows = [line.split("|") for line in used.split("\n")]
    truth = {(account, resource): int(seconds) for account, login, resource, seconds in rows if not login}
    assert truth == {
        (account, resource): round(row[column] * 3600)
        for account, row in rolled_up.items()
        for resource, column in RESOURCES.items()
    }
    [ours] = report(lab, "utilization")
    totals = lab("lab", "sreport", "cluster", "Utilization", *options, "format=TresName,Allocated,Down")
    theirs = {
        name: (int(allocated), int(down)) for name, allocated, down in (line.split("|") for line in totals.split("\n"))
    }
    assert round(ours["allocated_cpu_hours"] * 3600) == theirs["cpu"][0]
    assert round(ours["allocated_gpu_hours"] * 3600) == theirs["gres/gpu"][0]
    # Polls show when a node went down, but its return only to within their interval.
    [(late,)] = lab.site.values("SELECT epoch(ended_at) FROM node_states WHERE state = 'DOWN'")
    returned = int(lab("lab", "sacctmgr", "-nP", "show", "event", "nodes=cpu02", "format=End").split()[-1]) + DAY
    assert round(ours["down_cpu_hours"] * 3600) == theirs["cpu"][1] + 8 * (late - returned)
