"""Reads a closed statement, and renders it as a printable page."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import groupby
from pathlib import Path

import msgspec

from jobtide.billing.charges import Rate
from jobtide.lake import statements
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.sql import path_literal
from jobtide.queries.accounts import Account, Tree
from jobtide.queries.periods import month_span
from jobtide.queries.scope import Row, Scope, Sql
from jobtide.wording import Money, some, stamp
from jobtide_connectors.errors import JobtideError

COLUMNS = [
    *("account", "kind", "period", "cluster", "job_id", "display_id", "attempt", "user_name", "partition"),
    *("cpu_hours", "gpu_hours", "billing_hours", "rates", "unpriced", "charge", "note", "run_key"),
]
TOTALS = ["account", "usage", "adjustments", "charge", "unpriced_attempts"]
_LINES = f"""
SELECT {", ".join(COLUMNS)} FROM $lines WHERE $account
ORDER BY account, kind DESC, period, user_name, run_key
"""
_TOTALS = """
SELECT
    account, sum(charge) FILTER (kind = 'usage') AS usage, sum(charge) FILTER (kind = 'adjustment') AS adjustments,
    sum(charge) AS charge, count(*) FILTER (unpriced AND kind = 'usage') AS unpriced_attempts
FROM $lines WHERE $account
GROUP BY account ORDER BY account
"""


class Statement:
    """Accounts include those that were below them when the month was closed."""

    def __init__(self, lake: Lake, month: str, accounts: Sequence[str] = ()) -> None:
        if month not in (closed := statements.months(lake)):
            others = f"; these are: {some(closed[::-1], 12)}" if closed else ""
            raise JobtideError(statements.survey(lake)[1].get(month, f"{month} is not closed{others}"))
        self.header = statements.read(lake, month)
        self._file = Sql(f"read_parquet({path_literal(statements.lines_of(lake, month))}, hive_partitioning = false)")
        self._tree = Tree(Account(*each) for each in self.header.accounts)
        self._reader, self._scope = Reader(lake), Scope(accounts=self._tree.below(accounts))

    def lines(self) -> Iterator[Row]:
        return self._rows(_LINES)

    def totals(self) -> list[Row]:
        return list(self._rows(_TOTALS))

    def total(self) -> Money:
        return self._sum(self.totals())

    def pages(self) -> Iterator[Row]:
        """Yields what the page of each account shows."""
        for account, group in groupby(self.lines(), lambda line: line["account"]):
            lines = list(group)
            known = self._tree.find(lines[0]["cluster"], account or "")
            yield {
                "account": account,
                "description": known and known.description,
                "usage": (usage := [line for line in lines if line["kind"] == "usage"]),
                "adjustments": (adjustments := [line for line in lines if line["kind"] != "usage"]),
                "usage_total": self._sum(usage),
                "adjustments_total": self._sum(adjustments),
                "total": self._sum(lines),
                "findings": self._findings_among(lines),
                "rate_names": {name for line in usage for name in line["rates"] or ()},
            }

    def html(self, pages: Sequence[Row] | Iterator[Row]) -> Iterator[str]:
        import jinja2

        header = self.header
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        template = environment.from_string(Path(__file__).with_name("statement.html").read_text())
        rates = msgspec.convert(header.rates[header.month], list[Rate])
        return template.generate(
            header=header, span=month_span(header.month, header.tz), rates=rates, pages=pages, stamp=stamp
        )

    def _findings_among(self, lines: list[Row]) -> list[tuple[str, list[str]]]:
        """An account's page names only its own jobs."""
        own = {(line["cluster"], line["display_id"]) for line in lines} if self.header.accepted else set()
        found = [
            (each.check, [job for job in each.jobs if (each.cluster, job) in own]) for each in self.header.accepted
        ]
        return [(check, jobs) for check, jobs in found if jobs]

    def _rows(self, query: str) -> Iterator[Row]:
        for row in self._reader.query(self._scope.fill(query, lines=self._file), ordered=True).rows:
            yield {name: self._money(value) if isinstance(value, Decimal) else value for name, value in row.items()}

    def _sum(self, rows: list[Row]) -> Money:
        return self._money(Decimal(sum(row["charge"] or 0 for row in rows)))

    def _money(self, amount: Decimal) -> Money:
        return Money(round(amount, self.header.decimals))
