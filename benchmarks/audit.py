"""The audit of a month with a million jobs on a thousand full nodes. The lake's rows are made in SQL."""

import json
import subprocess

from benchmarks.measuring import apart, jobtide, middle
from jobtide.lake import catalog
from jobtide.lake.reader import new_database
from tests.support.kit import PROGRAM, Site
from tests.support.node_simulation import node_poll
from tests.support.simulation import T0

NODES, JOBS = 1000, 1_000_000
# Each node runs eight jobs at a time. Two of them hold two GPUs each, and one is spread over four nodes.
# Job 0 overruns by an hour, which the audit must find.
_JOBS = f"""
CREATE TABLE made AS
SELECT
    'default' AS cluster, 'slurm' AS scheduler, n::VARCHAR AS job_id, job_id AS display_id, 0 AS attempt,
    n // {NODES} % 8 AS lane, {T0} + n // {8 * NODES} * 20000 + (hash(n % {8 * NODES}) % 20000)::BIGINT AS began,
    concat_ws('/', cluster, job_id, began - 600) AS run_key, 'job' || n % 977 AS name, 'user' || n % 499 AS user_name,
    'account' || n % 97 AS account, 'main' AS "partition", 'COMPLETED' AS state, false AS inferred,
    if(n = 0, 23600, 20000 - (hash(n) % 2000)::BIGINT) AS run_seconds, run_seconds AS stated_seconds,
    to_timestamp(began - 600) AS submitted_at, submitted_at AS queued_at, to_timestamp(began) AS started_at,
    to_timestamp(began + run_seconds) AS ended_at, ended_at AS last_seen_at, ['sacct'] AS sources, 4 AS source_rank,
    ['n' || (n + step) % {NODES} FOR step IN range(if(lane = 7, 4, 1))] AS nodes, 4 AS cpus, if(lane < 2, 2, 0) AS gpus
FROM range({JOBS}) t(n)
"""
_TABLES = {
    "jobs/month=2025-03": (catalog.stored_table("jobs", None), "FROM made"),
    "gpu_allocations/month=2025-03": (
        catalog.stored_table("gpu_allocations", None),
        """SELECT *, nodes[1] AS node, 2 * lane + unnest([0, 1]) AS gpu_index, started_at AS allocated_at,
        ended_at AS released_at, run_seconds / 3600 AS gpu_hours FROM made WHERE gpus > 0""",
    ),
    "job_sources/month=open": (
        catalog.stored_table("job_sources", None),
        """SELECT cluster, 'sacct' AS source, min(queued_at) AS first_at, max(ended_at) AS reported_until
        FROM made GROUP BY cluster""",
    ),
    "job_events/day=2025-03-01": (
        catalog.table("job"),
        "SELECT *, unnest(['PENDING', 'RUNNING', 'COMPLETED']) AS to_state, started_at AS occurred_at FROM made",
    ),
}


def fill(folder):
    site = Site(folder)
    site.ingest(node_poll(dict.fromkeys(f"n{number}" for number in range(NODES)), T0))
    database = new_database().execute(_JOBS)
    for name, (empty, rows) in _TABLES.items():
        (site.lake / name).mkdir(parents=True)
        columns = ", ".join(f'"{column}"' for column in database.sql(empty).columns)
        target = f"'{site.lake / name}/made.parquet' (COMPRESSION zstd, ROW_GROUP_SIZE 30000)"
        database.execute(f"COPY (SELECT {columns} FROM ({empty} UNION ALL BY NAME {rows})) TO {target}")
    return site.lake


def audit(work, _):
    command = ("audit", "--since", "2025-03", "--until", "2025-04", "--lake", apart(fill, work / "audit"))
    findings = json.loads(subprocess.run([*PROGRAM, *command, "--output", "json"], capture_output=True).stdout)
    assert findings and all("0" in each["jobs"] for each in findings), findings
    cost = middle([jobtide(*command, status=1) for _ in range(3)])
    yield f"audit of a month of {JOBS:,} jobs: {cost}; {len(findings)} findings, all of the planted job"
