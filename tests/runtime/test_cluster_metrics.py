"""The clusters' figures at /metrics, and the shipped dashboard and rules on a real Prometheus."""

import json
import re
import stat
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import urlencode

from jobtide.config.settings import load_config
from jobtide.runtime.cluster_metrics import measure
from scripts.kafka import free_port
from tests.support import iceberg
from tests.support.faults import node_poll
from tests.support.kit import ROOT, jobtide, wait_for
from tests.support.receivers import fetch
from tests.support.simulation import T0, Attempt, poll

RULES = ROOT / "monitoring/prometheus-rules.yml"


def cluster_at(now):
    jobs = [
        Attempt(1, now - 900, now - 800, gpus={"g1": [0, 1]}),
        Attempt(2, now - 900, now - 800, partition="cpu"),
        Attempt(3, now - 900, now - 800, now - 100, "FAILED"),
        Attempt(4, now - 900, reason="QOSMaxGRESPerUser"),
        Attempt(5, now - 900),
        Attempt(6, now - 900, partition="idle"),
    ]
    nodes = node_poll(now, g1=None, g2=("DOWN", "fan", now - 50)).replace("Gres=(null)", "Gres=gpu:a100:4")
    return poll(jobs, now) + nodes.replace("Partitions=cpu", "Partitions=cpu,gpu")


def figures(site, at):
    metrics = measure(load_config(None, site.lake), datetime.fromtimestamp(at, UTC))
    return {
        (each.name.removeprefix("jobtide_"), *each.labels.values()): each.value for m in metrics for each in m.samples
    }


def test_the_figures_are_the_clusters_and_end_when_its_data_does(site):
    site.ingest(cluster_at(T0))
    site.ingest(cluster_at(T0 - 86400), options=("--tz", "UTC", "--cluster", "stopped"))
    found = figures(site, T0 + 10)
    expected = {
        ("jobs", "default", "gpu", "RUNNING", ""): 1,
        ("tasks", "default", "gpu", "PENDING", "QOSMaxGRESPerUser"): 1,
        ("tasks", "default", "gpu", "PENDING", "PriorityOrResources"): 1,
        ("cpus_in_use", "default", "cpu"): 4,
        ("cpus_in_use", "default", "idle"): 0,
        ("gpus_in_use", "default", "gpu"): 2,
        ("nodes", "default", "DOWN"): 1,
        ("cpus", "default", "UP"): 8,
        ("gpus", "default", "UP"): 4,
        ("partition_gpus", "default", "gpu", "DOWN"): 4,
        ("endings", "default", "gpu", "failed", "1h"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert [key for key in found if "stopped" in key] == [("cluster_last_data_seconds", "stopped")]
    assert {key[0] for key in figures(site, T0 + 3600)} == {"cluster_last_data_seconds"}


def test_memory_waits_and_accounts(site):
    jobs = [Attempt(n, T0, T0 + 10 * n, gpus={"g1": [n]}, account="bio") for n in (1, 2, 3)]
    jobs += [Attempt(4, T0 + 40), Attempt(5, T0, reason="Dependency")]
    site.ingest(poll(jobs, T0 + 100))
    expected = {
        ("memory_in_use_bytes", "default", "gpu"): 3 * 8 << 30,
        ("account_cpus_in_use", "default", "bio"): 12,
        ("account_gpus_in_use", "default", "bio"): 3,
        ("account_tasks_waiting", "default", "physics"): 2,
        ("longest_wait_seconds", "default", "gpu"): 60,
        ("started_wait_seconds", "default", "gpu", "0.5"): 20,
        ("started_wait_seconds", "default", "gpu", "0.9"): 30,
    }
    found = figures(site, T0 + 100)
    assert {key: found.get(key) for key in expected} == expected


def test_users_cannot_cause_more_and_more_series(site):
    words = ["".join(chr(97 + int(digit)) for digit in str(number)) for number in range(300)]
    site.ingest(
        poll(
            [Attempt(n + 1, partition=f"gpu,{word}", reason=word, account=word) for n, word in enumerate(words)], T0 + 5
        )
    )
    jobs = {key: value for key, value in figures(site, T0 + 10).items() if key[0] == "jobs" and value}
    assert sum(jobs.values()) == 300
    assert (len(Counter(key[2] for key in jobs)), len(Counter(key[4] for key in jobs))) == (51, 21)
    assert sum(key[0] == "account_tasks_waiting" for key in figures(site, T0 + 10)) == 51


def test_every_shipped_query_finds_series_on_a_real_prometheus(site, prometheus):
    address = f"127.0.0.1:{free_port()}"
    source = '[[source]]\nname = "polls"\ntail = "spool/*"\ntz = "UTC"\n'
    site.write("spool/1", cluster_at(int(time.time())))
    site.configure(f'flush = "1s"\nmetrics = "{address}"\nlake_mode = "0750"\n' + source + iceberg.local())
    running = site.start()
    prometheus.start(address, job="jobtide", rules=RULES)

    def query(text):
        text = text.replace("$cluster", ".*").replace("$partition", ".*")
        return fetch(f"{prometheus.url}/api/v1/query?{urlencode({'query': text})}")["data"]["result"]

    def rules():
        return fetch(f"{prometheus.url}/api/v1/rules")["data"]["groups"][0]["rules"]

    wait_for(lambda: query("jobtide_gpus") and query("jobtide_jobs"), 120)
    dashboard = json.loads((ROOT / "monitoring/grafana-dashboard.json").read_text())
    values = {
        (panel["title"], target["legendFormat"]): [float(each["value"][1]) for each in query(target["expr"])]
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }
    assert all(values.values()), values
    assert [values[title, "{{cluster}}"] for title in ("Running jobs", "Waiting jobs", "Nodes not up")] == [
        [2],
        [3],
        [1],
    ]
    for variable in dashboard["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert label in query(selector)[0]["metric"]
    assert all(query(name) for name in re.findall(r"jobtide_\w+", RULES.read_text()))
    wait_for(lambda: all(rule["health"] == "ok" for rule in rules()) and rules()[0]["state"] == "inactive")
    site.stop(running)
    wait_for(lambda: rules()[0]["state"] == "pending")
    assert stat.S_IMODE(site.lake.stat().st_mode) == 0o750


def test_each_rule_fires_on_its_fault_and_not_before(tmp_path, prometheus):
    faults = {
        "JobtideDown": ('up{job="jobtide"}', "1x240 0x240"),
        "JobtideSourcesSilent": ("jobtide_source_last_data_seconds", "0+60x240 14400x240"),
        "JobtideLakeStale": ("jobtide_cluster_last_data_seconds", "0+60x240 14400x240"),
        "JobtideBehind": ("jobtide_lag_messages", "2400-10x240 0+5x240"),
        "JobtideIcebergStale": ("jobtide_iceberg_published_seconds", "0+60x240 14400x240"),
    }
    assert list(faults) == re.findall(r"alert: (\w+)", RULES.read_text())
    firing = 'count(ALERTS{alertstate="firing"})'
    checks = [
        {"expr": firing, "eval_time": "4h", "exp_samples": []},
        {"expr": firing, "eval_time": "8h", "exp_samples": [{"labels": "{}", "value": len(faults)}]},
    ]
    series = [{"series": name, "values": values} for name, values in faults.values()]
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]
    (path := tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_mode_that_toml_would_read_as_another_number_is_refused(site):
    assert "in quotes" in jobtide("check", "--config", site.configure("lake_mode = 750").config).err
