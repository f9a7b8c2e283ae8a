"""The process role on Kafka: a Faust agent over the raw topic, with state in a table's changelog."""

import asyncio
import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from jobtide.runtime import topics
from jobtide.runtime.config import Config, Kafka
from jobtide.runtime.lifecycle import Finish, Timer, Watchdog
from jobtide.runtime.partition import Partition
from jobtide.runtime.tally import Tally
from jobtide_connectors.broker import Broker, message_of, started
from jobtide_connectors.capture import MIB

UNSAVED = 128 * MIB  # raw bytes after which a checkpoint does not wait for its time


async def process(config: Config, kafka: Kafka, broker: Broker, tally: Tally, finish: Finish) -> None:
    async with (
        started(broker.producer()) as producer,
        started(broker.consumer()) as probe,
        started(broker.admin()) as admin,
    ):
        with tempfile.TemporaryDirectory() as folder:
            worker = Worker(_app(broker, folder), broker, producer, probe, config.pseudonym_key, tally)
            try:
                await worker.run(admin, config.flush, kafka.stall_after, finish)
            finally:
                with suppress(TimeoutError):
                    await asyncio.wait_for(worker.app.stop(), 8)


class Worker:
    def __init__(
        self,
        app: faust.App,
        broker: Broker,
        producer: AIOKafkaProducer,
        probe: AIOKafkaConsumer,
        key: bytes | None,
        tally: Tally,
    ) -> None:
        self.app, self._broker, self._probe, self._tally = app, broker, probe, tally
        self._new_partition = partial(Partition, broker=broker, producer=producer, key=key, tally=tally)
        self._table = app.Table(topics.STATE_TABLE, key_type=bytes, value_type=bytes)
        self._partitions: dict[int, Partition] = {}
        self._unsaved: defaultdict[int, list[Any]] = defaultdict(list)
        self._unsaved_bytes = self._handled = 0
        self._turn = asyncio.Lock()
        self._failure: Exception | None = None
        app.agent(app.topic(broker.raw_topic, key_type=bytes, value_type=bytes, allow_empty=True), name="compare")(
            self._agent
        )

    async def run(self, admin: AIOKafkaAdminClient, flush: float, stall_after: float, finish: Finish) -> None:
        raw = await self._broker.partitions(self._broker.raw_topic)
        starting = asyncio.create_task(self.app.start())
        saving, watchdog = Timer(flush), Watchdog("process", stall_after)
        while not finish.is_overdue:
            finishing = bool(finish)
            self._raise_failure(starting)
            if saving.is_due():
                await self._save()
            done = await topics.committed(admin, topics.group(self._broker, "process"), raw)
            for number, partition in self._partitions.items():
                place = TopicPartition(self._broker.raw_topic, number)
                done[place] = partition.position
            backlog = await topics.backlog(self._probe, done)
            mine = self._assigned()
            self._tally.lag["process"] = sum(n for place, n in backlog.items() if place.partition in mine or not mine)
            watchdog.check(self._tally.lag["process"], (self._handled, None if mine else tuple(done.values())))
            if finishing and not (self._tally.lag["process"] if finish.deadline else sum(backlog.values())):
                break
            await finish.sleep(min(flush, 1))
        await self._save()
        self._raise_failure(starting)
        if self._handled:
            await self.app.consumer.commit()

    async def _agent(self, stream: Any) -> None:
        # Left to itself, Faust acknowledges a message whatever became of it, and goes on after an exception.
        async for event in stream.noack().events():
            async with self._turn:
                try:
                    if not self._failure:
                        await self._handle(event)
                except Exception as error:
                    self._failure = error
            if self._unsaved_bytes > UNSAVED:
                await self._save()

    async def _handle(self, event: Any) -> None:
        record = event.message
        partition = self._partitions.get(record.partition) or self._new_partition(record.partition)
        if record.partition not in self._partitions or record.offset > partition.position:
            place = TopicPartition(record.topic, record.partition)
            partition.restore(self._table.data, (await self._probe.end_offsets([place]))[place])
            self._partitions[record.partition] = partition
        try:
            await partition.advance(record.offset, message_of(record.headers or (), record.value, record.timestamp))
        except asyncio.CancelledError:
            # Faust restarts agents in a rebalance. The state may be ahead of the events that were sent.
            del self._partitions[record.partition]
            self._unsaved.pop(record.partition, None)
            raise
        self._unsaved[record.partition].append(event)
        self._unsaved_bytes += len(record.value or b"")
        self._handled += 1

    async def _save(self) -> None:
        async with self._turn:
            if self._failure:
                return
            for number in self._partitions.keys() - self._assigned() if not self.app.rebalancing else ():
                del self._partitions[number]
                self._unsaved.pop(number, None)
            for number, partition in self._partitions.items():
                await partition.save()
                for event in self._unsaved.pop(number, ()):
                    event.ack()
            self._unsaved_bytes = 0

    def _assigned(self) -> set[int]:
        return {
            place.partition for place in self.app.assignor.assigned_actives() if place.topic == self._broker.raw_topic
        }

    def _raise_failure(self, starting: asyncio.Task[None]) -> None:
        if starting.done():
            starting.result()
        if failure := self._failure or self.app.crash_reason:
            raise failure


def _app(broker: Broker, folder: str) -> faust.App:
    credentials: Any = faust.SSLCredentials(broker.tls) if broker.tls else None
    if broker.mechanism:
        credentials = faust.SASLCredentials(
            username=broker.username,
            password=broker.password.read(),
            mechanism=broker.mechanism,
            ssl_context=broker.tls,
        )
    return faust.App(
        topics.group(broker, "process"),
        broker=[f"kafka://{address}" for address in broker.bootstrap.split(",")],
        broker_credentials=credentials,
        datadir=folder,
        store="memory://",
        loop=asyncio.get_running_loop(),
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        # A killed worker's partitions move once its session has timed out.
        broker_session_timeout=10,
        broker_heartbeat_interval=1,
        broker_rebalance_timeout=30,
        broker_request_timeout=40,
        broker_commit_interval=1,
        broker_max_poll_records=200,
        stream_buffer_maxsize=256,
        stream_recovery_delay=0,
        stream_wait_empty=False,  # messages stay unacknowledged until the next checkpoint
    )
