"""Follows the event topics. The client has a thread of its own, so that a slow caller stays in its group."""

import asyncio
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

from aiokafka import ConsumerRebalanceListener, TopicPartition

from jobtide.config.settings import Kafka
from jobtide.kafka import codec, topics
from jobtide.model.events import Event
from jobtide.schedulers.enricher import keep
from jobtide_connectors.broker import started

T = TypeVar("T")
REMEMBERED = 10_000  # messages of each partition, within which a repeat is known for one
COMMIT_EVERY = 0.1  # seconds
ASK_EVERY = 30  # seconds: a member that fetches nothing for five minutes is put out of its group
log = logging.getLogger("jobtide")
# aiokafka logs each retry as an error, which Python would print in a program that has not set up logging.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class KafkaFeed(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, kafka: Kafka, families: list[str], group: str | None, since: float, follow: bool) -> None:
        self._kafka, self._broker, self._since, self._follow = kafka, kafka.broker(), since, follow
        self._group = group and topics.group(self._broker, f"consumer-{group}")
        self._topics = [topics.event_topic(self._broker, family) for family in families]
        self._fetched, self._seen = deque[Any](), defaultdict[TopicPartition, dict[bytes, None]](dict)
        self._in_hand: Any = None
        self._fetched_at = 0.0
        self._handled: dict[TopicPartition, int] = {}  # the next offset to hand out, of the partitions that are ours
        self._committed: dict[TopicPartition, int] = {}
        self._is_assigned = self._is_drained = False
        self._failure: Exception | None = None
        self._turn = threading.Lock()  # between the caller and a rebalance
        self._loop, self._opened = asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._run(self._open())
        except BaseException:
            self.close()
            raise

    def take(self) -> Event | None:
        if not self._fetched or time.monotonic() > self._fetched_at + ASK_EVERY:
            self._run(self._fetch(1 if self._fetched else 500))
            self._fetched_at = time.monotonic()
        while True:
            with self._turn:
                record = self._in_hand = self._fetched.popleft() if self._fetched else None
                if record is None:
                    return None
                place = TopicPartition(record.topic, record.partition)
                is_new = record.offset >= self._handled[place] and _identity(record) not in self._seen[place]
            try:
                if (
                    is_new
                    and (event := codec.decode(record.value or b"", record.headers))["occurred_at"] >= self._since
                ):
                    return event
            except ValueError as error:
                log.warning("%s/%s:%s is no event (%s)", record.topic, record.partition, record.offset, error)
            self.handled()

    def handled(self) -> None:
        with self._turn:
            if record := self._in_hand:
                place = TopicPartition(record.topic, record.partition)
                if place in self._handled:
                    self._handled[place] = max(self._handled[place], record.offset + 1)
                keep(self._seen[place], _identity(record), None, REMEMBERED * 10 // 9)

    def is_drained(self) -> bool:
        return self._is_drained

    def close(self) -> None:
        try:
            self._run(self._close())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def on_partitions_revoked(self, _: Iterable[TopicPartition]) -> None:
        with self._turn:
            self._is_assigned = False
            self._fetched.clear()
        await self._commit()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        try:
            await self._resume(list(assigned))
        except Exception as error:  # the client would only log it, and go on
            self._failure = error

    async def _resume(self, places: list[TopicPartition]) -> None:
        """What lies just before the group's offset is read again, to know the ids that any member has handled."""
        starts = await self._consumer.beginning_offsets(places) if places else {}
        offsets = {place: (await self._consumer.committed(place) if self._group else 0) or 0 for place in places}
        ends = await self._consumer.end_offsets(places) if places else {}
        for place, offset in offsets.items():
            if 0 < offset < starts[place]:
                log.warning(
                    "Kafka removed %d messages of %s/%d before they were handled", starts[place] - offset, *place
                )
            offsets[place] = offset if offset <= ends[place] else 0  # the topic was deleted since
            self._consumer.seek(place, max(offsets[place] - REMEMBERED, starts[place]))
        with self._turn:
            self._handled, self._committed, self._is_assigned = offsets, dict(offsets), True
            self._seen = defaultdict(dict, {place: self._seen[place] for place in places})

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
                self._consumer.assign(places := await self._broker.partitions(*self._topics))
                await self._resume(places)

    async def _close(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._opened.aclose(), 10)

    async def _fetch(self, most: int) -> None:
        async with topics.reaching(self._broker):
            batches = await self._consumer.getmany(timeout_ms=200, max_records=most)
            if self._failure:
                raise self._failure
            with self._turn:
                self._fetched += (each for batch in batches.values() for each in batch if self._is_assigned)
            self._is_drained = False
            if not (batches or self._follow) and self._is_assigned:
                backlog = await topics.backlog(self._consumer, self._handled) if self._handled else {}
                self._is_drained = not any(backlog.values())

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(COMMIT_EVERY)
            if self._is_assigned:
                await self._commit()

    async def _commit(self) -> None:
        """One that fails is tried again, or else costs a repeat."""
        with self._turn:
            offsets = {place: offset for place, offset in self._handled.items() if offset != self._committed.get(place)}
        with suppress(*topics.BROKER_ERRORS):
            if offsets:
                await self._consumer.commit(offsets)
                self._committed |= offsets


def _identity(record: Any) -> bytes:
    return codec.identity(record.value or b"")
