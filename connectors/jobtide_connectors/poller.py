"""Polling on a schedule: one call at a time, and less often while the scheduler is slow or down."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec

from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError, NoAnswer, TooMuch
from jobtide_connectors.masking import Mask, unmasked
from jobtide_connectors.poll import Answer, Poll, Span
from jobtide_connectors.spool import Outlet
from jobtide_connectors.window import Parts, Window

MAX_BACKOFF = 4  # times the interval
PAUSE_FACTOR = 2  # times the last poll's duration, so that polls keep the scheduler busy a third of the time at most
PROBE_SECONDS = 60  # seconds that `probe` asks for


class Poller:
    """Runs a `Poll` repeatedly. One that asks for a span of time runs back to back until it has caught up."""

    def __init__(self, template: Capture, spool: Outlet, poll: Poll, every: float, mask: Mask = unmasked) -> None:
        self._template, self._spool, self._poll, self._every, self._mask = template, spool, poll, every, mask
        self._failures, self._lag = 0, poll.lag * every
        self._dropping_since: float | None = None
        self._asked_at: float | None = None  # when the current span was first requested, while more of it remains
        saved = spool.positions(template.source)
        self._window, self._parts = Window.opening(clock.now()), Parts()
        if "window" in saved:
            self._window = msgspec.msgpack.decode(saved["window"], type=Window)
        if "parts" in saved:
            self._parts = msgspec.msgpack.decode(saved["parts"], type=Parts)
        if "poll" in saved:
            poll.restore(saved["poll"])

    async def step(self, *, last: bool) -> float:
        capture = self._template.replace(kind="snapshot", timed=True, captured_at=clock.now(), more_to_come=not last)
        if self._spool.is_full():
            self._dropping_since = self._dropping_since or capture.captured_at
            return 0 if last else self._every
        began, now, self._asked_at = time.monotonic(), self._asked_at or capture.captured_at, None
        part, behind = self._parts.next_of(self._window.span(now), self._poll.widest), False
        lost_since = None
        try:
            answer = await self._poll.poll(now, part)
        except JobtideError as error:
            narrowed = self._poll.windowed and isinstance(error, TooMuch | NoAnswer) and self._parts.narrow(part)
            if narrowed and isinstance(error, TooMuch):
                await asyncio.sleep(PAUSE_FACTOR * (time.monotonic() - began))
                return 0
            capture.kind, capture.note = "failed", str(error)
            self._failures += 1
        else:
            capture.data, lost_since, self._failures = answer.data, answer.lost_since, 0
            self._poll.answered(clock.now())
            behind = self._poll.windowed and self._advance(answer, part, now)
        extras = await self._poll.extras() if capture.kind == "snapshot" else {}
        took = time.monotonic() - began
        delay = max(self._every * min(2 ** max(self._failures - 1, 0), MAX_BACKOFF) - took, PAUSE_FACTOR * took)
        delay, self._lag = delay + self._lag, 0
        capture.read_at = clock.now()
        capture.next_at = capture.read_at + delay
        captures = [*self._gap(capture), capture, *(capture.replace(format=f, data=data) for f, data in extras.items())]
        if lost_since is not None:
            note = "the scheduler's history no longer reaches back to the last poll, so records may be lost"
            captures.insert(0, capture.replace(kind="gap", since=lost_since, note=note, data=b""))
        await asyncio.to_thread(self._put, captures)
        if behind:
            await asyncio.sleep(PAUSE_FACTOR * took)
            return 0
        return delay

    async def probe(self) -> bytes:
        now = clock.now()
        return (await self._poll.poll(now, Span(int(now) - PROBE_SECONDS, int(now)))).data

    def _advance(self, answer: Answer, part: Span, now: float) -> bool:
        """Advances the window, and returns whether there is more to catch up with."""
        window = self._window
        if answer.missed_since is not None:
            window.rewind(answer.missed_since)
            self._parts.reached = None
        elif answer.has_more:
            self._asked_at = now
        elif self._parts.finish(part, window.span(now)):
            was_behind = window.is_behind(now)
            window.advance(now)
            return was_behind or window.is_behind(now)
        return True

    def _put(self, captures: list[Capture]) -> None:
        self._spool.put([self._mask(each).capture for each in captures], self._template.source, self._positions())

    def _positions(self) -> dict[str, bytes | None]:
        own = {"window": self._window, "parts": self._parts}
        return {name: msgspec.msgpack.encode(each) for name, each in own.items()} | {"poll": self._poll.save()}

    def _gap(self, capture: Capture) -> list[Capture]:
        since, self._dropping_since = self._dropping_since, None
        note = "polls were skipped because the spool was full"
        return [capture.replace(kind="gap", since=since, note=note, data=b"")] if since else []


async def answers_for(poll: Poll, span: Span) -> AsyncIterator[bytes]:
    """Yields everything that the source has for a span, with the same pauses and limits as regular polling."""
    parts, now, done = Parts(), clock.now(), False
    while not done:
        part, began = parts.next_of(span, poll.widest), time.monotonic()
        try:
            answer = await poll.poll(now, part)
        except (TooMuch, NoAnswer) as error:
            # A source that times out even for a span of one minute is down.
            if not parts.narrow(part) or (isinstance(error, NoAnswer) and parts.width < PROBE_SECONDS):
                raise
            continue
        rested_at = time.monotonic() + PAUSE_FACTOR * (time.monotonic() - began)
        yield answer.data
        done = not answer.has_more and parts.finish(part, span)
        await asyncio.sleep(0 if done else rested_at - time.monotonic())
