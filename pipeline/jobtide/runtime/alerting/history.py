"""Reads a lake's events in the order in which a live engine could have received them."""

import heapq
from collections.abc import Iterable, Iterator
from math import inf

from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.model.events import Event
from jobtide.model.order import order_in_sql
from jobtide.model.schemas import FAMILIES, Family


def history(lake: Lake, names: Iterable[str], since: float, until: float) -> Iterator[tuple[float, Event]]:
    """Yields each event of these families, with the earliest time at which it could have been known."""
    families = [FAMILIES[name] for name in names if lake.files(name)]
    streams = [_read(lake, family, -inf if family.is_lasting else since, until) for family in families]
    for event in heapq.merge(*streams, key=lambda event: (event["known"], event["occurred"])):
        yield event["known"] / 1000, event


def alerts_to_recall(lake: Lake, since: float) -> list[Event]:
    """Returns all that was published after `since`, and the earlier alerts that were still open then."""
    in_millis = ", ".join(f"epoch_ms({name}) AS {name}" for name in FAMILIES["alert"].time_columns)
    query = f"""
        SELECT * REPLACE ({in_millis}) FROM alert_events
        WHERE epoch_ms(observed_at) >= ?::DOUBLE
            OR type = 'alert.fired' AND entity NOT IN (SELECT entity FROM alert_events WHERE type = 'alert.resolved')"""
    return list(Reader(lake, threads="1").query(query, [since * 1000]).rows)


def _read(lake: Lake, family: Family, since: float, until: float) -> Iterator[Event]:
    known, known_so_far, occurred_so_far = order_in_sql(family)
    if family.name == "config":  # a compile-time limit applied before its header file was read
        known = known_so_far = f"if(type = 'config.seen' AND kind = 'limit', 0, {known})"
    in_millis = ", ".join(f"epoch_ms({name}) AS {name}" for name in family.time_columns)
    query = f"""
        SELECT *, {known_so_far} AS known, {occurred_so_far} AS occurred
        FROM (SELECT * REPLACE ({in_millis}) FROM {family.name}_events)
        WHERE {known} >= ?::DOUBLE AND {known} < ?::DOUBLE
        ORDER BY known, occurred, entity, {"revision" if "revision" in family.columns else "observed_at"}, event_id"""
    return Reader(lake).query(query, [since * 1000, until * 1000], ordered=True).rows if since < inf else iter(())
