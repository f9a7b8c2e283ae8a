"""Tracks which periods have still to be read from Prometheus."""

from collections import Counter

import msgspec

from jobtide.model.samples import GpuSeries

OVERLAP = 120  # seconds that are read again, because a sample is stored some time after its scrape began
WIDEST = 10_800  # seconds in one query, which keeps a series below Prometheus's limit of 11,000 points
SAMPLES = 100_000  # the number that one reply should have
# Samples may reach the server late, as by remote write. So recent hours are read again often, and a day now and then.
RECENT, RECENT_POLLS = 2 * 3600, 15
LATEST, REREAD_EVERY = 24 * 3600, 6 * 3600
_MINUTE = 60_000  # milliseconds

Span = tuple[int, int]  # in Unix seconds


class UnreadSpans(msgspec.Struct):
    """The newest samples are read first, so that alerts do not wait for a backfill."""

    reached: int | None = None
    older: list[Span] = []  # oldest first
    width: int = OVERLAP
    reread_at: int | None = None

    def newest(self, now: int) -> Span:
        """Returns the span of a regular poll. What does not fit into it joins the older spans."""
        since = 0 if self.reached is None else min(self.reached, now) - OVERLAP
        if (start := max(since, now - self.width)) > since:
            if self.older and self.older[-1][1] >= since:
                since = min(since, self.older.pop()[0])
            self.older.append((since, start))
            self.reached = start + OVERLAP
        return start, now

    def look_back(self, now: int, polls: int) -> None:
        """Marks the past as unread again, if that is due after so many regular polls since the program started."""
        last = now if self.reread_at is None else self.reread_at
        if abs(now - last) >= REREAD_EVERY:
            since, last = min(last, now) - LATEST, now
        elif polls % RECENT_POLLS == 0 and not (self.older and self.older[-1][1] > now - RECENT):
            since = now - RECENT
        else:
            since = now
        self.reread_at, until = last, now - OVERLAP
        while self.older and self.older[-1][1] >= since:
            earliest, latest = self.older.pop()
            since, until = min(since, earliest), max(until, latest)
        if since < until:
            self.older.append((since, until))

    def next_older(self, not_before: float) -> Span | None:
        self.older = [(max(since, int(not_before)), until) for since, until in self.older if until > not_before]
        return (max(self.older[-1][0], self.older[-1][1] - self.width), self.older[-1][1]) if self.older else None

    def read_back_to(self, moment: int) -> None:
        since, _ = self.older.pop()
        if since < moment:
            self.older.append((since, moment))

    def fit(self, span: Span, samples: int) -> None:
        """Chooses the next width from what this span held. An empty span says nothing about the others."""
        if samples:
            fitting = (span[1] - span[0]) * SAMPLES // samples
            self.width = max(min(fitting, 4 * self.width, WIDEST), 1)

    def narrow(self, span: Span) -> bool:
        """Halves the width. Returns False if the span cannot be made any shorter."""
        self.width = max((span[1] - span[0]) // 2, 1)
        return span[1] - span[0] > 1


class Delivered:
    """Remembers a checksum of each minute's samples, so that reading them again sends on only what has changed."""

    def __init__(self) -> None:
        self._sums: dict[int, int] = {}

    def news(self, found: list[GpuSeries]) -> tuple[list[GpuSeries], Counter[int]]:
        """Returns the samples of the minutes that differ, and the sums to `note` once they are delivered."""
        sums = Counter[int]()
        for series in found:
            for at in series.sampled_at:
                sums[at // _MINUTE] += hash((series.gpu, at))
        changed = {minute for minute, total in sums.items() if self._sums.get(minute) != total}
        parts = (series.where([at // _MINUTE in changed for at in series.sampled_at]) for series in found)
        return [part for part in parts if part.sampled_at], sums

    def note(self, sums: Counter[int]) -> None:
        self._sums |= sums
        oldest = max(self._sums, default=0) - (LATEST + REREAD_EVERY) * 1000 // _MINUTE
        self._sums = {minute: total for minute, total in self._sums.items() if minute >= oldest}
