"""Takes over what another shipper publishes as plain bytes to a topic of its own."""

import asyncio
import time
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from jobtide_connectors.broker import Broker, message_of, started
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.spool import Spool

QUIET = 2.0


class Relay:
    """Its offsets live in the spool, beside the messages they stand for, and not in a consumer group."""

    def __init__(self, template: Capture, spool: Spool, broker: Broker, topic: str) -> None:
        self._template, self._spool, self._broker, self._topic = template, spool, broker, topic
        self._consumer: AIOKafkaConsumer | None = None
        self._busy: dict[str, Capture] = {}  # the last capture of each stream that is not yet marked idle

    async def step(self, *, last: bool) -> float:
        if self._spool.is_full():
            return 0
        try:
            return await self._relay(last)
        except (KafkaError, JobtideError) as error:
            await self.close()
            now = time.time()
            note = f"cannot read topic {self._topic}: {error}"
            self._spool.put([self._template.but(kind="failed", timed=True, captured_at=now, read_at=now, note=note)])
            return 5

    async def probe(self) -> bytes:
        async with started(self._broker.consumer()) as consumer:
            await self._assign(consumer)
            batches = await consumer.getmany(timeout_ms=2000, max_records=200)
            return b"".join(self._capture(record).data for records in batches.values() for record in records)

    async def close(self) -> None:
        if consumer := self._consumer:
            self._consumer = None
            await consumer.stop()

    async def _relay(self, last: bool) -> float:
        saved = self._spool.positions(self._template.source)
        if self._consumer is None:
            self._consumer = self._broker.consumer()
            await self._consumer.start()
            for partition in await self._assign(self._consumer):
                if offset := saved.get(_name(partition)):
                    self._consumer.seek(partition, int(offset))
        captures: list[Capture] = []
        positions = {}
        for partition, records in (await self._consumer.getmany(timeout_ms=500, max_records=5000)).items():
            if (lost := records[0].offset - int(saved.get(_name(partition), records[0].offset))) > 1:
                # One missing offset is a transaction marker.
                note = f"Kafka removed {lost} messages of {self._topic} before they were read"
                captures.append(self._capture(records[0]).but(kind="gap", note=note, data=b""))
            for record in records:
                _append(captures, self._capture(record))
            positions[_name(partition)] = b"%d" % (records[-1].offset + 1)
        self._busy |= {capture.stream: capture for capture in captures if capture.kind == "bytes"}
        done = last and await self._at_end(self._consumer)
        for stream, capture in list(self._busy.items()):
            if done or time.time() - capture.read_at > QUIET:
                captures.append(self._busy.pop(stream).but(kind="idle", data=b""))
        if captures:
            await asyncio.to_thread(self._spool.put, captures, self._template.source, positions)
        return 1 if done else 0

    async def _assign(self, consumer: AIOKafkaConsumer) -> list[TopicPartition]:
        partitions = await self._broker.partitions(self._topic)
        consumer.assign(partitions)
        return partitions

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
        return self._template.but(
            **named,
            kind="snapshot" if stamp else "bytes",
            stamp=stamp,
            stream=f"{self._topic}/{record.partition}/{'/'.join(named.values())}",
            origin=self._topic,
            line=record.offset + 1,
            captured_at=record.timestamp / 1000,
            read_at=time.time(),
            data=data,
        )


def _append(captures: list[Capture], capture: Capture) -> None:
    """Join consecutive lines of one stream, as a raw message per line would be slow."""
    last = captures[-1] if captures else None
    if last and last.kind == capture.kind == "bytes" and last.stream == capture.stream and len(last.data) < 1 << 16:
        last.data += capture.data
    else:
        captures.append(capture)


def _name(partition: TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"
