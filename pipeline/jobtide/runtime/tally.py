"""Counts what a process has done, and names its troubles on stderr."""

import logging
from collections import Counter
from collections.abc import Iterable

from jobtide.changes.events import Event

log = logging.getLogger("jobtide")
_SAID = {"source.rejected": "rejected", "source.failed": "failed poll", "source.gap": "gap", "source.recovered": "ok"}


class Tally:
    def __init__(self) -> None:
        self.found = Counter[str]()  # by event type
        self.landed = 0
        self.lag: dict[str, int] = {}  # messages, by role
        self._noticed: set[str] = set()

    def count(self, events: Iterable[Event]) -> None:
        for event in events:
            self.found[event["type"]] += 1
            if word := _SAID.get(event["type"]):
                log.warning("%s: %s", word, event["summary"])

    def notice(self, words: str) -> None:
        if words not in self._noticed:
            self._noticed.add(words)
            log.warning("%s", words)
