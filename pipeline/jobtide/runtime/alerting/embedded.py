"""The alert role with no Kafka: it sees events as they are found, and does not wait for the lake."""

import logging
from math import inf

from jobtide.config.settings import Config
from jobtide.lake import damage
from jobtide.lake.writer import LakeWriter
from jobtide.model.events import BACKFILL_AGE, Event
from jobtide.model.schemas import FAMILIES
from jobtide.runtime.alerting.alerter import Alerter
from jobtide.runtime.alerting.outbox import PUBLISH
from jobtide.runtime.pipeline import Pipeline
from jobtide.service.counters import Counters
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.wire import Message

log = logging.getLogger("jobtide")


class AlertingPipeline(Pipeline):
    def __init__(self, writer: LakeWriter, config: Config, counters: Counters, alerter: Alerter) -> None:
        super().__init__(writer, config, counters)
        self.alerter = alerter
        self._seen = alerter.outbox.saved("lake")
        if self._seen != self._lake_version() and any(writer.lake.table(family).exists() for family in FAMILIES):
            self._catch_up()

    def feed(self, message: Message) -> None:
        super().feed(message)
        self.alerter.feed([], float(message.headers.get("read_at", 0)))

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

    def _catch_up(self) -> None:
        """Feeds the events stored while this role was not running, such as by `ingest`. They may end an alert."""
        from jobtide.runtime.alerting.history import history

        since = self.alerter.stopped_at - BACKFILL_AGE if self.alerter.stopped_at else inf
        rules, lake = [rule.compiled() for rule in self._config.rules], self._writer.lake
        damage.set_aside_suspects(lake)
        try:
            for _, event in history(lake, rules, since, inf):
                self.alerter.engine.feed(event, old=True)
        except JobtideError as error:  # capture must start anyway
            log.warning("the alert rules could not read the lake's recent events; run `jobtide verify`: %s", error)
