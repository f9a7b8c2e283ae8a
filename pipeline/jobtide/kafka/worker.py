"""The process role on Kafka: a Faust agent over the raw topic, with state in a table's changelog."""

import asyncio
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from faust.auth import OAuthCredentials

from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.erasure.job_retention import oldest_kept
from jobtide.kafka import topics
from jobtide.kafka.partition import Partition
from jobtide.lake.layout import Lake
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Timer, Watchdog
from jobtide_connectors.bookmarks import check_ends
from jobtide_connectors.broker import Broker, started

UNDELIVERED = 3  # seconds without progress after which the worker reads the topic directly, without Faust


async def process(config: Config, kafka: Kafka, broker: Broker, counters: Counters, shutdown: Shutdown) -> None:
    threading.excepthook = _unless_cancelled
    async with (
        started(broker.producer()) as producer,
        started(broker.consumer()) as probe,
        started(broker.admin()) as admin,
    ):
        with tempfile.TemporaryDirectory() as folder:
            worker = Worker(_app(broker, folder), broker, producer, probe, config, counters)
            try:
                await worker.run(admin, config.flush, kafka.stall_after, shutdown)
            finally:
                with suppress(TimeoutError):
                    await asyncio.wait_for(worker.app.stop(), 8)


def _unless_cancelled(failure: threading.ExceptHookArgs) -> None:
    """If Faust is stopped while the broker is down, its thread ends with this harmless exception."""
    if failure.exc_type is not asyncio.CancelledError:
        threading.__excepthook__(failure)


