"""Which events `jobtide events` lists: of those in the lake, and of those that are yet to come."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from jobtide.analysis.asking import Ask, Row, Scope, Sql, Value, literal
from jobtide.analysis.story import goes_by, raw_ids
from jobtide.lake.schemas import SCHEMAS

_EVERYTHING = Sql(" UNION ALL BY NAME ".join(f"FROM {family}_events" for family in SCHEMAS))
_LISTED = """
SELECT $columns FROM ($everything)
WHERE $cluster AND occurred_at >= $since AND occurred_at < $until AND $chosen
ORDER BY occurred_at, entity, revision, observed_at, type
"""
_ALIKE = "SELECT DISTINCT $column AS name FROM ($everything) WHERE lower($column) = lower($name) ORDER BY 1"


@dataclass(frozen=True)
class Selection:
    patterns: list[str]
    job: str | None
    user: str | None
    cluster: str | None
    since: datetime | None
    until: datetime | None

    def sql(self, ask: Ask, columns: list[str] | None) -> str:
        conditions = ["true"]
        if self.patterns:
            conditions.append(f"({' OR '.join(f'type GLOB {literal(each)}' for each in self.patterns)})")
        if self.job:
            conditions.append(f"job_id IN {literal([self.job, *raw_ids(ask, self.job)])}")
        if self.user:
            conditions.append(f"{literal(self.user)} IN (user_name, owner)")
        parts: dict[str, Value] = {"columns": Sql(", ".join(columns or "*")), "chosen": Sql(" AND ".join(conditions))}
        return Scope(self.since, self.until, self.cluster).fill(_LISTED, everything=_EVERYTHING, **parts)

    def among(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A subscription has chosen by type, cluster and start already."""
        ids = {self.job}  # only a job's own events say which array it is of
        for row in rows:
            is_theirs = not self.user or self.user in (row.get("user_name"), row.get("owner"))
            if self.job and goes_by(self.job, row):
                ids.add(row["job_id"])
            elif "_" in (row.get("display_id") or ""):
                ids.discard(row["job_id"])  # the row in which the task waited has become another's
            is_wanted = is_theirs and (not self.job or row.get("job_id") in ids)
            if is_wanted and (self.until is None or row["occurred_at"] < self.until):
                yield row

    def unknown_names(self, ask: Ask) -> Iterator[str]:
        """Why a list may be empty."""
        names = [("cluster", "cluster", self.cluster), ("user", "coalesce(user_name, owner)", self.user)]
        for word, column, name in names:
            if name:
                rows = ask(Scope().fill(_ALIKE, everything=_EVERYTHING, column=Sql(column), name=name))
                if name not in (alike := [row["name"] for row in rows]):
                    yield f"the lake has no {word} {name!r}" + (f", but has {alike[0]!r}" if alike else "")
