"""The alert role on Kafka: the event topics in, the alert topic out."""

import asyncio
from collections import deque
from contextlib import suppress
from math import inf
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from jobtide.alerts.engine import families_for
from jobtide.config.settings import Config, Kafka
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
    """Offsets commit with the engine's state. The group's copy is for monitoring."""
    families = families_for(rule.compiled() for rule in config.rules)
    name = await topics.offsets_name(broker)
    partitions = await broker.partitions(*(topics.event_topic(broker, family) for family in families))
    async with started(broker.consumer(topics.group(broker, "alert"))) as consumer, started(broker.producer()) as out:
        saved = alerter.outbox.saved(name)
        merge = Merge(consumer, await bookmarks.resume(consumer, bookmarks.unpack(saved, partitions)))
        flush, prompt, watchdog = Timer(config.flush), Timer(PROMPT, due=True), Watchdog("alert", kafka.stall_after)
        done = False
        while not done:
            stopping, looked_at = bool(shutdown), clock.now()
            # A round takes all that the topics held when it began. Only then is it known that nothing else happened.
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
                await to_completion(alerter.commit, **{name: bookmarks.pack(merge.marks, saved)})
                if waiting := await to_completion(alerter.outbox.waiting, PUBLISH):
                    alerts = [each.alert for each in waiting]
                    await asyncio.gather(*[await send_event(out, broker, each, codec.encode(each)) for each in alerts])
                    await to_completion(alerter.published, waiting[-1].id)
                with suppress(*topics.BROKER_ERRORS):
                    await asyncio.wait_for(consumer.commit(merge.offsets), 2)
            if not (done or merge.lag):
                await shutdown.sleep(0.5)


def _feed(alerter: Alerter, records: list[Any], through: float) -> None:
    events: list[Event] = []
    for record in records:
        with suppress(ValueError):  # the sink reports what is no event
            events.append(codec.decode(record.value or b"", record.headers))
    alerter.feed(events, through)


class Merge:
    """Reads partitions in step, by the time of publication, however unevenly the broker serves them."""

    def __init__(self, consumer: AIOKafkaConsumer, marks: Bookmarks) -> None:
        self._consumer, self.marks, self._ends = consumer, marks, bookmarks.offsets(marks)
        self._fetched = {place: deque[Any]() for place in marks}

    @property
    def offsets(self) -> dict[TopicPartition, int]:
        return bookmarks.offsets(self.marks)

    @property
    def lag(self) -> int:
        return sum(max(self._ends[place] - offset, 0) for place, offset in self.offsets.items())

    async def aim(self) -> None:
        self._ends = await self._consumer.end_offsets(list(self.marks))
        bookmarks.check_ends(self.offsets, self._ends)

    async def take(self) -> tuple[list[Any], float]:
        """The records that no partition can still precede, and the time up to which that holds (0: it is not known)."""
        behind = [place for place, offset in self.offsets.items() if offset < self._ends[place]]
        if empty := [place for place in behind if not self._fetched[place]]:
            batches = await self._consumer.getmany(*empty, timeout_ms=200)
            for place in empty:
                self._fetched[place] += batches.get(place, ())
                if not self._fetched[place] and (at := await self._consumer.position(place)) > self.marks[place].offset:
                    self.marks[place] = Bookmark(at)  # Kafka has removed what we were waiting for
        horizon = min((self._reach(place) for place in behind), default=inf)
        records = []
        for place in behind:
            fetched = self._fetched[place]
            # Times within a partition may fall, so all up to the last one inside the horizon goes.
            count = max((number for number, each in enumerate(fetched, 1) if each.timestamp <= horizon), default=0)
            if taken := [fetched.popleft() for _ in range(count)]:
                records += taken
                self.marks[place] = Bookmark.after(taken[-1])
        return records, horizon / 1000 if abs(horizon) < inf else 0

    def _reach(self, place: TopicPartition) -> float:
        fetched = self._fetched[place]
        if (fetched[-1].offset + 1 if fetched else self.marks[place].offset) >= self._ends[place]:
            return inf
        return float(fetched[-1].timestamp) if fetched else -inf
