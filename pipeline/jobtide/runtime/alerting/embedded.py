"""The alert role with no Kafka: it sees events as they are found, and does not wait for the lake."""

from math import inf

from jobtide.changes.events import OLD_NEWS, Event
from jobtide.lake.schemas import SCHEMAS
from jobtide.lake.writer import LakeWriter
from jobtide.runtime.alerting.alerter import Alerter
from jobtide.runtime.alerting.outbox import PUBLISH
from jobtide.runtime.config import Config
from jobtide.runtime.pipeline import Pipeline
from jobtide.runtime.tally import Tally
from jobtide_connectors.wire import Message


class AlertingPipeline(Pipeline):
    def __init__(self, writer: LakeWriter, config: Config, tally: Tally, alerter: Alerter) -> None:
        super().__init__(writer, config, tally)
        self.alerter = alerter
        self._seen = alerter.outbox.saved("lake")
        if self._seen != self._lake_version() and any(writer.lake.table(family).exists() for family in SCHEMAS):
            self._catch_up()

    def feed(self, message: Message) -> None:
        super().feed(message)
        self.alerter.feed([], float(message.headers.get("read_at", 0)))

    def _land(self, events: list[Event]) -> list[Event]:
        self.alerter.feed(new := super()._land(events))
        return new

    def commit(self) -> None:
        """The engine commits first. After a crash it is then given some events again, and never misses one."""
        self.alerter.commit()
        waiting = self.alerter.outbox.waiting(PUBLISH)
        self._tally.landed += len(self._writer.add_events(each.alert for each in waiting))
        super().commit()
        if waiting:
            self.alerter.published(waiting[-1].id)
        if self._seen != (version := self._lake_version()):
            self.alerter.outbox.commit({"lake": version})
            self._seen = version

    def _lake_version(self) -> bytes:
        return str(self._writer.saved("commit")).encode()

    def _catch_up(self) -> None:
        """Events that reached the lake without us, by ingest say, will never come again, and may end an alert."""
        from jobtide.runtime.alerting.history import history

        since = self.alerter.stopped_at - OLD_NEWS if self.alerter.stopped_at else inf
        for _, event in history(self._writer.lake, [rule.compiled() for rule in self._config.rules], since, inf):
            self.alerter.engine.feed(event, old=True)
