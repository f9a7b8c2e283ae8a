"""The time of day, ignoring short jumps of the system clock.

Otherwise a clock that is a day ahead for one second would misdate a poll, fire all timers and expire a day of data.
"""

import logging
import threading
import time
from collections.abc import Callable

STEP = 60  # a clock jump of up to this many seconds is accepted at once
TRIAL = 120  # seconds that a larger jump must last; less if the previous time was trusted for less
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # BOOTTIME keeps counting during sleep
log = logging.getLogger("jobtide")


class Clock:
    def __init__(self, elapsed: Callable[[], float] = lambda: time.clock_gettime(_STEADY)) -> None:
        self._elapsed, self._lock = elapsed, threading.Lock()
        self._offset: float | None = None  # the time of day minus the elapsed time
        self._trusted_since = elapsed()
        self._jumped_at: float | None = None
        self.steps: list[float] = []  # the sizes of the last few large jumps, until they are reported

    def __call__(self) -> float:
        with self._lock:
            elapsed, stated = self._elapsed(), time.time()
            step = 0 if self._offset is None else stated - elapsed - self._offset
            if abs(step) > STEP:
                if self._jumped_at is None:
                    self._jumped_at, self.steps = elapsed, [*self.steps[-9:], step]
                    log.warning("%s", describe(step))
                if elapsed - self._jumped_at < min(TRIAL, self._jumped_at - self._trusted_since):
                    return stated - step
                self._trusted_since = elapsed
            self._offset, self._jumped_at = stated - elapsed, None
            return stated


def describe(step: float) -> str:
    direction = "ahead" if step > 0 else "back"
    return f"the system's clock jumped {abs(step):.0f} s {direction}; the new time is used only if it lasts"


now = Clock()
