"""The connect role: reads every source into the spool."""

import asyncio
import glob
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import quote

from jobtide.config.settings import Config, Source
from jobtide.config.values import local_zone
from jobtide.core.masking import mask
from jobtide.lake.layout import Lake
from jobtide.runtime.clients import client_for
from jobtide.runtime.gate import Gate, Gates
from jobtide.runtime.log_intake import LogIntake
from jobtide.schedulers.registry import PRESETS
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Timer
from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.command import Runner
from jobtide_connectors.connector import Connector, made_now
from jobtide_connectors.poll import Poll
from jobtide_connectors.poller import Poller
from jobtide_connectors.simple_polls import CommandPoll, UrlPoll
from jobtide_connectors.spool import Outlet, Spool
from jobtide_connectors.tail import Tail

HEARTBEAT = 300  # seconds


def connectors(
    config: Config, spool: Spool, counters: Counters, outlets: Mapping[str, Outlet] | None = None
) -> Iterator[tuple[Source, Connector]]:
    polls = build_polls(config)
    for source in config.sources:
        template = template_for(source).replace(shared_with=config.sharing_with(source))
        outlet = outlets[source.name] if outlets else spool
        if not source.preset:
            outlet = LogIntake(source.name, config, outlet, counters)
        if source.tail:
            pattern = Path(glob.escape(str(config.folder.resolve()))) / os.path.expanduser(source.tail)  # noqa: PTH111
            first_listing = Lake(config.lake).tails / f"{quote(source.name, safe='')}.msgpack"
            yield source, Tail(template, outlet, str(pattern), source.interval, mask, first_listing)
        elif source.topic and config.kafka:
            from jobtide_connectors.relay import Relay

            yield source, Relay(template, outlet, config.kafka.broker(), source.topic, mask)
        elif source.prometheus:
            from jobtide.runtime.prometheus import PrometheusSource
            from jobtide.runtime.sample_delivery import deliver_samples

            deliver = partial(deliver_samples, config, counters)
            yield source, PrometheusSource(source, template, spool, deliver, config.keep_samples)
        else:
            yield source, Poller(template, outlet, polls[source.name], source.interval, mask)


def build_polls(config: Config, *, live: bool = True) -> dict[str, Poll]:
    """Returns the poll of each polled source, by source name."""
    refusals = [words for preset in PRESETS.values() for words in preset.refusals]
    found: dict[str, Poll] = {}
    for configured in config.source:
        own: dict[str, Poll] = {}
        for source in configured.expanded():
            run = Runner(source.env, config.folder, source.timeout, refusals)
            if configured.preset:
                own = own or PRESETS[configured.preset].custom_polls(run, live)
            if source.command:
                found[source.name] = own.get(source.name.rpartition(".")[2]) or CommandPoll(run, source.command)
            elif source.url:
                get = client_for(source)
                special = (preset.poll_for_url(get, source.url) for preset in PRESETS.values())
                found[source.name] = next(filter(None, special), UrlPoll(get, source.url))
    return found


async def connect(
    config: Config, spool: Spool, counters: Counters, gates: Gates, shutdown: Shutdown, *, until_idle: bool
) -> None:
    gate_of = {source.name: Gate(gates, source, template_for(source), spool) for source in config.sources}
    async with asyncio.TaskGroup() as tasks:
        for source, connector in connectors(config, spool, counters, gate_of):
            step = partial(gate_of[source.name].step, connector, last=until_idle)
            tasks.create_task(_drain(step, shutdown) if until_idle else _watch(step, source, spool, shutdown))


async def _drain(step: Callable[[], Awaitable[float]], shutdown: Shutdown) -> None:
    while not await step() and not shutdown:
        await asyncio.sleep(0.02)


async def _watch(step: Callable[[], Awaitable[float]], source: Source, spool: Spool, shutdown: Shutdown) -> None:
    heartbeat, template = Timer(HEARTBEAT), template_for(source)
    while not shutdown:
        delay = await step()
        if heartbeat.is_due() and not spool.is_full():
            spool.put([made_now(template, "tick")])
        while clock.now.steps:  # each clock jump is reported once, by the first source that gets here
            spool.put([made_now(template, "rejected", timed=True, note=clock.describe(clock.now.steps.pop(0)))])
        await shutdown.sleep(max(delay, 0.02))


def template_for(source: Source) -> Capture:
    return Capture(
        kind="tick",
        cluster=source.cluster,
        source=source.name,
        format="prometheus" if source.prometheus else source.format,
        node=source.node,
        gpu_resource=source.gpu_resource,
        columns=source.columns,
        scope=source.scope,
        tz=source.tz,
        local_tz=local_zone(),
    )
