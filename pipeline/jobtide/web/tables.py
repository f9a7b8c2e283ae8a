"""A list on a page. It shows one page of its rows, and downloads as CSV with all of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jobtide.lake.reader import Answer
from jobtide.queries.scope import Row
from jobtide.web.visit import Visit

ROWS = 50


@dataclass
class Table:
    visit: Visit
    name: str
    source: str | list[Row]  # a query with its order, or the rows themselves
    shown: Sequence[str]  # the columns on the page; a download has all
    most: int = ROWS
    is_main: bool = False  # its page number is `page` in the URL
    keeps_cluster: bool = False
    sort_links: dict[str, str] = field(default_factory=dict)  # by column
    download: Callable[[], Answer] | None = None  # if that has more than the source

    @cached_property
    def rows(self) -> list[Row]:
        skip = (self.page - 1) * self.most
        if isinstance(self.source, list):
            return self.source[skip : skip + self.most]
        return self.visit.fetch(f"{self.source}\nLIMIT {self.most} OFFSET {skip}")

    @cached_property
    def total(self) -> int:
        if isinstance(self.source, list):
            return len(self.source)
        if self.page == 1 and len(self.rows) < self.most:
            return len(self.rows)
        return int(self.visit.fetch(f"SELECT count(*) AS total FROM ({self.source}\n)")[0]["total"])

    @property
    def columns(self) -> list[str]:
        """The cluster is left out where all rows must have the same."""
        return [name for name in self.shown if name != "cluster" or len(self.visit.chosen) > 1 or self.keeps_cluster]

    @property
    def page(self) -> int:
        return self.visit.page(self._parameter)

    @property
    def pages(self) -> int:
        return math.ceil(self.total / self.most)

    @property
    def previous(self) -> str | None:
        return self._link(min(self.page - 1, max(self.pages, 1))) if self.page > 1 else None

    @property
    def next(self) -> str | None:
        return self._link(self.page + 1) if self.page < self.pages else None

    def everything(self) -> Answer:
        if self.download:
            return self.download()
        if isinstance(self.source, list):
            return Answer(list(self.source[0] if self.source else self.shown), iter(self.source))
        return self.visit.session.query(self.source, ordered=True)

    @property
    def _parameter(self) -> str:
        return "page" if self.is_main else f"{self.name}_page"

    def _link(self, page: int) -> str:
        return self.visit.link(None, **{self._parameter: page}) + ("" if self.is_main else f"#{self.name}")
