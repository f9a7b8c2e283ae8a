"""What someone who is no administrator may see. A table or a report that is not listed here is closed to them."""

import re
from collections.abc import Collection
from pathlib import Path

import duckdb

# By report, the columns that no filter takes other people's jobs out of.
REPORTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("gpu-hours", "gpu-efficiency", "cpu-hours", "efficiency", "energy", "charges", "budgets"), ()),
    **dict.fromkeys(("utilization", "limits", "shares", "pending", "waits", "failures", "nodes", "faults"), ()),
    **dict.fromkeys(("idle-gpus", "churn", "profiles"), ()),
    "reliability": ("users_hit", "lost_gpu_hours", "suspect_because"),
}
_NAME = re.compile(rb'"?(\w+)')
NARROWED = frozenset(
    re.findall(r"CREATE TEMP VIEW (\w+)", (Path(__file__).parent / "queries/restrict.sql").read_text())
)  # to the viewer's rows
WHOLE = frozenset(
    {
        # These are about the cluster, and name no job and no user.
        *("accounts", "coverage", "gaps", "job_retention", "listed_clusters", "pools", "gpu_map", "gpu_samples"),
        *("node_capacity", "node_events", "node_history", "node_names", "node_states", "nodes_heard"),
        # These build on the narrowed tables.
        *("gpu_holdings", "gpu_spans_within", "gpu_use", "in_pools", "job_spans_at", "jobs_at", "timed_runs"),
    }
)


class Closed(Exception):
    """One of the page's queries names something that is not allowed. That is a fault of the page."""


def check(sql: str, known: Collection[str]) -> None:
    """`known` are the names of all tables, views and table macros."""
    starts = (start for start, kind in duckdb.tokenize(sql) if kind.name in ("identifier", "keyword"))
    text = sql.encode()
    names = {name[1].decode().lower() for start in starts if (name := _NAME.match(text, start))}
    if closed := names.intersection(known) - NARROWED - WHOLE:
        raise Closed(", ".join(sorted(closed)))
