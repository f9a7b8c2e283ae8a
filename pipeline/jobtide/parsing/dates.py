"""Dates as C's `ctime` writes them, with or without the year: `Thu Jan  1 00:05:00 2026`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache

from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Snapshot

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DATE = re.compile(rf"({'|'.join(_WEEKDAYS)}) +({'|'.join(MONTHS)}) +(\d\d?) +(\d\d:\d\d:\d\d)(?: +(\d{{4}}))?", re.A)


def read_date(text: str, snapshot: Snapshot) -> tuple[int, bool]:
    """Returns Unix seconds, and whether the time is ambiguous because it is in the hour that repeats when DST ends."""
    if text.isdecimal():
        return checked_time(int(text)), False
    read_at = snapshot.captured_at if snapshot.at is None else snapshot.at
    local = _iso(text, datetime.fromtimestamp(read_at + 86400, UTC).date())
    at = snapshot.clock.latest(local, read_at)
    assert at is not None
    return at, len(snapshot.clock.readings(local)) > 1


@lru_cache(maxsize=1 << 14)
def _iso(text: str, not_after: date) -> str:
    """Converts the date to ISO format. A missing year is the latest one in which the date fell on that weekday."""
    if match := _DATE.fullmatch(text.lower()):
        weekday, month, day, time, stated = match.groups()
        for year in [int(stated)] if stated else range(not_after.year, not_after.year - 40, -1):
            with suppress(ValueError):
                found = date(year, MONTHS.index(month) + 1, int(day))
                if stated or (found <= not_after and _WEEKDAYS[found.weekday()] == weekday):
                    return f"{found}T{time}"
    raise ValueError(f"cannot read the date {text[:40]!r}: expected one such as Thu Jan  1 00:05:00, in English")
