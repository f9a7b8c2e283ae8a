"""Takes alerts from the outbox to their routes, in order, each route at its own pace."""

import asyncio
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from jobtide.changes.context import Context
from jobtide.config.alerts import Route
from jobtide.config.settings import Config
from jobtide.model.events import Event, millis
from jobtide.runtime.alerting.outbox import Outbox
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Timer, to_completion
from jobtide_connectors import clock
from jobtide_connectors.errors import JobtideError, UsageError

if TYPE_CHECKING:
    from jobtide.runtime.alerting.channels import Channel

BATCH = 20  # alerts that may share a message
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
            tasks.create_task(_serve(channel, outbox, counters, shutdown))


async def _serve(channel: "Channel", outbox: Outbox, counters: Counters, shutdown: Shutdown) -> None:
    from jobtide.runtime.alerting.channels import Refused

    route, reminder, failures, last_tries = channel.route, Timer(REMIND_EVERY, due=True), 0, TRIES
    while last_tries and not shutdown.is_overdue:
        stopping = bool(shutdown)
        counters.lag[f"route {route.name}"] = await to_completion(outbox.length, route.name)
        try:
            if not await _send_some(route, channel, outbox):
                if reminder.is_due():
                    await channel.remind(await to_completion(outbox.still_open, route.name))
                if stopping:
                    return
                await shutdown.sleep(0.2)
                continue
        except JobtideError as error:
            failures, last_tries = failures + 1, last_tries - stopping
            if failures == 1:
                log.warning("route %s: %s; trying again", route.name, error)
            await to_completion(_give_up, route, outbox, isinstance(error, Refused) and failures >= TRIES)
            await (asyncio.sleep(1) if stopping else shutdown.sleep(min(2 ** min(failures - 1, 9), LONGEST_PAUSE)))
        else:
            if failures:
                log.warning("route %s works again", route.name)
            failures = 0
    if left := await to_completion(outbox.length, route.name):
        log.warning("route %s: %d alerts wait for the next run", route.name, left)


async def _send_some(route: Route, channel: "Channel", outbox: Outbox) -> bool:
    """Sends the next queued alerts. Returns False if there were none."""
    if not (waiting := await to_completion(outbox.waiting, route.name, BATCH)):
        return False
    wanted = [each for each in waiting if route.resolved or each.alert["type"] != "alert.resolved"]
    sent = wanted[: await channel.send([each.alert for each in wanted])] if wanted else waiting
    await to_completion(outbox.release, route.name, sent[-1].id)
    return True


def _give_up(route: Route, outbox: Outbox, is_refused: bool) -> None:
    """Drops the first alert if the receiver keeps rejecting it, and all alerts that are too old to be useful."""
    while (first := outbox.waiting(route.name, 1)) and (is_refused or first[0].queued_at < clock.now() - GIVE_UP):
        log.warning("route %s: gave up on %s", route.name, first[0].alert["summary"])
        outbox.release(route.name, first[0].id)
        is_refused = False
