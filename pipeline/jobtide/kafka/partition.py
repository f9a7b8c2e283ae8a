"""One raw partition in a worker: its processor, and the order in which its results become durable."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition

from jobtide.core.batches import BATCH, next_batch
from jobtide.core.cluster import Ports
from jobtide.core.privacy import fingerprint, pseudonymise
from jobtide.core.processor import Processor
from jobtide.kafka import checkpoint, codec, rows
from jobtide.kafka.publishing import send_event
from jobtide.kafka.samples import send_samples
from jobtide.kafka.shelf_log import LoggedShelf, Runs
from jobtide.kafka.topics import row_topic, state_topic
from jobtide.model.events import Event, weight_of
from jobtide.model.rows import Row
from jobtide.model.samples import GpuSeries
from jobtide.service.counters import Counters
from jobtide_connectors import bookmarks
from jobtide_connectors.bookmarks import Bookmark
from jobtide_connectors.broker import Broker, message_of, started
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import UsageError
from jobtide_connectors.wire import Message

IN_FLIGHT = 20_000  # events sent and not yet known to be acknowledged


class Envelope(msgspec.Struct, array_like=True):
    """What is stored for each checkpoint."""

    stamp: int | None
    checkpoint: bytes
    shelf: Runs = {}
    recalled: set[str] = set()  # the clusters whose rows the sink has been asked for
    key_fingerprint: str | None = None  # a worker on another machine has no lake that could tell it of the key


class Partition:
    """The position stored with the state is authoritative. The group's offset only says where to start reading."""

    def __init__(
        self,
        number: int,
        broker: Broker,
        producer: AIOKafkaProducer,
        key: bytes | None,
        counters: Counters,
        folder: Path,
    ) -> None:
        self._number, self._broker, self._producer, self._key, self._counters = number, broker, producer, key, counters
        self._samples: list[tuple[str, GpuSeries]] = []
        self._rows: list[Row] = []
        self._folder, self._recalled = folder, set[str]()
        self._shelf = LoggedShelf(folder, broker, number, producer)
        self._processor = self._new_processor()
        self.position = self._saved_position = 0
        self.place = TopicPartition(broker.raw_topic, number)
        self._stamp: int | None = None  # the timestamp of the last record, as in a bookmark
        self._stored: set[bytes] = set()
        # This worker's last checkpoint. Another worker's is never used as a parent, as that worker may remove it.
        self._parent: str | None = None
        self._deliveries: list[asyncio.Future[object]] = []
        self._weight = 0  # the total weight of the events in `_deliveries`

    async def restore(self, table: Mapping[bytes, bytes]) -> None:
        """Loads the state from the changelog, if that is newer."""
        position, chain = checkpoint.newest(self._number, table)
        self._stored |= checkpoint.keys_of(self._number, table)
        if chain and position > self.position:
            saved = [msgspec.msgpack.decode(each, type=Envelope) for each in chain]
            if saved[-1].key_fingerprint not in (None, fingerprint(self._key)):
                raise UsageError(f"the events from {self.place.topic} have pseudonyms: give this worker their key")
            async with started(self._broker.consumer()) as consumer:
                [bookmark] = (
                    await bookmarks.resume(consumer, {self.place: Bookmark(position, saved[-1].stamp)})
                ).values()
            self._shelf = LoggedShelf(self._folder, self._broker, self._number, self._producer)
            self._recalled = saved[-1].recalled if await self._shelf.restore(saved[-1].shelf) else set()
            self._processor = await asyncio.to_thread(self._new_processor, *(each.checkpoint for each in saved))
            self._stamp, self._parent = bookmark.stamp, None
            self.position = self._saved_position = bookmark.offset
            for cluster in self._processor.clusters:
                await self._ask_for_rows(cluster, is_upgrade=self._processor.is_migrated)

    async def expire(self, ended_before: float, changed_before: float) -> None:
        await asyncio.to_thread(self._processor.shelve)
        await asyncio.to_thread(self._shelf.expire, ended_before, changed_before)

    def start_checkpoints_anew(self) -> None:
        """Makes the next checkpoint a full one. Another worker may have owned the partition and removed the last."""
        self._parent = None

    async def save(self) -> None:
        """Waits until the events are acknowledged, then writes the state. Commit the offset only after this."""
        await self._await_events()
        if self.position != self._saved_position or self._shelf.is_rewritten:
            await self._write_state()

    async def process(self, offset: int, stamp: int, headers: Iterable[tuple[str, bytes]], value: bytes | None) -> None:
        if offset < self.position:
            return
        message = message_of(headers, value, stamp / 1000)
        await self._ask_for_rows(message.cluster)
        found, is_full = self._events(offset - self.position, message), True
        while is_full:
            batch = await asyncio.to_thread(self._encoded_batch, found)
            await self._send(batch)
            is_full = sum(weight_of(event) for event, _ in batch) >= BATCH
        self.position, self._stamp = offset + 1, stamp

    def _new_processor(self, *checkpoints: bytes) -> Processor:
        ports = Ports(self._counters.notice, lambda *each: self._samples.append(each), self._rows.append, self._shelf)
        return Processor(*checkpoints, ports=ports)

    async def _ask_for_rows(self, cluster: str, *, is_upgrade: bool = False) -> None:
        if cluster not in self._recalled:
            self._recalled.add(cluster)
            await self._send_rows(rows.Rows(recall=cluster[:1000], is_upgrade=is_upgrade))

    async def _send_rows(self, message: rows.Rows) -> None:
        """The key keeps the rows of one raw partition in order."""
        message.key_fingerprint = fingerprint(self._key)
        for value in await asyncio.to_thread(list, rows.encoded(message)):
            self._deliveries.append(await self._producer.send(row_topic(self._broker), value, b"%d" % self._number))

    def _encoded_batch(self, events: Iterator[Event]) -> list[tuple[Event, bytes]]:
        return [(event, codec.encode(event)) for event in next_batch(events, self._key)]

    async def _send(self, batch: list[tuple[Event, bytes]]) -> None:
        self._counters.count(event for event, _ in batch)
        for event, value in batch:
            self._deliveries.append(await send_event(self._producer, self._broker, event, value))
        self._weight += sum(weight_of(event) for event, _ in batch)
        if self._rows:
            await self._send_rows(rows.Rows(pseudonymise(self._rows, self._key)))
            self._rows.clear()
        await self._shelf.send()
        if self._samples:
            self._deliveries += await send_samples(self._producer, self._broker, self._samples)
            self._weight += len(self._samples)
            self._samples.clear()
        if self._weight > IN_FLIGHT:
            await self._await_events()

    def _events(self, lost: int, message: Message) -> Iterator[Event]:
        has_gap = False
        for event in self._processor.stream(message):
            has_gap |= event["type"] == "source.gap"
            yield event
        if lost and not has_gap:
            at = int(message.headers["received_at"])
            note = f"Kafka removed {lost} raw messages of partition {self._number} before they were processed"
            gap = Capture(kind="gap", cluster=message.cluster, source="raw", captured_at=at, read_at=at, note=note)
            yield from self._processor.handle(gap)

    async def catch_up(self, until: int) -> None:
        """Reads the messages between the state's position and the first one that Faust delivered, without Faust."""
        if until <= self.position:
            return
        partition = self.place
        async with started(self._broker.consumer()) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, max(self.position, (await consumer.beginning_offsets([partition]))[partition]))
            while await consumer.position(partition) < until:
                if (record := await asyncio.wait_for(consumer.getone(), 30)).offset < until:
                    await self.process(record.offset, record.timestamp, record.headers, record.value)

    async def _await_events(self) -> None:
        await asyncio.gather(*self._deliveries)
        self._deliveries.clear()
        self._weight = 0

    async def _write_state(self) -> None:
        parent, self._parent = self._parent, None  # if this fails, the next checkpoint must be a full one
        data, is_complete = await asyncio.to_thread(
            self._processor.checkpoint, whole=parent is None or self._shelf.is_rewritten
        )
        await self._shelf.prepare_checkpoint()
        state = msgspec.msgpack.encode(
            Envelope(self._stamp, data, self._shelf.runs, self._recalled, fingerprint(self._key))
        )
        digest, records = checkpoint.records(self._number, self.position, state, None if is_complete else parent)
        await self._write(records)
        if is_complete:
            await self._write(dict.fromkeys(self._stored - records.keys()))
            self._stored.clear()
        await self._shelf.delete_outdated()
        self._stored |= records.keys()
        self._parent, self._saved_position = digest, self.position

    async def _write(self, records: Mapping[bytes, bytes | None]) -> None:
        topic = state_topic(self._broker)
        sent = [await self._producer.send(topic, value, key, self._number) for key, value in records.items()]
        await asyncio.gather(*sent)
