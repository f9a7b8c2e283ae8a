"""Applies rules to events.

Each subject's timers run on the times of its own events. So a backlog gives the same alerts as a live run, and one
subject's events may lag behind another's. The caller advances the time only after it has fed all available events.
"""

import heapq
from bisect import insort
from collections.abc import Container, Iterable, Iterator
from enum import Enum, auto
from itertools import islice, product
from math import inf
from typing import Any

from jobtide.alerts.coverage import PATIENCE, source_of
from jobtide.alerts.enrichment import ENRICHERS, RULE_TYPES, Enrichment, GpuOrder
from jobtide.alerts.incidents import Incidents
from jobtide.alerts.message import SHOWN, VALUE_LENGTH
from jobtide.alerts.recall import Missed, recall
from jobtide.alerts.rule import Rule
from jobtide.alerts.silence import KEPT_FIELDS, Silence, covering, described
from jobtide.alerts.state import DAY, Hit, State, Unconfirmed, Watch, hashed, watch_key
from jobtide.model.conditions import listed
from jobtide.model.events import BACKFILL_AGE, Event, family_of
from jobtide.model.order import happened_at, known_at
from jobtide.model.schemas import FAMILIES
from jobtide.model.states import FINAL
from jobtide.schedulers.enricher import keep

SLACK = 60  # the maximum seconds that a timer waits for delayed events
WATCHES, SEEN, HITS = 100_000, 50_000, 200  # the maximum number of each that is kept
SUBJECTS = 1000  # the maximum number of subjects of one event, such as a job's nodes
CONFIRMED = ("job", "manager", "node")  # the families whose state a live source can confirm


class Age(Enum):
    FRESH = auto()
    LATE = auto()  # found long after it happened; alerts only if the condition still holds
    PREEXISTING = auto()  # already true when first seen: recorded, but not sent to any route
    OLD = auto()  # may end an alert, but starts one only if a live source confirms it


