"""The families of events: their types, and the columns that their Avro schemas give them."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

Schema = dict[str, Any]
_PACKAGE = Path(__file__).parent.parent
# A wheel has the schemas inside the package, and a checkout has them at its top.
FOLDER = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parent.parent / "schemas"
ENVELOPE = (  # the columns that every family must have, and that the view `events` shows
    *("event_id", "type", "cluster", "scheduler", "source", "entity"),
    *("occurred_at", "observed_at", "inferred", "backfill", "summary"),
)


class ValueType(NamedTuple):
    python: type
    sql: str
    arrow: str


_AVRO_TYPES = {
    "string": ValueType(str, "VARCHAR", "string"),
    "int": ValueType(int, "INTEGER", "int32"),
    "long": ValueType(int, "BIGINT", "int64"),
    "double": ValueType(float, "DOUBLE", "double"),
    "boolean": ValueType(bool, "BOOLEAN", "bool"),
    "timestamp-millis": ValueType(datetime, "TIMESTAMPTZ", "timestamp[ms]"),
}


class Column(NamedTuple):
    value_type: ValueType  # for a list, that of its items
    is_list: bool
    is_nullable: bool

    @classmethod
    def of(cls, avro: Any) -> "Column":
        if isinstance(avro, list):
            return cls.of(avro[1])._replace(is_nullable=True)
        if isinstance(avro, dict) and avro["type"] == "array":
            return cls.of(avro["items"])._replace(is_list=True)
        return cls(_AVRO_TYPES[avro["logicalType"] if isinstance(avro, dict) else avro], False, False)


@dataclass(frozen=True)
class Family:
    """The events that share the schema `NAME.avsc`, a topic and a table."""

    name: str
    changes: tuple[str, ...]  # each gives the event type `NAME.CHANGE`
    is_lasting: bool = False  # its events are few, and each stays true until the next, however old it is

    @property
    def types(self) -> list[str]:
        return [f"{self.name}.{change}" for change in self.changes]

    @cached_property
    def schema(self) -> Schema:
        return dict(json.loads((FOLDER / f"{self.name}.avsc").read_bytes()))

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {field["name"]: Column.of(field["type"]) for field in self.schema["fields"]}

    @cached_property
    def time_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.value_type.python is datetime]


FAMILIES = {
    family.name: family
    for family in (
        Family("account", ("seen", "changed"), is_lasting=True),
        Family("alert", ("fired", "resolved", "notice")),
        Family("config", ("seen", "changed", "exceeded"), is_lasting=True),
        Family("device", ("seen",), is_lasting=True),
        Family("fault", ("detected", "updated")),
        Family("gres", ("allocated", "released", "updated")),
        Family("job", ("seen", "state_changed", "updated", "reason_changed", "usage", "vanished")),
        Family("manager", ("seen", "sampled", "stalled", "resumed", "ended")),
        Family("node", ("seen", "state_changed", "updated"), is_lasting=True),
        Family("profile", ("recorded", "updated")),
        Family("quota", ("limit_sampled", "share_sampled")),
        Family("source", ("failed", "recovered", "gap", "rejected", "notice", "heartbeat")),
        Family("task", ("ended",)),
        Family("worker", ("joined", "left", "connected", "disconnected")),
    )
}
TIME_COLUMNS = {name for family in FAMILIES.values() for name in family.time_columns}


def history() -> list[Schema]:
    """Returns every schema that events may have been written with."""
    return [json.loads(line) for line in (FOLDER / "history.jsonl").read_bytes().splitlines()]
