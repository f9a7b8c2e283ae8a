"""The span of time that an incremental poll, such as sacct, asks for next."""

from datetime import UTC, datetime

import msgspec

LOOKBACK = 3600  # of the very first poll
OVERLAP = 300  # records can reach a database late
SLICE = 6 * 3600  # of one poll, when catching up


class Window(msgspec.Struct):
    """After an outage, a database fills in its backlog while it already answers.

    So a success moves the start only once later polls have succeeded for `OVERLAP` seconds more. A long
    outage, which is caught up with at once and in slices, is gone through a second time instead.
    """

    start: float
    next_start: float
    polled_at: float = 0
    again: tuple[float, float] | None = None  # from where to catch up again, and when

    @classmethod
    def opening(cls, now: float) -> "Window":
        return cls(now - LOOKBACK, now - LOOKBACK)

    def is_behind(self, now: float) -> bool:
        return now - self.next_start > SLICE

    def placeholders(self, now: float) -> dict[str, str]:
        # `now` is the earliest of the three after the clock was stepped back.
        span = {"{since}": min(self.start, now) - OVERLAP, "{until}": self._until(now)}
        return {name: datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S") for name, at in span.items()}

    def advance(self, now: float) -> None:
        due = self.again[0] if self.again and now >= self.again[1] else None
        self.again = None if due else self.again
        if self.is_behind(now) and now - self.polled_at > OVERLAP:
            self.again = min(self.start, self.again[0] if self.again else now), now + OVERLAP
        self.polled_at = now
        if due:
            self.start = self.next_start = due
        else:
            self._move_on(now)

    def _move_on(self, now: float) -> None:
        if self.is_behind(now):
            self.start = self.next_start = self._until(now)
        elif now < self.next_start:
            self.start, self.next_start = min(self.start, now), now
        elif now - self.next_start > OVERLAP:
            self.start, self.next_start = self.next_start, now

    def _until(self, now: float) -> float:
        return min(now + 1, self.next_start + SLICE + 1)
