"""Runs lake upkeep in the background. Merging a large day takes minutes, and must not delay events."""

import asyncio
from functools import partial

from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.service.lifecycle import Shutdown, Timer
from jobtide.service.upkeep import run_upkeep

EVERY = 3600  # seconds


class Housekeeping:
    def __init__(self, config: Config) -> None:
        self._run_upkeep = partial(run_upkeep, Lake(config.lake), *config.retention)
        self._timer = Timer(EVERY, due=True)
        self._round: asyncio.Task[None] | None = None

    def keep_up(self) -> None:
        """Starts a round when one is due, and re-raises any error of the last round."""
        if self._round and self._round.done():
            self._round.result()
            self._round = None
        if not self._round and self._timer.is_due():
            self._round = asyncio.create_task(asyncio.to_thread(self._run_upkeep))

    async def close(self, shutdown: Shutdown) -> None:
        """Runs a last round, except after a signal. Upkeep is safe to interrupt at any moment."""
        if not shutdown.deadline:
            if self._round:
                await self._round
            await asyncio.to_thread(self._run_upkeep)
