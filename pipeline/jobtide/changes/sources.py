"""Tracks the health of sources: failures, recoveries, rejected input, and gaps in coverage."""

import re
from math import inf
from pathlib import PurePath
from statistics import median
from typing import Any, ClassVar

import msgspec

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.events import BACKFILL_AGE, millis
from jobtide.wording import counted, some
from jobtide_connectors.capture import Capture

GRACE = 5  # seconds that a poll may be late, beyond one more interval
SAVED_GAP = 5  # for saved polls, a pause of this many usual intervals is a gap
NAMED = 10  # records in one notice
_PERSONAL = re.compile(r"(?<=\d) [^()=]*(?=\))|[^\s=|@]{1,64}@[^\s|]+")  # a full name after a uid; a mail address


class Health(msgspec.Struct):
    polled_at: float = 0
    due_at: float | None = None
    intervals: list[float] = []
    failing_since: float | None = None
    data_at: float | None = None


class Sources(Tracker):
    key: ClassVar = "sources"
    follows: ClassVar = ()

    sources: dict[str, Health] = {}

    def succeeded(self, capture: Capture, context: Context) -> None:
        health = self._visit(capture, context)
        health.data_at = max(health.data_at or 0, context.observed_at)
        if health.failing_since is not None and context.observed_at >= health.failing_since:
            since, health.failing_since = health.failing_since, None
            self._emit("recovered", (_subject(capture), since), capture, context, "works again", since=millis(since))

    def failed(self, reason: str, capture: Capture, context: Context) -> None:
        health = self._visit(capture, context)
        identity = (_subject(capture), context.observed_at if context.dated else (_file(capture), capture.line, reason))
        if context.observed_at < max(health.polled_at, health.data_at or 0) and not context.dated:
            self._emit("failed", identity, capture, context, _scrub(reason))
        elif health.failing_since is None and context.observed_at >= health.polled_at:
            health.failing_since = context.observed_at
            self._emit("failed", identity, capture, context, _scrub(reason))

    def rejected(self, reason: str, line: int, text: str, capture: Capture, context: Context) -> None:
        text = _scrub(text.strip().partition("\n")[0])
        identity = (_file(capture) or capture.source, line, reason, text, context.dated and context.observed_at)
        self._emit("rejected", identity, capture, context, _scrub(reason), line=line, text=text or None)

    def notices(self, capture: Capture, context: Context) -> None:
        """Emits one event for each kind of notice in a snapshot. It counts the records, and names the first few."""
        for reason, subjects in context.notices.items():
            text = f"{reason} ({counted(len(subjects), 'record')}: {some(subjects, NAMED)})"
            identity = (_file(capture) or capture.source, capture.line, text, context.dated and context.observed_at)
            self._emit("notice", identity, capture, context, text)

    def gap(self, since: float | None, reason: str, capture: Capture, context: Context) -> None:
        self.sources.setdefault(context.source, Health()).due_at = None
        identity = (_subject(capture), since, context.observed_at)
        self._emit("gap", identity, capture, context, reason, since=millis(since))

    def heartbeat(self, capture: Capture, context: Context) -> None:
        health = self.sources.setdefault(context.source, Health())
        usual = median(health.intervals) if len(health.intervals) >= 5 else inf
        is_silent = context.observed_at - health.polled_at > max(SAVED_GAP * usual, BACKFILL_AGE)
        state = "failing" if health.failing_since is not None else "silent" if is_silent else "alive"
        identity = (context.source, context.observed_at)
        self._emit("heartbeat", identity, capture, context, state, since=millis(health.data_at))

    def _visit(self, capture: Capture, context: Context) -> Health:
        health, at = self.sources.setdefault(context.source, Health()), context.observed_at
        if not context.dated or (at <= health.polled_at and not capture.next_at):
            return health
        waited = at - health.polled_at
        if capture.next_at:
            late = health.due_at is not None and at - health.due_at > health.due_at - health.polled_at + GRACE
        else:
            usual = median(health.intervals) if len(health.intervals) >= 5 and not context.partial else waited
            late = waited > SAVED_GAP * usual + GRACE and health.failing_since is None
        if late:
            self.gap(health.polled_at, f"not polled for {waited:.0f} s", capture, context)
        if health.polled_at:
            health.intervals = [*health.intervals[-14:], waited]
        if health.failing_since is not None:
            health.failing_since = min(health.failing_since, at)  # the clock may have been stepped back
        health.polled_at, health.due_at = at, capture.next_at
        return health

    @staticmethod
    def _emit(
        change: str, identity: tuple[object, ...], capture: Capture, context: Context, reason: str, **columns: Any
    ) -> None:
        located = change in ("rejected", "failed") and capture.origin
        line = columns.pop("line", capture.line) if located or change == "rejected" else None
        where = f"{capture.origin}:{line}" if located else f"source {context.source}"
        where = capture.origin if change == "notice" and capture.origin else where
        context.emit(
            f"source.{change}",
            (context.cluster, change, *identity),
            f"{context.cluster}/{context.source}",
            context.observed_at,
            f"{where}: {reason}",
            {"reason": reason, "file": capture.origin or None, "line": line, **columns},
        )


def _subject(capture: Capture) -> str | None:
    """Identifies a saved poll by its format, so that its event is the same under any source name."""
    return capture.format if capture.stamp else capture.source


def _file(capture: Capture) -> str:
    return PurePath(capture.origin).name


def _scrub(text: str) -> str:
    return _PERSONAL.sub("", text[:600])[:400]
