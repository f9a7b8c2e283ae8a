"""Reads GPU samples from Prometheus.

Prometheus keeps what has not been read yet, so samples bypass the spool and can never fill it. The position moves
only after they have been delivered. Only the source's health goes through the spool.
"""

import asyncio
import json
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlencode

import msgspec

from jobtide.config.settings import Source
from jobtide.core import snapshots
from jobtide.logs.formats import for_core
from jobtide.model.faults import GpuCard
from jobtide.model.observations import Notice, Rejected
from jobtide.model.samples import GpuSeries
from jobtide.runtime.clients import client_for
from jobtide.telemetry import replies
from jobtide.telemetry.exporters import METRICS
from jobtide.telemetry.unread_spans import Delivered, Span, UnreadSpans
from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.connector import made_now
from jobtide_connectors.errors import HttpError, JobtideError, NoAnswer, TooMuch
from jobtide_connectors.spool import Spool

Deliver = Callable[[str, list[GpuSeries]], Awaitable[None]]  # returns once the cluster's samples are durable
PROBE_SECONDS = 300
_NO_SAMPLES = b'{"status":"success","data":{"resultType":"matrix","result":[]}}'
_NOTHING_FOUND = (
    "Prometheus has no recent series of dcgm-exporter, nvidia_gpu_exporter, or the exporters of jobstats or AMD"
)


class Prometheus:
    """Asks for stored samples, and not for evaluated points, which would repeat a value after its exporter stopped."""

    def __init__(self, source: Source) -> None:
        self._url = f"{(source.prometheus or '').rstrip('/')}/api/v1"
        self._get = client_for(source)
        self.nothing_found = _NOTHING_FOUND + ", among those that `labels` chooses" * bool(source.labels)
        patterns = source.labels | {"__name__": "|".join(METRICS)}
        self._selector = "{" + ",".join(f"{name}=~{json.dumps(each)}" for name, each in patterns.items()) + "}"

    async def now(self) -> int:
        """Its clock dates the samples, and may differ from this machine's."""
        match json.loads(await self._ask("query", {"query": "time()"})):
            case {"data": {"result": [int() | float() as at, _]}}:
                return int(at)
            case {"data": {"result": [{"value": [int() | float() as at, _]}]}}:  # VictoriaMetrics
                return int(at)
        raise ValueError("the server does not answer as Prometheus does")

    async def samples(self, span: Span) -> bytes:
        return await self._ask("query", {"query": f"{self._selector}[{max(span[1] - span[0], 1)}s]", "time": span[1]})

    async def newest_before(self, span: Span) -> int:
        """Returns a time in the span after which it has no samples. Only the index is searched."""
        since, until = span
        if not await self._has_samples(since, until):
            return since
        while until - since > 60:
            middle = (since + until) // 2
            since, until = (middle, until) if await self._has_samples(middle, until) else (since, middle)
        return until

    async def _has_samples(self, since: int, until: int) -> bool:
        reply = await self._ask("label/__name__/values", {"match[]": self._selector, "start": since, "end": until})
        return bool(msgspec.json.decode(reply, type=dict[str, object]).get("data"))

    async def _ask(self, path: str, parameters: dict[str, object]) -> bytes:
        try:
            reply = await self._get(f"{self._url}/{path}?{urlencode(parameters)}")
        except HttpError as error:
            with suppress(ValueError):
                if reason := replies.decode(error.body).error:
                    is_large = error.status == 422 or "time" in reason
                    raise (TooMuch if is_large else JobtideError)(f"Prometheus answered: {reason[:200]}") from None
            if error.status == 404:
                raise JobtideError(f"{error}: give the server's base URL, without /graph or /api") from None
            raise
        if not reply.lstrip().startswith(b"{"):
            raise JobtideError("the server does not answer as Prometheus does")
        return reply


