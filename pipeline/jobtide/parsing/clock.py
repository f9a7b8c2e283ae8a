"""Turning the local times that schedulers print into Unix seconds."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache, partial
from itertools import pairwise, product
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

from jobtide.parsing.limits import MAX_TIME

# If many zones share an abbreviation, the daylight-saving rules of these zones are preferred.
_USUAL_ZONES = (
    "UTC Europe/London Europe/Berlin Europe/Helsinki Europe/Lisbon America/New_York America/Chicago America/Denver"
    " America/Los_Angeles America/Halifax Australia/Sydney Australia/Adelaide Pacific/Auckland"
)
_AMBIGUOUS_NAMES = {"IST", "CST"}  # India, Ireland or Israel; Chicago or China
_NAME = re.compile(r"\b(?!AM\b|PM\b)[A-Z]{2,4}T\b|\b(?:UTC|MSK|WIB|WITA)\b")
_EPOCH = re.compile(r"@?(\d{9,11}(\.\d+)?)|(\d{13})")
_WITHOUT_SECONDS = re.compile(r"[ T]\d\d?:\d\d(?=(?: ?[AP]M|Z)?$)")
_HOUR = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d")
_PAST_THE_HOUR = {f":{past // 60:02}:{past % 60:02}": past for past in range(3600)}
_NAIVE_EPOCH = datetime(1970, 1, 1)
_NO_OFFSET = timedelta()
_NO_TIME = {"", "none", "unknown", "n/a", "(null)", "0"}


class Clock:
    """Reads the times in one snapshot.

    An offset or epoch in the data wins, then the configured zone, then the one in the `captured` line,
    then the machine's.
    """

    def __init__(self, tz: str | None, local_tz: str, stamp: str | None = None) -> None:
        self._zone: tzinfo | None = ZoneInfo(tz) if tz else None
        self._local = ZoneInfo(local_tz)
        self.assumed_local = False
        self.offset_only = False  # no daylight-saving rules are known
        self.stamped_at = self._read_stamp(stamp) if stamp else None

    @property
    def zone(self) -> tzinfo:
        if self._zone is None:
            self._zone, self.assumed_local = self._local, True
        return self._zone

    def readings(self, text: str) -> tuple[int, ...]:
        """Returns the times that `text` may mean, earliest first: none, one, or two in the repeated DST hour."""
        # This is a fast path for the usual format: times differ from job to job, but their hours repeat.
        past = _PAST_THE_HOUR.get(text[13:])
        if past is not None and (hour := _plain_hour(text[:13], self._zone or self.zone)):
            return (hour + past,)
        if len(text) < 19:
            if text.strip('"').lower() in _NO_TIME:
                return ()
            if text.isdigit() and len(text) > 8:
                return (checked_time(int(text)),)
            text = _WITHOUT_SECONDS.sub(r"\g<0>:00", text)  # as a spreadsheet saves it
            if text.count(":") != 2:
                raise ValueError(f"cannot read the time {text!r}: expected 2025-03-01T09:00:00 or Unix seconds")
        return _readings(text, self.zone if len(text) <= 19 or not _has_offset(text) else UTC)

    def latest(self, text: str, not_after: float | None) -> int | None:
        """In the repeated DST hour, returns the later reading unless that is after `not_after`."""
        if not (readings := self.readings(text)):
            return None
        return readings[-1] if not_after is not None and readings[-1] <= not_after + 60 else readings[0]

    def refit(self, times: Sequence[int | None], run_time: float | None, now: float | None) -> tuple[int | None, ...]:
        """Like `best_fit`, for local times that were read one by one."""
        local = (datetime.fromtimestamp(at, self.zone).replace(tzinfo=None).isoformat() if at else "" for at in times)
        return best_fit([self.readings(text) or (None,) for text in local], run_time, now)

    def is_midnight(self, at: int) -> bool:
        """The second before midnight counts too, and so does UTC's midnight."""
        offset = datetime.fromtimestamp(at, self._zone or self._local).utcoffset() or _NO_OFFSET
        return any((at + 1 + shift) % 86400 <= 1 for shift in (0, offset.total_seconds()))

    def _read_stamp(self, stamp: str) -> float:
        if epoch := _EPOCH.fullmatch(stamp):
            return float(epoch[1]) if epoch[1] else int(epoch[3]) / 1000
        name = found[0] if (found := _NAME.search(stamp)) else None
        moment = _parse_date(stamp.replace(name, " ") if name else stamp)
        if offset := moment.utcoffset() if moment.tzinfo else None:
            if self._zone is None:
                fits = moment.astimezone(self._local).utcoffset() == offset
                self._zone, self.offset_only = (self._local, False) if fits else (timezone(offset), True)
        elif moment.tzinfo:
            self._zone = self._zone or UTC
        elif name:
            moment = self._localise(moment, name)
            self._zone = self._zone or moment.tzinfo
        else:
            moment = moment.replace(tzinfo=self.zone)
        checked_time(moment.timestamp())
        return moment.timestamp()

    def _localise(self, moment: datetime, name: str) -> datetime:
        if self._zone and (local := _named(moment, name, self._zone)):
            return local
        if name not in _AMBIGUOUS_NAMES:
            for key in _USUAL_ZONES.split():
                if local := _named(moment, name, ZoneInfo(key)):
                    return local
            fitting = [local for zone in _zones_using(name, moment.year) if (local := _named(moment, name, zone))]
            if len({local.utcoffset() for local in fitting}) == 1:
                return fitting[0]
        if self._zone:
            return moment.replace(tzinfo=self._zone)
        raise ValueError(f"the time zone {name} is ambiguous or unknown: name it with --tz, or with tz in the source")


