"""The pages of jobs, managers and profiles."""

import math
from dataclasses import replace
from datetime import timedelta
from typing import Any

from jobtide.analysis.scope import Row, Scope, Value
from jobtide.analysis.story import find_attempts, gather
from jobtide.analysis.timeline import timeline
from jobtide.web.visit import NotFound, Visit
from jobtide.web.window import Window
from jobtide_connectors.errors import UsageError

OUTCOMES = ("completed", "running", "failed", "timeout", "requeued", "cancelled", "unknown")  # for jobs that ran
ROWS = 50
MANAGERS = 8
CHURN_SLICES = 60
THREADS = 512


def jobs(visit: Visit) -> dict[str, Any]:
    outcome = visit.filters.get("outcome", "").lower() or None
    if outcome not in (None, "waiting", *OUTCOMES):
        raise UsageError(f"outcome: expected one of waiting, {', '.join(OUTCOMES)}")
    return _paged(visit, "jobs", ROWS, text=visit.filters.get("q"), outcome=outcome)


def job(visit: Visit) -> dict[str, Any]:
    name = visit.filters.get("id", "")
    attempts = find_attempts(visit.fetch, name, visit.scope.cluster)
    if not (shown := attempts[(visit.page - 1) * ROWS : visit.page * ROWS]):
        raise NotFound(f"The lake has no job {name}.")
    story = gather(visit.fetch, shown)
    first, last = min(each["queued_at"] for each in shown), max(each["counted_until"] for each in shown)
    return {
        "name": name,
        "attempts": shown,
        "total": len(attempts),
        "pages": math.ceil(len(attempts) / ROWS),
        "span": Window(first, max(last, first + timedelta(seconds=1))),
        "steps": timeline(story),
        "profiles": [profile for history in story.attempts for profile in history.profiles],
    }


def workers(visit: Visit) -> dict[str, Any]:
    found = _paged(visit, "managers", MANAGERS)
    return found | {"rows": [run | {"chart": _churn(visit, run)} for run in found["rows"]]}


def profiles(visit: Visit) -> dict[str, Any]:
    return _paged(visit, "profiles", ROWS, key=None)


def profile(visit: Visit) -> dict[str, Any]:
    key = visit.filters.get("key", "")
    if not (found := visit.rows("profiles", Scope(), key=key, most=1, skip=0)):
        raise NotFound(f"The lake has no profile {key}.")
    return {"run": found[0], "threads": visit.rows("threads", key=key, most=THREADS)}


def _paged(visit: Visit, query: str, most: int, **values: Value) -> dict[str, Any]:
    rows = visit.rows(query, most=most, skip=(visit.page - 1) * most, **values)
    total = rows[0]["total"] if rows else 0
    return {"rows": rows, "total": total, "pages": math.ceil(total / most)}


def _churn(visit: Visit, run: Row) -> dict[str, Any]:
    began, ended, scope = run["began_at"], run["last_news_at"] + timedelta(seconds=1), visit.scope
    span = Window(max(began, scope.since or began), min(ended, scope.until or ended))
    width = span.seconds / CHURN_SLICES
    own = replace(scope, since=span.since, until=span.until)
    rows = visit.rows("churn", own, run=run["run_key"], logged=run["basis"] == "log", slices=CHURN_SLICES, width=width)
    slices = [row | {"at": span.moment((row["slice"] + 0.5) / CHURN_SLICES)} for row in rows]
    return {"range": [span.since, span.until], "width": width, "slices": slices}
