"""Divides a period into calendar days or months."""

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Literal
from zoneinfo import ZoneInfo

from jobtide.queries.scope import Fetch, Scope, Sql, Value, table
from jobtide_connectors.errors import UsageError

Unit = Literal["day", "month"]
UNITS: tuple[Unit, ...] = ("day", "month")  # the finer one first
MAX_PERIODS = 10_000
_COLUMNS = {"since": "TIMESTAMPTZ", "until": "TIMESTAMPTZ", "day": "VARCHAR", "month": "VARCHAR"}
_EXTENT = """
SELECT min(known_since) AS first, max(known_until) AS last
FROM (
    SELECT cluster, known_since, known_until FROM coverage
    UNION ALL SELECT cluster, occurred_at, occurred_at FROM profile_events
    UNION ALL SELECT cluster, began_at, last_at FROM fault_events
    UNION ALL SELECT cluster, occurred_at, occurred_at FROM quota_events
    UNION ALL SELECT cluster, began_at, ended_at FROM expired_use WHERE $with_expired
)
WHERE $cluster
"""


def periods(
    fetch: Fetch, scope: Scope, unit: Unit | None, edges: Iterable[datetime] = (), *, with_expired: bool = False
) -> Sql:
    """Returns the table `periods`. Each is a day or a month, or else the whole period, and is also cut at `edges`."""
    if unit is None or not (bounds := _bounds(fetch, scope, unit, with_expired)):
        inside = sorted(
            {at for at in edges if (scope.since or at) <= at <= (scope.until or at)} - {scope.since, scope.until}
        )
        ends: list[Value] = [Sql(scope.fill("$since")), *inside, Sql(scope.fill("$until"))]
        return table("periods", _COLUMNS, ((*span, None, None) for span in pairwise(ends)))
    (first, last), zone = bounds, ZoneInfo(scope.tz)
    cuts = sorted({first, last, *(at for at in (*edges, *_starts(first, last, unit, zone)) if first < at < last)})
    if len(cuts) > MAX_PERIODS:
        raise UsageError(f"the period has more than the limit of {MAX_PERIODS:,} {unit}s: give --since and --until")
    days = (at.astimezone(zone).date().isoformat() for at in cuts)
    return table("periods", _COLUMNS, ((*span, day, day[:7]) for span, day in zip(pairwise(cuts), days, strict=False)))


def month_span(month: str, tz: str) -> tuple[datetime, datetime]:
    """Returns the start and the end of a month such as 2026-11."""
    first = date.fromisoformat(f"{month}-01")
    return _midnight(first, ZoneInfo(tz)), _midnight(_following(first, "month"), ZoneInfo(tz))


def _bounds(fetch: Fetch, scope: Scope, unit: Unit, with_expired: bool) -> tuple[datetime, datetime] | None:
    """Returns the part of the period in which the lake can have data, or None if there is none."""
    if scope.since and scope.until and scope.until - scope.since <= timedelta(400):
        return scope.since, scope.until
    [known] = fetch(scope.fill(_EXTENT, with_expired=with_expired))
    if known["first"] is None:
        return None
    zone = ZoneInfo(scope.tz)
    first = _midnight(_containing(known["first"], unit, zone), zone)
    last = _midnight(_following(_containing(known["last"], unit, zone), unit), zone)
    first, last = max(first, scope.since or first), min(last, scope.until or last)
    return (first, last) if first < last else None


def _starts(first: datetime, last: datetime, unit: Unit, zone: ZoneInfo) -> Iterator[datetime]:
    day = _containing(first, unit, zone)
    while (at := _midnight(day := _following(day, unit), zone)) < last:
        yield at


def _containing(at: datetime, unit: Unit, zone: ZoneInfo) -> date:
    day = at.astimezone(zone).date()
    return day if unit == "day" else day.replace(day=1)


def _following(day: date, unit: Unit) -> date:
    return day + timedelta(1) if unit == "day" else (day + timedelta(31)).replace(day=1)


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)
