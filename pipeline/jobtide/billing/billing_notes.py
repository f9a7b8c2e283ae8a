"""Warnings about rates, budgets and trees of accounts that are valid, but are probably not what was meant."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from jobtide.billing.budgets import Budget
from jobtide.billing.charges import Rate
from jobtide.erasure.aliases import Aliases
from jobtide.model.conditions import listed, suggestion
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Fetch
from jobtide.wording import stamp

_NAMED = ("cluster", "partition", "account", "qos", "user_name")  # columns whose values are typed by hand
_USERS = """
SELECT lower(user_name) AS name, bool_or(has_expired) AS has_expired
FROM (SELECT user_name, false AS has_expired FROM jobs UNION ALL SELECT user_name, true FROM expired_use)
GROUP BY ALL
"""
_VALUES = f"""
SELECT {", ".join(f"list(DISTINCT lower({column})) AS {column}" for column in _NAMED)},
    (SELECT list(DISTINCT lower(gres_type)) FROM gpu_allocations) AS gres_type
FROM (SELECT DISTINCT {", ".join(_NAMED)} FROM jobs)
"""


def hidden_rates(rates: Sequence[Rate]) -> Iterator[str]:
    """A new price is often added at the bottom, where an earlier rate always fits first."""
    for place, rate in enumerate(rates):
        if first := next((earlier for earlier in rates[:place] if _covers(earlier, rate)), None):
            yield f"{rate.name} is never used, because {first.name} comes first and fits all its jobs"


def _covers(earlier: Rate, rate: Rate) -> bool:
    begins = earlier.since is None or (rate.since is not None and earlier.since <= rate.since)
    ends = earlier.until is None or (rate.until is not None and earlier.until >= rate.until)
    return begins and ends and all(rate.match.get(name) == wanted for name, wanted in earlier.match.items())


def unknown_names(fetch: Fetch, rates: Sequence[Rate], aliases: Aliases) -> Iterator[str]:
    """A mistyped name in a rate sends its jobs to a later rate."""
    [found] = fetch(_VALUES)
    for rate in rates:
        named = {column: listed(rate.match.get(column)) for column in _NAMED}
        for column, names in (named | {"gres_type": [kind for kind in rate.gpu_hour if kind != "*"]}).items():
            known = [each for each in found[column] or () if each]
            for name in (str(name) for name in names if not isinstance(name, dict)):
                if "*" in name or name.lower() in known:
                    continue
                stored = aliases.of(name) if column == "user_name" else [name]
                if stored == [name]:
                    hint = suggestion(name, known)
                    yield f"{rate.name} names the {column} {name!r}, which no job in the lake has{hint}"
                elif set(stored).isdisjoint(known):
                    yield f"{rate.name} names a user who has no job in the lake"


def budget_notes(fetch: Fetch, budgets: Sequence[Budget], aliases: Aliases) -> Iterator[str]:
    known = {row["cluster"]: row["jobs_known_until"] for row in fetch("FROM coverage")}
    clusters = list(known)
    for budget in budgets:
        last = max((at for name, at in known.items() if at and budget.cluster in (None, name)), default=None)
        if last and budget.since and last < budget.since <= datetime.now(UTC) - timedelta(hours=1):
            yield f"the use of the budget of {budget.account} is unknown: it began after the last update, {stamp(last)}"
        if budget.cluster and clusters and budget.cluster not in clusters:
            hint = suggestion(budget.cluster, clusters)
            yield f"the budget of {budget.account} names a cluster that the lake lacks, {budget.cluster!r}{hint}"
    of_users = [(budget, budget.user_names(aliases)) for budget in budgets if budget.user and clusters]
    users = {row["name"]: row["has_expired"] for row in fetch(_USERS)} if of_users else {}
    for budget, names in of_users:
        own = [users[name] for name in map(str.lower, names) if name in users]
        if not own:
            yield f"a budget of {budget.account} names a user who has no job in the lake, {names[0]!r}" + (
                "; with pseudonyms, letter case counts" * bool(aliases.key)
            )
        elif users.get(None) and not any(own) and not aliases.people.holders(names[0]):
            yield f"the budget of {names[0]} lacks any jobs that retention removed before it was in the config"


def tree_notes(tree: Tree) -> Iterator[str]:
    if looped := tree.looped():
        yield f"account {looped!r} is below itself, so totals along the tree are wrong: correct its [[account]]"