def checked_time(seconds: float) -> int:
    if not 0 <= seconds < MAX_TIME:
        raise ValueError("a time is out of range")
    return int(seconds)


def best_fit(
    readings: Iterable[Sequence[int | None]], run_time: float | None, now: float | None
) -> tuple[int | None, ...]:
    """Of the readings of a submit time, a start and an end, picks those that fit each other and the run time."""
    return min(product(*readings), key=partial(_misfit, run_time, now))


def _misfit(run_time: float | None, now: float | None, times: tuple[int | None, ...]) -> tuple[int, float, float]:
    submit, start, end = times
    over = end is not None and (now is None or end <= now + 60)
    past = [at for at in (submit, start if over or run_time else None, end if over else None, now) if at]
    until = end if over else now
    off = abs(until - start - run_time) if start and until and run_time is not None else 0
    disorder = sum(one > other + 60 for one, other in pairwise(past))
    return disorder, off // 600, past[-1] - past[0] if past else 0


def _has_offset(text: str) -> bool:
    return text.endswith("Z") or "+" in text[19:] or "-" in text[19:]


@lru_cache(maxsize=1 << 12)
def _plain_hour(text: str, zone: tzinfo) -> int | None:
    """Returns the start of an hour such as `2025-03-01T09`, or None if it is invalid or near a DST change."""
    with suppress(ValueError, OverflowError):
        if _HOUR.fullmatch(text) and _is_steady((datetime.fromisoformat(text) - _NAIVE_EPOCH).days, zone):
            return checked_time(_readings(f"{text}:59:59", zone)[0] - 3599)
    return None


@lru_cache(maxsize=1 << 10)
def _readings(text: str, zone: tzinfo) -> tuple[int, ...]:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse_date(text[:80])
    if moment.tzinfo:
        return (checked_time(moment.timestamp()),)
    wall, offset = moment - _NAIVE_EPOCH, zone.utcoffset(moment) or _NO_OFFSET
    first = checked_time((wall - offset).total_seconds())
    if _is_steady(wall.days, zone):
        return (first,)
    again = checked_time((wall - (zone.utcoffset(moment.replace(fold=1)) or _NO_OFFSET)).total_seconds())
    return (first, again) if again > first else (first,)


@lru_cache(maxsize=1 << 12)
def _is_steady(day: int, zone: tzinfo) -> bool:
    """Returns whether the UTC offset stays the same on and near that day."""
    return len({zone.utcoffset(_NAIVE_EPOCH + timedelta(day + shift)) for shift in (-1, 0, 1, 2)}) == 1


@lru_cache(maxsize=16)  # a snapshot's stamp is read at several steps
def _parse_date(text: str) -> datetime:
    if len(text) > 200:  # dateutil takes seconds on a long text
        raise ValueError(f"cannot read the time {text[:60]!r}: it is too long")
    # Any part that the text lacks comes from the default, and so differs between the two readings.
    day_first = not re.match(r"\W*\d{4}", text)
    try:
        one = parser.parse(
            text, default=datetime(2001, 1, 1, 1), tzinfos=_offset, dayfirst=day_first and "." in text[:6]
        )
        other = parser.parse(text, default=datetime(2002, 3, 2, 2), tzinfos=_offset, dayfirst=day_first)
        one.utcoffset()
    except (ValueError, OverflowError, ArithmeticError):
        raise ValueError(f"cannot read the time {text[:60]!r}: write it as 2025-03-01T09:00:00") from None
    if one != other:
        raise ValueError(f"the time {text!r} is incomplete or ambiguous: write it as 2025-03-01T09:00:00")
    return one


def _offset(name: str | None, seconds: int | None) -> int | None:
    """Stops dateutil from ignoring a zone name that it does not know."""
    if name and seconds is None:
        raise ValueError(name)
    return seconds


def _named(moment: datetime, name: str, zone: tzinfo) -> datetime | None:
    """Returns `moment` in `zone` if the zone was then called `name`. The name also resolves the repeated DST hour."""
    local = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    return next((candidate for candidate in local if candidate.tzname() == name), None)


@lru_cache(maxsize=64)
def _zones_using(name: str, year: int) -> list[ZoneInfo]:
    zones = [ZoneInfo(key) for key in sorted(available_timezones()) if "/" in key]
    return [zone for zone in zones if any(datetime(year, month, 1, tzinfo=zone).tzname() == name for month in (1, 7))]
