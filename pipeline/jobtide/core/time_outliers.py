"""Prevents a single outlier timestamp, too early or too late, from being used as the time of a poll.

A poll whose time is far from the previous one is held until the next poll. If that continues from the earlier time,
the held poll is dated between the two and reported. Otherwise the source really paused, or its clock was really set.
For a saved poll, far is anything out of step. A live poll's clock has been checked against the elapsed time already.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from statistics import median

import msgspec

from jobtide.core import snapshots
from jobtide.wording import stamp_millis
from jobtide_connectors.capture import MAX_SNAPSHOT, Capture

JUMP = 900  # any poll is held if it is this many seconds, and ten usual intervals, from the previous one
AHEAD = 15 * 3600  # seconds ahead of the reader's clock that a wrong time zone cannot explain
SLACK = 60  # seconds by which a scheduler's clock may differ from a poll's


class Series(msgspec.Struct):
    """The polls of one source in one format."""

    last_at: float | None = None
    intervals: list[float] = []
    held_at: float = 0
    held: list[Capture] = []  # the parts of one poll

    def admit(self, capture: Capture, at: float) -> Iterator[Capture]:
        is_full = sum(len(part.data) for part in self.held) > MAX_SNAPSHOT
        if self.held and (at != self.held_at or is_full):
            yield from self._decide(at)
        if self.held or ((capture.more_to_come or capture.stream) and self._is_suspect(capture, at)):
            self.held_at, self.held = at, [*self.held, capture]
        else:
            self._record_time(at)
            yield capture

    def release(self, now: float) -> Iterator[Capture]:
        """Decides without a next poll, as is usual in a growing file. A poll with an impossible time waits longer."""
        if not self.held or (self._is_impossible(SLACK) and now < self.held[0].read_at + self._limit):
            return
        yield from self._reject() if self._is_impossible(AHEAD) else self._accept()

    def finish(self) -> Iterator[Capture]:
        """Decides on the held poll when no other poll will come."""
        if self.held:
            yield from self._reject() if self.last_at and self._is_impossible(AHEAD) else self._accept()

    @property
    def _limit(self) -> float:
        return max(JUMP, 10 * min(self.intervals, default=0))

    @property
    def _skipped(self) -> float:
        """Polls that are further apart than this have room for another between them."""
        return 1.5 * median(self.intervals) if self.intervals else 0

    def _is_suspect(self, capture: Capture, at: float) -> bool:
        if self.last_at is None:
            return at > capture.read_at + AHEAD
        is_out_of_step = capture.stamp is not None and not 0 <= at - self.last_at <= self._skipped
        return is_out_of_step or abs(at - self.last_at) > self._limit

    def _is_impossible(self, margin: float) -> bool:
        """Returns whether the held poll is dated in the future, or earlier than the times that it contains."""
        first = self.held[0]
        if self.last_at is None or self.last_at < self.held_at:
            return first.read_at > 0 and (self.last_at or 0) < first.read_at + margin < self.held_at
        return first.stamp is not None and max(map(_newest_time, self.held)) > self.held_at + margin

    def _decide(self, next_at: float) -> Iterator[Capture]:
        last_at, first = self.last_at, self.held[0]
        if last_at is not None and self._fits_between(last_at, next_at):
            held, self.held, at = self.held, [], (last_at + next_at) / 2
            note = f"its time, {_stamp(self.held_at)}, is far from those of the polls around it: taken as {_stamp(at)}"
            yield _report(first, note, at)
            yield from (_redated(part, at) for part in held)
        elif self.held_at > max(first.read_at + AHEAD, next_at + self._limit) or (
            last_at and self._is_impossible(AHEAD)
        ):
            yield from self._reject()
        else:
            yield from self._accept()

    def _fits_between(self, last_at: float, next_at: float) -> bool:
        """Saved polls may simply be out of order. The times inside the held one, and an empty turn, rule that out."""
        if not 0 < next_at - last_at < self._limit / 2 or last_at < self.held_at < next_at:
            return False
        if self.held[0].stamp is None:
            return True
        newest, is_turn_empty = max(map(_newest_time, self.held)), next_at - last_at > self._skipped
        if not is_turn_empty and (not newest or abs(self.held_at - last_at) <= self._limit):
            return False
        if not newest:
            return True
        return newest < next_at + SLACK and (self.held_at > next_at or newest > self.held_at + SLACK)

    def _accept(self) -> Iterator[Capture]:
        held, self.held = self.held, []
        self._record_time(self.held_at)
        yield from held

    def _reject(self) -> Iterator[Capture]:
        held, self.held = self.held, []
        where = "in the future" if self.held_at > held[0].read_at else "before the times that it holds"
        note = f"its time, {_stamp(self.held_at)}, is {where}, and the poll is not used"
        yield _report(held[0], note, self.last_at or held[0].read_at)

    def _record_time(self, at: float) -> None:
        if self.last_at is not None and at > self.last_at:
            self.intervals = [*self.intervals[-4:], at - self.last_at]
        self.last_at = at


def admit(series: dict[str, Series], capture: Capture) -> Iterator[Capture]:
    """Yields the captures that can be used now: any that were held, then this one unless it must be held."""
    at = None
    if capture.kind in ("snapshot", "failed") and (capture.scope != "partial" or capture.more_to_come):
        with suppress(ValueError):  # it is rejected when it is read
            at = snapshots.stated_time(capture)
    if at is None or snapshots.is_telemetry(capture):  # a sample with a wrong time affects no other
        yield capture
    else:
        key = f"{capture.source}/{capture.format if capture.stamp else ''}"
        yield from series.setdefault(key, Series()).admit(capture, at)


def release(series: dict[str, Series], source: str, now: float) -> Iterator[Capture]:
    for key, each in series.items():
        if key.rpartition("/")[0] == source:
            yield from each.release(now)


def _stamp(at: float) -> str:
    return stamp_millis(at * 1000)


def _newest_time(capture: Capture) -> float:
    with suppress(ValueError):
        snapshot = dataclasses.replace(snapshots.snapshot_of(capture, {}), at=None)
        times = {seen.time or 0 for seen in snapshots.observe(snapshot, snapshots.format_of(capture))}
        return max(times - {snapshot.captured_at}, default=0)  # a record without a time takes that of its file
    return 0


def _redated(capture: Capture, at: float) -> Capture:
    if capture.stamp:
        return capture.replace(redated_at=at)
    shift = at - capture.captured_at
    return capture.replace(captured_at=at, read_at=at, next_at=capture.next_at and capture.next_at + shift)


def _report(capture: Capture, note: str, at: float) -> Capture:
    line = max(capture.line - bool(capture.stamp), 1)
    return _redated(capture, at).replace(
        kind="rejected", captured_at=at, timed=True, stamp=None, line=line, note=note, data=b""
    )
