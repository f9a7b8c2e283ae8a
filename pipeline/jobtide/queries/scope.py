"""What every query needs: a function that runs SQL, and the period and the jobs to look at."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from jobtide.lake.constants import with_constants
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
    accounts: Sequence[tuple[str | None, str]] = ()  # each with its cluster, or with None for every cluster
    users: Sequence[str] = ()
    partitions: Sequence[str] = ()
    tz: str = "UTC"  # of days and months
    visible: str | None = None  # a condition that the jobs must also meet, because the viewer may not see all

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise UsageError(f"the period is empty: {stamp(self.since)} is not before {stamp(self.until)}")

    def fill(self, template: str, **values: Value) -> str:
        """Replaces each $name with a literal, so that the exact query can be printed.

        $cluster, $account, $user and $partition become conditions, and $jobs is all four.
        """
        conditions = {
            "cluster": "true" if self.cluster is None else f"cluster = {literal(self.cluster)}",
            "account": among_accounts(self.accounts) if self.accounts else "true",
            "user": _among("user_name", self.users) + (f" AND {self.visible}" if self.visible else ""),
            # A waiting job may list several partitions.
            "partition": self._has_partition("string_split(lower(partition), ',')"),
        }
        conditions["jobs"] = " AND ".join(each for each in conditions.values() if each != "true") or "true"
        known: dict[str, Value] = {
            "since": self.since or Sql("TIMESTAMPTZ '-infinity'"),
            "until": self.until or Sql("TIMESTAMPTZ 'infinity'"),
            **{name: Sql(condition) for name, condition in conditions.items()},
            "node_partition": Sql(self._has_partition("list_transform(partitions, lambda each: lower(each))")),
            **values,
        }
        return re.sub(r"\$([a-z_]+)", lambda name: literal(known[name[1]]), with_constants(template))

    def _has_partition(self, names: str) -> str:
        return f"list_has_any({names}, {list_literal(map(str.lower, self.partitions))})" if self.partitions else "true"


def among_accounts(accounts: Iterable[tuple[str | None, str]]) -> str:
    by_cluster: dict[str | None, list[str]] = {}
    for cluster, account in accounts:
        by_cluster.setdefault(cluster, []).append(account)
    parts = (
        f"cluster = {literal(cluster)} AND " * (cluster is not None) + _among("account", names)
        for cluster, names in by_cluster.items()
    )
    return f"({' OR '.join(parts)})"


def _among(column: str, names: Sequence[str]) -> str:
    return f"lower({column}) IN {literal([name.lower() for name in names])}" if names else "true"


def table(name: str, columns: dict[str, str], rows: Iterable[Sequence[Value]]) -> Sql:
    """Returns a table of literals, to follow FROM or JOIN. `columns` gives each name with its type."""
    typed = ", ".join(f"{column}::{kind} AS {column}" for column, kind in columns.items())
    lines = [f"({', '.join(map(literal, row))})" for row in rows]
    values = ",\n        ".join(lines) or f"({', '.join(['NULL'] * len(columns))})"
    names, only = ", ".join(columns), " WHERE false" * (not lines)
    return Sql(f"(SELECT {typed} FROM (VALUES\n        {values}\n    ) t({names}){only}) {name}")


def list_literal(values: Iterable[str]) -> Sql:
    """`literal` writes a list for IN. This writes it as a value."""
    return Sql(f"list_value{literal(list(values))}")


def grouped(rows: Iterable[Row], *columns: str) -> defaultdict[Any, list[Row]]:
    """Returns the rows by the value of one column, or by the tuple of several."""
    key, found = itemgetter(*columns), defaultdict(list)
    for row in rows:
        found[key(row)].append(row)
    return found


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
