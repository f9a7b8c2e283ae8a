"""Sets a report beside that of the period before."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, time
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta

from jobtide.analysis.result import Result
from jobtide.queries.scope import Row, Scope
from jobtide.wording import stamp
from jobtide_connectors.errors import UsageError


def period_before(scope: Scope) -> Scope:
    """Whole months are compared with as many months, and any other period with one as long on the zone's clock."""
    if not (scope.since and scope.until):
        raise UsageError("--compare needs --period, or --since and --until")
    since, until = (at.astimezone(ZoneInfo(scope.tz)) for at in (scope.since, scope.until))
    is_in_months = all(at.day == 1 and at.time() == time() for at in (since, until))
    earlier = since - (relativedelta(until.date(), since.date()) if is_in_months else until - since)
    return replace(scope, since=earlier.astimezone(UTC), until=scope.since)


def compared(now: Result, before: Result, keys: Sequence[str], figures: Sequence[str], earlier: Scope) -> Result:
    """A row that only one of the periods has is empty for the other."""
    assert earlier.since and earlier.until
    present, past = ({tuple(row[key] for key in keys): row for row in each.rows} for each in (now, before))
    gone = {key: dict.fromkeys(now.columns) | dict(zip(keys, key, strict=True)) for key in past if key not in present}
    rows = [row | _changes(row, past.get(key, {}), figures) for key, row in (present | gone).items()]
    span = f"the period before is from {stamp(earlier.since)} to {stamp(earlier.until)}"
    notes = [*now.notes, span, *(f"in the period before, {note}" for note in before.notes if note not in now.notes)]
    return Result([*now.columns, *_changes({}, {}, figures)], rows, notes, now.currency)


def _changes(row: Row, earlier: Row, figures: Sequence[str]) -> Row:
    changes: Row = {}
    for name in figures:
        value, was = row.get(name), earlier.get(name)
        changes[f"previous_{name}"] = was
        changes[f"{name}_change_percent"] = 100 * float((value - was) / was) if was and value is not None else None
    return changes
