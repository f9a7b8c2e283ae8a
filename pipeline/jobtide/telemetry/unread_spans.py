"""Tracks which periods have still to be read from Prometheus."""

import msgspec

OVERLAP = 120  # seconds that are read again, because a sample is stored some time after its scrape began
WIDEST = 10_800  # seconds in one query, which keeps a series below Prometheus's limit of 11,000 points
SAMPLES = 100_000  # the number that one reply should have

Span = tuple[int, int]  # in Unix seconds


class UnreadSpans(msgspec.Struct):
    """The newest samples are read first, so that alerts do not wait for a backfill."""

    reached: int | None = None
    older: list[Span] = []  # oldest first
    width: int = OVERLAP

    def newest(self, now: int) -> Span:
        """Returns the span of a regular poll. What does not fit into it joins the older spans."""
        since = 0 if self.reached is None else min(self.reached, now) - OVERLAP
        if (start := max(since, now - self.width)) > since:
            if self.older and self.older[-1][1] >= since:
                since = min(since, self.older.pop()[0])
            self.older.append((since, start))
            self.reached = start + OVERLAP
        return start, now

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