class Worker:
    def __init__(
        self,
        app: faust.App,
        broker: Broker,
        producer: AIOKafkaProducer,
        probe: AIOKafkaConsumer,
        config: Config,
        counters: Counters,
    ) -> None:
        self.app, self._broker, self._probe, self._counters = app, broker, probe, counters
        self._new_partition = partial(
            Partition,
            broker=broker,
            producer=producer,
            key=config.pseudonym_key,
            counters=counters,
            folder=Lake(config.lake).state,
        )
        self._keep = config.keep_jobs, config.keep_events
        self._table = app.Table(topics.STATE_TABLE, key_type=bytes, value_type=bytes)
        self._partitions: dict[int, Partition] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._rebalances = 0  # the number of rebalances at the last checkpoint
        self._is_handling, self._expiring = False, Timer(3600, due=True)
        self._is_awaited = False  # `undo` waits for the next checkpoint
        self._lock = asyncio.Lock()
        self._failure: Exception | None = None
        app.agent(app.topic(broker.raw_topic, key_type=bytes, value_type=bytes, allow_empty=True), name="compare")(
            self._agent
        )

    async def run(self, admin: AIOKafkaAdminClient, flush: float, stall_after: float, shutdown: Shutdown) -> None:
        raw = await self._broker.partitions(self._broker.raw_topic)
        starting = asyncio.create_task(self.app.start())
        saving, watchdog = Timer(flush), Watchdog("process", stall_after)
        ends = await self._probe.end_offsets(raw)
        checking, earlier = Timer(UNDELIVERED), None
        while not shutdown.is_overdue:
            stopping = bool(shutdown)
            self._raise_failure(starting)
            if saving.is_due() or self._is_awaited:
                self._is_awaited = False
                await self._save()
            committed = await topics.committed(admin, topics.group(self._broker, "process"), raw)
            mine = await self._positions(committed)
            check_ends(ends, ends := await self._probe.end_offsets(raw))
            backlog = await topics.backlog(self._probe, committed | mine, ends)
            self._counters.lag["process"] = lag = sum(backlog[tp] for tp in mine or backlog)
            watchdog.check(lag, tuple((mine or committed).values()))
            if checking.is_due():
                # Faust may drop a message while it starts. If no later message arrives, nothing else detects that.
                if lag and mine == earlier and not self._is_handling:
                    await self._positions({tp: at + min(backlog[tp], 200) for tp, at in mine.items()})
                earlier = mine if lag else None
            # After a signal, wait only for this worker's partitions. --until-idle waits for all partitions.
            if stopping and not (lag if shutdown.deadline else sum(backlog.values())):
                break
            await shutdown.sleep(min(flush, 1))
        await self._save()
        self._raise_failure(starting)

    async def _agent(self, stream: Any) -> None:
        # By default, Faust acknowledges a message even if handling it failed, and continues after an exception.
        async for event in stream.noack().events():
            while self.app.rebalancing:  # until then the table may be incomplete
                await asyncio.sleep(0.02)
            self._is_handling = True
            try:
                await self._handle(event)
            except Exception as error:
                self._failure = self._failure or error
            self._is_handling = False

    async def _handle(self, event: Any) -> None:
        record = event.message
        async with self._lock:
            if self._failure or record.partition not in self._assigned():
                return
            async with self._working_on(record.partition, record.offset) as partition:
                stamp = round(record.timestamp * 1000)
                await partition.process(record.offset, stamp, record.headers or (), record.value)
            self._is_awaited |= ("kind", b"undo") in (record.headers or ())

    async def _positions(self, committed: dict[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Returns the position of each assigned partition. Another worker may have advanced one in the meantime."""
        positions = {}
        async with self._lock:
            for tp, offset in committed.items():
                if tp.partition in self._assigned() and not self.app.rebalancing:
                    async with self._working_on(tp.partition, offset) as partition:
                        positions[tp] = partition.position
        return positions

    @asynccontextmanager
    async def _working_on(self, number: int, offset: int) -> AsyncIterator[Partition]:
        """Yields the partition, advanced to `offset`. An error discards it, as its state may be ahead of its events."""
        known = self._partitions.pop(number, None)
        partition = known or self._new_partition(number)
        if not known or offset > partition.position:
            table, tp = dict(self._table.data), TopicPartition(self._broker.raw_topic, number)
            end = (await self._probe.end_offsets([tp]))[tp]
            await partition.restore(table)
            await partition.catch_up(min(offset, end))
        yield partition
        self._partitions[number] = partition

    async def _save(self) -> None:
        async with self._lock:
            if self._failure:
                return
            for number in self._partitions.keys() - self._assigned() if not self.app.rebalancing else ():
                del self._partitions[number]
            rebalances, self._rebalances = self._rebalances, self.app.rebalancing_count
            expires = any(self._keep) and bool(self._partitions) and self._expiring.is_due()
            for partition in self._partitions.values():
                if expires:
                    await partition.expire(*map(oldest_kept, self._keep))
                if rebalances != self._rebalances:
                    partition.start_checkpoints_anew()
                await partition.save()
            saved = {each.place: each.position for each in self._partitions.values()}
            if saved != self._committed and not self.app.rebalancing:
                # Faust would commit only what it has delivered, which is not all that was processed.
                commit: Any = self.app.consumer._commit_offsets  # type: ignore[attr-defined]
                with suppress(TimeoutError):
                    self._committed = saved if await asyncio.wait_for(commit(saved), 5) else {}

    def _assigned(self) -> set[int]:
        return {tp.partition for tp in self.app.assignor.assigned_actives() if tp.topic == self._broker.raw_topic}

    def _raise_failure(self, starting: asyncio.Task[None]) -> None:
        if starting.done():
            starting.result()
        if failure := self._failure or self.app.crash_reason:
            raise failure


def _credentials(broker: Broker) -> Any:
    if broker.mechanism == "OAUTHBEARER":
        return OAuthCredentials(oauth_cb=broker.login["sasl_oauth_token_provider"], ssl_context=broker.tls)
    if broker.mechanism == "GSSAPI":
        names = {name.removeprefix("sasl_"): value for name, value in broker.login.items()}
        return faust.GSSAPICredentials(**names, ssl_context=broker.tls)
    if broker.mechanism:
        return faust.SASLCredentials(
            username=broker.username,
            password=broker.password.read(),
            mechanism=broker.mechanism,
            ssl_context=broker.tls,
        )
    return faust.SSLCredentials(broker.tls) if broker.tls else None


def _app(broker: Broker, folder: str) -> faust.App:
    return faust.App(
        topics.group(broker, "process"),
        broker=[f"kafka://{address}" for address in broker.bootstrap.split(",")],
        broker_credentials=_credentials(broker),
        datadir=folder,
        store="memory://",
        key_serializer="raw",
        value_serializer="raw",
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
        broker_max_poll_records=200,
        stream_buffer_maxsize=256,
        stream_recovery_delay=0,
        stream_wait_empty=False,  # messages are never acknowledged: checkpoints commit the offsets
    )
