"""The alert role on Kafka: reads the event topics, and writes the alert topic."""

import asyncio
from collections import deque
from contextlib import suppress
from math import inf
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from jobtide.alerts.engine import families_for
from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.kafka import codec, topics
from jobtide.kafka.publishing import send_event
from jobtide.model.events import Event
from jobtide.runtime.alerting.alerter import PROMPT, Alerter
from jobtide.runtime.alerting.outbox import PUBLISH
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Timer, Watchdog, to_completion
from jobtide_connectors import bookmarks, clock
from jobtide_connectors.bookmarks import Bookmark, Bookmarks
from jobtide_connectors.broker import Broker, started


async def watch(
    config: Config, kafka: Kafka, broker: Broker, alerter: Alerter, counters: Counters, shutdown: Shutdown
) -> None:
    """Offsets are committed with the engine's state. The group's offsets are only for monitoring."""
    families = families_for(rule.compiled() for rule in config.rules)
    name = await topics.offsets_name(broker)
    partitions = await broker.partitions(*(topics.event_topic(broker, family) for family in families))
    async with started(broker.consumer(topics.group(broker, "alert"))) as consumer, started(broker.producer()) as out:
        saved = alerter.outbox.saved(name)
        if not alerter.has_recalled:
            await to_completion(alerter.recall, await _published(broker, consumer))
        merge = Merge(consumer, await bookmarks.resume(consumer, bookmarks.unpack(saved, partitions)))
        if any(start > merge.offsets[tp] for tp, start in (await consumer.beginning_offsets(partitions)).items()):
            await to_completion(alerter.catch_up)  # only the lake has the events that Kafka has removed
        flush, prompt, watchdog = Timer(config.flush), Timer(PROMPT, due=True), Watchdog("alert", kafka.stall_after)
        done = False
        while not done:
            stopping, looked_at = bool(shutdown), clock.now()
            # A round reads all that the topics held at its start. Only then can the engine's time advance safely.
            await merge.aim()
            while merge.lag and not shutdown.is_overdue and not (alerter.has_new_alerts and prompt.is_due()):
                records, through = await merge.take()
                await to_completion(_feed, alerter, records, through)
                counters.lag["alert"] = merge.lag
                watchdog.check(merge.lag, tuple(merge.offsets.values()))
            done = (stopping and not merge.lag) or shutdown.is_overdue
            if not merge.lag:
                await to_completion(alerter.advance, looked_at, last=done and not shutdown.deadline)
            if done or alerter.has_new_alerts or flush.is_due():
                await to_completion(alerter.commit, **{name: bookmarks.pack(merge.positions, saved)})
                if waiting := await to_completion(alerter.outbox.waiting, PUBLISH):
                    alerts = [each.alert for each in waiting]
                    await asyncio.gather(*[await send_event(out, broker, each, codec.encode(each)) for each in alerts])
                    await to_completion(alerter.published, waiting[-1].id)
                with suppress(*topics.BROKER_ERRORS):
                    await asyncio.wait_for(consumer.commit(merge.offsets), 2)
            if not (done or merge.lag):
                await shutdown.sleep(0.5)


async def _published(broker: Broker, consumer: AIOKafkaConsumer) -> list[Event]:
    """Returns the alerts on the topic. The newest may not be in the lake yet."""
    consumer.assign(partitions := await broker.partitions(topics.event_topic(broker, "alert")))
    await consumer.seek_to_beginning(*partitions)
    records: list[Any] = []
    for tp, end in (await consumer.end_offsets(partitions)).items():
        while await consumer.position(tp) < end:
            records += (await consumer.getmany(tp, timeout_ms=200)).get(tp, ())
    return _decoded(records)


def _feed(alerter: Alerter, records: list[Any], through: float) -> None:
    alerter.feed(_decoded(records), through)


def _decoded(records: list[Any]) -> list[Event]:
    events: list[Event] = []
    for record in records:
        with suppress(ValueError):  # the sink reports messages that are not events
            events.append(codec.decode(record.value or b"", record.headers))
    return events


class Merge:
    """Merges partitions in order of publication time, even if the broker serves them unevenly."""

    def __init__(self, consumer: AIOKafkaConsumer, positions: Bookmarks) -> None:
        self._consumer, self.positions, self._ends = consumer, positions, bookmarks.offsets(positions)
        self._fetched = {tp: deque[Any]() for tp in positions}

    @property
    def offsets(self) -> dict[TopicPartition, int]:
        return bookmarks.offsets(self.positions)

    @property
    def lag(self) -> int:
        return sum(max(self._ends[tp] - offset, 0) for tp, offset in self.offsets.items())

    async def aim(self) -> None:
        self._ends = await self._consumer.end_offsets(list(self.positions))
        bookmarks.check_ends(self.offsets, self._ends)

    async def take(self) -> tuple[list[Any], float]:
        """Returns the records that no unread record can precede, and the time up to which that is true (or 0)."""
        behind = [tp for tp, offset in self.offsets.items() if offset < self._ends[tp]]
        if empty := [tp for tp in behind if not self._fetched[tp]]:
            batches = await self._consumer.getmany(*empty, timeout_ms=200)
            for tp in empty:
                self._fetched[tp] += batches.get(tp, ())
                if not self._fetched[tp] and (at := await self._consumer.position(tp)) > self.positions[tp].offset:
                    self.positions[tp] = Bookmark(at)  # Kafka has removed what we were waiting for
        horizon = min((self._reach(tp) for tp in behind), default=inf)
        records = []
        for tp in behind:
            fetched = self._fetched[tp]
            # Timestamps in a partition may decrease, so take everything up to the last record within the horizon.
            count = max((number for number, each in enumerate(fetched, 1) if each.timestamp <= horizon), default=0)
            if taken := [fetched.popleft() for _ in range(count)]:
                records += taken
                self.positions[tp] = Bookmark.after(taken[-1])
        return records, horizon / 1000 if abs(horizon) < inf else 0

    def _reach(self, tp: TopicPartition) -> float:
        fetched = self._fetched[tp]
        if (fetched[-1].offset + 1 if fetched else self.positions[tp].offset) >= self._ends[tp]:
            return inf
        return float(fetched[-1].timestamp) if fetched else -inf
