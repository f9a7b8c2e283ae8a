"""`jobtide alerts test`: runs the rules over a lake's history. Nothing is sent or stored."""

import heapq
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Any

import msgspec

from jobtide.alerts.engine import Engine, families_for
from jobtide.alerts.rule import Rule
from jobtide.alerts.state import DAY
from jobtide.changes.sources import Sources
from jobtide.config.alerts import compile_rules
from jobtide.config.settings import Config
from jobtide.core.state import State
from jobtide.gpus import idle_gpus, spinning_gpus
from jobtide.lake.gpu_map import scheduler_index
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.writer import SAVED_LIKE
from jobtide.model.events import Event
from jobtide.runtime.alerting.history import history
from jobtide.runtime.pipeline import STATE

_OF_SAMPLES = {"gpu.idle": idle_gpus.past_changes, "gpu.spinning": spinning_gpus.past_changes}
COLUMNS = ["occurred_at", "rule", "severity", "cluster", "count", "resolved_at", "summary"]


def backtest(lake: Lake, config: Config, since: float = -inf, until: float = inf) -> list[dict[str, Any]]:
    """Returns a row for each incident that began in the period, with its final count."""
    lake.check_version()
    rules = compile_rules(config.rules, config)
    engine, ends = Engine(rules, None, partial(scheduler_index, config.mapped_gpus)), _ends_of_recordings(lake)
    for source, at in ends.items():
        engine.note_last_poll(source, at)
    # Start earlier, to build up the windows that overlap the period and the alerts that were open at its start.
    lead = max([DAY, *(max(rule.within, rule.lasting, rule.absent) for rule in rules)])
    streams = (
        history(lake, families_for(rules), since - lead, until + lead),
        *(_of_gpus(kind, lake, config, rules, since - lead, until + lead, ends) for kind in _OF_SAMPLES),
    )
    for at, event in heapq.merge(*streams, key=lambda pair: pair[0]):
        if at > engine.now:
            engine.advance(at)
        engine.feed(event)
    engine.advance(max([engine.now, *(min(at, until + lead) for at in ends.values())]), last=True)
    alerts = engine.take_alerts()
    resolved = {alert["entity"]: alert for alert in alerts if alert["type"] == "alert.resolved"}
    counts = engine.open_counts() | {entity: alert["count"] for entity, alert in resolved.items()}
    in_period = [alert for alert in alerts if since <= alert["occurred_at"] / 1000 < until]
    fired = [alert for alert in in_period if alert["type"] != "alert.resolved"]
    return [
        {name: alert.get(name) for name in COLUMNS}
        | {"occurred_at": _time(alert), "resolved_at": _time(resolved.get(alert["entity"]))}
        | {"count": counts.get(alert["entity"], alert["count"])}
        for alert in sorted(fired, key=lambda alert: alert["occurred_at"])
    ]


def _of_gpus(
    kind: str, lake: Lake, config: Config, rules: list[Rule], since: float, until: float, ends: dict[str, float]
) -> Iterator[tuple[float, Event]]:
    if lake.has_samples() and any(kind in rule.match.types for rule in rules):
        (reader := Reader(lake)).use_gpu_map(config.mapped_gpus)
        for event in _OF_SAMPLES[kind](reader.fetch, config.gpu_idle_after, since, until, ends):
            yield event["occurred_at"] / 1000, event


def _time(alert: Event | None) -> datetime | None:
    return datetime.fromtimestamp(alert["occurred_at"] / 1000, UTC) if alert else None


def _ends_of_recordings(lake: Lake) -> dict[str, float]:
    """Returns each source's last poll time. Only the state has it, as a poll without changes leaves no event.

    The state may be unreadable, locked or on Kafka. Such a lake is live, so its heartbeats give the same information.
    """
    address = f"{lake.ledger.absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=1)) as ledger:
            rows = ledger.execute(f"{SAVED_LIKE} DESC LIMIT 1", [STATE]).fetchall()
    except sqlite3.Error:
        return {}
    clusters = State.unpack(rows[0][1]).clusters if rows else {}
    return {
        f"{cluster}/{source}": health.polled_at
        for cluster, saved in clusters.items()
        for source, health in msgspec.msgpack.decode(saved.trackers[Sources.key], type=Sources).sources.items()
        if health.polled_at
    }
