"""The screen of alerts and silences."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from jobtide.alerts import silence
from jobtide.model.conditions import suggestion
from jobtide.queries.scope import Row, Sql, literal
from jobtide.runtime.alerting.outbox import silences_in
from jobtide.web.tables import ROWS, Table
from jobtide.web.visit import Visit
from jobtide_connectors.database import open_to_read

_COLUMNS = ["severity", "summary", "rule", "cluster", "fired_at"]


def alerts(visit: Visit) -> dict[str, Any]:
    silences, notes = _silences(visit), list(_unknown_rule(visit))
    if silences is None and visit.viewer.sees_all:
        notes.append("the silences are not shown, as the page's user cannot read the lake's state")
    history = _query(visit, visit.scope.fill("fired_at < $until AND last_at >= $since"), "")
    return {
        "notes": notes,
        "open": open_alerts(visit),
        # A silence may name any user.
        "silences": Table(visit, "silences", silences or [], silence.COLUMNS) if visit.viewer.sees_all else None,
        "history": Table(visit, "history", history, [*_COLUMNS, "resolved_at", "status"], is_main=True),
    }


def open_alerts(visit: Visit, most: int = ROWS) -> Table:
    query = _query(visit, "status IN ('open', 'silenced')", "severity <> 'critical',")
    return Table(visit, "open", query, [*_COLUMNS, "status"], most)


def _query(visit: Visit, condition: str, order: str) -> str:
    in_force = [row["id"] for row in _silences(visit) or ()]
    return visit.sql("alerts", chosen=Sql(f"{_rule(visit)} AND {condition}"), order=Sql(order), silences=in_force)


def _rule(visit: Visit) -> str:
    return f"lower(rule) = lower({literal(visit.filters['rule'])})" if "rule" in visit.filters else "true"


def _unknown_rule(visit: Visit) -> Iterator[str]:
    if rule := visit.filters.get("rule"):
        known = {each.name for each in visit.snapshot.config.rules}
        if rule.lower() not in known and not visit.fetch(f"FROM alerts WHERE {_rule(visit)} LIMIT 1"):
            yield f"there is no rule {rule!r}{suggestion(rule, known)}"


def _silences(visit: Visit) -> list[Row] | None:
    """Returns the active and planned silences, or None if they cannot be read."""
    path = visit.snapshot.lake.alerts
    with suppress(OSError, sqlite3.Error):
        if not path.exists():
            return []
        with closing(open_to_read(path)) as database:
            return [each.as_row(time.time()) for each in silences_in(database) if each.until > time.time()]
    return None
