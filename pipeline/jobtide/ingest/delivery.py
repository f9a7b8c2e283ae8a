"""Delivers the input of `jobtide ingest` to the lake, or to the pipeline that is running on it."""

import asyncio
import time
from collections.abc import Callable, Iterable

from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.ingest.reading_ahead import ReadingAhead
from jobtide.lake import gpu_map
from jobtide.lake.layout import Busy, Lake
from jobtide.lake.writer import LakeWriter
from jobtide.runtime.erasure import erase_from_ledger
from jobtide.runtime.pipeline import Pipeline
from jobtide.service.counters import Counters
from jobtide.service.upkeep import run_upkeep
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.spool import Spool
from jobtide_connectors.wire import Message, Sender, pack


def deliver(
    captures: Iterable[Capture],
    config: Config,
    counters: Counters,
    *,
    has_config: bool,
    ahead: ReadingAhead | None = None,
) -> str | None:
    """Returns a name for the receiver of the captures, or None if they were processed here."""
    if config.kafka:
        asyncio.run(publish_messages(map(pack, captures), config.kafka, config.kafka.broker().raw_topic))
        return f"the topic {config.kafka.prefix}.raw"
    lake = Lake(config.lake)
    try:
        writer = LakeWriter(lake)
    except Busy as error:
        if not (has_config and lake.is_locked("processor")):
            raise JobtideError(f"{error}; to feed a running pipeline, give ingest its --config") from None
        _hand_over(map(pack, captures), lake, config)
        return "the running pipeline"
    with writer:
        erase_from_ledger(writer)
        process(captures, writer, config, counters, ahead)
        if has_config:
            gpu_map.store(lake, config.mapped_gpus)
        # It reuses the memory that the state has just freed.
        run_upkeep(lake, *config.retention)
    return None


def process(
    captures: Iterable[Capture], writer: LakeWriter, config: Config, counters: Counters, ahead: ReadingAhead | None
) -> None:
    pipeline = Pipeline(writer, config, counters, ahead.read if ahead else snapshots.read)
    sender, committed = Sender(), time.monotonic()
    if ahead:
        ahead.begin(pipeline, writer, config.pseudonym_key)
    for capture in captures:
        pipeline.feed(sender.number(pack(capture, compress=False)))
        if time.monotonic() - committed > max(config.flush, 60):
            pipeline.commit()
            committed = time.monotonic()
    pipeline.tend_tables()
    pipeline.commit()


def _hand_over(messages: Iterable[Message], lake: Lake, config: Config) -> None:
    spool = Spool(lake.spool, config.spool_size)

    def wait_while(busy: Callable[[], bool]) -> None:
        while busy():
            if not lake.is_locked("processor"):
                raise JobtideError("the pipeline stopped; the input sent so far is in its spool. Run ingest again")
            time.sleep(0.05)

    for message in messages:
        # Half the spool is left to the live polls.
        wait_while(lambda: spool.size() > spool.limit // 2 and bool(spool.rows()))
        spool.put_messages([message])
    last = spool.rows().stop - 1
    wait_while(lambda: last in spool.rows())  # until it is in the lake


async def publish_messages(messages: Iterable[Message], kafka: Kafka, topic: str) -> None:
    from jobtide.kafka.topics import create_topics, reaching
    from jobtide_connectors.broker import started
    from jobtide_connectors.publish import publish

    broker, sender = kafka.broker(), Sender()
    async with reaching(broker):
        await create_topics(broker, kafka)
        async with started(broker.producer()) as producer:
            for message in messages:
                async with asyncio.timeout(120):
                    await publish(producer, topic, [sender.number(message)])
