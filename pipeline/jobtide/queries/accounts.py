"""The tree of accounts: the scheduler's, with the config's entries on top of it."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from jobtide.queries.scope import Fetch, Scope, Sql, table


class Account(NamedTuple):
    cluster: str | None  # None for every cluster
    name: str
    parent: str | None
    description: str | None


class Tree:
    """Names are compared without regard to letter case."""

    def __init__(self, accounts: Iterable[Account]) -> None:
        """A later entry replaces an earlier one."""
        self._accounts: dict[tuple[str | None, str], Account] = {}
        for account in accounts:
            key = account.name.lower()
            if account.cluster is None:
                self._accounts = {each: old for each, old in self._accounts.items() if each[1] != key}
            self._accounts[account.cluster, key] = account

    @classmethod
    def load(cls, fetch: Fetch, configured: Iterable[Account]) -> "Tree":
        listed = fetch("SELECT cluster, account, parent, description FROM accounts ORDER BY ALL")
        return cls([*(Account(*row.values()) for row in listed), *configured])

    @property
    def accounts(self) -> list[Account]:
        return list(self._accounts.values())

    def find(self, cluster: str | None, name: str) -> Account | None:
        return self._accounts.get((cluster, name.lower())) or self._accounts.get((None, name.lower()))

    def lineage(self, cluster: str | None, name: str) -> list[str]:
        """Returns the account, and then those above it."""
        names = [name]
        while (found := self.find(cluster, names[-1])) and found.parent:
            names[-1] = found.name
            if found.parent.lower() in map(str.lower, names):
                break
            names.append(found.parent)
        return names

    def looped(self) -> str | None:
        """Returns an account that is below itself, if there is one."""
        tops = (self.find(each.cluster, self.lineage(each.cluster, each.name)[-1]) for each in self.accounts)
        return next((top.name for top in tops if top and top.parent), None)

    def below(self, names: Iterable[str]) -> list[tuple[str | None, str]]:
        """Returns these accounts and all below them, each with its cluster or None."""
        wanted = dict.fromkeys(name.lower() for name in names)
        clusters = list(dict.fromkeys(cluster for cluster, _ in self._accounts))
        members = (
            (cluster, name)
            for own, name in self._accounts
            for cluster in (clusters if own is None else [own])
            if name not in wanted and any(each.lower() in wanted for each in self.lineage(cluster, name))
        )
        return [*((None, name) for name in wanted), *members]

    def join(self, fetch: Fetch, scope: Scope) -> Sql:
        """Returns a join that repeats each row for every account at or above its own, whose path is in `tree`.

        An account above the chosen ones is left out, as it would show only their part of its total.
        """
        chosen = {(cluster, name.lower()) for cluster, name in scope.accounts}

        def is_chosen(cluster: str, path: str) -> bool:
            name = path.rpartition("/")[2].lower()
            return not chosen or (cluster, name) in chosen or (None, name) in chosen

        used = fetch(scope.fill("SELECT DISTINCT cluster, account FROM jobs WHERE $jobs AND account IS NOT NULL"))
        rows = [
            (row["cluster"], row["account"], path)
            for row in used
            for path in accumulate(reversed(self.lineage(row["cluster"], row["account"])), "{}/{}".format)
            if is_chosen(row["cluster"], path)
        ]
        trees = table("trees", dict.fromkeys(("cluster", "account", "tree"), "VARCHAR"), sorted(rows))
        return Sql(f"\nLEFT JOIN {trees} USING (cluster, account)")
