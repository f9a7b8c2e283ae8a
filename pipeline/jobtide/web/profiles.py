"""The screens of profiled runs."""

from typing import Any

from jobtide.queries.scope import Scope
from jobtide.web.tables import Table
from jobtide.web.visit import NotFound, Visit

THREADS = 512


def profiles(visit: Visit) -> dict[str, Any]:
    shown = ["program", "job_id", "cluster", "started_at", "processes", "threads", "max_seconds", "load_balance"]
    return {"profiles": Table(visit, "profiles", visit.sql("profiles", key=None), shown, is_main=True)}


def profile(visit: Visit) -> dict[str, Any]:
    key = visit.filters.get("key", "")
    if not (found := visit.rows("profiles", Scope(), key=key)):
        raise NotFound(f"The lake has no profile {key}.")
    shown = ["node", "process_id", "thread_id", "seconds", "useful_seconds"]
    query = f"SELECT {', '.join(shown)} FROM profile_threads WHERE profile_key = $key ORDER BY seconds DESC, 1, 2, 3"
    threads = Table(visit, "threads", Scope().fill(query, key=key), shown, most=10)
    slowest = visit.fetch(f"{threads.source} LIMIT 1")
    return {
        "run": found[0],
        "bars": visit.rows("threads", key=key, most=THREADS),
        "threads": threads,
        "slowest": slowest,
    }
