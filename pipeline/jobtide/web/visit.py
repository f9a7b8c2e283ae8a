"""One page request: who asks, the filters in its URL, and the period and jobs that they select."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from jobtide.config.values import zone_name
from jobtide.core.privacy import pseudonym
from jobtide.model.conditions import suggestion
from jobtide.model.forgotten import is_pseudonym
from jobtide.parsing.user_times import read_duration, read_time
from jobtide.queries import caveats
from jobtide.queries.periods import calendar_spans
from jobtide.queries.scope import Row, Scope, Value
from jobtide.web.screens import OF_JOBS, SCREENS, SHARED, Tab, groups_for
from jobtide.web.snapshot import QUERIES, Snapshot
from jobtide.web.viewer import Viewer
from jobtide.web.window import Window
from jobtide_connectors.errors import UsageError

LONGEST = 200  # characters in a filter
_POSITIONS = ("after", "before")  # in a list; they are not typed, and may be longer
_NARROWING = ("cluster", *OF_JOBS, "q", "node", "outcome", "which", "state", "reason", "rule")
_MONTHS = 36  # to choose from
_DAY = timedelta(days=1)


class NotFound(Exception):
    """The URL names something that the lake does not have, or that the viewer may not see."""


@dataclass
class Visit:
    snapshot: Snapshot
    path: str
    query: Mapping[str, str]
    viewer: Viewer = Viewer()  # noqa: RUF009 - it is frozen

    def __post_init__(self) -> None:
        snapshot, self.screen = self.snapshot, SCREENS[self.path]
        self.section = self.screen.section or self.path
        self.visible = self.viewer.condition(snapshot.tree, snapshot.pseudonym_key)
        self.session = snapshot.session(self.visible)
        self.fetch = self.session.fetch
        self.clusters = self.fetch(QUERIES["clusters"])
        given = {name: value.strip() for name, value in self.query.items() if value.strip()}
        self.filters = {name: value for name, value in given.items() if self.screen.takes(name)}
        self._unknown = [name for name in given if name not in self.filters]
        names = [row["cluster"] for row in self.clusters]
        if (cluster := self.filters.get("cluster")) and cluster not in names:
            self.filters["cluster"] = next((name for name in names if name.lower() == cluster.lower()), cluster)
        self.cluster = self.filters.get("on") or self.filters.get("cluster")
        self.chosen = [row for row in self.clusters if self.cluster in (None, row["cluster"])]

    def rows(self, query: str, scope: Scope | None = None, /, **values: Value) -> list[Row]:
        return self.fetch(self.sql(query, scope, **values))

    def sql(self, query: str, scope: Scope | None = None, /, **values: Value) -> str:
        return (scope or self.scope).fill(QUERIES[query], **values)

    def link(self, path: str | None = None, **changes: object) -> str:
        """Returns a link to this page with changed filters, or to another page with the filters that it shares."""
        shared = [name for name in (*SHARED, *OF_JOBS) if path is None or SCREENS[path].takes(name)]
        kept = {
            name: value
            for name, value in self.filters.items()
            if name in shared or (path is None and not name.endswith(("page", *_POSITIONS)))
        }
        query = {name: value for name, value in (kept | changes).items() if value is not None}
        return f"./{self.path if path is None else path}" + (f"?{urlencode(query, safe=':/')}" if query else "")

    def link_to_one(self, path: str, cluster: str | None, **own: object) -> str:
        """Returns a link to a job or a node. It names their cluster only if that may be in doubt."""
        is_in_doubt = len(self.clusters) > 1 and cluster != self.filters.get("cluster")
        return self.link(path, **own, on=cluster if is_in_doubt else None)

    @property
    def groups(self) -> dict[str, list[Tab]]:
        return groups_for(self.snapshot.contents, self.section)

    @property
    def narrowing(self) -> dict[str, str]:
        """The filters that may be why a list is empty."""
        names = () if self.screen.section else (*_NARROWING, "name") if self.path == "jobs" else _NARROWING
        return {name: value for name, value in self.filters.items() if name in names}

    @property
    def months(self) -> list[tuple[str, str]]:
        """The latest months in which the lake has data, each with the month that follows it."""
        spans = {
            span
            for row in self.chosen
            if row["known_since"]
            for first in [max(row["known_since"], row["known_until"] - 31 * _MONTHS * _DAY)]
            for span in calendar_spans(first, row["known_until"], "month", self.zone.key)
        }
        latest = sorted(spans, reverse=True)[:_MONTHS]
        return [
            (f"{since.astimezone(self.zone):%Y-%m}", f"{until.astimezone(self.zone):%Y-%m}") for since, until in latest
        ]

    def notes(self) -> Iterator[str]:
        """Says what in the URL is unknown, so that an empty page does not pass for a quiet cluster."""
        yield from filter(None, [self.snapshot.warning])
        for name in self._unknown[:10]:
            hint = "" if name in OF_JOBS else suggestion(name[:40], self.screen.filters)
            yield f"this page has no filter {name[:40]!r}, so it is ignored{hint}"
        if self.clusters and not self.chosen:
            known = [row["cluster"] for row in self.clusters]
            yield f"the lake has no cluster {self.scope.cluster!r}, only {', '.join(known)}"
        if self.viewer.sees_all:  # otherwise a name may be known, and hidden
            yield from caveats.name_notes(self.fetch, self.scope)
            yield from caveats.account_notes(self.fetch, self.snapshot.tree, self.names("account"))

    def names(self, name: str) -> list[str]:
        return [each.strip() for each in self.filters.get(name, "").split(",") if each.strip()]

    def choice(self, name: str, choices: Sequence[str]) -> str | None:
        return _one_of(choices, name, self.filters[name]) if name in self.filters else None

    def choices(self, name: str, choices: Sequence[str]) -> list[str]:
        return [_one_of(choices, name, given) for given in self.names(name)]

    def page(self, name: str = "page") -> int:
        text = self.filters.get(name, "1")
        if not (text.isascii() and text.isdecimal() and len(text) < 8 and int(text) > 0):
            raise UsageError(f"{name}: expected a number from 1")
        return int(text)

    def known(self, column: str) -> datetime | None:
        times = [row[column] for row in self.chosen if row[column]]
        return (min if column == "known_since" else max)(times, default=None)

    def stamp(self, moment: datetime) -> str:
        """Returns a time for a URL, in the viewer's zone."""
        return moment.astimezone(self.zone).isoformat(timespec="seconds").replace("+00:00", "Z")

    def with_fixed_times(self) -> str | None:
        """If `since` or `until` depends on the clock, returns the link that always means what they mean now."""
        now = datetime.now(UTC)
        moving = [name for name in ("since", "until") if self._time(name, now) != self._time(name, now - 400 * _DAY)]
        fixed = {name: self.stamp(self._time(name, now) or now) for name in moving}
        return f"./{self.path}?{urlencode({**self.query, **fixed}, safe=':/')}" if fixed else None

    @cached_property
    def zone(self) -> ZoneInfo:
        """An unknown zone is reported by `scope`, on a page that must still show times."""
        try:
            return ZoneInfo(zone_name(self.filters.get("tz", "UTC")[:LONGEST]))
        except ValueError:
            return ZoneInfo("UTC")

    @cached_property
    def scope(self) -> Scope:
        """What the URL selects. `last` counts back from the lake's last update, to suit old recordings."""
        for name, value in self.filters.items():
            if len(value) > LONGEST * (10 if name in _POSITIONS else 1):
                raise UsageError(f"{name[:20]}: at most {LONGEST} characters")
        try:
            zone_name(self.filters.get("tz", "UTC"))
        except ValueError as error:
            raise UsageError(f"tz: {error}") from None
        since, until = (self._time(name, datetime.now(UTC)) for name in ("since", "until"))
        if not since and (last := self.filters.get("last", self.screen.period)) != "all":
            try:
                since = ((until or self._latest) - read_duration(last)).replace(microsecond=0)
            except ValueError as error:
                raise UsageError(f"last: {error}") from None
        key, accounts = self.snapshot.pseudonym_key, self.snapshot.tree.below(self.names("account"))
        users = [pseudonym(name, key) if key and not is_pseudonym(name) else name for name in self.names("user")]
        return Scope(since, until, self.cluster, accounts, users, self.names("partition"), self.zone.key, self.visible)

    @cached_property
    def window(self) -> Window:
        """The period that charts show. Unless the URL asks for more, it starts no earlier than the lake's data."""
        since, until = self.scope.since, self.scope.until or self._latest
        if since is None or self.filters.keys().isdisjoint(("since", "last")):
            first = self.known("known_since") or until
            since = max(first, since or first)
            since = since if since < until else until - timedelta(hours=1)
        until = next(end for end in (until, datetime.now(UTC), since + timedelta(hours=1)) if since < end)
        return Window(since, until, self.zone)

    @property
    def drawn(self) -> Scope:
        return replace(self.scope, since=self.window.since, until=self.window.until)

    @property
    def _latest(self) -> datetime:
        """The default end of the period. An undated node list has its file's date, which must not hide older jobs."""
        anything = self.known("known_until") or self.known("faults_known_until") or datetime.now(UTC)
        jobs = self.known("jobs_known_until")
        return jobs if jobs and anything - jobs > _DAY and self.section != "nodes" else anything

    def _time(self, name: str, now: datetime) -> datetime | None:
        try:
            return read_time(self.filters[name], now, self.zone.key) if name in self.filters else None
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None


def _one_of(choices: Sequence[str], name: str, given: str) -> str:
    if found := next((each for each in choices if each.lower() == given.lower()), None):
        return found
    raise UsageError(f"{name}: expected one of {', '.join(choices)}")
