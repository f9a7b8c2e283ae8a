"""A lake's events, in the order in which a live engine could have known them."""

import heapq
from collections.abc import Iterable, Iterator
from math import inf

from jobtide.alerts.engine import families_for
from jobtide.alerts.rule import Rule
from jobtide.changes.events import Event
from jobtide.lake.catalog import sql_type
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.schemas import SCHEMAS, columns

# As in alerts/times.py. A limit held before its header was read.
_KNOWN_AT = {
    "job": "greatest(occurred_at, reported_at)",
    "gres": "greatest(occurred_at, reported_at)",
    "source": "if(type = 'source.gap', coalesce(since, occurred_at), occurred_at)",
    "config": "if(type = 'config.seen' AND kind = 'limit', 0, occurred_at)",
}
_REVISED = ("job", "gres", "manager", "profile")
_STANDING = ("node", "config")  # few, and true until the next: they are read whatever the span


def history(lake: Lake, rules: Iterable[Rule], since: float, until: float) -> Iterator[tuple[float, Event]]:
    """Each with the time at which it could be known."""
    families = [family for family in families_for(rules) if lake.files(family)]
    streams = [_read(lake, family, -inf if family in _STANDING else since, until) for family in families]
    for event in heapq.merge(*streams, key=lambda event: (event["known"], event["occurred"])):
        yield event["known"] / 1000, event


def _read(lake: Lake, family: str, since: float, until: float) -> Iterator[Event]:
    times = [field["name"] for field in SCHEMAS[family]["fields"] if sql_type(field["type"]) == "TIMESTAMPTZ"]
    known, occurred = _KNOWN_AT.get(family, "occurred_at"), "occurred_at"
    order = "revision" if "revision" in columns(family) else "observed_at"
    sort_keys = [
        f"max({key}) OVER (PARTITION BY entity ORDER BY revision ROWS UNBOUNDED PRECEDING)"
        if family in _REVISED
        else key
        for key in (known, occurred)
    ]
    query = f"""
        SELECT *, {sort_keys[0]} AS known, {sort_keys[1]} AS occurred
        FROM (SELECT * REPLACE ({", ".join(f"epoch_ms({name}) AS {name}" for name in times)}) FROM {family}_events)
        WHERE {known} >= ?::DOUBLE AND {known} < ?::DOUBLE
        ORDER BY known, occurred, entity, {order}, event_id"""
    return Reader(lake).query(query, [since * 1000, until * 1000], ordered=True).rows if since < inf else iter(())
