"""The `credit` and `fee` commands."""

import getpass
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, existing_lake, settings_to_write
from jobtide.cli.output import print_notes

Account = Annotated[str, typer.Argument(metavar="ACCOUNT", help="The account whose statement gets the line.")]
Amount = Annotated[str, typer.Argument(metavar="AMOUNT", help="In the config's currency, such as 12.50.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="It is shown on the statement.")]
Force = Annotated[bool, typer.Option("--force", help="Allow an unknown account, or an entry that still waits.")]


def credit(
    account: Account,
    amount: Amount,
    reason: Reason,
    force: Force = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
) -> None:
    """Take an amount off an account's next statement."""
    _enter("credit", account, amount, reason, force, lake, config)


def fee(
    account: Account,
    amount: Amount,
    reason: Reason,
    force: Force = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
) -> None:
    """Add an amount to an account's next statement."""
    _enter("fee", account, amount, reason, force, lake, config)


def _enter(
    kind: str, account: str, amount: str, reason: str, force: bool, lake: Path | None, config: Path | None
) -> None:
    from jobtide.billing.entries import Entry, enter
    from jobtide.core.privacy import pseudonym

    settings, login = settings_to_write(config, lake), os.environ.get("SUDO_USER") or getpass.getuser()
    user = pseudonym(login, key) if (key := settings.pseudonym_key) else login
    given = Entry(kind, account, amount, reason, user, datetime.now(UTC))
    entry = enter(existing_lake(lake, config), given, settings.tariff, settings.accounts, is_forced=force)
    money = f"{entry.amount} {settings.currency or ''}".strip()
    print_notes([f"a {kind} of {money} for {entry.account} will be in the next statement that is closed"])
