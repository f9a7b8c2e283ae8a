"""Divides a period into calendar days, months, quarters or years."""

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Literal
from zoneinfo import ZoneInfo

from jobtide.queries.scope import Fetch, Scope, Sql, Value, table
from jobtide_connectors.errors import UsageError

Unit = Literal["day", "month", "quarter", "year"]
UNITS: tuple[Unit, ...] = ("day", "month", "quarter", "year")  # the finest first
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
MAX_PERIODS = 10_000
_COLUMNS = {"since": "TIMESTAMPTZ", "until": "TIMESTAMPTZ"} | dict.fromkeys(map(str, UNITS), "VARCHAR")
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
    """Returns the table `periods`. Each is one `unit`, or else the whole period, and is also cut at `edges`."""
    if unit is None or not (bounds := _bounds(fetch, scope, unit, with_expired)):
        inside = sorted(
            {at for at in edges if (scope.since or at) <= at <= (scope.until or at)} - {scope.since, scope.until}
        )
        ends: list[Value] = [Sql(scope.fill("$since")), *inside, Sql(scope.fill("$until"))]
        return table("periods", _COLUMNS, ((*span, *[None] * len(UNITS)) for span in pairwise(ends)))
    (first, last), zone = bounds, ZoneInfo(scope.tz)
    cuts = sorted({first, last, *(at for at in (*edges, *_starts(first, last, unit, zone)) if first < at < last)})
    if len(cuts) > MAX_PERIODS:
        raise UsageError(f"the period has more than the limit of {MAX_PERIODS:,} {unit}s: give --since and --until")
    rows: list[list[Value]] = [
        [since, until, *_labels(since.astimezone(zone).date())] for since, until in pairwise(cuts)
    ]
    return table("periods", _COLUMNS, rows)


def _labels(day: date) -> tuple[str, ...]:
    text = day.isoformat()
    return text, text[:7], f"{text[:4]}-Q{(day.month + 2) // 3}", text[:4]


def month_span(month: str, tz: str) -> tuple[datetime, datetime]:
    """Returns the start and the end of a month such as 2026-11."""
    first = date.fromisoformat(f"{month}-01")
    return _midnight(first, ZoneInfo(tz)), _midnight(_following(first, "month"), ZoneInfo(tz))


def calendar_spans(first: datetime, last: datetime, unit: Unit, tz: str) -> Iterator[tuple[datetime, datetime]]:
    """Yields the whole units that hold a time from `first` up to and including `last`."""
    day = _containing(first, unit, zone := ZoneInfo(tz))
    while (since := _midnight(day, zone)) <= last:
        yield since, _midnight(day := _following(day, unit), zone)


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
    return day if unit == "day" else date(day.year, day.month - (day.month - 1) % _MONTHS[unit], 1)


def _following(day: date, unit: Unit) -> date:
    return day + timedelta(1) if unit == "day" else (day + timedelta(31 * _MONTHS[unit])).replace(day=1)


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)
