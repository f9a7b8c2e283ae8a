"""The page and the analysts' commands on 2,000 GPUs and a million jobs. Usage: python -m benchmarks.page [LAKE]

The events are made up in SQL, as ingesting that many would take longer than all that is measured here.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from urllib.request import Request, urlopen

import duckdb

from benchmarks.measuring import apart, jobtide
from jobtide.lake import catalog
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide.model.schemas import FAMILIES
from tests.support.browsing import LOGIN, chromium, serving, visit

GPUS, JOBS, TURN = 2000, 1_000_000, 4 * 3600  # each GPU starts a job in each turn
PAGES = ["", "?last=all", "queue", "jobs", "jobs?q=fold-77", "jobs?sort=name", "job?id=500000", "gpus", "gpus?last=all"]
PAGES += ["gpus?shade=use", "nodes", "node?name=gpu003", "alerts", "charges", "charges?last=all", "budgets"]
PAGES += ["utilization", "utilization?last=all", "efficiency", "efficiency?last=all", "report?name=pending"]
PAGES += ["waste", "energy", "reliability", "api/jobs", "api/reports/charges"]
BILLING = '[[rate]]\ngpu_hour = 1.5\ncpu_hour = 0.02\n[[budget]]\naccount = "group3"\namount = 1000\n'
COMMANDS = ["job 500000", "at 2025-02-01T03:12 --node gpu007 --gpu 2", "report gpu-hours", "report idle-gpus"]
COMMANDS += ["report efficiency", "report efficiency --by user,name", "report energy", "wait 500000 --timeout 0"]
ATTEMPTS = f"""
CREATE TABLE attempts AS SELECT
    n::TEXT AS job_id, job_id AS display_id, 'big/' || n AS run_key, run_key AS entity, 0 AS attempt,
    'fold-' || n % 5000 AS name, 'user' || hash(n) % 300 AS user_name, 'group' || hash(n) % 30 AS account,
    printf('gpu%03d', n % {GPUS} // 8) AS node, n % 8 AS gpu_index,
    TIMESTAMPTZ '2025-01-01' + to_seconds(n // {GPUS} * {TURN} + (hash(n, 1) % 1800)::INT) AS began,
    began - to_seconds((hash(n, 2) % 7200)::INT) AS submitted_at,
    began + to_seconds(round(({TURN} - 1800) * (1 - (hash(n, 3) % 100 / 100) ** (1 + n % {GPUS} // 250)))) AS ended,
    coalesce(['FAILED', 'TIMEOUT', 'CANCELLED'][(hash(n, 4) % 16)::INT + 1], 'COMPLETED') AS outcome
FROM range({JOBS}) AS jobs (n)
"""
EVENTS = {
    "job": """
        SELECT
            *, if(revision = 1, 'job.seen', 'job.state_changed') AS type,
            [submitted_at, began, ended][revision] AS occurred_at,
            ['PENDING', 'RUNNING', outcome][revision] AS to_state, if(revision > 1, began, NULL) AS started_at,
            if(revision > 2, ended, NULL) AS ended_at, if(revision > 1, [node], []) AS nodes, 4 AS cpus, 1 AS gpus,
            8::BIGINT << 30 AS memory_bytes, 86400 AS time_limit_seconds,
            if(revision > 2, 1e9, NULL) AS peak_memory_bytes,
            if(revision > 2, epoch(ended - began), NULL) AS cpu_seconds, 100 * cpu_seconds AS energy_joules,
            'gpu' AS partition, false AS provisional, if(revision > 2, 2, 0) AS authority
        FROM attempts, range(1, 4) AS steps (revision)""",
    "gres": """
        SELECT
            *, ['gres.allocated', 'gres.released'][revision] AS type, [began, ended][revision] AS occurred_at,
            'gpu' AS gres_name, 'a100' AS gres_type, 1 AS quantity, [gpu_index] AS indices, 2 AS detail,
            began AS allocated_at, if(revision > 1, ended, NULL) AS released_at, if(revision > 1, 2, 0) AS authority
        FROM attempts, range(1, 3) AS steps (revision)""",
    "node": """
        SELECT node, node AS entity, 'node.seen' AS type, min(submitted_at) AS occurred_at, 'UP' AS to_state, 8 AS gpus
        FROM attempts GROUP BY node""",
}
ENVELOPE = """
    md5(entity || type || occurred_at) AS event_id, 'big' AS cluster, 'slurm' AS scheduler, 'queue' AS source,
    occurred_at AS observed_at, occurred_at AS reported_at, false AS inferred, false AS backfill, type AS summary
"""


def make(lake):
    lake.create()
    connection = duckdb.connect()
    connection.execute(f"SET TimeZone = 'UTC'; SET enable_progress_bar = false; {ATTEMPTS}")
    for family, events in EVENTS.items():
        rows = f"{catalog.table(family)} UNION ALL BY NAME SELECT *, {ENVELOPE} FROM ({events})"
        types = connection.sql(catalog.table(family)).types
        typed = ", ".join(
            f'"{name}"::{kind} AS "{name}"' for name, kind in zip(FAMILIES[family].columns, types, strict=True)
        )
        connection.execute(
            f"COPY (SELECT {typed}, observed_at::DATE AS day FROM ({rows})) TO '{lake.table(family)}'"
            " (FORMAT parquet, COMPRESSION zstd, PARTITION_BY day)"
        )
    LakeWriter(lake).close()  # it stores the table jobs


def seconds(action, *arguments):
    began = time.monotonic()
    action(*arguments)
    return time.monotonic() - began


def fetch(url):
    urlopen(Request(url, headers=LOGIN)).read()


def measure(lake):
    if not lake.root.exists():
        apart(make, lake)
    (config := lake.root / "billing.toml").write_text(BILLING)
    with chromium() as browser, ExitStack() as stack:
        began = time.monotonic()
        address = stack.enter_context(serving(lake.root, "--config", config))
        print(f"link printed after {time.monotonic() - began:.1f} s, first page in {seconds(fetch, address):.2f} s")
        page = browser.new_page(extra_http_headers=LOGIN)
        for path in PAGES:
            served = median(seconds(fetch, address + path) for _ in range(3))
            print(f"/{path}: served in {served:.2f} s, drawn in {seconds(visit, page, address + path):.1f} s")
    for command in COMMANDS:
        print(f"{command}: {jobtide(*command.split(), '--lake', lake.root)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Lake(Path(sys.argv[1]) if sys.argv[1:] else Path(folder) / "lake"))
