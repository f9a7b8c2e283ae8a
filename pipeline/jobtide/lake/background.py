"""Work that releases the interpreter, such as compressing or writing, is done while the caller prepares the next."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Background:
    """Runs calls in order, in one other thread. An error is raised by a later `add` or `wait`."""

    def __init__(self, ahead: int) -> None:
        """`ahead` is how many calls may be unfinished before `add` waits."""
        self._ahead, self._thread, self._pending = ahead, ThreadPoolExecutor(1), deque[Future[object]]()

    def add(self, work: Callable[..., object], *arguments: object) -> None:
        self.wait(self._ahead - 1)
        self._pending.append(self._thread.submit(work, *arguments))

    def wait(self, left: int = 0) -> None:
        while len(self._pending) > left:
            self._pending.popleft().result()

    def close(self) -> None:
        """Drops the calls that have not begun."""
        self._thread.shutdown(cancel_futures=True)
