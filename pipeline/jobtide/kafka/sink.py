"""The sink role on Kafka: writes the events and the rows of `jobs` to Parquet, and the raw topic to the archive."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from jobtide.changes.context import Context
from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.kafka import codec, rows, topics
from jobtide.lake import rules
from jobtide.lake.writer import LakeWriter
from jobtide.model.events import Event
from jobtide.service.counters import Counters
from jobtide.service.housekeeping import Housekeeping
from jobtide.service.lifecycle import Shutdown, Timer, Watchdog, to_completion
from jobtide.service.upkeep import tend_tables
from jobtide_connectors import bookmarks
from jobtide_connectors.bookmarks import Bookmark
from jobtide_connectors.broker import Broker, message_of, started
from jobtide_connectors.capture import MIB

FETCH = 8 * MIB  # per partition. While the sink works off a backlog, each fetch may wait for idle partitions.
NO_INPUT = ("recall", "undo")  # kinds of raw message that come from this lake
Batches = dict[TopicPartition, list[Any]]


async def sink(
    config: Config, kafka: Kafka, broker: Broker, writer: LakeWriter, counters: Counters, shutdown: Shutdown
) -> None:
    async with started(broker.consumer(topics.group(broker, "sink"), FETCH)) as consumer:
        await (work := Sink(consumer, broker, writer, counters)).resume()
        flush, measuring = Timer(config.flush), Timer(1)
        upkeep = Housekeeping(config, partial(tend_tables, writer, config), work.commit)
        watchdog, done = Watchdog("sink", kafka.stall_after), False
        while not done:
            stopping = bool(shutdown)
            is_busy = await work.read()
            if (stopping and not is_busy) or measuring.is_due():
                with suppress(TimeoutError):  # events that were read must be stored even while the broker is down
                    offsets = bookmarks.offsets(work.cursor)
                    counters.lag["sink"] = sum((await asyncio.wait_for(topics.backlog(consumer, offsets), 5)).values())
                    watchdog.check(counters.lag["sink"], tuple(offsets.values()))
                    done = stopping and not counters.lag["sink"]
            done |= shutdown.is_overdue
            if done or flush.is_due():
                await work.commit()
                flush.restart()
            await upkeep.keep_up()
        await upkeep.close(shutdown)


class Sink:
    """Offsets are committed with the files, in the lake's ledger. The group's offsets are only for monitoring."""

    def __init__(self, consumer: AIOKafkaConsumer, broker: Broker, writer: LakeWriter, counters: Counters) -> None:
        self._consumer, self._broker, self._writer, self._counters = consumer, broker, writer, counters

    async def resume(self) -> None:
        self._name = await topics.offsets_name(self._broker)
        self._saved = self._writer.saved(self._name)
        partitions = await self._broker.partitions(*topics.sink_topics(self._broker))
        self.cursor = await bookmarks.resume(self._consumer, bookmarks.unpack(self._saved, partitions))
        self._committed = dict(self.cursor)
        self._pieces: dict[TopicPartition, tuple[Bookmark, list[bytes]]] = {}  # of a message, and where it begins

    async def read(self) -> bool:
        """Returns whether there was anything to read."""
        batches = await self._consumer.getmany(timeout_ms=100, max_records=5000)
        of_rows = {tp: batches.pop(tp) for tp in list(batches) if tp.topic == topics.row_topic(self._broker)}
        await to_completion(self._land, batches)
        for tp, record in ((tp, record) for tp, records in of_rows.items() for record in records):
            if message := await to_completion(self._land_rows, tp, record):
                await self._answer(message)
            self.cursor[tp] = Bookmark.after(record)
        return bool(batches or of_rows)

    async def commit(self) -> None:
        cursor = self.cursor | {tp: start for tp, (start, _) in self._pieces.items()}
        if cursor != self._committed or self._writer.dirty:
            await to_completion(self._writer.commit, **{self._name: bookmarks.pack(cursor, self._saved)})
            self._committed = cursor
            with suppress(*topics.BROKER_ERRORS):
                await asyncio.wait_for(self._consumer.commit(bookmarks.offsets(cursor)), 2)

    async def _answer(self, request: rows.Rows) -> None:
        assert request.recall
        if request.is_upgrade:
            await self._read_all_events()
            await self.commit()
            await to_completion(self._add_rows_from_events)
        await self.commit()
        self._counters.has_recalled |= await rows.recall(self._broker, self._writer.lake, request.recall)

    async def _read_all_events(self) -> None:
        wanted = {topics.event_topic(self._broker, family) for family in ("job", "gres")}
        for tp, end in (await self._consumer.end_offsets([tp for tp in self.cursor if tp.topic in wanted])).items():
            while await self._consumer.position(tp) < end:
                await to_completion(self._land, await self._consumer.getmany(tp, timeout_ms=1000, max_records=5000))

    def _add_rows_from_events(self) -> None:
        with self._writer.lake.locked("upkeep"):
            self._writer.add_rows_from_events()

    def _land(self, batches: Batches) -> None:
        events: list[Event] = []
        for tp, records in batches.items():
            self._note_losses(tp, records[0])
            for record in records:
                if tp.topic == self._broker.raw_topic:
                    message = message_of(record.headers, record.value, record.timestamp / 1000)
                    if message.headers.get("kind") not in NO_INPUT:
                        self._writer.add_raw(message)
                    continue
                try:
                    events.append(codec.decode(record.value or b"", record.headers))
                except ValueError as error:
                    self._report("rejected", record, f"skipped a message that is not an event ({error})")
            self.cursor[tp] = Bookmark.after(records[-1])
        self._counters.landed += len(self._writer.add_events(events))

    def _land_rows(self, tp: TopicPartition, record: Any) -> rows.Rows | None:
        """Returns the message if it is a request."""
        self._note_losses(tp, record)
        start, pieces = self._pieces.pop(tp, (self.cursor[tp], []))
        try:
            if not (message := rows.decoded(record.value or b"", pieces)):
                self._pieces[tp] = start, pieces
                return None
        except ValueError as error:
            self._report("rejected", record, f"skipped a message that holds no rows of jobs ({error})")
            return None
        rules.learn(self._writer.lake, message.key_fingerprint)
        self._writer.add_rows(message.rows)
        return message if message.recall else None

    def _note_losses(self, tp: TopicPartition, record: Any) -> None:
        if (lost := record.offset - self.cursor[tp].offset) > 0:
            self._report("gap", record, f"Kafka removed {lost} messages before they reached this lake")

    def _report(self, kind: str, record: Any, reason: str) -> None:
        at, where = record.timestamp / 1000, f"{record.topic}/{record.partition}"
        context = Context("default", "sink", None, at, at)
        columns = {"reason": reason, "file": where, "line": record.offset}
        context.emit(f"source.{kind}", (kind, where, record.offset), "default/sink", at, f"{where}: {reason}", columns)
        self._counters.count(context.events)
        self._counters.landed += len(self._writer.add_events(context.events))
