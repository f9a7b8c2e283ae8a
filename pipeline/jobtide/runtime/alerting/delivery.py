"""Takes alerts from the outbox to their routes, each route at its own pace."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jobtide.changes.context import Context
from jobtide.config.alerts import Route
from jobtide.config.settings import Config
from jobtide.model.events import Event, millis
from jobtide.runtime.alerting.outbox import Outbox, Queued
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Timer, to_completion
from jobtide_connectors import clock
from jobtide_connectors.errors import JobtideError, UsageError

if TYPE_CHECKING:
    from jobtide.runtime.alerting.channels import Channel

LONGEST_PAUSE, REMIND_EVERY, GIVE_UP = 60, 60, 3 * 86400  # seconds
TRIES = 3  # attempts for an alert that the receiver rejects, and for a route during shutdown
log = logging.getLogger("jobtide")


def open_channels(config: Config, routes: Iterable[Route]) -> list["Channel"]:
    """Sends nothing. Raises UsageError for a route that could never work."""
    channels = []
    for route in routes:
        from jobtide.runtime.alerting.channels import CHANNELS
        from jobtide.runtime.alerting.mail import Mail

        try:
            channels.append(Mail(route, config) if route.kind == "mail" else CHANNELS[route.kind](route))
        except JobtideError as error:
            raise UsageError(f"route {route.name!r}: {error}") from None
    return channels


async def send_trial(channel: "Channel", user: str | None = None) -> None:
    """Sends a test notification directly, without storing it in the outbox or the lake."""
    from jobtide.runtime.alerting.channels import TRIAL

    context = Context("jobtide", "alerts", None, now := clock.now(), now)
    summary = f"route {channel.route.name} works; this is only a test"
    columns: Event = {"rule": TRIAL, "severity": "info", "event_ids": [], "subject": None, "count": 1}
    columns["user_name"] = user
    context.emit("alert.fired", (TRIAL, now), f"{TRIAL}/{now:.0f}", now, summary, columns, {"fired_at": millis(now)})
    await channel.send(context.events)


async def deliver(channels: list["Channel"], outbox: Outbox, counters: Counters, shutdown: Shutdown) -> None:
    async with asyncio.TaskGroup() as tasks:
        for channel in channels:
            tasks.create_task(Courier(channel, outbox, shutdown).serve(counters))


@dataclass
class Setback:
    """How the receiver has answered one alert. Outages of the whole route do not count."""

    tries: int = 0
    refusals: int = 0
    retry_at: float = 0


class Courier:
    """Serves one route."""

    def __init__(self, channel: "Channel", outbox: Outbox, shutdown: Shutdown) -> None:
        self._channel, self._route, self._outbox, self._shutdown = channel, channel.route, outbox, shutdown
        self._setbacks: dict[int, Setback] = {}  # by the alert's place in the queue

    async def serve(self, counters: Counters) -> None:
        name, shutdown = self._route.name, self._shutdown
        reminder, failures, last_tries = Timer(REMIND_EVERY, due=True), 0, TRIES
        while last_tries and not shutdown.is_overdue:
            stopping = bool(shutdown)
            counters.lag[f"route {name}"] = await to_completion(self._outbox.length, name)
            try:
                if due := await to_completion(self._due):
                    await self._send(due)
                    if failures:
                        log.warning("route %s works again", name)
                    failures = 0
                    continue
                if reminder.is_due():
                    await self._channel.remind(await to_completion(self._outbox.still_open, name))
            except JobtideError as error:
                failures, last_tries = failures + 1, last_tries - stopping
                if failures == 1:
                    log.warning("route %s: %s; trying again", name, error)
                await to_completion(self._give_up_on_old)
                await (asyncio.sleep(1) if stopping else shutdown.sleep(_pause(failures)))
                continue
            if stopping and all(each.tries >= TRIES for each in self._setbacks.values()):
                break
            await shutdown.sleep(0.2)
        if left := await to_completion(self._outbox.length, name):
            log.warning("route %s: %d alerts wait for the next run", name, left)

    def _due(self) -> list[Queued]:
        """Returns the alerts to send now. Where order matters, one that must wait holds up those behind it."""
        now = time.monotonic()
        paused = [place for place, each in self._setbacks.items() if now < each.retry_at]
        if paused and self._channel.is_ordered:
            return []
        return self._outbox.waiting(self._route.name, self._channel.batch, paused)

    async def _send(self, due: list[Queued]) -> None:
        """Raises JobtideError if the whole route is out of order."""
        from jobtide.runtime.alerting.channels import Deferred, Refused

        resolutions = [each for each in due if each.alert["type"] == "alert.resolved"]
        if resolutions and not self._route.resolved:
            await to_completion(self._remove, resolutions)
            return
        try:
            count = await self._channel.send([each.alert for each in due])
        except (Deferred, Refused) as error:
            await to_completion(self._set_back, due[0], str(error), is_refusal=isinstance(error, Refused))
        else:
            await to_completion(self._remove, due[:count])

    def _set_back(self, queued: Queued, why: str, *, is_refusal: bool) -> None:
        setback = self._setbacks.setdefault(queued.id, Setback())
        setback.tries += 1
        setback.refusals += is_refusal
        setback.retry_at = time.monotonic() + (1 if self._shutdown else _pause(setback.tries))
        if setback.tries == 1:
            log.warning("route %s: %s; trying again", self._route.name, why)
        if setback.refusals >= TRIES or _is_too_old(queued):
            self._give_up(queued)

    def _give_up_on_old(self) -> None:
        while (first := self._outbox.waiting(self._route.name, 1)) and _is_too_old(first[0]):
            self._give_up(first[0])

    def _give_up(self, queued: Queued) -> None:
        log.warning("route %s: gave up on %s", self._route.name, queued.alert["summary"])
        self._remove([queued])

    def _remove(self, done: list[Queued]) -> None:
        self._outbox.remove(done)
        for each in done:
            self._setbacks.pop(each.id, None)


def _pause(failures: int) -> float:
    return float(min(2 ** min(failures - 1, 9), LONGEST_PAUSE))


def _is_too_old(queued: Queued) -> bool:
    return queued.queued_at < clock.now() - GIVE_UP
