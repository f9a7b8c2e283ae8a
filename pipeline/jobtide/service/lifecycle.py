"""Signal handling, shutdown, timers and a watchdog for the roles."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from jobtide_connectors.errors import JobtideError

T = TypeVar("T")


class Signals:
    def __init__(self, may_reload: Callable[[], bool]) -> None:
        self._may_reload, self.ends, self.reloads = may_reload, False, False

    def listen(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._take, number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    def _take(self, number: int) -> None:
        if number != signal.SIGHUP:
            self.ends = True
        elif not (self.ends or self.reloads):
            self.reloads = self._may_reload()


class Shutdown:
    """A request for one role to stop. Roles stop in the order of the data flow, each after the one before it."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.deadline: float | None = None  # on the loop's clock; if None, the role processes all remaining input

    def set(self, deadline: float | None = None) -> None:
        self.deadline = deadline or self.deadline
        self._event.set()

    def __bool__(self) -> bool:
        return self._event.is_set()

    @property
    def is_overdue(self) -> bool:
        return self.deadline is not None and asyncio.get_running_loop().time() > self.deadline

    async def sleep(self, seconds: float) -> None:
        """Sleeps, but returns early when shutdown is requested."""
        if self:
            await asyncio.sleep(min(seconds, 0.1))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), seconds)


async def to_completion(work: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Runs `work` in a thread. A cancelled caller still waits for it, so a lake is never closed during a write."""
    task = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


class Timer:
    """A repeating timer that uses the monotonic clock."""

    def __init__(self, every: float, *, due: bool = False) -> None:
        self._every, self._now = every, asyncio.get_running_loop().time
        self._next = self._now() + (0 if due else every)

    def is_due(self) -> bool:
        if due := self._now() >= self._next:
            self.restart()
        return due

    def restart(self) -> None:
        """Call this after work that may outlast the interval, or it would leave no time for anything else."""
        self._next = self._now() + self._every


class Watchdog:
    """Fails a role that makes no progress. A Kafka client can hang forever, and only an exit triggers a restart."""

    def __init__(self, role: str, patience: float) -> None:
        self._role, self._patience, self._now = role, patience, asyncio.get_running_loop().time
        self._progress: object = None
        self._stuck_for, self._checked_at = 0.0, self._now()

    def check(self, lag: int, progress: object) -> None:
        # Time without checks, when the broker was down or the process was frozen, does not count.
        waited, self._checked_at = min(self._now() - self._checked_at, 5), self._now()
        self._stuck_for = self._stuck_for + waited if lag and progress == self._progress else 0
        self._progress = progress
        if self._stuck_for > self._patience:
            raise JobtideError(
                f"the {self._role} role has {lag} messages waiting and made no progress in {self._patience:g} s"
            )
