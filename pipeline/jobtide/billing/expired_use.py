"""Records what attempts have used and cost, before retention removes them. Budgets go on counting it."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from jobtide.billing.budgets import Budget
from jobtide.billing.charges import DIGESTS, Tariff
from jobtide.lake import billing_tables
from jobtide.lake.layout import EXPIRED_USE, Lake
from jobtide.lake.reader import Reader
from jobtide.queries.scope import Scope, Sql, table

_REMOVAL = Sql("(SELECT coalesce(max(removal), 0) + 1 FROM expired_use) AS removal")
_USE = """
WITH $lines
SELECT
    $removal, $digests, cluster, account, shown AS user_name,
    greatest(started_at, since) AS began_at, least(counted_until, until) AS ended_at,
    cpu_hours, gpu_hours, billing_hours, exact_charge, unpriced
FROM priced
LEFT JOIN $with_budget ON known_as = lower(priced.user_name)
WHERE account IS NOT NULL
"""
# The latest removal of an attempt is the one that counts, and these have no times.
_NO_USE = """
SELECT DISTINCT * REPLACE ($removal, NULL AS began_at, NULL AS ended_at)
FROM expired_use SEMI JOIN (SELECT $digests FROM attempts) USING (key_digest)
"""


def record(lake: Lake, tariff: Tariff, budgets: Sequence[Budget], run_keys: list[str]) -> None:
    """The caller is the lake's writer, and has committed these attempts. It does so for budgets yet to come, too."""
    reader = Reader(lake, threads="2", temp_directory=str(lake.scratch("expiry")))
    reader.database.register("expiring", pa.table({"run_key": run_keys}))
    scope = Scope(visible="run_key IN (FROM expiring)")
    edges = [at for budget in budgets for at in (budget.since, budget.until) if at]
    lines = tariff.lines(reader.fetch, scope, None, [], edges)
    aliases = (budget.user_names(tariff.aliases) for budget in budgets)
    shown = {name.lower(): names[0] for names in aliases for name in names}
    with_budget = table("with_budget", {"known_as": "VARCHAR", "shown": "VARCHAR"}, shown.items())
    query = scope.fill(_USE, lines=lines, removal=_REMOVAL, digests=DIGESTS, with_budget=with_budget)
    billing_tables.add(lake, EXPIRED_USE, reader.fetch, query)


def cancel(lake: Lake, attempts: pa.Table, draft: Path) -> None:
    """Writes the rows that take back what these attempts were recorded to have used, if there are any."""
    reader = Reader(lake, threads="2")
    reader.database.register("attempts", attempts)
    billing_tables.write(draft, EXPIRED_USE, reader.fetch, Scope().fill(_NO_USE, removal=_REMOVAL, digests=DIGESTS))
