"""Reads a column of time stamps, in any of the spellings that logs have. Only each distinct hour is read in Python."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from jobtide.logs.columns import by_distinct, fits, where
from jobtide.parsing.clock import Clock
from jobtide.parsing.dates import MONTHS
from jobtide.parsing.log_clock import Stamp

SECOND = 1_000_000
HOUR = 3600 * SECOND
_LATEST = SECOND << 32
_EXACT = r"^\d{4}-\d\d-\d\dT[\d:]{8}(?:\.\d{1,6})?(?:Z|[+-]\d\d:?\d\d)$"
_PARTS = r"^(?P<hour>[^:]*):(?P<minute>[0-5]\d):(?P<second>[0-6]\d(?:[.,]\d+)?)(?P<rest>(?:[^\d.,].*)?)$"
_ISO_HOUR = re.compile(r"(?:\w+ )?(\d{4}-\d\d-\d\d)[T _](\d\d)\|\s*(.*)")
_NAMED_HOUR = re.compile(r"\[?(?:\S+ +)?([^\W\d]\S*) +(\d\d?) (\d\d)\|(?: (\d{4}))?\]?")
# `dmesg -T` prints months in the machine's language. These are the German, French, Spanish, Italian and Dutch ones.
_MONTHS = {name: number for number, name in enumerate(MONTHS, 1)}
_MONTHS |= {"ene": 1, "gen": 1, "fév": 2, "mär": 3, "mrz": 3, "mrt": 3, "abr": 4, "avr": 4, "mai": 5, "mag": 5}
_MONTHS |= {"mei": 5, "juin": 6, "giu": 6, "juil": 7, "lug": 7, "ago": 8, "aoû": 8, "set": 9, "okt": 10, "ott": 10}
_MONTHS |= {"dez": 12, "dic": 12, "déc": 12}


def microseconds(stamps: pa.Array, clock: Clock, written_at: float, previous: int | None) -> pa.Array:
    """Gives null for a stamp that cannot be read. `previous` is the time of the line before these."""
    times = None
    if fits(stamps[:1], _EXACT).true_count:
        with suppress(pa.ArrowInvalid):
            times = stamps.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
    if times is None:
        both = by_distinct(stamps, lambda distinct: _readings(distinct, clock, written_at))
        times = _chosen(both.field("earlier"), both.field("later"), written_at, previous)
    return pc.if_else(pc.and_(pc.greater_equal(times, 0), pc.less(times, _LATEST)), times, None)


def _readings(stamps: pa.Array, clock: Clock, written_at: float) -> pa.StructArray:
    """Returns the earlier and the later time that each may mean. They differ in the hour that repeats in autumn."""
    hour, minute, second, rest = pc.extract_regex(stamps, _PARTS).flatten()
    past = pc.add(pc.multiply(minute.cast(pa.int64()), 60 * SECOND), _whole(pc.replace_substring(second, ",", ".")))
    hours = pc.dictionary_encode(pc.binary_join_element_wise(hour, rest, "|"))
    starts = [_hour(text, clock, written_at) for text in hours.dictionary.to_pylist()]
    is_epoch = fits(stamps, r"^\d{10}(?:\.\d+)?$")

    def times(which: int) -> pa.Array:
        own = pa.array([each[which] * SECOND if each else None for each in starts], pa.int64()).take(hours.indices)
        return where(is_epoch, pc.add(own, past), lambda _: _whole(stamps.filter(is_epoch)))

    return pa.StructArray.from_arrays([times(0), times(-1)], ["earlier", "later"])


def _whole(seconds: pa.Array) -> pa.Array:
    return pc.round(pc.multiply(seconds.cast(pa.float64()), SECOND)).cast(pa.int64())


def _hour(text: str, clock: Clock, written_at: float) -> tuple[int, ...]:
    """A time without a year is taken to be in the twelve months before the log was captured or last written."""
    with suppress(ValueError, KeyError, OverflowError):
        if iso := _ISO_HOUR.fullmatch(text):
            # An abbreviation may be ambiguous, but the log was written in the source's zone.
            zone = "Z" if iso[3] in ("Z", "UTC", "GMT") else "" if iso[3].isalpha() else iso[3]
            return clock.readings(f"{iso[1]}T{iso[2]}:00:00{zone}")
        if named := _NAMED_HOUR.fullmatch(text):
            name, day, hour, year = named.groups()
            month = _MONTHS.get(name.lower()[:4]) or _MONTHS[name.lower()[:3]]
            stamp = Stamp(f"{month}/{day}{f'/{year}' if year else ''} {hour}:00:00")
            return clock.readings(stamp.local(max(written_at - 181 * 86400, 0)).replace(tzinfo=None).isoformat())
    return ()


def _chosen(earlier: pa.Array, later: pa.Array, written_at: float, previous: int | None) -> pa.Array:
    """A log is nearly in order, and a live one is read soon after it is written."""
    if not pc.not_equal(earlier, later).true_count:
        return earlier
    times, now = list[int | None](), written_at * SECOND
    for first, second in zip(earlier.to_pylist(), later.to_pylist(), strict=True):
        if first is not None:
            is_later = abs(second - now) < HOUR / 6 or (previous is not None and first < previous - HOUR / 6 <= second)
            previous = second if is_later else first
        times.append(None if first is None else previous)
    return pa.array(times, pa.int64())
