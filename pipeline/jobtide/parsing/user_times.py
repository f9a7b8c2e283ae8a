"""Times and durations as people type them, in the config, on the command line and in the page's URL."""

import calendar
import re
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from jobtide.parsing.clock import Clock, checked_time

_SPELLINGS = {0.001: "ms", 1: "s sec secs second seconds", 60: "m min mins minute minutes", 3600: "h hr hrs hour hours"}
_SPELLINGS |= {86400: "d day days", 7 * 86400: "w week weeks", 365 * 86400: "y year years"}
_UNITS = {unit: size for size, units in _SPELLINGS.items() for unit in units.split()}
_AMOUNT = r"(\d{1,12}(?:\.\d+)?) ?([a-z]+) ?"
_CLOCK = r"\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?"
_ZONED = re.compile(r"^@?[\d.]+$|\dZ$|:\d\d(\.\d+)? ?[+-]\d|\b(UTC|MSK|WIB|WITA|[A-Z]{2,4}T)\b")
_FORMS = "write it as 2025-03-01T09:00:00, 2025-03-01, 09:00, yesterday, now or 2h ago"


def seconds(value: object) -> float:
    """Returns the seconds in a duration such as `1h30m`. A bare number is seconds."""
    text = str(value).strip().lower()
    text += "s" * bool(re.fullmatch(r"[\d.]+", text))
    parts = re.findall(_AMOUNT, text) if len(text) < 80 and re.fullmatch(f"(?:{_AMOUNT})+", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError('expected a duration such as "30s", "5m", "1h30m" or "90d"')
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts)


def read_duration(text: str) -> timedelta:
    return timedelta(seconds=checked_time(seconds(text)))


def read_time(text: str, now: datetime, tz: str | None = None) -> datetime:
    """Reads a time in UTC, unless the text or `tz` gives a zone. A time of day alone means its last occurrence."""
    text = " ".join(text.split())
    if not 0 < len(text) < 80:
        raise ValueError(f"no time was given, or the text is too long: {_FORMS}")
    words, local = text.lower(), now.astimezone(ZoneInfo(tz or "UTC"))
    if words == "now":
        return now
    ago = re.fullmatch(rf"(?:now ?- ?|-)?((?:{_AMOUNT})+)", words.removesuffix(" ago"))
    if ago and ago[3] in _UNITS:
        return datetime.fromtimestamp(checked_time((now - read_duration(ago[1])).timestamp()), UTC)
    if named := re.fullmatch(rf"(today|yesterday) ({_CLOCK})", words):
        return _absolute(f"{local.date() - timedelta(named[1] == 'yesterday')} {named[2]}", tz)
    if re.fullmatch(rf"{_CLOCK}(?: ?(?:z|utc|[a-z]{{2,4}}t|[+-]\d\d:?\d\d))?", words):
        moments = (_absolute(f"{local.date() + timedelta(shift)} {text}", tz) for shift in (0, -1, -2))
        return next(moment for moment in moments if moment <= now)
    if days := _days_of(words, local.date()):
        return _absolute(str(days[0]), tz)
    if not any(character.isdigit() for character in text):
        raise ValueError(f"cannot read the time {text!r}: {_FORMS}")
    return _absolute(text, tz)


def read_period(text: str, now: datetime, tz: str | None = None) -> tuple[datetime, datetime]:
    """Reads a day, a week, a month, a quarter or a year, and returns its start and its end."""
    if not (days := _days_of(" ".join(text[:80].lower().split()), now.astimezone(ZoneInfo(tz or "UTC")).date())):
        raise ValueError(f"cannot read the period {text[:80]!r}: write it as March 2025, 2025-Q1 or last month")
    return _absolute(str(days[0]), tz), _absolute(str(days[1]), tz)


def _days_of(words: str, today: date) -> tuple[date, date] | None:
    """Returns a period's first day, and the day after its last."""
    if re.fullmatch(r"today|yesterday|\d{4}-\d\d-\d\d", words):
        day = _absolute(words, None).date() if words[0].isdigit() else today - timedelta(words == "yesterday")
        return day, day + timedelta(1)
    if found := re.fullmatch(r"(this|last) week", words):
        monday = today - timedelta(today.weekday() + 7 * (found[1] == "last"))
        return monday, monday + timedelta(7)
    if found := re.fullmatch(r"(this|last) (month|quarter|year)", words):
        length = {"month": 1, "quarter": 3, "year": 12}[found[2]]
        return _months(today.year, (today.month - 1) // length - (found[1] == "last"), length)
    if not (found := re.fullmatch(r"([a-z]\w*)?[., -]*((?:19|2[01])\d\d)(?:[ -]?(q\d|(?<=-)\d\d))?", words)):
        return None
    year, part = int(found[2]), (found[1] or "") + (found[3] or "")
    if part in ("q1", "q2", "q3", "q4"):
        return _months(year, int(part[1]) - 1, 3)
    for place, name in enumerate(calendar.month_name[1:]):
        if part == f"{place + 1:02}" or (len(part) > 2 and name.lower().startswith(part)):
            return _months(year, place, 1)
    return None if part else _months(year, 0, 12)


def _months(year: int, place: int, length: int) -> tuple[date, date]:
    """Returns the bounds of the period that is at this place among the year's periods of `length` months."""
    first, end = (date(year + count // 12, count % 12 + 1, 1) for count in (place * length, (place + 1) * length))
    return first, end


def _absolute(text: str, tz: str | None) -> datetime:
    is_date = ":" not in text and not re.fullmatch(r"@?\d{9,}(\.\d+)?|\d{8}T\d+Z?", text)
    full = f"{text} 00:00" if is_date else text
    try:
        at = Clock(tz, "UTC", full).stamped_at or 0
    except ValueError as error:
        raise ValueError(str(error).replace(full, text).replace(", or with tz in the source", "")) from None
    moment = datetime.fromtimestamp(at, UTC)
    if tz and not is_date and not _ZONED.search(text):
        _check_unique(text, moment.astimezone(ZoneInfo(tz)), Clock("UTC", "UTC", full).stamped_at)
    return moment


def _check_unique(text: str, local: datetime, wall: float | None) -> None:
    if local.replace(tzinfo=UTC).timestamp() != wall:
        raise ValueError(f"{text} did not occur in {local.tzinfo}, as the clocks went forward")
    if local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset():
        raise ValueError(f"{text} occurred twice in {local.tzinfo}: add its offset, such as {local:%z}")
