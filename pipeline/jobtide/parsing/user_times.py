"""Times and durations as people type them, in the config, on the command line and in the page's URL."""

import re
from datetime import UTC, datetime, timedelta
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
    if named := re.fullmatch(rf"(today|yesterday)(?: ({_CLOCK}))?", words):
        return _absolute(f"{local.date() - timedelta(named[1] == 'yesterday')} {named[2] or '00:00'}", tz)
    if re.fullmatch(rf"{_CLOCK}(?: ?(?:z|utc|[a-z]{{2,4}}t|[+-]\d\d:?\d\d))?", words):
        days = (_absolute(f"{local.date() + timedelta(shift)} {text}", tz) for shift in (0, -1, -2))
        return next(moment for moment in days if moment <= now)
    if re.fullmatch(r"\d{4}-\d\d", text):
        text += "-01"
    if not any(character.isdigit() for character in text):
        raise ValueError(f"cannot read the time {text!r}: {_FORMS}")
    return _absolute(text, tz)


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
