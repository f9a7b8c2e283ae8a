"""Runs a report. The command, the function, the page and HTTP all do it here, so that they cannot differ."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

from jobtide.analysis.comparison import compared, period_before
from jobtide.analysis.report import HEADLINES, Report, Request, with_money
from jobtide.analysis.report_notes import general_notes, row_notes, why_empty
from jobtide.analysis.result import Result
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Answer, Reader
from jobtide.queries.scope import Fetch, Row, Scope
from jobtide_connectors.errors import UsageError


@dataclass
class Question:
    report: Report
    request: Request
    reader: Reader
    lake: Lake
    accounts: Sequence[str] = ()  # as the user named them

    @cached_property
    def sql(self) -> str:
        return self.report.sql(self.request)

    def answer(self) -> Result:
        with ThreadPoolExecutor(1) as pool:  # DuckDB plans a query on one core, so the warnings can use another
            general = pool.submit(list, self.general_notes(self.reader.session().fetch))
            columns, found = self.run()
        notes = [*general.result(), *self.row_notes(self.reader.fetch, rows := list(found))]
        currency = self.request.tariff.currency if self.report.is_priced else None
        return Result(
            columns, [{name: row[name] for name in columns} for row in rows], [*dict.fromkeys(notes)], currency
        )

    def period_before(self) -> Scope:
        if self.request.unit or self.report.name == "budgets":
            raise UsageError("--compare is not for budgets, or for a report by day, month, quarter or year")
        return period_before(self.request.scope)

    def with_period_before(self) -> Result:
        earlier = self.period_before()
        before = replace(self, request=replace(self.request, scope=earlier)).answer()
        return compared(self.answer(), before, self.request.columns, HEADLINES[self.report.name], earlier)

    def run(self) -> Answer:
        """The rows also have what `row_notes` needs."""
        columns, rows = self.reader.session().query(self.sql, ordered=True)
        return Answer([name for name in columns if name != "notes"], map(with_money, rows))

    def general_notes(self, fetch: Fetch) -> Iterator[str]:
        return general_notes(self.report, replace(self.request, fetch=fetch), self.accounts)

    def row_notes(self, fetch: Fetch, rows: list[Row]) -> Iterator[str]:
        request = replace(self.request, fetch=fetch)
        yield from row_notes(self.report, request, rows, self.lake)
        if not (rows or request.scope.visible):  # the reason would tell of jobs that the viewer may not see
            yield from why_empty(self.report, request)
