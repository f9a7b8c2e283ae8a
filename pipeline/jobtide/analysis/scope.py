"""What every query needs: a function that runs SQL, and the period and cluster to look at."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from jobtide.lake.sql import quoted
from jobtide.wording import stamp
from jobtide_connectors.errors import UsageError

Row = dict[str, Any]
Fetch = Callable[[str], list[Row]]
Value = str | int | float | datetime | list[str] | None


class Sql(str):
    """Trusted SQL text, which is inserted into a query without quoting."""


@dataclass(frozen=True)
class Scope:
    since: datetime | None = None
    until: datetime | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise UsageError(f"the period is empty: {stamp(self.since)} is not before {stamp(self.until)}")

    def fill(self, template: str, **values: Value) -> str:
        """Replaces each $name with a literal, so that the exact query can be printed. $cluster becomes a condition."""
        known: dict[str, Value] = {
            "since": self.since or Sql("TIMESTAMPTZ '-infinity'"),
            "until": self.until or Sql("TIMESTAMPTZ 'infinity'"),
            "cluster": Sql("true" if self.cluster is None else f"cluster = {literal(self.cluster)}"),
            **values,
        }
        return re.sub(r"\$([a-z_]+)", lambda name: literal(known[name[1]]), template)


def literal(value: Value) -> str:
    match value:
        case Sql():
            return value
        case str():
            return quoted(value)
        case datetime():
            return f"TIMESTAMPTZ '{value.astimezone(UTC).isoformat()}'"
        case list():
            return f"({', '.join(map(literal, value)) or 'NULL'})"
    return "NULL" if value is None else repr(value)
