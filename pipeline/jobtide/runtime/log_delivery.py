"""Takes the lines of nodes' logs from their spool to the lake, or to their topic."""

import asyncio
from typing import TYPE_CHECKING

from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Timer, to_completion
from jobtide.service.log_messages import Landing
from jobtide_connectors.spool import Spool

if TYPE_CHECKING:
    from jobtide_connectors.broker import Broker


def open_log_spool(config: Config) -> Spool:
    (spool := Spool(Lake(config.lake).log_spool, config.spool_size)).overwrite_released()  # its lines name people
    return spool


async def _once_there_are_lines(config: Config, shutdown: Shutdown) -> Spool | None:
    """Returns None if the pipeline stops, and no source has ever read a node's log."""
    while not Lake(config.lake).log_spool.exists():
        if shutdown:
            return None
        await shutdown.sleep(0.5)
    return await asyncio.to_thread(open_log_spool, config)


async def land_lines(config: Config, counters: Counters, shutdown: Shutdown) -> None:
    if not (spool := await _once_there_are_lines(config, shutdown)):
        return
    landing, flush, row, released = Landing(config, counters), Timer(config.flush), 0, 0
    while True:
        stopping = bool(shutdown)
        batch = await to_completion(spool.peek, row)
        for row, message in batch:  # noqa: B007 - the last one is kept
            await to_completion(landing.add, message)
        done = (stopping and not batch) or shutdown.is_overdue
        if row > released and (done or flush.is_due() or spool.size() > spool.limit // 2):
            await to_completion(landing.flush)
            await to_completion(spool.release, released := row)
        if done:
            return
        if not batch:
            await shutdown.sleep(0.2)


async def forward_lines(config: Config, broker: "Broker", shutdown: Shutdown) -> None:
    from jobtide.kafka.forwarding import forward
    from jobtide.kafka.topics import log_topic

    if spool := await _once_there_are_lines(config, shutdown):
        await forward(spool, broker, log_topic(broker), shutdown)
