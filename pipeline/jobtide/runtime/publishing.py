"""Publishes to Iceberg on a schedule, in a process of its own, so that no fault or delay there can reach capture."""

import asyncio
import json
import logging
import sys
from asyncio.subprocess import PIPE

from jobtide.config.iceberg import Iceberg
from jobtide.lake.layout import Lake
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown
from jobtide_connectors import clock

log = logging.getLogger("jobtide")


async def publish_on_schedule(
    lake: Lake, settings: Iceberg, keep_jobs: float | None, counters: Counters, shutdown: Shutdown
) -> None:
    """A run that ends by itself publishes once more at its end. A signal ends a publication at once."""
    counters.published_at = 0
    await shutdown.sleep(min(settings.every, 60))
    while not shutdown.deadline:
        is_last = bool(shutdown)
        if await _publish(lake, settings, keep_jobs, shutdown):
            counters.published_at = clock.now()
        if is_last:
            return
        await shutdown.sleep(settings.every)


async def _publish(lake: Lake, settings: Iceberg, keep_jobs: float | None, shutdown: Shutdown) -> bool:
    command = sys.executable, "-P", "-m", "jobtide.iceberg"
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stderr=PIPE)
    request = json.dumps([str(lake.root), settings.model_dump(mode="json"), keep_jobs])
    ended = asyncio.create_task(process.communicate(request.encode()))
    try:
        while not (ended.done() or shutdown.deadline):
            await asyncio.wait([ended], timeout=0.1)
    finally:
        if process.returncode is None:
            process.kill()
    _, errors = await ended
    if process.returncode and not shutdown.deadline:
        lines = errors.decode(errors="replace").splitlines()
        why = lines[-1] if lines else f"publishing to Iceberg ended with {process.returncode}"
        log.warning("%s; nothing is lost, and the next publication catches up", why)
    return process.returncode == 0
