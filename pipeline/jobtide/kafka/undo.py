"""Tells the workers to take an import back.

The amendments follow from the lake's archive, so no other message of their cluster may lie between that and them.
While connectors are running, `undo` therefore does the sink's work, and waits for a pause between two polls.
"""

import time
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack

import msgspec
from aiokafka import TopicPartition
from aiokafka.partitioner import DefaultPartitioner

from jobtide.config.kafka import Kafka
from jobtide.core.state import Amendment
from jobtide.kafka import topics
from jobtide.kafka.sink import FETCH, Sink
from jobtide.kafka.topics import Offsets
from jobtide.lake.writer import LakeWriter
from jobtide.service.counters import Counters
from jobtide_connectors import bookmarks, clock
from jobtide_connectors.broker import Broker, message_of, started
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.publish import publish
from jobtide_connectors.wire import Sender, pack

PATIENCE = 180  # seconds


async def amend_workers(
    kafka: Kafka, writer: LakeWriter, clusters: Collection[str], amendments: Callable[[], list[Capture]]
) -> None:
    """`amendments` draws them up from what the archive holds by then."""
    broker, deadline = kafka.broker(), time.monotonic() + PATIENCE
    async with topics.reaching(broker), AsyncExitStack() as stack:
        await (workers := Workers(broker, clusters)).connect(stack, writer)
        while time.monotonic() < deadline:
            ends = await workers.settle(deadline)
            captures = amendments()
            if not await workers.has_input_after(ends):
                await workers.send(captures)
                if not await workers.has_input_after(ends):
                    return
    raise JobtideError("the cluster's input never pauses: stop its connect role for a moment, and run undo again")


class Workers:
    def __init__(self, broker: Broker, clusters: Collection[str]) -> None:
        self._broker, self._clusters, self._sender = broker, clusters, Sender()

    async def connect(self, stack: AsyncExitStack, writer: LakeWriter) -> None:
        broker = self._broker
        self._probe = await stack.enter_async_context(started(broker.consumer()))
        self._admin = await stack.enter_async_context(started(broker.admin()))
        self._producer = await stack.enter_async_context(started(broker.producer()))
        consumer = await stack.enter_async_context(started(broker.consumer(topics.group(broker, "sink"), FETCH)))
        self._sink = Sink(consumer, broker, writer, Counters())
        await self._sink.resume()
        numbers = sorted(tp.partition for tp in await broker.partitions(broker.raw_topic))
        own = {DefaultPartitioner()(cluster.encode(), numbers, numbers) for cluster in self._clusters}
        self._raw = [TopicPartition(broker.raw_topic, number) for number in own]

    async def settle(self, deadline: float) -> Offsets:
        """Gets all input so far, with its events, into the lake. Returns where in the raw topic that input ends."""
        ends: Offsets = await self._probe.end_offsets(self._raw)
        if await self._is_on_its_way(ends):
            nothing = Capture(kind="undo", read_at=clock.now(), data=msgspec.msgpack.encode(Amendment()))
            await self.send([nothing.replace(cluster=name) for name in self._clusters])  # a worker saves after each
        while await self._is_on_its_way(ends):
            if time.monotonic() > deadline:
                raise JobtideError("input is still on its way to the lake: run undo again when the workers have it")
            await self._sink.read()
        written = await self._probe.end_offsets(list(self._sink.cursor))
        while any((await topics.backlog(self._probe, bookmarks.offsets(self._sink.cursor), written)).values()):
            await self._sink.read()
        await self._sink.commit()
        return ends

    async def send(self, captures: list[Capture]) -> None:
        await publish(self._producer, self._broker.raw_topic, (self._sender.number(pack(each)) for each in captures))

    async def has_input_after(self, offsets: Offsets) -> bool:
        self._probe.assign(self._raw)
        for tp, end in (await self._probe.end_offsets(self._raw)).items():
            self._probe.seek(tp, offsets[tp])
            while await self._probe.position(tp) < end:
                record = await self._probe.getone(tp)
                message = message_of(record.headers, b"", 0)
                if message.cluster in self._clusters and message.headers.get("kind") != "undo":
                    return True
        return False

    async def _is_on_its_way(self, ends: Offsets) -> bool:
        """Returns whether the workers have yet to commit some of this input. Raises JobtideError if none is running."""
        group = topics.group(self._broker, "process")
        done = await topics.committed(self._admin, group, self._raw)
        if not any((await topics.backlog(self._probe, done, ends)).values()):
            return False
        [reply] = await self._admin.describe_consumer_groups([group])
        if not reply.to_object()["groups"][0]["members"]:
            raise JobtideError("input is still on its way to the lake: start the process role, and run undo again")
        return True
