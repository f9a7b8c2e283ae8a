"""Reads the plain bytes that another log shipper publishes to its own Kafka topic."""

import asyncio
import time
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError

from jobtide_connectors import bookmarks, clock
from jobtide_connectors.bookmarks import Bookmark, Bookmarks
from jobtide_connectors.broker import Broker, message_of, started
from jobtide_connectors.capture import Capture
from jobtide_connectors.connector import made_now
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.masking import Mask, unmasked
from jobtide_connectors.spool import Outlet

QUIET = 2.0
RELIST = 30  # seconds between checks for new partitions


class Relay:
    """Its offsets are stored in the spool together with the messages that were read, not in a consumer group."""

    def __init__(self, template: Capture, spool: Outlet, broker: Broker, topic: str, mask: Mask = unmasked) -> None:
        self._template, self._spool, self._broker, self._topic = template, spool, broker, topic
        self._mask = mask
        self._waiting: list[Capture] = []  # read after the stored bookmarks, and not yet masked
        self._consumer: AIOKafkaConsumer | None = None
        self._bookmarks: Bookmarks = {}
        self._saved: bytes | None = None
        self._listed_at = 0.0
        self._busy: dict[str, Capture] = {}  # the last capture of each stream that is not yet marked idle

    async def step(self, *, last: bool) -> float:
        if self._spool.is_full():
            return 0
        try:
            return await self._relay(last)
        except (KafkaError, JobtideError, TimeoutError) as error:
            await self.close()
            note = f"cannot read topic {self._topic}: {error}"
            self._spool.put([made_now(self._template, "failed", timed=True, note=note)])
            return 5

    async def probe(self) -> bytes:
        try:
            async with started(self._broker.consumer()) as consumer:
                consumer.assign(await self._broker.partitions(self._topic))
                batches = await consumer.getmany(timeout_ms=2000, max_records=200)
        except KafkaError as error:
            raise JobtideError(f"cannot read topic {self._topic}: {error}") from error
        return b"".join(self._capture(record).data for records in batches.values() for record in records)

    async def close(self) -> None:
        self._waiting = []
        if consumer := self._consumer:
            self._consumer = None
            await consumer.stop()

    async def _opened(self) -> AIOKafkaConsumer:
        if self._consumer is None or time.monotonic() > self._listed_at + RELIST:
            partitions, self._listed_at = await self._broker.partitions(self._topic), time.monotonic()
            if self._consumer is None or set(partitions) != set(self._bookmarks):
                await self.close()
                self._consumer = self._broker.consumer()
                await self._consumer.start()
                self._saved = self._spool.positions(self._template.source).get("bookmarks")
                self._bookmarks = await bookmarks.resume(self._consumer, bookmarks.unpack(self._saved, partitions))
        return self._consumer

    async def _relay(self, last: bool) -> float:
        consumer, captures = await self._opened(), self._waiting
        for partition, records in (await consumer.getmany(timeout_ms=500, max_records=5000)).items():
            # Transactions and compaction also leave gaps in the offsets, but only retention moves the first offset.
            if 0 < (expected := self._bookmarks[partition].offset) < records[0].offset:
                lost = (await consumer.beginning_offsets([partition]))[partition] - expected
                note = f"Kafka removed {lost} messages of {self._topic} before they were read"
                captures += [self._capture(records[0]).replace(kind="gap", note=note, data=b"")] * (lost > 0)
            for record in records:
                _append(captures, self._capture(record))
            self._bookmarks[partition] = Bookmark.after(records[-1])
        done = last and await self._at_end(consumer)
        await asyncio.to_thread(self._pass_on, done)
        return 1 if done else 0

    def _pass_on(self, done: bool) -> None:
        """If a stream stops where it cannot be masked yet, everything waits a moment for more of it."""
        last_of = {capture.stream: capture for capture in self._waiting if capture.kind == "bytes"}
        is_due = done or any(clock.now() - capture.read_at > QUIET for capture in self._waiting[:1])
        positions = self._spool.positions(self._template.source) if last_of else {}
        captures, memos, left = list[Capture](), dict[str, bytes](), dict[str, bytes]()
        for capture in self._waiting:
            if capture.kind != "bytes":
                captures.append(self._mask(capture).capture)
                continue
            name, before = f"memo:{capture.stream}", left.get(capture.stream, b"")
            offered = capture.replace(data=before + capture.data, line=max(capture.line - before.count(b"\n"), 1))
            may_wait = not (is_due and capture is last_of[capture.stream])
            masked = self._mask(offered, memos.get(name, positions.get(name, b"")), may_wait=may_wait)
            memos[name], left[capture.stream] = masked.memo, offered.data[len(masked.capture.data) :]
            captures.append(masked.capture)
        if any(left.values()):
            return
        self._waiting, self._busy = [], self._busy | last_of
        for stream, capture in list(self._busy.items()):
            if done or clock.now() - capture.read_at > QUIET:
                captures.append(self._busy.pop(stream).replace(kind="idle", data=b""))
        if captures:
            reached = {"bookmarks": bookmarks.pack(self._bookmarks, self._saved)}
            self._spool.put(captures, self._template.source, memos | reached)

    @staticmethod
    async def _at_end(consumer: AIOKafkaConsumer) -> bool:
        ends = await consumer.end_offsets(list(consumer.assignment()))
        return all([await consumer.position(partition) >= end for partition, end in ends.items()])

    def _capture(self, record: Any) -> Capture:
        message = message_of(record.headers, record.value, record.timestamp / 1000)
        named = {key: message.headers[key] for key in ("source", "cluster", "format") if message.headers.get(key)}
        stamp = message.headers.get("captured_at")
        # Line shippers drop the newline.
        data = message.value if message.value.endswith(b"\n") else message.value + b"\n"
        return self._template.replace(
            **named,
            kind="snapshot" if stamp else "bytes",
            stamp=stamp,
            stream=f"{self._topic}/{record.partition}/{'/'.join(named.values())}",
            origin=self._topic,
            line=record.offset + 1,
            captured_at=record.timestamp / 1000,
            read_at=clock.now(),
            data=data,
        )


def _append(captures: list[Capture], capture: Capture) -> None:
    """Joins consecutive lines of one stream, because one raw message per line would be slow."""
    last = captures[-1] if captures else None
    if last and last.kind == capture.kind == "bytes" and last.stream == capture.stream and len(last.data) < 1 << 16:
        last.data += capture.data
    else:
        captures.append(capture)
