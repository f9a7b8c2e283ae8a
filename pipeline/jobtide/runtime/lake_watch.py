"""Measures something in the lake from time to time, for the alert rules or for /metrics."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Generic, TypeVar

REST = 20  # times the duration of a measurement, so that measuring takes a twentieth of one core at most
log = logging.getLogger("jobtide")
T = TypeVar("T")


class LakeWatch(Generic[T]):
    """It measures in the background, because that takes seconds on a large lake and must not delay events."""

    def __init__(self, subject: str, every: float, measure: Callable[[], T]) -> None:
        self._subject, self._every, self._measure = subject, every, measure
        self._due_at = 0.0
        self._running: Future[T | None] | None = None

    def take(self, *, afresh: bool = False) -> T | None:
        """Returns the result of a measurement that has finished, or else starts another when it is due.

        With `afresh`, it measures now. The result of a measurement that failed is None.
        """
        if afresh:
            wait([self._running] if self._running else [])
            self._running = None
            return self._try_to_measure()
        if self._running and self._running.done():
            result, self._running = self._running.result(), None
            return result
        self.start_if_due()
        return None

    def start_if_due(self) -> Future[T | None] | None:
        if self._running or time.monotonic() < self._due_at:
            return None
        self._running = running = Future[T | None]()
        Thread(target=lambda: running.set_result(self._try_to_measure()), daemon=True).start()
        return running

    def _try_to_measure(self) -> T | None:
        began = time.monotonic()
        try:
            return self._measure()
        except Exception as error:  # capture and the other alerts must go on
            log.warning("%s could not be measured, and will be tried again: %s", self._subject, error)
            return None
        finally:
            self._due_at = time.monotonic() + max(self._every, REST * (time.monotonic() - began))
