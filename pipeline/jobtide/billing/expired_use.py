"""Records what attempts have used and cost, before retention removes them. Budgets go on counting it."""

from collections.abc import Sequence

import pyarrow as pa

from jobtide.billing.budgets import Budget
from jobtide.billing.charges import DIGESTS, Tariff
from jobtide.lake import billing_tables
from jobtide.lake.layout import EXPIRED_USE, Lake
from jobtide.lake.reader import Reader
from jobtide.queries.scope import Scope

_USE = """
WITH $lines
SELECT
    (SELECT coalesce(max(removal), 0) + 1 FROM expired_use) AS removal, $digests, cluster, account,
    greatest(started_at, since) AS began_at, least(counted_until, until) AS ended_at,
    cpu_hours, gpu_hours, billing_hours, exact_charge, unpriced
FROM priced
WHERE account IS NOT NULL
"""


def record(lake: Lake, tariff: Tariff, budgets: Sequence[Budget], run_keys: list[str]) -> None:
    """The caller is the lake's writer, and has committed these attempts. It does so for budgets yet to come, too."""
    reader = Reader(lake, threads="2", temp_directory=str(lake.scratch("expiry")))
    reader.database.register("expiring", pa.table({"run_key": run_keys}))
    scope = Scope(visible="run_key IN (FROM expiring)")
    edges = [at for budget in budgets for at in (budget.since, budget.until) if at]
    lines = tariff.lines(reader.fetch, scope, None, [], edges)
    billing_tables.add(lake, EXPIRED_USE, reader.fetch, scope.fill(_USE, lines=lines, digests=DIGESTS))
