"""Reads the event topics. The client runs in its own thread, so that a slow caller stays in its consumer group."""

import asyncio
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

from aiokafka import ConsumerRebalanceListener, TopicPartition

from jobtide.config.kafka import Kafka
from jobtide.consumer.kept_offsets import KeptOffsets
from jobtide.kafka import codec, topics
from jobtide.lake.layout import Lake
from jobtide.model.events import Event
from jobtide.schedulers.enricher import keep
from jobtide.service.lifecycle import Timer
from jobtide_connectors import bookmarks
from jobtide_connectors.bookmarks import Bookmark, Bookmarks
from jobtide_connectors.broker import started
from jobtide_connectors.errors import JobtideError

T = TypeVar("T")
DEDUP_WINDOW = 10_000  # duplicates are detected within this many messages of each partition
COMMIT_EVERY, KEEP_EVERY = 0.1, 5  # seconds between commits to the broker, and to the file
FETCH_EVERY = 30  # seconds; Kafka removes a member from its group if it fetches nothing for five minutes
log = logging.getLogger("jobtide")
# aiokafka logs each retry as an error, which Python would print in a program that has not set up logging.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class KafkaFeed(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, kafka: Kafka, lake: Lake, families: list[str], group: str | None, since: float, follow: bool
    ) -> None:
        self._kafka, self._broker, self._since, self._follow = kafka, kafka.broker(), since, follow
        self._group = group and topics.group(self._broker, f"consumer-{group}")
        self._topics = [topics.event_topic(self._broker, family) for family in families]
        self._fetched, self._seen = deque[Any](), defaultdict[TopicPartition, dict[bytes, None]](dict)
        self._current: Any = None
        self._fetched_at = 0.0
        self._handled: dict[TopicPartition, int] = {}  # the next offset to deliver, for each assigned partition
        self._committed: dict[TopicPartition, int] = {}
        self._kept = KeptOffsets(lake, group) if group else None
        self._unkept: Bookmarks = {}  # the positions that the file does not have yet
        self._is_assigned = self.is_drained = False
        self._failure: Exception | None = None
        self._lock = threading.Lock()  # shared by the caller and the rebalance callbacks
        self._loop, self._opened = asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._run(self._open())
        except BaseException:
            self.close()
            raise

    def take(self) -> Event | None:
        if not self._fetched or time.monotonic() > self._fetched_at + FETCH_EVERY:
            self._run(self._fetch(1 if self._fetched else 500))
            self._fetched_at = time.monotonic()
        while True:
            with self._lock:
                record = self._current = self._fetched.popleft() if self._fetched else None
                if record is None:
                    return None
                tp = TopicPartition(record.topic, record.partition)
                expected = self._handled[tp]
                is_new = record.offset >= expected and _identity(record) not in self._seen[tp]
            if record.offset > expected:
                self._run(self._check_gap(tp, expected, record.offset))
            try:
                event = codec.decode(record.value or b"", record.headers) if is_new else None
                if event and event["occurred_at"] >= self._since:
                    return event
            except ValueError as error:
                log.warning("%s/%s:%s is not an event (%s)", record.topic, record.partition, record.offset, error)
            self.handled()

    def handled(self) -> None:
        with self._lock:
            if record := self._current:
                tp = TopicPartition(record.topic, record.partition)
                if tp in self._handled and record.offset + 1 >= self._handled[tp]:
                    self._handled[tp], self._unkept[tp] = record.offset + 1, Bookmark.after(record)
                keep(self._seen[tp], _identity(record), None, DEDUP_WINDOW * 10 // 9)

    def close(self) -> None:
        try:
            self._run(self._close())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def on_partitions_revoked(self, _: Iterable[TopicPartition]) -> None:
        with self._lock:
            self._is_assigned = False
            self._fetched.clear()
        await self._commit_everywhere()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        try:
            await self._resume(list(assigned))
        except Exception as error:  # the client would only log the error and continue
            self._failure = error

    async def _resume(self, tps: list[TopicPartition]) -> None:
        """Re-reads the messages just before the group's offset, to learn which ids any member has handled."""
        starts = await self._consumer.beginning_offsets(tps) if tps else {}
        found = {tp: await self._consumer.committed(tp) for tp in tps if self._group}
        committed = {tp: offset for tp, offset in found.items() if offset is not None}
        reached = committed | await self._kept_offsets(found.keys() - committed.keys())
        ends = await self._consumer.end_offsets(tps) if tps else {}
        reached = {tp: offset for tp, offset in reached.items() if offset <= ends[tp]}  # else its topic was deleted
        offsets = {tp: max(reached.get(tp, 0), starts[tp]) for tp in tps}
        for tp, offset in offsets.items():
            self._consumer.seek(tp, max(offset - DEDUP_WINDOW, starts[tp]))
        with self._lock:
            self._handled, self._committed, self._is_assigned = offsets, committed, True
            self._unkept = {tp: Bookmark(offset) for tp, offset in offsets.items() if offset == starts[tp]}
            self._seen = defaultdict(dict, {tp: self._seen[tp] for tp in tps})
        if lost := {tp: starts[tp] - offset for tp, offset in reached.items() if offset < starts[tp]}:
            raise _loss(lost)

    async def _kept_offsets(self, tps: set[TopicPartition]) -> topics.Offsets:
        """Deleting a topic drops its offsets too, so each is checked against the record before it."""
        kept = {tp: each for tp, each in self._kept.read().items() if tp in tps} if self._kept and tps else {}
        if not kept:
            return {}
        async with started(self._broker.consumer()) as checker:
            checked = await bookmarks.resume(checker, kept)
        return {tp: each.offset for tp, each in kept.items() if checked[tp] == each}

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _open(self) -> None:
        async with topics.reaching(self._broker):
            await topics.create_topics(self._broker, self._kafka)
            self._consumer = await self._opened.enter_async_context(started(self._broker.consumer(self._group)))
            if self._group:
                self._consumer.subscribe(self._topics, listener=self)
                self._opened.push_async_callback(self._commit_everywhere)
                self._opened.callback(asyncio.create_task(self._keep_committing()).cancel)
            else:
                self._consumer.assign(tps := await self._broker.partitions(*self._topics))
                await self._resume(tps)

    async def _close(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._opened.aclose(), 10)

    async def _fetch(self, most: int) -> None:
        async with topics.reaching(self._broker):
            batches = await self._consumer.getmany(timeout_ms=200, max_records=most)
            if self._failure:
                raise self._failure
            with self._lock:
                self._fetched += (each for batch in batches.values() for each in batch if self._is_assigned)
            self.is_drained = False
            if not (batches or self._follow) and self._is_assigned:
                backlog = await topics.backlog(self._consumer, self._handled) if self._handled else {}
                self.is_drained = not any(backlog.values())

    async def _check_gap(self, tp: TopicPartition, expected: int, found: int) -> None:
        """Retention may have overtaken this reader. Other gaps, such as a transaction's marker, hold no event."""
        async with topics.reaching(self._broker):
            starts = await self._consumer.beginning_offsets([tp])
        if starts[tp] > expected:
            with self._lock:
                if tp in self._handled:
                    self._handled[tp], self._unkept[tp] = found, Bookmark(found)
            raise _loss({tp: found - expected})

    async def _keep_committing(self) -> None:
        keeping = Timer(KEEP_EVERY)
        while True:
            await asyncio.sleep(COMMIT_EVERY)
            if self._is_assigned:
                await (self._commit_everywhere() if keeping.is_due() else self._commit())

    async def _commit_everywhere(self) -> None:
        with self._lock:
            unkept, self._unkept = self._unkept, {}
        if self._kept and unkept:
            self._kept.write(unkept)
        await self._commit()

    async def _commit(self) -> None:
        """A failed commit is retried later. At worst, some events are delivered again."""
        with self._lock:
            offsets = {tp: offset for tp, offset in self._handled.items() if offset != self._committed.get(tp)}
        with suppress(*topics.BROKER_ERRORS):
            if offsets:
                await self._consumer.commit(offsets)
                self._committed |= offsets


def _loss(lost: topics.Offsets) -> JobtideError:
    where = ", ".join(sorted({tp.topic for tp in lost}))
    return JobtideError(
        f"Kafka removed {sum(lost.values())} messages of {where} before they were handled: read that period from the"
        " lake. When it is started again, the group goes on with the messages that are left"
    )


def _identity(record: Any) -> bytes:
    return codec.identity(record.value or b"")
