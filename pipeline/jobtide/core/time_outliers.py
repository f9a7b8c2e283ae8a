"""Keeps one wild capture time, ahead or behind, from dating anything.

A poll whose time is far from the one before it waits for the next. If that goes on from the earlier time, the poll is
dated between the two, and reported. Otherwise the source really did pause, or its clock was really set.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from jobtide.core import snapshots
from jobtide.wording import stamp_millis
from jobtide_connectors.capture import MAX_SNAPSHOT, Capture

JUMP = 900  # seconds between two polls, at least, and ten times the usual
AHEAD = 15 * 3600  # of the reader's clock: more than a wrong zone explains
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
            yield from self._judge(at)
        if self.held or ((capture.more_to_come or capture.stream) and self._is_doubtful(capture, at)):
            self.held_at, self.held = at, [*self.held, capture]
        else:
            self._pass(at)
            yield capture

    def release(self, now: float) -> Iterator[Capture]:
        """No other poll is at hand, as is usual in a file that is being written. One that cannot be true waits on."""
        if not self.held or (self._is_impossible(JUMP) and now < self.held[0].read_at + self._limit):
            return
        yield from self._refuse() if self._is_impossible(AHEAD) else self._believe()

    def finish(self) -> Iterator[Capture]:
        """No other poll will come."""
        if self.held:
            yield from self._refuse() if self.last_at and self._is_impossible(AHEAD) else self._believe()

    @property
    def _limit(self) -> float:
        return max(JUMP, 10 * min(self.intervals, default=0))

    def _is_doubtful(self, capture: Capture, at: float) -> bool:
        return at > capture.read_at + AHEAD if self.last_at is None else abs(at - self.last_at) > self._limit

    def _is_impossible(self, margin: float) -> bool:
        """Whether the poll that waits leaps into the future, or back to before the times that it holds."""
        first = self.held[0]
        if self.last_at is None or self.last_at < self.held_at:
            return first.read_at > 0 and (self.last_at or 0) < first.read_at + margin < self.held_at
        return first.stamp is not None and max(map(_newest_time, self.held)) > self.held_at + margin

    def _judge(self, next_at: float) -> Iterator[Capture]:
        last_at, first = self.last_at, self.held[0]
        if last_at is not None and 0 < next_at - last_at < self._limit / 2 and self._may_precede(next_at):
            held, self.held, at = self.held, [], (last_at + next_at) / 2
            note = f"its time, {_stamp(self.held_at)}, is far from those of the polls around it: taken as {_stamp(at)}"
            yield _report(first, note, at)
            yield from (_redated(part, at) for part in held)
        elif self.held_at > max(first.read_at + AHEAD, next_at + self._limit) or (
            last_at and self._is_impossible(AHEAD)
        ):
            yield from self._refuse()
        else:
            yield from self._believe()

    def _may_precede(self, next_at: float) -> bool:
        """Saved polls may simply be out of order. The times in a poll tell."""
        if self.held[0].stamp is None:
            return True
        newest = max(map(_newest_time, self.held))
        return newest < next_at + SLACK and (self.held_at > next_at or newest > self.held_at + SLACK)

    def _believe(self) -> Iterator[Capture]:
        held, self.held = self.held, []
        self._pass(self.held_at)
        yield from held

    def _refuse(self) -> Iterator[Capture]:
        held, self.held = self.held, []
        where = "in the future" if self.held_at > held[0].read_at else "before the times that it holds"
        note = f"its time, {_stamp(self.held_at)}, is {where}, and the poll is not used"
        yield _report(held[0], note, self.last_at or held[0].read_at)

    def _pass(self, at: float) -> None:
        if self.last_at is not None and at > self.last_at:
            self.intervals = [*self.intervals[-4:], at - self.last_at]
        self.last_at = at


def admit(series: dict[str, Series], capture: Capture) -> Iterator[Capture]:
    """What can be used now: this capture, unless it has to wait, after any that has waited for it."""
    at = None
    if capture.kind in ("snapshot", "failed") and (capture.scope != "partial" or capture.more_to_come):
        with suppress(ValueError):  # it is rejected when it is read
            at = snapshots.stated_time(capture)
    if at is None:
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
        return max((seen.time or 0 for seen in snapshots.observe(snapshot, snapshots.format_of(capture))), default=0)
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
