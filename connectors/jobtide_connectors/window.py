"""The span of time that an incremental poll, such as sacct, asks for next."""

from math import inf

import msgspec

from jobtide_connectors.poll import Span

LOOKBACK = 3600  # seconds that the very first poll looks back
OVERLAP = 300  # records can reach a database late
SLICE = 6 * 3600  # seconds that one poll covers when catching up
GROWTH = 1.1  # the width grows slowly after each part that fitted, so that few requests fail


class Window(msgspec.Struct):
    """Tracks where the next span starts. After an outage, a database answers before it has stored its backlog.

    So the start moves only after later polls have succeeded for another `OVERLAP` seconds. A long outage is
    caught up with at once, in slices, and is then read a second time instead.
    """

    start: float
    next_start: float
    polled_at: float = 0
    again: tuple[float, float] | None = None  # the start of the second pass, and when that pass is due
    is_repeating: bool = False  # a slice may itself take so long that it looks like another outage

    @classmethod
    def opening(cls, now: float) -> "Window":
        return cls(now - LOOKBACK, now - LOOKBACK)

    def is_behind(self, now: float) -> bool:
        return now - self.next_start > SLICE

    def span(self, now: float) -> Span:
        # After the clock was set back, `now` is earlier than `start` and `next_start`.
        return Span(int(min(self.start, now) - OVERLAP), int(self._until(now)))

    def rewind(self, to: float) -> None:
        self.start = self.next_start = min(self.start, to)

    def advance(self, now: float) -> None:
        due = self.again[0] if self.again and now >= self.again[1] else None
        self.again = None if due else self.again
        self.is_repeating = bool(due) or (self.is_repeating and self.is_behind(now))
        if self.is_behind(now) and now - self.polled_at > OVERLAP and not self.is_repeating:
            self.again = min(self.start, self.again[0] if self.again else now), now + OVERLAP
        self.polled_at = now
        if due:
            self.start = self.next_start = due
        else:
            self._move_start(now)

    def _move_start(self, now: float) -> None:
        if self.is_behind(now):
            self.start = self.next_start = self._until(now)
        elif now < self.next_start:
            self.start, self.next_start = min(self.start, now), now
        elif now - self.next_start > OVERLAP:
            self.start, self.next_start = self.next_start, now

    def _until(self, now: float) -> float:
        return min(now + 1, self.next_start + SLICE + 1)


class Parts(msgspec.Struct):
    """Splits a span into parts that are short enough for the source to answer."""

    width: float = inf
    reached: int | None = None  # how far the current span has been read

    def next_of(self, span: Span, widest: float) -> Span:
        since = span.since if self.reached is None else min(self.reached, span.until - 1)
        return Span(since, int(min(span.until, since + self.width, since + widest)))

    def narrow(self, part: Span) -> bool:
        """Halves the width. Returns False if the part cannot be made any shorter."""
        self.width = max((part.until - part.since) // 2, 1)
        return part.until - part.since > 1

    def finish(self, part: Span, span: Span) -> bool:
        """Records that the part was read, and returns whether the whole span is done."""
        self.width = self.width * GROWTH if self.width < 2 * SLICE else inf
        self.reached = part.until if part.until < span.until else None
        return self.reached is None
