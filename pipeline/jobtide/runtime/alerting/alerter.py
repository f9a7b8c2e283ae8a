"""The live alert engine and its outbox, used both with and without Kafka."""

import logging

from jobtide.alerts.engine import Engine
from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.model.events import Event
from jobtide.model.order import places_in_order
from jobtide.runtime.alerting.budgets import BudgetWatch
from jobtide.runtime.alerting.idle_gpus import IdleGpuWatch
from jobtide.runtime.alerting.outbox import PUBLISH, Outbox
from jobtide.service.counters import Counters
from jobtide_connectors import clock

PROMPT = 1  # the minimum seconds between commits that new alerts trigger
log = logging.getLogger("jobtide")


class Alerter:
    def __init__(self, config: Config, counters: Counters, *, drains: bool) -> None:
        lake, rules = Lake(config.lake), config.rules
        self._lock, self._counters, self._drains = lake.lock("alerter"), counters, drains
        self.outbox = Outbox(lake.alerts)
        for route, count in self.outbox.keep_only([route.name for route in config.route]).items():
            log.warning("route %s is no longer in the config, so %d alerts for it are dropped", route, count)
        self._routes = {rule.name: [route.name for route in config.route if route.takes(rule)] for rule in rules}
        self.engine = Engine([rule.compiled() for rule in rules], self.outbox.saved("engine"))
        self.stopped_at = self.engine.now  # when the previous run stopped; 0 if there was none
        self.engine.go_live(clock.now(), drains=drains)
        self._alerts: list[Event] = []
        self._idle_gpus = IdleGpuWatch(config, self.outbox.saved("idle_gpus"))
        self._watches = BudgetWatch(config), self._idle_gpus
        self._unpublished, self._dirty = bool(self.outbox.length(PUBLISH)), True

    def __enter__(self) -> "Alerter":
        return self

    def __exit__(self, *_: object) -> None:
        self.outbox.close()
        self._lock.close()

    @property
    def has_new_alerts(self) -> bool:
        self._alerts += self.engine.take_alerts()
        return bool(self._alerts) or self._unpublished

    def feed(self, events: list[Event], through: float = 0) -> None:
        """Feeds events. `through` is the time up to which all published events are now fed; later ones may remain."""
        for index in places_in_order(events):
            self.engine.feed(events[index])
        self._dirty |= bool(events)
        if self.engine.now < through <= clock.now():
            self.advance(through)

    def advance(self, now: float, *, last: bool = False) -> None:
        """Advances the engine's time. A run that drains its sources has all their events only at the `last` call."""
        if last or not self._drains:
            for watch in self._watches:
                for event in watch.measure_now() if last else watch.take_events():
                    self.engine.feed(event)
                    self._dirty = True
            self.engine.advance(now, last=last)

    def commit(self, **position: bytes) -> None:
        """Call this before any commit that stops the fed events from being delivered again."""
        if not (self.has_new_alerts or self._dirty or position):
            return
        routed = [(alert, [] if alert["backfill"] else self._routes.get(alert["rule"], [])) for alert in self._alerts]
        self.outbox.commit({"engine": self.engine.save(), "idle_gpus": self._idle_gpus.save(), **position}, routed)
        self._counters.count(self._alerts)
        for alert in self._alerts:
            log.info("%s %s: %s", alert["severity"], alert["rule"], alert["summary"])
        self._unpublished, self._alerts, self._dirty = self.has_new_alerts, [], False

    def published(self, through: int) -> None:
        self.outbox.release(PUBLISH, through)
        self._unpublished = False
