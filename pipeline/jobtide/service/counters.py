"""Counts what a process has done, and logs the problems of its sources."""

import logging
from collections import Counter
from collections.abc import Iterable

from jobtide.model.events import Event

log = logging.getLogger("jobtide")
_LABELS = {
    "source.rejected": "rejected",
    "source.notice": "notice",
    "source.failed": "failed poll",
    "source.gap": "gap",
    "source.recovered": "ok",
}


class Counters:
    def __init__(self, unlogged: tuple[str, ...] = (), *, is_quiet: bool = False) -> None:
        """Events of the `unlogged` types are only counted, because the caller prints a summary of them."""
        self.found = Counter[str]()  # by event type
        self.landed = 0
        self.samples = 0  # GPU samples that were new to the lake
        self.log_lines = Counter[str]()  # by what became of them
        self.published_at: float | None = None  # to Iceberg; 0 before the first time
        self.has_recalled = False  # the sink has sent rows back to a worker
        self.lag: dict[str, int] = {}  # messages, by role
        self._unlogged, self._is_quiet, self._noticed = _LABELS if is_quiet else unlogged, is_quiet, set[str]()

    def count(self, events: Iterable[Event]) -> None:
        for event in events:
            self.found[event["type"]] += 1
            if (label := _LABELS.get(event["type"])) and event["type"] not in self._unlogged:
                log.warning("%s: %s", label, event["summary"])

    def notice(self, message: str) -> None:
        """Logs each message only once."""
        if not (message in self._noticed or self._is_quiet):
            self._noticed.add(message)
            log.warning("%s", message)
