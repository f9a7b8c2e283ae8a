"""Selects the events that `jobtide events` lists, both from the lake and from a subscription."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jobtide.analysis.story import goes_by, mentions
from jobtide.model.schemas import FAMILIES
from jobtide.queries.scope import Fetch, Row, Scope, Sql, Value, literal

_EVERYTHING = Sql(" UNION ALL BY NAME ".join(f"FROM {family}_events" for family in FAMILIES))
_LISTED = """
SELECT $columns FROM ($everything)
WHERE occurred_at >= $since AND occurred_at < $until AND $chosen
ORDER BY occurred_at, entity, revision, observed_at, type, event_id
"""
_ALIKE = "SELECT DISTINCT $column AS name FROM ($everything) WHERE lower($column) = lower($name) ORDER BY 1"


@dataclass(frozen=True)
class Selection:
    patterns: list[str]
    job: str | None
    user: str | None
    scope: Scope

    def sql(self, fetch: Fetch, columns: list[str] | None) -> str:
        conditions = ["true"]
        if self.patterns:
            conditions.append(f"({' OR '.join(f'type GLOB {literal(each)}' for each in self.patterns)})")
        if self.job is not None:
            jobs = mentions(fetch, self.job)
            ids, keys = [job["job_id"] for job in jobs], [f"{job['cluster']}/{job['job_id']}" for job in jobs]
            conditions.append(f"job_id IN {literal([self.job, *ids])}")  # lets DuckDB skip files and row groups
            conditions.append(f"(job_id = {literal(self.job)} OR cluster || '/' || job_id IN {literal(keys)})")
        if self.scope.cluster is not None:
            conditions.append(f"lower(cluster) = lower({literal(self.scope.cluster)})")  # as a subscription does
        if self.user is not None:
            conditions.append(f"{literal(self.user)} IN (user_name, owner)")
        parts: dict[str, Value] = {"columns": Sql(", ".join(columns or "*")), "chosen": Sql(" AND ".join(conditions))}
        return self.scope.fill(_LISTED, everything=_EVERYTHING, **parts)

    def among(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Filters by job, user and end time. The subscription has already filtered by type, cluster and start."""
        until = self.scope.until
        jobs = set()  # only job events say which array a job belongs to
        for row in rows:
            job = row["cluster"], row.get("job_id")
            if self.job and goes_by(self.job, row):
                jobs.add(job)
            elif row.get("array_job_id"):
                jobs.discard(job)  # the id under which a task waited may now belong to another task
            is_theirs = self.user is None or self.user in (row.get("user_name"), row.get("owner"))
            if is_theirs and (self.job is None or job in jobs) and not (until and row["occurred_at"] >= until):
                yield row

    def unknown_names(self, fetch: Fetch) -> Iterator[str]:
        """Yields a note for a cluster or user that the lake does not have, to explain an empty result."""
        names = [("cluster", "cluster", self.scope.cluster), ("user", "coalesce(user_name, owner)", self.user)]
        for word, column, name in names:
            if name is not None:
                rows = fetch(Scope().fill(_ALIKE, everything=_EVERYTHING, column=Sql(column), name=name))
                if name not in (alike := [row["name"] for row in rows]) and not (alike and word == "cluster"):
                    yield f"the lake has no {word} {name!r}" + (f", but has {alike[0]!r}" if alike else "")
