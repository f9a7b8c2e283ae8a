"""The alert role with no Kafka: it sees events as they are found, and does not wait for the lake."""

from collections.abc import Iterator, Mapping

from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.lake.writer import LakeWriter
from jobtide.model.events import BACKFILL_AGE, Event
from jobtide.model.observations import JobListing, Observation
from jobtide.model.schemas import FAMILIES
from jobtide.runtime.alerting.alerter import Alerter
from jobtide.runtime.alerting.outbox import PUBLISH
from jobtide.runtime.pipeline import Pipeline
from jobtide.service.counters import Counters
from jobtide_connectors.capture import Capture
from jobtide_connectors.wire import Message


class AlertingPipeline(Pipeline):
    def __init__(self, writer: LakeWriter, config: Config, counters: Counters, alerter: Alerter) -> None:
        self._polled: set[tuple[str, str]] = set()  # the clusters and sources that the current message shows live
        super().__init__(writer, config, counters, self._read)
        self.alerter = alerter
        alerter.recall()
        self._seen = alerter.outbox.saved("lake")
        if self._seen != self._lake_version() and any(writer.lake.table(family).exists() for family in FAMILIES):
            alerter.catch_up()

    def feed(self, message: Message) -> None:
        self._polled.clear()
        super().feed(message)
        for cluster, source in self._polled:
            self.alerter.engine.confirm_jobs(cluster, source, self.listed(cluster, source))
        self.alerter.feed([], float(message.headers.get("read_at", 0)))

    def _read(self, capture: Capture, listed: Mapping[str, int]) -> snapshots.Reading:
        reading = snapshots.read(capture, listed)

        def noting_listings() -> Iterator[Observation]:
            for each in reading.observations:
                if isinstance(each, JobListing):
                    self._polled.add((capture.cluster, capture.source))
                yield each

        is_live = not capture.digest and reading.at and capture.read_at - reading.at <= BACKFILL_AGE
        return reading._replace(observations=noting_listings()) if is_live else reading

    def _land(self, events: list[Event]) -> list[Event]:
        self.alerter.feed(new := super()._land(events))
        return new

    def commit(self) -> None:
        """The engine commits first, so after a crash it gets some events again but never misses one."""
        self.alerter.commit()
        waiting = self.alerter.outbox.waiting(PUBLISH)
        self._counters.landed += len(self._writer.add_events(each.alert for each in waiting))
        super().commit()
        if waiting:
            self.alerter.published(waiting[-1].id)
        if self._seen != (version := self._lake_version()):
            self.alerter.outbox.commit({"lake": version})
            self._seen = version

    def _lake_version(self) -> bytes:
        return str(self._writer.saved("commit")).encode()
