"""The live alert engine and its outbox, used both with and without Kafka."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from math import inf

import msgspec
import zstandard

from jobtide.alerts.engine import Engine, families_for
from jobtide.alerts.state import DAY, State
from jobtide.config.alerts import compile_rules
from jobtide.config.settings import Config
from jobtide.gpus.idle_gpus import Idle
from jobtide.gpus.spinning_gpus import STEPS, ended
from jobtide.lake import damage, forgotten, gpu_map
from jobtide.lake.layout import Lake
from jobtide.model.events import BACKFILL_AGE, Event
from jobtide.model.forgotten import PERSON_COLUMNS
from jobtide.model.order import places_in_order
from jobtide.model.samples import IDLE_GPU_FIELDS
from jobtide.model.schemas import FAMILIES
from jobtide.runtime.alerting import digests
from jobtide.runtime.alerting.daily_audit import DailyAudit
from jobtide.runtime.alerting.measured import budget_usage, idle_gpus, spinning_gpus
from jobtide.runtime.alerting.outbox import PUBLISH, Outbox
from jobtide.runtime.erasure import erase_from_alerts
from jobtide.runtime.lake_watch import LakeWatch
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Timer
from jobtide_connectors import clock
from jobtide_connectors.database import is_damage
from jobtide_connectors.errors import Damaged, JobtideError

PROMPT = 1  # the minimum seconds between commits that new alerts trigger
DIGESTS_EVERY = 300  # seconds between two looks at whether one is due
log = logging.getLogger("jobtide")


class Alerter:
    def __init__(self, config: Config, counters: Counters, *, drains: bool) -> None:
        lake, rules = Lake(config.lake), config.rules
        compiled = compile_rules(rules, config)
        self._lock, self._counters, self._drains = lake.lock("alerter"), counters, drains
        self._lake, self._rules, self.outbox = lake, compiled, _intact_outbox(lake)
        erase_from_alerts(lake, self.outbox)
        names_logins = any(each.patterns.keys() & PERSON_COLUMNS for each in self.outbox.silences())
        if names_logins and (key := config.pseudonym_key):  # otherwise this role may have no access to the key
            self.outbox.hide_logins(key)
        for route, count in self.outbox.keep_only([route.name for route in config.route]).items():
            log.warning("route %s is no longer in the config, so %d alerts for it are dropped", route, count)
        self._routes = {rule.name: [route.name for route in config.route if route.takes(rule)] for rule in rules}
        self.engine = Engine(
            compiled, self.outbox.saved("engine"), partial(gpu_map.scheduler_index, config.mapped_gpus)
        )
        self._stopped_at = self.engine.now  # when the previous run stopped; 0 if there was none
        self.engine.go_live(clock.now(), drains=drains)
        self._alerts: list[Event] = []
        self._unsilenced = set[str]()  # entities
        self._silence_check = Timer(PROMPT)
        self.engine.set_silences(self.outbox.silences())
        self._idle: Idle = msgspec.msgpack.decode(saved) if (saved := self.outbox.saved("idle_gpus")) else {}
        self._budgets = LakeWatch("the budgets", config.flush, lambda: budget_usage(config, counters.notice))
        self._gpus = LakeWatch("the use of GPUs", config.flush, lambda: idle_gpus(config, self._idle, counters.notice))
        self._idle_after = config.gpu_idle_after
        self._spins = LakeWatch("the work of GPUs", self._idle_after / STEPS / 3, lambda: spinning_gpus(config))
        self._audits = LakeWatch("the audit", config.audit_every, DailyAudit(config, counters.notice, drains=drains))
        self._digests = LakeWatch("the digests", DIGESTS_EVERY, lambda: digests.due(config, self.outbox.saved, _now()))
        self._has_digests = bool(config.digest)
        self._has_audit_rule = any("audit.failed" in rule.match.types for rule in compiled)
        self._has_budgets = bool(config.budget)
        self._has_gpu_rule = any("gpu.idle" in rule.match.types for rule in compiled)
        self._has_spin_rule = any("gpu.spinning" in rule.match.types for rule in compiled)
        self._unpublished, self._dirty = bool(self.outbox.length(PUBLISH)), True
        self.has_recalled = self.has_published = False

    def __enter__(self) -> "Alerter":
        return self

    def __exit__(self, *_: object) -> None:
        self.outbox.close()
        self._lock.close()

    @property
    def has_new_alerts(self) -> bool:
        self._alerts += self.engine.take_alerts()
        return bool(self._alerts or self._unsilenced) or self._unpublished

    def recall(self, on_topic: Iterable[Event] = ()) -> None:
        """Takes over the published alerts that the state has lost. Call this before any events are fed."""
        self.has_recalled = True
        alerts = [*map(forgotten.read(self._lake).in_event, on_topic)] if self._lake.forgotten.exists() else [*on_topic]
        alerts += (each.alert for each in self.outbox.waiting(PUBLISH))
        if self._lake.files("alert"):
            from jobtide.runtime.alerting.history import alerts_to_recall

            damage.set_aside_suspects(self._lake)
            try:
                alerts += alerts_to_recall(self._lake, (self._stopped_at or clock.now()) - DAY)
            except JobtideError as error:  # capture must start anyway
                log.warning("the lake's alerts could not be read; run `jobtide verify`: %s", error)
        pending = self._alerts = self._alerts + self.engine.take_alerts()
        missed = self.engine.recall([*alerts, *pending], self._stopped_at)
        if not (missed.open or missed.resolved):
            return
        log.warning("the alerts' state is behind the lake, and takes over %d open alerts", len(missed.open))
        log.warning("silences and unsent notifications of the lost state are gone: add the silences again")
        self._recall_idle_gpus()
        for family, since in self._what_could_end(missed.open).items():
            self._feed_history([family], since)
        self.outbox.take_over(map(self._routed, missed.open), missed.resolved)
        self.commit()

    def catch_up(self) -> None:
        """Feeds the events stored while this role was not running, such as by `ingest`. They count as old."""
        damage.set_aside_suspects(self._lake)
        since = self._stopped_at - BACKFILL_AGE if self._stopped_at else clock.now() - DAY
        self._feed_history(families_for(self._rules), since)

    def _feed_history(self, families: list[str], since: float) -> None:
        from jobtide.runtime.alerting.history import history

        try:
            for _, event in history(self._lake, families, since, inf):
                self.engine.feed(event, old=True)
        except JobtideError as error:  # capture must start anyway
            log.warning("the alert rules could not read the lake's recent events; run `jobtide verify`: %s", error)

    def _what_could_end(self, alerts: list[Event]) -> dict[str, float]:
        """Returns the families of events that may have ended these alerts, each with the time from which."""
        found: dict[str, float] = {}
        for rule in self._rules:
            began = [alert["fired_at"] / 1000 for alert in alerts if alert["rule"] == rule.name]
            if began and (ending := rule.match if rule.absent else rule.until):
                for family in {kind.partition(".")[0] for kind in ending.types} & FAMILIES.keys():
                    found[family] = min(found.get(family, inf), *began)
        return found

    def _recall_idle_gpus(self) -> None:
        """The next measurement then says for each of them whether it is still idle."""
        for cluster, subject in self.engine.open_subjects():
            if subject.keys() == {"run_key", "gpu"}:
                row = dict.fromkeys(IDLE_GPU_FIELDS) | subject | {"cluster": cluster, "announced_at": 0}
                self._idle.setdefault(f"{subject['run_key']}/{subject['gpu']}", row)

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
            for batch in (self._has_digests and self._digests.take(afresh=last)) or ():
                self.outbox.post(*batch)
            self.engine.advance(now, last=last)
            if is_complete:
                self._unsilenced.update(self.engine.take_unsilenced())

    def _measured(self, *, afresh: bool) -> Iterator[Event]:
        if self._has_budgets:
            yield from self._budgets.take(afresh=afresh) or ()
        if self._has_audit_rule:
            yield from self._audits.take(afresh=afresh) or ()
        if self._has_gpu_rule and (found := self._gpus.take(afresh=afresh)):
            events, self._idle = found  # a measurement counts only once the engine has its events
            yield from events
        if self._has_spin_rule and (spinning := self._spins.take(afresh=afresh)) is not None:
            yield from (*ended(self.engine.open_subjects(), spinning, self._idle_after, clock.now()), *spinning)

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
        self._unpublished, self.has_published = False, True


def _intact_outbox(lake: Lake) -> Outbox:
    """A damaged file is replaced, because it must not stop capture."""
    outbox = None
    try:
        (outbox := Outbox(lake.alerts)).check()
        outbox.silences()
        if saved := outbox.saved("engine"):
            State.unpack(saved)
    except (Damaged, sqlite3.DatabaseError, zstandard.ZstdError, msgspec.DecodeError) as error:
        if isinstance(error, sqlite3.DatabaseError) and not is_damage(error):
            raise
        if outbox:
            outbox.close()
        target = damage.move_away(lake, lake.alerts, lake.alerts.name)
        log.warning("%s is damaged, and was moved to %s. Add any silences again", lake.alerts, target)
        return Outbox(lake.alerts)
    return outbox


def _now() -> datetime:
    return datetime.fromtimestamp(clock.now(), UTC)
