"""Budgets, and the values with which their report is filled."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from jobtide.billing.charges import Tariff
from jobtide.erasure.aliases import Aliases
from jobtide.queries.accounts import Tree
from jobtide.queries.periods import Unit, calendar_spans
from jobtide.queries.scope import Fetch, Scope, Sql, Value, list_literal, literal, table

PACE = timedelta(30)
_INSTANT, _LONG_AGO = timedelta(microseconds=1), datetime.fromtimestamp(0, UTC)
_COLUMNS = {
    "budget_number": "INTEGER",
    **dict.fromkeys(("account", "user_name", "cluster", "unit"), "VARCHAR"),
    "user_names": "VARCHAR[]",
    "is_money": "BOOLEAN",
    "budget": "DOUBLE",
    **dict.fromkeys(("begins_at", "ends_at"), "TIMESTAMPTZ"),
    "renews": "VARCHAR",
}
_EVER, _NEVER = Sql("TIMESTAMPTZ '-infinity'"), Sql("TIMESTAMPTZ 'infinity'")
_MEMBERS = {"budget_number": "INTEGER", "member_cluster": "VARCHAR", "member": "VARCHAR"}
_KNOWN = """
SELECT cluster, min(known_since) AS first, max(jobs_known_until) AS last
FROM (
    SELECT cluster, known_since, jobs_known_until FROM coverage
    UNION ALL SELECT cluster, began_at, ended_at FROM expired_use
)
GROUP BY cluster HAVING first IS NOT NULL AND last IS NOT NULL
"""
_WATCHED = {"cluster": "VARCHAR", "watched_since": "TIMESTAMPTZ", "watched_until": "TIMESTAMPTZ"}


class Budget(NamedTuple):
    account: str
    unit: str  # amount, or a column of hours
    size: Decimal
    since: datetime | None = None
    until: datetime | None = None
    cluster: str | None = None
    every: Unit | None = None
    tz: str = "UTC"
    user: str | None = None  # a login, as the config has it

    def user_names(self, aliases: Aliases) -> list[str]:
        """Returns all that a lake may call its user. The first is the one to show."""
        return [*aliases.of(self.user), self.user] if self.user else []

    def is_chosen_by(self, scope: Scope, aliases: Aliases) -> bool:
        """Goes by its account, its user and its cluster."""
        accounts, users = {name for _, name in scope.accounts}, set(map(str.lower, scope.users))
        return (
            (not accounts or self.account.lower() in accounts)
            and (not users or not users.isdisjoint(map(str.lower, self.user_names(aliases))))
            and (not scope.cluster or self.cluster in (None, scope.cluster))
        )

    def renewals(self, first: datetime, last: datetime) -> list["Budget"]:
        """Returns a budget for each of its periods that holds a time from `first` to `last`, or else the nearest."""
        if not self.every:
            return [self]
        first, last = (
            max(min(at, self.until - _INSTANT if self.until else at), self.since or _LONG_AGO) for at in (first, last)
        )
        spans = calendar_spans(first, last, self.every, self.tz)
        return [
            self._replace(since=max(since, self.since or since), until=min(until, self.until or until))
            for since, until in spans
        ]


def budget_values(
    fetch: Fetch, scope: Scope, budgets: Sequence[Budget], tariff: Tariff, tree: Tree, *, by_time: bool
) -> dict[str, Value]:
    """The scope only chooses the rows: what remains of a budget depends on all its use."""
    aliases, watched = tariff.aliases, fetch(_KNOWN)
    known = {edge: pick((row[edge] for row in watched), default=None) for edge, pick in (("first", min), ("last", max))}
    now = min(filter(None, (known["last"], scope.until)), default=None)
    last = min(now or datetime.now(UTC), scope.until - _INSTANT if scope.until else datetime.max.replace(tzinfo=UTC))
    # Of a budget that renews, only the present period is shown, unless earlier ones are asked for.
    first = min(max(scope.since or (_LONG_AGO if by_time else last), known["first"] or last), last)
    chosen = [
        budget
        for each in budgets
        for budget in each.renewals(first, last)
        if budget.is_chosen_by(scope, aliases)
        and not (scope.since and budget.until and budget.until <= scope.since)
        and not (scope.until and budget.since and budget.since >= scope.until)
    ]
    pace_since = now and max(now - PACE, known["first"] or now)
    members = [
        (number, cluster, name) for number, budget in enumerate(chosen) for cluster, name in _members(budget, tree)
    ]
    starts = [budget.since for budget in chosen if budget.since]
    counted = replace(
        scope,
        cluster=None,
        users=(),
        partitions=(),
        since=min(starts) if starts and len(starts) == len(chosen) else None,
        accounts=list(dict.fromkeys((cluster, name) for _, cluster, name in members)) or [(None, "")],
    )
    edges = [at for budget in chosen for at in (budget.since, budget.until, pace_since) if at]
    rows: list[Sequence[Value]] = [
        (
            *(number, budget.account, next(iter(budget.user_names(aliases)), None), budget.cluster),
            (tariff.currency or "money") if budget.unit == "amount" else budget.unit,
            list_literal(map(str.lower, budget.user_names(aliases))) if budget.user else None,
            *(budget.unit == "amount", float(budget.size), budget.since or _EVER, budget.until or _NEVER),
            budget.every,
        )
        for number, budget in enumerate(chosen)
    ]
    return {
        "lines": tariff.lines(fetch, counted, "day", ["since"], edges, with_expired=True),
        "budgets": table("listed", _COLUMNS, rows),
        "user_column": Sql("user_name," * any(budget.user for budget in budgets)),
        "watched": table("watched", _WATCHED, [list(row.values()) for row in watched]),
        "members": table("members", _MEMBERS, members),
        "now": Sql(f"{literal(now)}::TIMESTAMPTZ"),
        "pace_since": Sql(f"{literal(pace_since)}::TIMESTAMPTZ"),
        "tz": scope.tz,
        "shown": Sql(scope.fill("max(days.since) >= $since") if by_time else "true"),
    }


def _members(budget: Budget, tree: Tree) -> list[tuple[str | None, str]]:
    """No two of the results match the same job."""
    found = tree.below([budget.account])
    everywhere = {name for cluster, name in found if cluster is None}
    found = [(cluster, name) for cluster, name in found if cluster is None or name not in everywhere]
    return [
        (budget.cluster or cluster, name)
        for cluster, name in found
        if budget.cluster in (None, cluster or budget.cluster)
    ]
