"""Credits and fees, which people enter by hand. Each is a line of the next statement that is closed."""

import re
import uuid
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from jobtide.billing.charges import EXACT_PER_UNIT, Tariff
from jobtide.lake import billing_tables, forgotten
from jobtide.lake.layout import ENTRIES, Lake
from jobtide.lake.reader import Reader
from jobtide.model.conditions import suggestion
from jobtide.queries.accounts import Account, Tree
from jobtide.queries.scope import Fetch, Scope, Sql, table
from jobtide_connectors.errors import UsageError

LONGEST_REASON = 500
WAITING = "(FROM entries ANTI JOIN statement_lines ON run_key = 'entry/' || entry_id)"
_LINES = f"""
SELECT
    account, kind, $month AS period, 'entry/' || entry_id AS run_key, user_name, reason AS note, false AS unpriced,
    if(kind = 'credit', -amount, amount) AS charge,
    (charge * 1000000)::HUGEINT * {EXACT_PER_UNIT // 10**6} AS exact_charge
FROM {WAITING} WHERE $fits
"""
_SAME = f"FROM {WAITING} WHERE (kind, account, amount, reason) = ($kind, $name, $amount::DECIMAL(24, 6), $reason)"
_ACCOUNTS = "SELECT account FROM (FROM jobs UNION ALL BY NAME FROM expired_use) WHERE account IS NOT NULL GROUP BY 1"


class Entry(NamedTuple):
    kind: str
    account: str
    amount: str  # as it was typed
    reason: str
    user_name: str
    entered_at: datetime


def enter(lake: Lake, entry: Entry, tariff: Tariff, accounts: Iterable[Account], *, is_forced: bool) -> Entry:
    """Returns the entry as it is stored. Unless it is forced, a likely slip raises UsageError."""
    if not 0 < len(reason := entry.reason.strip()) <= LONGEST_REASON:
        raise UsageError(f"--reason: give from 1 to {LONGEST_REASON} characters")
    with lake.locked("entries"):  # an erasure takes it too
        fetch, people = Reader(lake).fetch, forgotten.read(lake)
        account, amount = _spelt(fetch, entry.account, accounts, is_forced), _amount(entry.amount, tariff.decimals)
        entry = entry._replace(account=account, amount=amount, reason=people.in_text(reason))
        same = Scope().fill(_SAME, kind=entry.kind, name=account, amount=amount, reason=entry.reason)
        if not is_forced and fetch(same):
            raise UsageError(f"this {entry.kind} is entered already, and waits for a statement: --force adds another")
        row = [uuid.uuid4().hex, entry.kind, account, amount, tariff.currency, *entry[3:]]
        billing_tables.add(lake, ENTRIES, fetch, f"FROM {table('entry', billing_tables.COLUMNS[ENTRIES], [row])}")
    return entry


def lines(month: str, tariff: Tariff) -> Sql:
    """Returns a query for the statement's lines."""
    return Sql(Scope().fill(_LINES, month=month, fits=_fits(tariff)))


def warnings(fetch: Fetch, tariff: Tariff) -> list[str]:
    count = len(fetch(f"FROM {WAITING} WHERE NOT ({_fits(tariff)})"))
    return [f"left out, as their currency or its decimals have changed: {count} of the credits and fees"] * bool(count)


def _fits(tariff: Tariff) -> Sql:
    condition = "(currency IS NULL OR currency IS NOT DISTINCT FROM $currency) AND amount = round(amount, $decimals)"
    return Sql(Scope().fill(condition, currency=tariff.currency, decimals=tariff.decimals))


def _amount(text: str, decimals: int) -> str:
    """A comma is refused, because 1,500 means other amounts in other countries."""
    is_plain = re.fullmatch(r"\d{1,12}(?:\.\d{1,12})?", text := text.strip(), re.ASCII)
    if not (is_plain and (amount := Decimal(text)) and amount == round(amount, decimals)):
        raise UsageError(f"expected an amount above 0 with a point and at most {decimals} decimals, not {text[:40]!r}")
    return f"{amount:.{decimals}f}"


def _spelt(fetch: Fetch, name: str, accounts: Iterable[Account], is_forced: bool) -> str:
    """Returns the account as its jobs spell it, so that both are on one page."""
    known = [row["account"] for row in fetch(_ACCOUNTS)]
    known += (
        each for account in Tree.load(fetch, accounts).accounts for each in (account.name, account.parent) if each
    )
    found = name if name in known else next((each for each in known if each.lower() == name.strip().lower()), None)
    if not (found or (is_forced and name.strip())):
        raise UsageError(f"no job and no tree has the account {name[:40]!r}{suggestion(name, known)}; or add --force")
    return found or name.strip()
