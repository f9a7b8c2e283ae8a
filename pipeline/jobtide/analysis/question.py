"""Runs a report. The command, the function, the page and HTTP all do it here, so that they cannot differ."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

from jobtide.analysis.report import Report, Request, with_money
from jobtide.analysis.report_notes import general_notes, row_notes, why_empty
from jobtide.analysis.result import Result
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Answer, Reader
from jobtide.queries.scope import Fetch, Row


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

    def run(self) -> Answer:
        """The rows also have what `row_notes` needs."""
        columns, rows = self.reader.session().query(self.sql)
        return Answer([name for name in columns if name != "notes"], map(with_money, rows))

    def general_notes(self, fetch: Fetch) -> Iterator[str]:
        return general_notes(self.report, replace(self.request, fetch=fetch), self.accounts)

    def row_notes(self, fetch: Fetch, rows: list[Row]) -> Iterator[str]:
        request = replace(self.request, fetch=fetch)
        yield from row_notes(self.report, request, rows, self.lake)
        if not (rows or request.scope.visible):  # the reason would tell of jobs that the viewer may not see
            yield from why_empty(self.report, request)
