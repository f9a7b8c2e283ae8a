"""Groups raised watches into incidents, and emits one alert when an incident begins and one when it ends."""

from collections.abc import Iterable, Mapping
from math import inf

from jobtide.alerts.enrichment import OF_A_NODE, JobPlacement
from jobtide.alerts.message import SHOWN, one_line, render
from jobtide.alerts.rule import Rule
from jobtide.alerts.silence import Silence, covering, described
from jobtide.alerts.state import Hit, Incident, State, Watch, hashed
from jobtide.changes.context import Context
from jobtide.model.conditions import listed
from jobtide.model.events import Event, event_id, millis
from jobtide.schedulers.enricher import keep
from jobtide.wording import duration

JOINS = 300  # a subject may join an incident up to this many seconds after the previous one did
LINGERS = 120  # seconds that an alert stays open after the subjects it names have recovered, while others have not
EVENT_IDS, EXPLAINS, COUNTED = 100, 10_000, 100_000  # the maximum numbers kept for each incident


class Incidents:
    def __init__(
        self, state: State, placement: JobPlacement, rules: Mapping[str, Rule], alerts: Iterable[Event] = ()
    ) -> None:
        self._state, self._placement, self._rules, self._all = state, placement, rules, state.incidents
        self._waiting = {entity: None for entity, each in self._all.items() if each.due is not None}
        self._outdated = {entity: None for entity, each in self._all.items() if each.outdated_at is not None}
        self._newest = {each.merge_key: entity for entity, each in self._all.items()}
        self._causes = {name for rule in rules.values() for name in rule.unless}
        self._alerts = list(alerts)
        self.silences: list[Silence] = []
        self._reviewed_under: list[str] | None = None  # the silences in force when silenced alerts were last reviewed

    def take_alerts(self) -> list[Event]:
        alerts, self._alerts = self._alerts, []
        return alerts

    def join(self, key: str, watch: Watch, at: float, *, old: bool = False, late: bool = False) -> None:
        rule = self._rules[watch.rule]
        # Silenced subjects never share an alert with others, which would then be silenced too.
        merge_key = watch.merge_key + (f"\x1f{silence}" if (silence := self._silence_of(watch, at)) else "")
        entity = self._newest.get(merge_key, "")
        incident = self._all.get(entity) if rule.merge is not None else None
        if not incident or incident.ending or incident.old != old or not _is_in_time(incident, at):
            entity = self._newest[merge_key] = f"{watch.cluster}/{rule.name}/{event_id(key, at)[:16]}"
            due = self._state.now + rule.wait
            incident = Incident(
                rule.name, watch.cluster, watch.scheduler, merge_key, at, at, due, rule.severity, old, late
            )
            incident.silence, incident.is_notice = silence, rule.notice
            self._all[entity], self._waiting[entity] = incident, None
        if not incident.silence:  # it may have been released since it began
            watch.silenced = None
        incident.members += 1
        incident.joined_at = max(incident.joined_at, at)
        if incident.due is not None:
            _extend(incident.subjects, [" ".join(map(str, watch.subject.values()))])
            if rule.share:
                incident.populations.append(hashed(key))
        elif watch.hits and (rule.until or rule.absent):
            watch.unnamed, incident.unnamed = watch.hits[-1], incident.unnamed + 1
        watch.incident = entity
        for hit in watch.hits:
            self.add(watch, hit)
        watch.hits = []

    def add(self, watch: Watch, hit: Hit) -> None:
        incident, shown = self._all[watch.incident or ""], self._rules[watch.rule].shown
        if incident.is_recalled and hit.event_id in incident.event_ids:
            return
        if hit.value not in incident.counted:
            incident.count += hit.weight
            if len(incident.counted) < COUNTED:
                incident.counted.add(hit.value)
        _extend(incident.event_ids, [hit.event_id] if hit.event_id else [], EVENT_IDS)
        if watch.rule in self._causes:
            keep(incident.explains, hit.event_id, None, EXPLAINS)
        fields = hit.fields | watch.subject
        incident.latest |= {name: value for name, value in fields.items() if value is not None}
        _extend(incident.users, listed(fields.get("user_name")), 2)
        _extend(incident.display_ids, listed(fields.get("display_id")), SHOWN)
        for name in (name for name, wants_all in shown.items() if wants_all):
            _extend(incident.every.setdefault(name, []), listed(fields.get(name)))

    def leave(self, watch: Watch, at: float, outcome: str = "resolved") -> None:
        entity, watch.incident = watch.incident or "", None
        incident = self._all[entity]
        incident.members, watch.silenced = incident.members - 1, None
        incident.unnamed, watch.unnamed = incident.unnamed - bool(watch.unnamed), None
        if incident.members:
            if incident.members == incident.unnamed and incident.outdated_at is None:
                incident.outdated_at, self._outdated[entity] = at, None
            return
        incident.ending = max(at, incident.began_at), outcome
        if incident.due is None:
            self._resolve(entity, *incident.ending)
        elif incident.late or incident.old:
            self._forget(entity)

    def close_abandoned(self, at: float) -> None:
        """Closes the recalled incidents that have no subject to watch."""
        for entity in [entity for entity, each in self._all.items() if each.is_recalled and not each.members]:
            self._resolve(entity, at, "closed, as its state was lost,")

    def announce_due(self, now: float) -> list[str]:
        """Fires the alerts that are due. Returns the incidents that were dropped instead."""
        for entity in list(self._outdated):
            if (at := (self._all[entity].outdated_at or 0) + LINGERS) < min(now, self._state.now):
                self._renew(entity, at)
        dropped = []
        for entity in list(self._waiting):
            if (self._all[entity].due or 0) >= now:
                continue
            incident = self._all[entity]
            if incident.rule not in self._rules or self._is_explained(incident) or self._is_rare(incident):
                dropped.append(entity)
                self._forget(entity)
            else:
                self._announce(entity)
        return dropped

    def release_unsilenced(self) -> list[str]:
        """Returns the silenced incidents that are still open, and have a subject that no silence covers any more."""
        now = self._state.now
        if (in_force := [each.id for each in self.silences if each.since <= now < each.until]) == self._reviewed_under:
            return []
        self._reviewed_under, released = in_force, []
        for watch in (each for each in self._state.watches.values() if each.silenced is not None):
            incident = self._all.get(entity := watch.incident or "")
            is_held = incident and incident.silence and not incident.is_notice
            if incident and is_held and not covering(self.silences, watch.silenced or {}, now):
                incident.silence = None
                released += [entity] * (incident.due is None)
        return released

    def _silence_of(self, watch: Watch, at: float) -> str | None:
        """A silence also covers what began during it and is found later, as when jobtide was down for maintenance."""
        if not self.silences:
            return None
        of_event = watch.hits[-1].fields if watch.hits else {}
        fields = described(self._rules[watch.rule], watch.cluster, watch.subject, of_event)
        if not (silence := covering(self.silences, fields, at, self._state.now)):
            return None
        watch.silenced = fields
        if not silence.covers(fields, self._state.now):
            self._reviewed_under = None
        return silence.id

    def _renew(self, entity: str, at: float) -> None:
        """Resolves an alert whose named subjects have all recovered, and opens a new one for the other subjects."""
        members = [(key, watch) for key, watch in self._state.watches.items() if watch.incident == entity]
        old = self._all[entity].old
        self._resolve(entity, at, "resolved")
        for key, watch in members:
            watch.hits, watch.unnamed = [watch.unnamed] if watch.unnamed else [], None
            self.join(key, watch, at, old=old)

    def _is_explained(self, incident: Incident) -> bool:
        causes = self._rules[incident.rule].unless
        others = [other for other in self._all.values() if other.rule in causes] if causes else []
        explained = sum(any(each in other.explains for other in others) for each in incident.event_ids)
        return 2 * explained > len(incident.event_ids)

    def _is_rare(self, incident: Incident) -> bool:
        """Judges the share again after the `wait`, because the failures of a batch may have come first."""
        rule, at = self._rules[incident.rule], incident.began_at
        period = at - rule.within, incident.joined_at + rule.wait
        shares = [self._state.populations.share(subject, *period) for subject in incident.populations]
        return max(shares, default=1) < rule.share

    def _announce(self, entity: str) -> None:
        incident = self._all[entity]
        incident.due = None
        del self._waiting[entity]
        if not self._rules[incident.rule].shown.keys().isdisjoint(OF_A_NODE):
            node, until = incident.latest.get("node", ""), incident.ending[0] if incident.ending else inf
            incident.latest |= self._placement.jobs_of(incident.cluster, node, incident.began_at, until)
        self._emit("notice" if incident.is_notice else "fired", entity, incident.began_at)
        if incident.ending:
            self._resolve(entity, *incident.ending)

    def _resolve(self, entity: str, at: float, outcome: str) -> None:
        if not self._all[entity].is_notice:
            self._emit("resolved", entity, at, f"{outcome} after {duration(at - self._all[entity].began_at)}: ")
        self._forget(entity)

    def _forget(self, entity: str) -> None:
        self._waiting.pop(entity, None)
        self._outdated.pop(entity, None)
        if self._newest.get(merge_key := self._all.pop(entity).merge_key) == entity:
            del self._newest[merge_key]

    def _emit(self, change: str, entity: str, at: float, preamble: str = "") -> None:
        incident, count = self._all[entity], round(self._all[entity].count)
        if (rule := self._rules.get(incident.rule)) and not incident.is_recalled:
            incident.summary = render(rule.message, incident.latest | {"count": count}, incident.every)
        context = Context(incident.cluster, "alerts", incident.scheduler, max(self._state.now, at), at)
        columns = {
            "rule": incident.rule,
            "severity": incident.severity,
            "event_ids": list(incident.event_ids),
            "subject": one_line(", ".join(incident.subjects[:SHOWN])) or None,
            "count": count,
            "fired_at": millis(incident.began_at),
            "backfill": incident.old,
            "silence_id": incident.silence,
            "user_name": incident.users[0] if len(incident.users) == 1 else None,
            "display_ids": list(incident.display_ids),
        }
        context.emit(f"alert.{change}", (entity, change), entity, at, preamble + incident.summary, columns)
        self._alerts += context.events


def _is_in_time(incident: Incident, at: float) -> bool:
    """The events of a recalled incident may all be delivered again."""
    earliest = incident.began_at if incident.is_recalled else incident.joined_at
    return earliest - JOINS <= at <= incident.joined_at + JOINS


def _extend(kept: list[str], more: Iterable[str], most: int = SHOWN + 1) -> None:
    for item in more:
        if len(kept) < most and item not in kept:
            kept.append(item)
