"""The time of day, without the moments in which the system's clock is wild.

A time that is a day ahead for one second would otherwise date a poll, fire every timer and expire a day of the lake.
"""

import logging
import threading
import time
from collections.abc import Callable

STEP = 60  # seconds by which the system's clock may move by itself and be believed at once
TRIAL = 120  # seconds for which a larger step must last, or as long as the time before it has, if that is less
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # the first goes on while the machine sleeps
log = logging.getLogger("jobtide")


class Clock:
    def __init__(self, elapsed: Callable[[], float] = lambda: time.clock_gettime(_STEADY)) -> None:
        self._elapsed, self._lock = elapsed, threading.Lock()
        self._offset: float | None = None  # of the time of day from the elapsed time
        self._believed_since = elapsed()
        self._doubted_since: float | None = None
        self.steps: list[float] = []  # the sizes of the last few that were doubted, until they are reported

    def __call__(self) -> float:
        with self._lock:
            elapsed, stated = self._elapsed(), time.time()
            step = 0 if self._offset is None else stated - elapsed - self._offset
            if abs(step) > STEP:
                if self._doubted_since is None:
                    self._doubted_since, self.steps = elapsed, [*self.steps[-9:], step]
                    log.warning("%s", describe(step))
                if elapsed - self._doubted_since < min(TRIAL, self._doubted_since - self._believed_since):
                    return stated - step
                self._believed_since = elapsed
            self._offset, self._doubted_since = stated - elapsed, None
            return stated


def describe(step: float) -> str:
    direction = "ahead" if step > 0 else "back"
    return f"the system's clock jumped {abs(step):.0f} s {direction}; it is believed only if that lasts"


now = Clock()