class PrometheusSource:
    def __init__(self, source: Source, template: Capture, spool: Spool, deliver: Deliver, keep: float | None) -> None:
        self._server, self._every, self._keep = Prometheus(source), source.interval, keep
        self._template, self._spool, self._deliver = template, spool, deliver
        saved = spool.positions(source.name).get("unread")
        self._unread = msgspec.msgpack.decode(saved, type=UnreadSpans) if saved else UnreadSpans()
        self._due_at = 0.0
        self._sent: dict[tuple[object, ...], int] = {}  # each GPU's newest sample in the last regular poll
        self._delivered, self._polls = Delivered(), 0
        self._reported, self._cards = set[str](), set[object]()

    async def step(self, *, last: bool) -> float:
        began, problem = time.monotonic(), None
        oldest = clock.now() - self._keep if self._keep else 0
        older = self._unread.next_older(oldest) if began < self._due_at else None
        try:
            if older:
                await self._read_older(older)
            else:
                self._due_at = float("inf") if last else began + self._every
                problem = await self._read_newest()
        except (JobtideError, ValueError) as error:
            problem, oldest = str(error), float("inf")
        await self._report(problem, is_regular=not older)
        took = time.monotonic() - began
        if oldest < float("inf") and self._unread.next_older(oldest):
            await asyncio.sleep(took)  # leaves half of the time to Prometheus's other users, and to the events
            return 0
        return self._every if last else max(self._due_at - time.monotonic(), took)

    async def probe(self) -> bytes:
        try:
            now = await self._server.now()
            reply = await self._server.samples((now - PROBE_SECONDS, now))
            if not (data := replies.decode(reply).data) or not data.result:
                raise JobtideError(self._server.nothing_found)
        except ValueError as error:
            raise JobtideError(str(error)) from None
        return reply

    async def _read_newest(self) -> str | None:
        """Returns the problem, if no exporter is delivering."""
        now = await self._server.now()
        while (found := await self._read(span := self._unread.newest(now))) is None:
            pass
        fresh = [each.part(bisect_right(each.sampled_at, self._sent.get(each.gpu, 0))) for each in found]
        await self._deliver(self._template.cluster, [each for each in fresh if each.sampled_at])
        self._sent = {each.gpu: each.sampled_at[-1] for each in found}
        self._unread.reached = now
        self._unread.look_back(now, self._polls)
        self._polls += 1
        is_silent = not found and await self._server.newest_before(span := (now - PROBE_SECONDS, now)) == span[0]
        return self._server.nothing_found if is_silent else None

    async def _read_older(self, span: Span) -> None:
        if (found := await self._read(span)) is not None:
            news, sums = await asyncio.to_thread(self._delivered.news, found)
            await self._deliver(self._template.cluster, news)
            self._delivered.note(sums)
            self._unread.read_back_to(span[0])
            if not found and self._unread.older:
                self._unread.read_back_to(await self._server.newest_before(self._unread.older[-1]))

    async def _read(self, span: Span) -> list[GpuSeries] | None:
        """Returns None if the span was too long, so that a shorter one must be tried."""
        try:
            data = await self._server.samples(span)
        except (TooMuch, NoAnswer):
            if self._unread.narrow(span) and span[1] - span[0] > 15:
                return None
            raise
        found = await asyncio.to_thread(self._parse, data)
        self._unread.fit(span, sum(len(each.sampled_at) for each in found))
        return found

    def _parse(self, data: bytes) -> list[GpuSeries]:
        if (reply := replies.decode(data)).warnings:
            raise JobtideError(f"Prometheus warned that its reply may be incomplete: {reply.warnings[0][:200]}")
        found, cards = list[GpuSeries](), list[GpuCard]()
        for each in replies.observations(reply, snapshots.snapshot_of(self._template, {})):
            if isinstance(each, GpuSeries):
                found.append(each)
            elif isinstance(each, GpuCard):
                cards += [each] * ((each.node, each.names) not in self._cards)
            elif not isinstance(each, Notice | Rejected):
                raise JobtideError(f"Prometheus answered with an error: {reply.error[:200]}")
            elif each.reason not in self._reported:
                self._reported.add(each.reason)
                note = each.reason + (f" (such as on {each.subject})" if isinstance(each, Notice) else "")
                self._spool.put([made_now(self._template, "rejected", timed=True, note=note)])
        if cards:
            self._cards.update((card.node, card.names) for card in cards)
            self._spool.put([for_core(cards, made_now(self._template, "snapshot"))])
        return found

    async def _report(self, problem: str | None, *, is_regular: bool) -> None:
        capture = made_now(self._template, "snapshot", timed=True, data=_NO_SAMPLES)
        health = [capture.replace(kind="failed", note=problem, data=b"")] if problem else [capture] * is_regular
        positions = {"unread": msgspec.msgpack.encode(self._unread)}
        await asyncio.to_thread(self._spool.put, [] if self._spool.is_full() else health, capture.source, positions)
