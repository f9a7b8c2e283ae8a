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
from jobtide.kafka import codec, topics
from jobtide.model.events import Event
from jobtide.schedulers.enricher import keep
from jobtide_connectors.broker import started

T = TypeVar("T")
DEDUP_WINDOW = 10_000  # duplicates are detected within this many messages of each partition
COMMIT_EVERY = 0.1  # seconds
FETCH_EVERY = 30  # seconds; Kafka removes a member from its group if it fetches nothing for five minutes
log = logging.getLogger("jobtide")
# aiokafka logs each retry as an error, which Python would print in a program that has not set up logging.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class KafkaFeed(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, kafka: Kafka, families: list[str], group: str | None, since: float, follow: bool) -> None:
        self._kafka, self._broker, self._since, self._follow = kafka, kafka.broker(), since, follow
        self._group = group and topics.group(self._broker, f"consumer-{group}")
        self._topics = [topics.event_topic(self._broker, family) for family in families]
        self._fetched, self._seen = deque[Any](), defaultdict[TopicPartition, dict[bytes, None]](dict)
        self._current: Any = None
        self._fetched_at = 0.0
        self._handled: dict[TopicPartition, int] = {}  # the next offset to deliver, for each assigned partition
        self._committed: dict[TopicPartition, int] = {}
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
                is_new = record.offset >= self._handled[tp] and _identity(record) not in self._seen[tp]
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
                if tp in self._handled:
                    self._handled[tp] = max(self._handled[tp], record.offset + 1)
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
        await self._commit()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        try:
            await self._resume(list(assigned))
        except Exception as error:  # the client would only log the error and continue
            self._failure = error

    async def _resume(self, tps: list[TopicPartition]) -> None:
        """Re-reads the messages just before the group's offset, to learn which ids any member has handled."""
        starts = await self._consumer.beginning_offsets(tps) if tps else {}
        offsets = {tp: (await self._consumer.committed(tp) if self._group else 0) or 0 for tp in tps}
        ends = await self._consumer.end_offsets(tps) if tps else {}
        for tp, offset in offsets.items():
            if 0 < offset < starts[tp]:
                log.warning("Kafka removed %d messages of %s/%d before they were handled", starts[tp] - offset, *tp)
            offsets[tp] = offset if offset <= ends[tp] else 0  # the topic was deleted since
            self._consumer.seek(tp, max(offsets[tp] - DEDUP_WINDOW, starts[tp]))
        with self._lock:
            self._handled, self._committed, self._is_assigned = offsets, dict(offsets), True
            self._seen = defaultdict(dict, {tp: self._seen[tp] for tp in tps})

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _open(self) -> None:
        async with topics.reaching(self._broker):
            await topics.create_topics(self._broker, self._kafka)
            self._consumer = await self._opened.enter_async_context(started(self._broker.consumer(self._group)))
            if self._group:
                self._consumer.subscribe(self._topics, listener=self)
                self._opened.push_async_callback(self._commit)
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

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(COMMIT_EVERY)
            if self._is_assigned:
                await self._commit()

    async def _commit(self) -> None:
        """A failed commit is retried later. At worst, some events are delivered again."""
        with self._lock:
            offsets = {tp: offset for tp, offset in self._handled.items() if offset != self._committed.get(tp)}
        with suppress(*topics.BROKER_ERRORS):
            if offsets:
                await self._consumer.commit(offsets)
                self._committed |= offsets


def _identity(record: Any) -> bytes:
    return codec.identity(record.value or b"")
