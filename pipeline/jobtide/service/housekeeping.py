"""Runs lake upkeep in the background. Merging a large day takes minutes, and must not delay events."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.service.lifecycle import Shutdown, Timer, to_completion
from jobtide.service.upkeep import run_upkeep

EVERY = 3600  # seconds


class Housekeeping:
    def __init__(self, config: Config, tend_tables: Callable[[], None], commit: Callable[[], Awaitable[None]]) -> None:
        self._tend_tables, self._commit = tend_tables, commit
        self._run_upkeep = partial(run_upkeep, Lake(config.lake), *config.retention)
        self._timer = Timer(EVERY, due=True)
        self._round: asyncio.Task[None] | None = None

    async def keep_up(self) -> None:
        """Starts a round when one is due, and re-raises any error of the last round."""
        if self._round and self._round.done():
            self._round.result()
            self._round = None
        if not self._round and self._timer.is_due():
            await self._start()

    async def close(self, shutdown: Shutdown) -> None:
        """Runs a last round, except after a signal. Upkeep is safe to interrupt at any moment."""
        if not shutdown.deadline:
            if self._round:
                await self._round
            await (await self._start())

    async def _start(self) -> asyncio.Task[None]:
        await self._commit()
        await to_completion(self._tend_tables)
        await self._commit()
        self._round = asyncio.create_task(asyncio.to_thread(self._run_upkeep))
        return self._round
