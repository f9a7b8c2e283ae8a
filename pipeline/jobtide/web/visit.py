"""One page request: the filters in its URL, and the period that they select."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from urllib.parse import urlencode

from jobtide.analysis.scope import Row, Scope, Value
from jobtide.parsing.user_times import read_duration, read_time
from jobtide.web.snapshot import QUERIES, Snapshot
from jobtide.web.window import Window
from jobtide_connectors.errors import UsageError

SHARED = ("cluster", "since", "until", "last")
LONGEST = 200  # characters in a filter
_DAY = timedelta(days=1)


class NotFound(Exception):
    """The URL names something that the lake does not have."""


class Visit:
    def __init__(self, snapshot: Snapshot, path: str, query: Mapping[str, str]) -> None:
        self.snapshot, self.fetch, self.path = snapshot, snapshot.fetch, path
        self.filters = {name: value.strip() for name, value in query.items() if value.strip()}
        self.clusters = self.fetch(QUERIES["clusters"])
        self._chosen = [row for row in self.clusters if self.filters.get("cluster") in (None, row["cluster"])]

    def rows(self, query: str, scope: Scope | None = None, /, **values: Value) -> list[Row]:
        return self.fetch((scope or self.scope).fill(QUERIES[query], **values))

    def link(self, path: str | None = None, **changes: object) -> str:
        """Returns a link to this page with changed filters, or to another page with the filters that all share."""
        kept = {name: value for name, value in self.filters.items() if path is None or name in SHARED}
        query = {name: value for name, value in (kept | {"page": None} | changes).items() if value is not None}
        return f"./{self.path if path is None else path}" + (f"?{urlencode(query, safe=':')}" if query else "")

    def known(self, column: str) -> datetime | None:
        times = [row[column] for row in self._chosen if row[column]]
        return (min if column == "known_since" else max)(times, default=None)

    @cached_property
    def page(self) -> int:
        text = self.filters.get("page", "1")
        if not (text.isascii() and text.isdecimal() and len(text) < 8 and int(text) > 0):
            raise UsageError("page: expected a number from 1")
        return int(text)

    @cached_property
    def scope(self) -> Scope:
        """The period and cluster in the URL. `last` counts back from the lake's last update, to suit old recordings."""
        if long := [name for name, value in self.filters.items() if len(value) > LONGEST]:
            raise UsageError(f"{long[0][:20]}: at most {LONGEST} characters")
        since, until = self._time("since"), self._time("until")
        if not since and (last := self.filters.get("last", "all")) != "all":
            try:
                since = (until or self._latest) - read_duration(last)
            except ValueError as error:
                raise UsageError(f"last: {error}") from None
        return Scope(since, until, self.filters.get("cluster"))

    @cached_property
    def window(self) -> Window:
        """The period that charts show: the last day, unless the URL says otherwise."""
        since, until = self.scope.since, self.scope.until or self._latest
        if since is None:
            first = self.known("known_since") or until
            since = first if "last" in self.filters else max(first, until - _DAY)
            since = since if since < until else until - timedelta(hours=1)
        return Window(since, until if since < until else since + timedelta(hours=1))

    @property
    def drawn(self) -> Scope:
        return replace(self.scope, since=self.window.since, until=self.window.until)

    @property
    def _latest(self) -> datetime:
        """The default end of the period. An undated node list has its file's date, which must not hide older jobs."""
        anything, jobs = self.known("known_until") or datetime.now(UTC), self.known("jobs_known_until")
        return jobs if jobs and anything - jobs > _DAY else anything

    def _time(self, name: str) -> datetime | None:
        try:
            return read_time(self.filters[name], datetime.now(UTC)) if name in self.filters else None
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None
