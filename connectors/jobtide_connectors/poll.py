"""Polling on a schedule: one call at a time, and less often while the scheduler is slow or down."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import msgspec

from jobtide_connectors.capture import MAX_SNAPSHOT, MIB, TOO_LARGE, Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.spool import Spool
from jobtide_connectors.window import Window

Fetch = Callable[[dict[str, str]], Awaitable[bytes]]  # placeholders to the reply; raises JobtideError
MAX_BACKOFF = 4  # times the interval
REST = 2  # times the last poll's duration, so that the scheduler serves us a third of the time at most


class Poller:
    """A `windowed` poll asks for a span of time, and runs back to back until it has caught up."""

    def __init__(
        self, template: Capture, spool: Spool, fetch: Fetch, every: float, timeout: float, *, windowed: bool = False
    ) -> None:
        self._template, self._spool, self._fetch = template, spool, fetch
        self._every, self._timeout, self._windowed = every, timeout, windowed
        self._failures = 0
        self._dropping_since: float | None = None
        saved = spool.positions(template.source).get("window")
        self._window = msgspec.msgpack.decode(saved, type=Window) if saved else Window.opening(time.time())

    async def step(self, *, last: bool) -> float:
        capture = self._template.but(kind="snapshot", timed=True, captured_at=time.time())
        if self._spool.is_full():
            self._dropping_since = self._dropping_since or capture.captured_at
            return 0 if last else self._every
        began, behind = time.monotonic(), False
        try:
            capture.data = await self._call(capture.captured_at)
        except JobtideError as error:
            capture.kind, capture.note = "failed", str(error)
            self._failures += 1
        else:
            behind = self._window.is_behind(capture.captured_at)
            self._window.advance(capture.captured_at)
            behind = self._windowed and (behind or self._window.is_behind(capture.captured_at))
            self._failures = 0
        took = time.monotonic() - began
        delay = max(self._every * min(2 ** max(self._failures - 1, 0), MAX_BACKOFF) - took, REST * took)
        capture.read_at = time.time()
        capture.next_at = capture.read_at + delay
        position = {"window": msgspec.msgpack.encode(self._window)}
        await asyncio.to_thread(self._spool.put, [*self._gap(capture), capture], capture.source, position)
        if behind:
            await asyncio.sleep(REST * took)
            return 0
        return delay

    async def probe(self) -> bytes:
        return await self._call(time.time())

    async def _call(self, now: float) -> bytes:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._fetch(self._window.placeholders(now))
        except TimeoutError:
            raise JobtideError(f"no answer within {self._timeout:g} s") from None

    def _gap(self, capture: Capture) -> list[Capture]:
        since, self._dropping_since = self._dropping_since, None
        note = "polls were skipped because the spool was full"
        return [capture.but(kind="gap", since=since, note=note, data=b"")] if since else []


async def read_limited(read: Callable[[int], Awaitable[bytes]]) -> bytes:
    reply = bytearray()
    while block := await read(MIB):
        reply += block
        if len(reply) > MAX_SNAPSHOT:
            raise JobtideError(f"the reply is {TOO_LARGE}")
    return bytes(reply)
