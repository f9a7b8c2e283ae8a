"""Reads a closed statement, and renders it as a printable page."""

from collections.abc import Callable, Iterator, Sequence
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
from jobtide_connectors.errors import JobtideError, UsageError

COLUMNS = [
    *("account", "kind", "period", "cluster", "job_id", "display_id", "attempt", "user_name", "partition"),
    *("cpu_hours", "gpu_hours", "billing_hours", "rates", "unpriced", "charge", "note", "run_key"),
]
TOTALS = ["account", "usage", "adjustments", "charge", "unpriced_attempts", "credits_and_fees"]
_LINES = f"""
SELECT {", ".join(COLUMNS)} FROM $lines WHERE $account
ORDER BY account, kind DESC, period, user_name, run_key
"""
_TOTALS = """
SELECT
    account, sum(charge) FILTER (kind = 'usage') AS usage, sum(charge) FILTER (kind = 'adjustment') AS adjustments,
    sum(charge) AS charge, count(*) FILTER (unpriced AND kind = 'usage') AS unpriced_attempts,
    sum(charge) FILTER (kind IN ('credit', 'fee')) AS credits_and_fees
FROM $lines WHERE $account
GROUP BY account ORDER BY account
"""
_GROUPED = """
SELECT $by, sum(COLUMNS(['cpu_hours', 'gpu_hours', 'billing_hours', 'charge']))
FROM (
    -- The user of a credit or a fee is who has entered it.
    SELECT
        * REPLACE (if(kind IN ('credit', 'fee'), NULL, user_name) AS user_name),
        array_to_string(list_sort(list_distinct(rates)), ', ') AS rate
    FROM $lines WHERE $account
)
GROUP BY $by ORDER BY $by
"""
_GROUPINGS = {name: name for name in ("account", "kind", "period", "cluster", "partition", "rate")} | {
    "user": "user_name"
}
_HOURS = ("cpu_hours", "gpu_hours", "billing_hours")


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

    def grouped(self, by: str) -> tuple[list[str], list[Row]]:
        """Returns the columns and the rows."""
        words = dict.fromkeys(word.strip().lower() for word in by.split(","))
        if unknown := [word for word in words if word not in _GROUPINGS]:
            raise UsageError(f"--by: a statement cannot be grouped by {unknown[0]!r}, only by {', '.join(_GROUPINGS)}")
        columns = [_GROUPINGS[word] for word in words]
        return [*columns, *_HOURS, "charge"], list(self._rows(_GROUPED, by=Sql(", ".join(columns))))

    def combined_pages(self) -> Iterator[Row]:
        """Yields a page for each chosen account that has others below it, with the total of each."""
        parents = {each.parent.lower(): each.parent for each in self._tree.accounts if each.parent}
        chosen = {name for _, name in self._scope.accounts}
        for name in (parents[key] for key in sorted(parents) if key in chosen):
            parts = list(self._rows(_TOTALS, Scope(accounts=self._tree.below([name]))))
            if any(part["account"].lower() != name.lower() for part in parts):
                centres = [part | {"cost_centre": self._cost_centre(None, part["account"])} for part in parts]
                yield self._heading(None, name) | {"parts": centres, "total": self._sum(parts)}

    def _heading(self, cluster: str | None, account: str | None) -> Row:
        known = self._tree.find(cluster, account or "")
        return {
            "account": account,
            "number": f"{self.header.month}-{account}" if account else self.header.month,
            "description": known and known.description,
            "cost_centre": self._cost_centre(cluster, account),
        }

    def _cost_centre(self, cluster: str | None, account: str | None) -> str | None:
        """An account that has none takes that of the nearest one above it."""
        lineage = self._tree.lineage(cluster, account or "")
        return next(filter(None, (self.header.cost_centres.get(name.lower()) for name in lineage)), None)

    def _subtotals(self, lines: list[Row], key: Callable[[Row], str]) -> list[Row]:
        groups = ((name, list(own)) for name, own in groupby(sorted(lines, key=key), key))
        return [
            {"name": name, "attempts": len(own), "charge": self._sum(own)}
            | {column: sum(line[column] or 0 for line in own) for column in _HOURS}
            for name, own in groups
        ]

    def pages(self) -> Iterator[Row]:
        """Yields what the page of each account shows."""
        for account, group in groupby(self.lines(), lambda line: line["account"]):
            lines = list(group)
            yield self._heading(next(filter(None, (line["cluster"] for line in lines)), None), account) | {
                "usage": (usage := [line for line in lines if line["kind"] == "usage"]),
                "adjustments": (adjustments := [line for line in lines if line["kind"] == "adjustment"]),
                "entries": (entries := [line for line in lines if line["kind"] in ("credit", "fee")]),
                "entries_total": self._sum(entries),
                "by_user": self._subtotals(usage, lambda line: line["user_name"] or ""),
                "by_rate": self._subtotals(usage, lambda line: ", ".join(sorted(set(line["rates"] or ())))),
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

    def _rows(self, query: str, scope: Scope | None = None, **values: Sql) -> Iterator[Row]:
        for row in self._reader.query(
            (scope or self._scope).fill(query, lines=self._file, **values), ordered=True
        ).rows:
            yield {name: self._money(value) if isinstance(value, Decimal) else value for name, value in row.items()}

    def _sum(self, rows: list[Row]) -> Money:
        return self._money(Decimal(sum(row["charge"] or 0 for row in rows)))

    def _money(self, amount: Decimal) -> Money:
        return Money(round(amount, self.header.decimals))
