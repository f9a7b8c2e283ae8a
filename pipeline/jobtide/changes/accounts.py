"""Tracks a cluster's tree of accounts. A deleted account stays in the tree, because its past jobs belong there."""

from typing import ClassVar

import msgspec

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.observations import AccountReport


class Account(msgspec.Struct, array_like=True):
    parent: str | None
    description: str | None
    changed_at: float


class Accounts(Tracker):
    key: ClassVar = "accounts"
    follows: ClassVar = (AccountReport,)
    growing: ClassVar = {"accounts": Account}

    accounts: dict[str, Account] = {}
    listed_at: float = 0

    def observe(self, report: AccountReport, context: Context) -> None:
        name, known = report.account, self.accounts.get(report.account)
        is_outdated, self.listed_at = report.as_of < self.listed_at, max(self.listed_at, report.as_of)
        description = report.description or (known.description if known else None)
        if known and (is_outdated or (known.parent, known.description) == (report.parent, description)):
            return
        # The view takes the latest event, so two changes never share a time.
        at = max(report.as_of, known.changed_at + 0.001) if known else report.as_of
        self.accounts[name] = Account(report.parent, description, at)
        context.emit(
            "account.changed" if known else "account.seen",
            (context.cluster, "account", name, report.parent, description, round(at, 3)),
            f"{context.cluster}/{name}",
            at,
            f"account {name} is " + (f"under {report.parent}" if report.parent else "at the top"),
            {"account": name, "parent": report.parent, "description": description},
        )
