"""The connect role: every source into the spool."""

import asyncio
import glob
import os
import time
from functools import partial
from pathlib import Path

from jobtide.runtime.config import Config, Source
from jobtide.runtime.lifecycle import Finish, Timer
from jobtide.runtime.values import local_zone
from jobtide_connectors.capture import Capture
from jobtide_connectors.command import run_command
from jobtide_connectors.connector import Connector
from jobtide_connectors.poll import Fetch, Poller
from jobtide_connectors.secret import Secret
from jobtide_connectors.spool import Spool
from jobtide_connectors.tail import Tail

HEARTBEAT = 300  # seconds


def connector_for(source: Source, config: Config, spool: Spool) -> Connector:
    template = template_for(source)
    fetch: Fetch
    if source.tail:
        pattern = Path(glob.escape(str(config.folder.resolve()))) / os.path.expanduser(source.tail)  # noqa: PTH111
        return Tail(template, spool, str(pattern), source.interval)
    if source.topic and config.kafka:
        from jobtide_connectors.relay import Relay

        return Relay(template, spool, config.kafka.broker(), source.topic)
    if source.command:
        fetch = partial(run_command, source.command, source.env, config.folder)
    else:
        from jobtide_connectors.http import fetch_url

        fetch = partial(fetch_url, source.url or "", Secret(source.token_file, source.token_env), source.ca_file)
    windowed = any("{since}" in text for text in source.command or [source.url or ""])
    return Poller(template, spool, fetch, source.interval, source.timeout, windowed=windowed)


async def connect(config: Config, spool: Spool, finish: Finish, *, until_idle: bool) -> None:
    async with asyncio.TaskGroup() as tasks:
        for source in config.sources:
            connector = connector_for(source, config, spool)
            tasks.create_task(_drain(connector, finish) if until_idle else _watch(connector, source, spool, finish))


async def _drain(connector: Connector, finish: Finish) -> None:
    while not await connector.step(last=True) and not finish:
        await asyncio.sleep(0.02)


async def _watch(connector: Connector, source: Source, spool: Spool, finish: Finish) -> None:
    heartbeat = Timer(HEARTBEAT)
    while not finish:
        delay = await connector.step(last=False)
        if heartbeat.is_due() and not spool.is_full():
            now = time.time()
            spool.put([template_for(source).but(kind="tick", captured_at=now, read_at=now)])
        await finish.sleep(max(delay, 0.02))


def template_for(source: Source) -> Capture:
    return Capture(
        kind="tick",
        cluster=source.cluster,
        source=source.name,
        format=source.format,
        scope=source.scope,
        tz=source.tz,
        local_tz=local_zone(),
    )
