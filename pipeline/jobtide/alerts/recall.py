"""Brings a state that was lost, or restored from a backup, up to date with the alerts that were published."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jobtide.alerts.rule import Rule
from jobtide.alerts.silence import described
from jobtide.alerts.state import DAY, Incident, State, Watch, watch_key
from jobtide.model.events import Event, millis


class Missed(NamedTuple):
    """The alerts that a state did not know of."""

    open: list[Event]
    resolved: list[Event]


def recall(state: State, rules: Mapping[str, Rule], alerts: Iterable[Event], stopped_at: float) -> Missed:
    """`stopped_at` is the state's own last time. An incident that no event could end is left without members."""
    by_type = defaultdict[str, dict[str, Event]](dict)
    for alert in sorted(alerts, key=lambda alert: -alert["occurred_at"]):  # a subject belongs to its newest alert
        by_type[alert["type"]][alert["entity"]] = alert
    fired, resolved, notices = (by_type[f"alert.{change}"] for change in ("fired", "resolved", "notice"))
    missed = Missed([], [alert for entity, alert in resolved.items() if entity in state.incidents])
    waiting = {entity for entity, incident in state.incidents.items() if incident.due is not None}
    _drop(state, {alert["entity"] for alert in missed.resolved} | (waiting & {*fired, *notices}))
    known = {*resolved, *state.incidents}
    missed.open.extend(alert for entity, alert in fired.items() if entity not in known)
    for alert in missed.open:
        _reopen(state, rules.get(alert["rule"]), alert)
    since = millis(max(stopped_at, state.now - DAY))
    for alert in (*notices.values(), *resolved.values()):
        if alert["observed_at"] > since and alert["entity"] not in state.incidents and alert["rule"] in rules:
            (_reopen if alert["type"] == "alert.notice" else _keep_closed)(state, rules[alert["rule"]], alert)
    return missed


def _drop(state: State, entities: set[str]) -> None:
    for key in [key for key, watch in state.watches.items() if watch.incident in entities]:
        del state.watches[key]
    for entity in entities:
        del state.incidents[entity]


def _reopen(state: State, rule: Rule | None, alert: Event) -> None:
    entity, at = alert["entity"], alert["fired_at"] / 1000
    incident = state.incidents[entity] = Incident(
        rule=alert["rule"],
        cluster=alert["cluster"],
        scheduler=alert["scheduler"],
        merge_key=entity,
        began_at=at,
        joined_at=at,
        due=None,
        severity=alert["severity"],
        old=alert["backfill"],
        late=False,
        subjects=[alert["subject"] or ""],
        count=alert["count"],
        event_ids=list(alert["event_ids"]),
        summary=alert["summary"],
        silence=alert.get("silence_id"),
        users=[alert["user_name"]] if alert.get("user_name") else [],
        display_ids=list(alert.get("display_ids") or ()),
        is_notice=alert["type"] == "alert.notice",
        is_recalled=True,
    )
    if rule is None:
        return
    for key, watch in _watches(rule, alert).items():
        fields = {"user_name": alert.get("user_name")} | watch.subject
        if rule.merge is not None and not incident.silence and fields.keys() >= set(rule.merge):
            incident.merge_key = watch_key(rule.name, watch.cluster, tuple(fields[name] for name in rule.merge))
            if not (rule.until or rule.absent):  # a series of failures, which may still be growing
                incident.joined_at = state.now
        if key in state.watches and state.watches[key].incident:
            continue
        watch.incident, watch.last = entity, at
        if rule.resolve_after:  # matches may have gone on until now
            watch.due, watch.span = (at if rule.notice else state.now) + rule.resolve_after, rule.resolve_after
        if incident.silence:
            watch.silenced = described(rule, watch.cluster, watch.subject, fields)
        state.watches[key] = watch
        incident.members += 1


def _keep_closed(state: State, rule: Rule, alert: Event) -> None:
    """Its events may be delivered again."""
    at = alert["occurred_at"] / 1000
    for key, watch in _watches(rule, alert).items():
        watch.cleared_at, watch.due, watch.span = at, at + DAY, DAY
        if not rule.absent:  # the match that resolved it must start a new watch
            state.watches.setdefault(key, watch)


def _watches(rule: Rule, alert: Event) -> dict[str, Watch]:
    """Reads the subjects back from the alert, which names the first few."""
    text, watches = alert["subject"] or "", {}
    for subject in [text] if rule.merge is None else text.split(", "):
        values = tuple(subject.split(" ", len(rule.by) - 1)) if subject else ()
        if len(values) == len(rule.by) and not subject.endswith("…"):
            key = watch_key(rule.name, alert["cluster"], values)
            if rule.notice and alert.get("silence_id"):
                key += "\x1fsilenced"
            named = dict(zip(rule.by, values, strict=True))
            watches[key] = Watch(rule.name, alert["cluster"], named, "", alert["scheduler"], merge_key=key)
    return watches