class Engine:
    def __init__(
        self, rules: Iterable[Rule], saved: bytes | None = None, gpu_order: GpuOrder = lambda *place: place[-1]
    ) -> None:
        self._rules = {rule.name: rule for rule in sorted(rules, key=lambda rule: bool(rule.unless))}
        self._state = State.unpack(saved) if saved else State()
        self._watches, self._enrichment = self._state.watches, Enrichment(self._state.enrichment, gpu_order)
        self._incidents = Incidents(self._state, self._enrichment.placement, self._rules)
        self._concerned = {kind: self._rules_about(kind) for kind in RULE_TYPES}
        self._of_clusters = [rule for rule in self._rules.values() if rule.absent and not rule.by]
        self._conditions = {family: self._conditions_of(family) for family in CONFIRMED}
        self._with_share = [(rule, rule.among) for rule in self._rules.values() if rule.among]
        self._timers: list[tuple[float, str]] = []
        self._started_at, self._drains = -inf, False

    def go_live(self, now: float, *, drains: bool = False) -> None:
        """Stops old events from raising alerts. Without this call, as in a back-test, all events count as fresh.

        Timers first give the sources time to report, unless the run `drains` them before it first calls `advance`.
        """
        state = self._state
        state.born_at, state.now, self._started_at, self._drains = state.born_at or now, now, now, drains
        shapes = {name: rule.shape for name, rule in self._rules.items()}
        changed = {name for name, shape in state.shapes.items() if shapes.get(name) != shape}
        # Alerts of changed rules are closed with the message that they fired with.
        unchanged = {name: rule for name, rule in self._rules.items() if name not in changed}
        closing = Incidents(state, self._enrichment.placement, unchanged)
        for key in [key for key, watch in self._watches.items() if watch.rule in changed]:
            if (watch := self._watches.pop(key)).incident:
                state.incidents[watch.incident].late = True
                closing.leave(watch, now, "closed, as its rule was changed or removed,")
        self._incidents = Incidents(state, self._enrichment.placement, self._rules, closing.take_alerts())
        state.shapes = shapes
        self._schedule_all()

    def recall(self, alerts: Iterable[Event], stopped_at: float) -> Missed:
        """Takes over the published alerts that the state does not know. `stopped_at` was `now` before `go_live`."""
        missed = recall(self._state, self._rules, alerts, stopped_at)
        before = self._incidents
        self._incidents = Incidents(self._state, self._enrichment.placement, self._rules, before.take_alerts())
        self._incidents.silences = before.silences
        self._incidents.close_abandoned(self._state.now)
        self._schedule_all()
        return missed

    def confirm_jobs(self, cluster: str, source: str, listed: Container[str]) -> None:
        """Call this after a live poll's events are fed. A job that it lists unchanged has no event to confirm it."""
        for key, watch in list(self._watches.items()):
            if watch.unconfirmed and watch.cluster == cluster and watch.unconfirmed.job_id in listed:
                self._confirm(key, watch, watch.unconfirmed, f"{cluster}/{source}")

    def open_subjects(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields the cluster and the fields of each subject that has an open alert."""
        return ((watch.cluster, watch.subject) for watch in self._watches.values() if watch.incident)

    @property
    def now(self) -> float:
        return self._state.now

    def note_last_poll(self, source: str, at: float) -> None:
        """Records when the recording of a `cluster/source` ends."""
        self._state.coverage.ends_at[source] = at

    def open_counts(self) -> dict[str, int]:
        return {entity: round(incident.count) for entity, incident in self._state.incidents.items()}

    def save(self) -> bytes:
        self._state.enrichment = self._enrichment.save()
        return self._state.pack()

    def feed(self, event: Event, *, old: bool = False) -> None:
        if event["type"] not in RULE_TYPES:
            return
        age = Age.OLD if old else self._age(event)
        current = age is not Age.OLD or (not old and known_at(event) >= self._state.now - BACKFILL_AGE)
        first, *derived = self._enrichment.apply(event, current=current)
        self._apply(first, age)
        if age is Age.FRESH and event["type"] == "source.heartbeat" and event["reason"] == "alive":
            self._confirm_witnessed(source_of(event))
        for each in derived:
            self._apply(each, Age.FRESH if current else Age.OLD)
        self._state.coverage.note(event)

    def advance(self, now: float, *, last: bool = False) -> None:
        """Call this when all events up to `now` are fed. With `last`, alerts still in their `wait` fire at once."""
        self._state.now = now
        self._state.born_at = min(self._state.born_at, now)  # the clock may have been stepped back
        while self._timers and self._timers[0][0] < now:
            fire_at, key = heapq.heappop(self._timers)
            if (watch := self._watches.get(key)) and watch.due is not None and self._fire_at(watch) == fire_at:
                self._expire(key, watch)
        if dropped := set(self._incidents.announce_due(inf if last else now)):
            for key in [key for key, watch in self._watches.items() if watch.incident in dropped]:
                del self._watches[key]
        longest = max((rule.within + rule.wait for rule, _ in self._with_share), default=0)
        self._state.populations.drop_before(now - longest - BACKFILL_AGE)

    def take_alerts(self) -> list[Event]:
        return self._incidents.take_alerts()

    def set_silences(self, silences: list[Silence]) -> None:
        self._incidents.silences = silences

    def take_unsilenced(self) -> list[str]:
        """Returns the entities of the open alerts whose silence has ended. Call this only right after `advance`."""
        return self._incidents.release_unsilenced()

    def _rules_about(self, kind: str) -> list[Rule]:
        rules = self._rules.values()
        return [rule for rule in rules if kind in rule.match.types or (rule.until and kind in rule.until.types)]

    def _conditions_of(self, family: str) -> list[Rule]:
        conditions = [rule for rule in self._rules.values() if rule.is_a_condition]
        return [rule for rule in conditions if any(kind.startswith(f"{family}.") for kind in rule.match.types)]

    def _age(self, event: Event) -> Age:
        state = self._state
        if self._started_at == -inf:
            return Age.FRESH
        if event["observed_at"] / 1000 < max(state.born_at - BACKFILL_AGE, state.now - DAY):
            return Age.OLD
        if not event["backfill"]:
            return Age.FRESH
        if event["type"] == "node.seen" and event["observed_at"] / 1000 >= state.now - BACKFILL_AGE:
            return Age.PREEXISTING
        return Age.LATE if state.coverage.found_late(event) else Age.OLD

    def _apply(self, event: Event, age: Age) -> None:
        for rule in self._of_clusters if age is Age.FRESH else ():
            if (key := _key(rule, event, ())) not in self._watches:  # an event that never arrived is absent too
                self._expect(key, self._watch(key, rule, event, ()), happened_at(event), [Hit(0, "", 0, 0, {})])
        self._note_populations(event, age)
        taken, identity = set[str](), None
        for rule in self._concerned[event["type"]]:
            if rule.match(event):
                if (identity := hashed(event["event_id"])) in self._state.seen:
                    continue
                if taken.isdisjoint(rule.unless) and self._match(rule, event, age):
                    taken.add(rule.name)
            elif rule.until and rule.until(event):
                for values in _subjects(rule, event):
                    self._end(_key(rule, event, values), (known_at if rule.lasting else happened_at)(event))
        if identity is not None and age is not Age.OLD:
            keep(self._state.seen, identity, None, SEEN)
        for rule in self._conditions.get(family_of(event), ()):
            for values in _subjects(rule, event):
                self._follow_unconfirmed(_key(rule, event, values), event, age)

    def _confirm_witnessed(self, source: str) -> None:
        """A source that saw a condition begin while this role was away, and still works, would have seen it end."""
        for key, watch in list(self._watches.items()):
            if watch.unconfirmed and watch.unconfirmed.witness == source:
                self._confirm(key, watch, watch.unconfirmed, source)

    def _note_populations(self, event: Event, age: Age) -> None:
        """Of old events, only those count that say which jobs are still running."""
        populations, state = self._state.populations, event.get("to_state")
        for rule, among in self._with_share:
            is_match = rule.match(event)
            is_running = state == "RUNNING" and not is_match
            is_member = (is_match or among(event)) and (is_running or age is not Age.OLD)
            if is_member or state in FINAL:
                entity, at = hashed(event["entity"]), happened_at(event)
                for subject in (hashed(_key(rule, event, values)) for values in _subjects(rule, event)):
                    if is_member:
                        populations.note(subject, entity, at, is_match=is_match, is_running=is_running)
                    else:
                        populations.note_end(subject, entity)

    def _hold(self, key: str, watch: Watch, hit: Hit, event: Event) -> None:
        """Keeps the old match that began a condition, unless the subject has a current one."""
        if not (watch.incident or watch.hits):
            is_preexisting = event["type"] == "node.seen" and event["backfill"]
            state, job_id = event.get("to_state"), event.get("job_id")
            witness = None if event["backfill"] else source_of(event)
            watch.unconfirmed = Unconfirmed(event["entity"], state, known_at(event), job_id, witness, is_preexisting)
            watch.hits, watch.last = [hit], hit.at
            self._set(key, watch, hit.at, self._rules[watch.rule].resolve_after)

    def _follow_unconfirmed(self, key: str, event: Event, age: Age) -> None:
        watch = self._watches.get(key)
        held = watch.unconfirmed if watch else None
        if not (watch and held) or held.entity != event["entity"] or known_at(event) <= held.known_at:
            return
        if held.state != (event.get("from_state") or event.get("to_state")):
            self._clear(key, watch, known_at(event))  # the old input stops short of how the condition ended
        elif age is Age.FRESH:
            self._confirm(key, watch, held, source_of(event))
        else:
            held.state, held.known_at = event.get("to_state"), known_at(event)

    def _confirm(self, key: str, watch: Watch, held: Unconfirmed, source: str) -> None:
        hit, watch.unconfirmed, watch.source = watch.hits.pop(), None, source
        self._count(key, watch, hit, Age.PREEXISTING if held.is_preexisting else Age.LATE)

    def _match(self, rule: Rule, event: Event, age: Age) -> bool:
        """Whether the event is now part of an incident."""
        starts = age in (Age.FRESH, Age.LATE) or (age is Age.PREEXISTING and bool(rule.until))
        holds = age is Age.OLD and rule.is_a_condition and family_of(event) in CONFIRMED
        if not (starts or holds or rule.absent) or (hit := _hit(rule, event)) is None:
            return False
        taken = False
        for values in _subjects(rule, event):
            key = _key(rule, event, values)
            if rule.notice:  # a silenced notice is never sent, so it must not stand for the subject's other events
                fields = described(rule, event["cluster"], dict(zip(rule.by, values, strict=True)), hit.fields)
                key += "\x1fsilenced" * bool(covering(self._incidents.silences, fields, hit.at, self._state.now))
            if not (
                watch := self._settled(key, hit.at) or ((starts or holds) and self._watch(key, rule, event, values))
            ):
                continue
            if hit.at < watch.cleared_at:
                continue
            if not holds:
                watch.source = source_of(event)
            if not watch.incident and rule.merge is not None:
                watch.merge_key = _key(rule, event, tuple(event.get(name) for name in rule.merge))
            if rule.absent:
                self._expect(key, watch, hit.at, [hit])
            elif holds:
                self._hold(key, watch, hit, event)
            else:
                self._count(key, watch, hit, age)
                taken |= bool(watch.incident)
        return taken

    def _expect(self, key: str, watch: Watch, at: float, hits: list[Hit]) -> None:
        if at > watch.last:
            if watch.incident:
                self._incidents.leave(watch, at)
            watch.last, watch.hits = at, hits
            self._set(key, watch, at, self._rules[watch.rule].absent)

    def _count(self, key: str, watch: Watch, hit: Hit, age: Age) -> None:
        rule = self._rules[watch.rule]
        watch.last = max(watch.last, hit.at)
        if watch.unconfirmed:
            watch.hits, watch.unconfirmed = [], None
        if watch.incident:
            self._incidents.add(watch, hit)
        elif rule.lasting and age is not Age.PREEXISTING:
            if not watch.hits:
                watch.hits = [hit]
                self._set(key, watch, hit.at, rule.lasting)
            return
        else:
            insort(watch.hits, hit, key=lambda each: each.at)
            watch.hits = _thinned(watch.hits, rule, watch.last - rule.within - BACKFILL_AGE)
            may_reach = rule.sum or len(watch.hits) >= rule.count
            if not (window := may_reach and self._first_window(key, watch, hit)):
                self._set(key, watch, watch.last, rule.within + BACKFILL_AGE)
                return
            watch.hits = [each for each in watch.hits if each.at >= window[0].at]
            self._incidents.join(key, watch, window[-1].at, old=age is Age.PREEXISTING, late=age is Age.LATE)
        self._set(key, watch, watch.last, rule.resolve_after)

    def _first_window(self, key: str, watch: Watch, hit: Hit) -> list[Hit]:
        """Returns the hits of the first window that has the rule's `count` and `share`, if there is one."""
        rule = self._rules[watch.rule]
        for window in watch.windows(rule.count, rule.within):
            if not rule.share:
                return watch.hits[window]
            if (end := watch.hits[window.stop - 1].at) >= hit.at:  # the earlier windows have been judged
                share = self._state.populations.share(hashed(key), end - rule.within, end)
                return watch.hits[window] if share >= rule.share else []
        return []

    def _end(self, key: str, at: float) -> None:
        if (watch := self._settled(key, at)) and at >= watch.last:
            self._clear(key, watch, at)
        elif watch:
            watch.hits = [hit for hit in watch.hits if hit.at > at]

    def _clear(self, key: str, watch: Watch, at: float, outcome: str = "resolved") -> None:
        if watch.incident:
            self._incidents.leave(watch, at, outcome)
            watch.cleared_at = at
        watch.hits, watch.unconfirmed = [], None
        if watch.cleared_at + DAY > at:
            self._set(key, watch, watch.cleared_at, DAY)
        else:
            del self._watches[key]

    def _settled(self, key: str, at: float) -> Watch | None:
        """Returns the watch, after running its timers that were due before `at`."""
        while (watch := self._watches.get(key)) and watch.due is not None and watch.due < at:
            # Do not alert on an absence that is already over, if it happened while this role was not running.
            if self._rules[watch.rule].absent and not watch.incident and watch.due < self._awake_at(watch):
                break
            self._expire(key, watch)
        return watch

    def _expire(self, key: str, watch: Watch) -> None:
        rule, due = self._rules[watch.rule], watch.due or 0
        is_raised = bool(watch.hits and (rule.absent or rule.lasting) and not watch.unconfirmed)
        # Rules about a source's own health apply even while that source is not working.
        needs_source = (is_raised or watch.incident) and not (rule.absent or _is_about_sources(rule))
        blind_for = self._state.coverage.blind_for(watch.source, due) if needs_source else 0
        if 0 < blind_for < DAY:
            self._set(key, watch, due + SLACK - watch.span, watch.span)
        elif is_raised and not blind_for:
            self._incidents.join(key, watch, due)
            self._set(key, watch, due, rule.resolve_after)
        else:
            is_over = not blind_for and (not (rule.absent or rule.until) or rule.count > 1)
            self._clear(key, watch, due, "resolved" if is_over else "closed for lack of updates")

    def _watch(self, key: str, rule: Rule, event: Event, values: tuple[Any, ...]) -> Watch:
        if len(self._watches) >= WATCHES:
            by_priority = sorted(self._watches.items(), key=lambda item: (self._pages(item[1]), item[1].last))
            for oldest, watch in by_priority[: WATCHES // 10]:
                del self._watches[oldest]
                if watch.incident:
                    self._incidents.leave(watch, self._state.now, "closed, as too many are open,")
        subject = dict(zip(rule.by, values, strict=True))
        watch = Watch(rule.name, event["cluster"], subject, source_of(event), event["scheduler"], merge_key=key)
        self._watches[key] = watch
        return watch

    def _pages(self, watch: Watch) -> bool:
        return bool(watch.incident) and not self._rules[watch.rule].notice

    def _set(self, key: str, watch: Watch, start: float, span: float | None) -> None:
        watch.due, watch.span = None if span is None else start + span, span or 0
        if len(self._timers) > 2 * len(self._watches) + 1000:  # most timers are outdated
            self._schedule_all()
        elif span is not None:
            heapq.heappush(self._timers, (self._fire_at(watch), key))

    def _schedule_all(self) -> None:
        self._timers = sorted((self._fire_at(each), key) for key, each in self._watches.items() if each.due is not None)

    def _fire_at(self, watch: Watch) -> float:
        return max((watch.due or 0) + min(watch.span / 4, SLACK), self._awake_at(watch))

    def _awake_at(self, watch: Watch) -> float:
        """Returns the earliest time for a timer. A run that drains its sources has to wait only for heartbeats."""
        rule = self._rules[watch.rule]
        waits = not self._drains or (rule.absent and _is_about_sources(rule))
        return self._started_at + min(watch.span, PATIENCE) if waits else -inf


def families_for(rules: Iterable[Rule]) -> list[str]:
    """Returns the event families that an engine with these rules needs."""
    matches = [match for rule in rules for match in (rule.match, rule.until, rule.among) if match]
    named = {kind.partition(".")[0] for match in matches for kind in match.types}
    return sorted((named & FAMILIES.keys()).union({"source"}, *(enricher.families for enricher in ENRICHERS)))


def _is_about_sources(rule: Rule) -> bool:
    return all(kind.startswith("source.") for kind in rule.match.types)


def _key(rule: Rule, event: Event, values: tuple[Any, ...]) -> str:
    return watch_key(rule.name, event["cluster"], values)


def _subjects(rule: Rule, event: Event) -> Iterator[tuple[Any, ...]]:
    """Yields the event's subjects: one for each item of a list field, and none if a field is unknown."""
    return islice(product(*(listed(_clipped(event.get(name), SUBJECTS)) for name in rule.by)), SUBJECTS)


def _hit(rule: Rule, event: Event) -> Hit | None:
    value, weight = event.get(rule.distinct or "event_id"), event.get(rule.sum) if rule.sum else 1
    if value is None or weight is None:
        return None
    fields = {name: _clipped(event.get(name), SHOWN + 1) for name in (*rule.shown, *KEPT_FIELDS) if name in event}
    evidence = event.get("cause_id") or event["event_id"]
    return Hit(happened_at(event), evidence, hashed(str(value)), sum(listed(weight)), fields)


def _clipped(value: Any, items: int) -> Any:
    if isinstance(value, str):
        return value[: VALUE_LENGTH + 1]
    return list(value[:items]) if isinstance(value, list | tuple) else value


def _thinned(hits: list[Hit], rule: Rule, since: float) -> list[Hit]:
    if hits[0].at < since:
        hits = [hit for hit in hits if hit.at >= since]
    if rule.distinct and len(hits) > HITS + 2 * rule.count:
        hits = sorted({hit.value: hit for hit in hits}.values(), key=lambda hit: hit.at)
    return hits
