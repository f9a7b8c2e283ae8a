"""Measures something in the lake from time to time, and gives the results to the alert rules as events."""

import logging
import time
from concurrent.futures import Future
from threading import Thread

from jobtide.config.settings import Config
from jobtide.model.events import Event

REST = 20  # times the duration of a measurement, so that measuring takes a twentieth of one core at most
log = logging.getLogger("jobtide")


class LakeWatch:
    """It measures in the background, because that takes seconds on a large lake and must not delay events."""

    subject = ""  # for messages

    def __init__(self, config: Config) -> None:
        self._config, self._due_at = config, 0.0
        self._running: Future[list[Event]] | None = None
        self._warnings = set[str]()

    @property
    def is_needed(self) -> bool:
        raise NotImplementedError

    def take_events(self) -> list[Event]:
        """Returns the events of a measurement that has finished, and starts another when it is due."""
        if self._running and self._running.done():
            events, self._running = self._running.result(), None
            return events
        if not self._running and time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._config.flush
            if self.is_needed:
                self._running = running = Future[list[Event]]()
                Thread(target=lambda: running.set_result(self._try_to_measure()), daemon=True).start()
        return []

    def measure_now(self) -> list[Event]:
        if self._running:
            self._running.result()
            self._running = None
        return self._try_to_measure() if self.is_needed else []

    def _measure(self) -> list[Event]:
        raise NotImplementedError

    def _try_to_measure(self) -> list[Event]:
        began = time.monotonic()
        try:
            return self._measure()
        except Exception as error:  # capture and the other alerts must go on
            log.warning("%s could not be measured, and will be tried again: %s", self.subject, error)
            return []
        finally:
            self._due_at = time.monotonic() + max(self._config.flush, REST * (time.monotonic() - began))

    def _warn_once(self, *warnings: str) -> None:
        for warning in (each for each in warnings if each not in self._warnings):
            self._warnings.add(warning)
            log.warning("%s", warning)
