"""Gives alert rules facts that no single event holds."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, ClassVar

import msgspec

from jobtide.model.events import Event

Fields = dict[str, type]  # the type of each field's value, or of its items: str, float or bool


class Enricher(msgspec.Struct):
    """Its attributes are its state. All enrichers are stored in one map, so each attribute needs a unique name."""

    families: ClassVar[tuple[str, ...]]  # the event families that it needs, even if no rule names them
    added_fields: ClassVar[Mapping[str, Fields]] = {}  # by family
    added_types: ClassVar[Mapping[str, Fields]] = {}  # types of events that only rules see

    def enrich(self, event: Event, *, current: bool) -> dict[str, Any]:
        """Returns the fields to add to the event. `current` is false for an event that describes the past."""
        return {}

    def derive(self, event: Event, *, current: bool) -> Iterable[Event]:
        """Returns the events of `added_types` that are derived from this one."""
        return ()


def keep(table: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Adds an entry. If the table is full, its oldest entries are dropped."""
    table[key] = value
    if len(table) > most:
        for oldest in list(islice(table, most // 10)):
            del table[oldest]
