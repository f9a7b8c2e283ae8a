"""Measures something in the lake from time to time, for the alert rules or for /metrics."""

import logging
import time
from concurrent.futures import Future
from threading import Thread
from typing import Generic, TypeVar

from jobtide.config.settings import Config

REST = 20  # times the duration of a measurement, so that measuring takes a twentieth of one core at most
log = logging.getLogger("jobtide")
T = TypeVar("T")


class LakeWatch(Generic[T]):
    """It measures in the background, because that takes seconds on a large lake and must not delay events."""

    subject = ""  # for messages

    def __init__(self, config: Config) -> None:
        self._config, self._every, self._due_at = config, config.flush, 0.0
        self._running: Future[list[T]] | None = None
        self._warnings = set[str]()

    @property
    def is_needed(self) -> bool:
        return True

    def take_results(self) -> list[T]:
        """Returns the results of a measurement that has finished, and starts another when it is due."""
        if self._running and self._running.done():
            results, self._running = self._running.result(), None
            return results
        self._start_if_due()
        return []

    def _start_if_due(self) -> Future[list[T]] | None:
        if self._running or time.monotonic() < self._due_at:
            return None
        self._due_at = time.monotonic() + self._every
        if self.is_needed:
            self._running = running = Future[list[T]]()
            Thread(target=lambda: running.set_result(self._try_to_measure()), daemon=True).start()
        return self._running

    def measure_now(self) -> list[T]:
        if self._running:
            self._running.result()
            self._running = None
        return self._try_to_measure() if self.is_needed else []

    def _measure(self) -> list[T]:
        raise NotImplementedError

    def _try_to_measure(self) -> list[T]:
        began = time.monotonic()
        try:
            return self._measure()
        except Exception as error:  # capture and the other alerts must go on
            log.warning("%s could not be measured, and will be tried again: %s", self.subject, error)
            return []
        finally:
            self._due_at = time.monotonic() + max(self._every, REST * (time.monotonic() - began))

    def _warn_once(self, *warnings: str) -> None:
        for warning in (each for each in warnings if each not in self._warnings):
            self._warnings.add(warning)
            log.warning("%s", warning)
