"""The live alert engine and its outbox, used both with and without Kafka."""

import logging
from collections.abc import Iterator

import msgspec

from jobtide.alerts.engine import Engine
from jobtide.config.settings import Config
from jobtide.gpus.idle_gpus import Idle
from jobtide.lake.layout import Lake
from jobtide.model.events import Event
from jobtide.model.order import places_in_order
from jobtide.runtime.alerting.measured import budget_usage, idle_gpus
from jobtide.runtime.alerting.outbox import PUBLISH, Outbox
from jobtide.runtime.erasure import erase_from_alerts
from jobtide.runtime.lake_watch import LakeWatch
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Timer
from jobtide_connectors import clock

PROMPT = 1  # the minimum seconds between commits that new alerts trigger
log = logging.getLogger("jobtide")


class Alerter:
    def __init__(self, config: Config, counters: Counters, *, drains: bool) -> None:
        lake, rules = Lake(config.lake), config.rules
        self._lock, self._counters, self._drains = lake.lock("alerter"), counters, drains
        self.outbox = Outbox(lake.alerts)
        erase_from_alerts(lake, self.outbox)
        for route, count in self.outbox.keep_only([route.name for route in config.route]).items():
            log.warning("route %s is no longer in the config, so %d alerts for it are dropped", route, count)
        self._routes = {rule.name: [route.name for route in config.route if route.takes(rule)] for rule in rules}
        compiled = [rule.compiled() for rule in rules]
        self.engine = Engine(compiled, self.outbox.saved("engine"))
        self.stopped_at = self.engine.now  # when the previous run stopped; 0 if there was none
        self.engine.go_live(clock.now(), drains=drains)
        self._alerts: list[Event] = []
        self._unsilenced = set[str]()  # entities
        self._silence_check = Timer(PROMPT)
        self.engine.set_silences(self.outbox.silences())
        self._idle: Idle = msgspec.msgpack.decode(saved) if (saved := self.outbox.saved("idle_gpus")) else {}
        self._budgets = LakeWatch("the budgets", config.flush, lambda: budget_usage(config, counters.notice))
        self._gpus = LakeWatch("the use of GPUs", config.flush, lambda: idle_gpus(config, self._idle, counters.notice))
        self._has_budgets = bool(config.budget)
        self._has_gpu_rule = any("gpu.idle" in rule.match.types for rule in compiled)
        self._unpublished, self._dirty = bool(self.outbox.length(PUBLISH)), True

    def __enter__(self) -> "Alerter":
        return self

    def __exit__(self, *_: object) -> None:
        self.outbox.close()
        self._lock.close()

    @property
    def has_new_alerts(self) -> bool:
        self._alerts += self.engine.take_alerts()
        return bool(self._alerts or self._unsilenced) or self._unpublished

    def feed(self, events: list[Event], through: float = 0) -> None:
        """Feeds events. `through` is the time up to which all published events are now fed; later ones may remain."""
        if events:
            self.engine.set_silences(self.outbox.silences())
        for index in places_in_order(events):
            self.engine.feed(events[index])
        self._dirty |= bool(events)
        if self.engine.now < through <= clock.now():
            self.advance(through, is_complete=False)  # a later event may yet resolve a silenced alert

    def advance(self, now: float, *, last: bool = False, is_complete: bool = True) -> None:
        """Advances the engine's time. A run that drains its sources has all their events only at the `last` call."""
        if last or not self._drains:
            if self._silence_check.is_due():
                self.engine.set_silences(self.outbox.silences())
            for event in self._measured(afresh=last):
                self.engine.feed(event)
                self._dirty = True
            self.engine.advance(now, last=last)
            if is_complete:
                self._unsilenced.update(self.engine.take_unsilenced())

    def _measured(self, *, afresh: bool) -> Iterator[Event]:
        if self._has_budgets:
            yield from self._budgets.take(afresh=afresh) or ()
        if self._has_gpu_rule and (found := self._gpus.take(afresh=afresh)):
            events, self._idle = found  # a measurement counts only once the engine has its events
            yield from events

    def commit(self, **position: bytes) -> None:
        """Call this before any commit that stops the fed events from being delivered again."""
        if not (self.has_new_alerts or self._dirty or position):
            return
        held = [*self.outbox.silenced(), *self._alerts] if self._unsilenced else []
        unsilenced = [each for each in held if each["entity"] in self._unsilenced and each["type"] == "alert.fired"]
        state = {"engine": self.engine.save(), "idle_gpus": msgspec.msgpack.encode(self._idle), **position}
        self.outbox.commit(state, map(self._routed, self._alerts), map(self._routed, unsilenced))
        self._counters.count(self._alerts)
        for alert in self._alerts:
            remark = " (silenced)" if alert["silence_id"] else ""
            log.info("%s %s%s: %s", alert["severity"], alert["rule"], remark, alert["summary"])
        for alert in unsilenced:
            log.info("%s %s is no longer silenced: %s", alert["severity"], alert["rule"], alert["summary"])
        self._unsilenced = set()
        self._unpublished, self._alerts, self._dirty = self.has_new_alerts, [], False

    def _routed(self, alert: Event) -> tuple[Event, list[str]]:
        return alert, [] if alert["backfill"] else self._routes.get(alert["rule"], [])

    def published(self, through: int) -> None:
        self.outbox.release(PUBLISH, through)
        self._unpublished = False
