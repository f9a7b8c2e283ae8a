"""Selects the lines that `jobtide logs` prints."""

from jobtide.model.samples import short_host
from jobtide.queries.scope import Row, Scope, Sql, table

MARGIN = "INTERVAL 1 SECOND"  # a scheduler's times are whole seconds
COLUMNS = ["logged_at", "cluster", "node", "program", "pid", "severity", "message"]
_LINES = f"""
SELECT {", ".join(COLUMNS)} FROM log_lines l
WHERE $cluster AND logged_at >= $since AND logged_at < $until AND $chosen
ORDER BY logged_at, cluster, node, uptime_seconds
"""
_WHILE_RUNNING = f"""logged_at >= $first AND logged_at < $last + {MARGIN} AND EXISTS (
    FROM $runs
    WHERE runs.cluster = l.cluster AND logged_at >= started_at AND logged_at < coalesce(ended_at + {MARGIN}, 'infinity')
        AND l.node = coalesce((SELECT min(host) FROM gpu_map WHERE nodes = runs.node), runs.node)
)"""
_RUNS = {"cluster": "VARCHAR", "node": "VARCHAR", "started_at": "TIMESTAMPTZ", "ended_at": "TIMESTAMPTZ"}


def query(scope: Scope, nodes: list[str], attempts: list[Row] | None, grep: str | None) -> str:
    """`attempts` are rows of `job_spans`. Each selects the lines of its nodes while it ran."""
    conditions = ["true"]
    if nodes:
        conditions.append(scope.fill("node IN $nodes", nodes=list(map(short_host, nodes))))
    if grep is not None:
        conditions.append(scope.fill("regexp_matches(message, $pattern)", pattern=grep))
    if attempts is not None:
        conditions.append(_while_running(scope, [job for job in attempts if job["started_at"]]))
    return scope.fill(_LINES, chosen=Sql(" AND ".join(conditions)))


def _while_running(scope: Scope, attempts: list[Row]) -> str:
    runs = [
        (job["cluster"], short_host(node), job["started_at"], None if job["ongoing"] else job["counted_until"])
        for job in attempts
        for node in job["nodes"] or ()
    ]
    if not runs:
        return "false"
    ends = [end for *_, end in runs]
    last = Sql("TIMESTAMPTZ 'infinity'") if None in ends else max(filter(None, ends))
    return scope.fill(_WHILE_RUNNING, runs=table("runs", _RUNS, runs), first=min(run[2] for run in runs), last=last)
