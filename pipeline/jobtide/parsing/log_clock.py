"""Reads log timestamps that are local and may lack the year, using the lines that also give Unix seconds."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Snapshot
from jobtide.parsing.limits import MAX_TIME

SLACK = 90  # seconds by which a timestamp may lag behind its line's own time, or the previous line
_DAY, _ZONE_STEP, _WIDEST_ZONE = 86400, 900, 14 * 3600
_CARRIED = re.compile(r"([\d/]+ [\d:]+)(?:@(\d{1,11}))?")


class Stamp(NamedTuple):
    text: str  # MM/DD HH:MM:SS or MM/DD/YYYY HH:MM:SS
    epoch: int | None = None  # the same time in Unix seconds, if the line gives it

    def local(self, near: float) -> datetime:
        """Returns the local time as if it were UTC. A missing year is the one that comes nearest to `near`."""
        return _local(self.text, near)

    @property
    def offset(self) -> int | None:
        """Returns the offset from UTC, if the text and the epoch clearly describe the same moment."""
        if self.epoch and self.epoch < MAX_TIME:
            with suppress(ValueError):
                apart = self.local(self.epoch).timestamp() - self.epoch
                offset = round(apart / _ZONE_STEP) * _ZONE_STEP
                return offset if abs(apart - offset) <= SLACK and abs(offset) <= _WIDEST_ZONE else None
        return None


@lru_cache(maxsize=16)  # each stamp is read at several steps, and the anchor again for later lines
def _local(text: str, near: float) -> datetime:
    month, day, *year, hour, minute, second = map(int, text.replace("/", " ").replace(":", " ").split(" "))
    middle, options = 0 if year else datetime.fromtimestamp(near, UTC).year, []
    for candidate in year or range(middle - 4, middle + 2):
        try:
            options.append(datetime(candidate, month, day, hour, minute, second, 0, UTC))
        except ValueError:
            continue
    if not options:
        raise ValueError(f"cannot read the time {text!r}: expected the month first")
    return options[0] if year else min(options, key=lambda option: abs(option.timestamp() - near))


def carry(line: re.Pattern[str], stamp_of: Callable[[re.Match[str]], Stamp], data: bytes, heading: str) -> str:
    """Returns the stamps needed to restore a `LogClock`: the last with an epoch, the last step back, and the last."""
    anchor: list[Stamp] = []
    turn: list[Stamp] = []
    stamps = map(stamp_of, line.finditer(data.decode(errors="replace")))
    newest_first = [*_carried(heading), *stamps][::-1]
    for stamp, before in zip_longest(newest_first, newest_first[1:]):
        if stamp.offset is not None:
            anchor = [stamp]
            break
        if not turn and before and stamp.text[:-3] < before.text[:-3]:
            turn = [Stamp(before.text), Stamp(stamp.text)]
    last = [Stamp(stamp.text) for stamp in newest_first[:1]]
    return ",".join(f"{text}@{epoch}" if epoch else text for text, epoch in (*anchor, *turn, *last))


def _carried(heading: str) -> list[Stamp]:
    return [Stamp(text, int(epoch) if epoch else None) for text, epoch in _CARRIED.findall(heading)]


class LogClock:
    """It must read every stamp, in order. `near` suggests the year until a stamp has determined it."""

    def __init__(self, snapshot: Snapshot, near: float | None = None) -> None:
        self._clock = snapshot.clock
        # Without a hint, assume that a line was written in the year before its file was last modified.
        self._near = near or max(snapshot.captured_at - 181 * _DAY, 0)
        self._anchor: Stamp | None = None
        self._last: tuple[str, int] | None = None
        for stamp in _carried(snapshot.heading):
            with suppress(ValueError):
                self.read(stamp)

    def read(self, stamp: Stamp) -> int:
        if stamp.epoch and (offset := stamp.offset) is not None:
            self._anchor, at = stamp, checked_time(stamp.local(stamp.epoch).timestamp() - offset)
        elif self._last and self._last[0] == stamp.text:
            return self._last[1]
        else:
            at = self._to_epoch(stamp.local(self._last[1] if self._last else self._near))
        self._last = stamp.text, at
        return at

    def _to_epoch(self, local: datetime) -> int:
        if (anchor := self._anchor) and anchor.epoch and (offset := anchor.offset) is not None:
            then = anchor.local(anchor.epoch)
            if then.timestamp() - offset not in self._readings(then):
                return checked_time(local.timestamp() - offset)  # the log is not in the expected zone
        readings = self._readings(local)
        # In the hour that repeats when DST ends, choose the time that keeps the log in order.
        return next((at for at in readings if not self._last or at >= self._last[1] - SLACK), readings[-1])

    def _readings(self, local: datetime) -> tuple[int, ...]:
        return self._clock.readings(local.replace(tzinfo=None).isoformat())
