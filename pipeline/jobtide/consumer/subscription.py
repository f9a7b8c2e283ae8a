"""Iterates over a feed, and marks each event as handled when the caller asks for the next one."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypedDict, TypeVar, Unpack, cast, overload

from jobtide.alerts.match import TYPES, Match, compile_match
from jobtide.config.settings import chosen_config
from jobtide.consumer.events import CLASSES, Event
from jobtide.lake.layout import Lake
from jobtide.model.forgotten import PERSON_COLUMNS
from jobtide.model.schemas import TIME_COLUMNS
from jobtide_connectors.errors import JobtideError, UsageError

E = TypeVar("E", bound=Event, covariant=True)
StrPath = str | os.PathLike[str]
_EPOCH = datetime.fromtimestamp(0, UTC)


class Feed(Protocol):
    """Where a subscription's events come from."""

    is_drained: bool  # the last `take` found that nothing is left

    def take(self) -> dict[str, Any] | None:
        """Returns the next event that the group has not handled, or None after a short wait if there is none."""

    def handled(self) -> None:
        """Marks the event that was last taken, if any, as handled."""

    def close(self) -> None: ...


class Subscription(Generic[E]):
    """Use it with `for` or `async for`. An event is handled once the loop asks for the next, or at `ack`."""

    def __init__(self, open_feed: Callable[[], Feed], wanted: Match, follow: bool) -> None:
        self._open_feed, self._wanted, self._follow = open_feed, wanted, follow
        self._feed: Feed | None = None
        self._is_held = False  # the caller has the event that was last taken

    def __iter__(self) -> Iterator[E]:
        self._check_idle()
        try:
            while (event := self._step()) or self._continues():
                if event:
                    self._is_held = True
                    yield event
                    self.ack()
        finally:
            self.close()

    async def __aiter__(self) -> AsyncIterator[E]:
        self._check_idle()
        # One thread, so that closing waits for a step that was cancelled.
        run = partial(asyncio.get_running_loop().run_in_executor, thread := ThreadPoolExecutor(1))
        try:
            while (event := await run(self._step)) or self._continues():
                if event:
                    self._is_held = True
                    yield event
                    self.ack()
        finally:
            closing = thread.submit(self.close)
            thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(closing))

    def batches(self) -> Iterator[tuple[list[E], bool]]:
        """Goes on for ever, and yields at least once a second. Without `follow`, it says when it has caught up."""
        while True:
            events, deadline = list[E](), time.monotonic() + 1
            while time.monotonic() < deadline and (event := self._step()):
                events.append(event)
                self._is_held = True
                self.ack()
            yield events, bool(self._feed and self._feed.is_drained)

    def ack(self) -> None:
        """Mark the current event as handled now, for example before a `break`."""
        if self._is_held and self._feed:
            self._is_held = False
            self._feed.handled()

    def close(self) -> None:
        """Leave the group. This also happens when a loop ends."""
        feed, self._feed, self._is_held = self._feed, None, False
        if feed:
            feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_idle(self) -> None:
        if self._feed:
            raise JobtideError("this subscription is already in a loop")

    def _continues(self) -> bool:
        return self._feed is not None and (self._follow or not self._feed.is_drained)

    def _step(self) -> E | None:
        """Returns within about a second, however many events the filter rejects."""
        feed = self._feed = self._feed or self._open_feed()
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and (record := feed.take()):
            if self._wanted(record):
                return cast(E, _typed(record))
            feed.handled()
        return None


class _Options(TypedDict, total=False):
    config: StrPath | None
    lake: StrPath | None
    group: str | None
    where: Mapping[str, object] | None
    since: datetime | None
    follow: bool


@overload
def subscribe(*what: type[E], **options: Unpack[_Options]) -> Subscription[E]: ...
@overload
def subscribe(*what: str | type[Event], **options: Unpack[_Options]) -> Subscription[Event]: ...
def subscribe(
    *what: str | type[Event],
    config: StrPath | None = None,
    lake: StrPath | None = None,
    group: str | None = None,
    where: Mapping[str, object] | None = None,
    since: datetime | None = None,
    follow: bool = True,
) -> Subscription[Event]:
    """Subscribe to events of the given classes, families or types, or to all events if none is given.

    Events come from Kafka if the config names a broker and no `lake` is given, and otherwise from the lake. A `group`
    resumes where it stopped. `where` holds conditions on fields, like a rule's `match`. `since` skips events that
    occurred earlier. Without `follow`, the loop ends when it has caught up.
    """
    settings = chosen_config(*(Path(each).expanduser() if each else None for each in (config, lake)))
    families: dict[object, str] = {kind: family for family, kind in CLASSES.items()} | {Event: "*"}
    try:
        named = compile_match({"type": [families.get(each, each) for each in what] or "*"}).types
        # A reader that names no login need not be able to read the key.
        key = None if set(where or ()).isdisjoint(PERSON_COLUMNS) else settings.pseudonym_key
        wanted = compile_match({"type": "*", **(where or {})}, {kind: TYPES[kind] for kind in named}, key)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if group is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", group):
        raise UsageError("a group's name is up to 100 letters, digits, dots, dashes and underscores")
    if since and not since.tzinfo:
        raise UsageError("since needs a time zone")
    read = sorted({kind.partition(".")[0] for kind in wanted.types})
    start = since.timestamp() * 1000 if since else -inf
    if settings.kafka and not lake:
        from jobtide.consumer.from_kafka import KafkaFeed

        feed = partial(KafkaFeed, settings.kafka, Lake(settings.lake), read, group, start, follow)
        return Subscription(feed, wanted, follow)
    from jobtide.consumer.from_lake import LakeFeed

    return Subscription(partial(LakeFeed, Lake(settings.lake), read, group, start), wanted, follow)


def _typed(record: dict[str, Any]) -> Event:
    kind = CLASSES[record["type"].partition(".")[0]]
    values = {name: record.get(name) for name in kind.__struct_fields__}
    for name, value in values.items():
        if value is not None and name in TIME_COLUMNS:
            values[name] = _EPOCH + timedelta(milliseconds=value)
    return kind(**cast(dict[str, Any], values))
