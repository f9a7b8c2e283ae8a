"""What every connector is."""

from typing import Protocol


class Connector(Protocol):
    async def step(self, *, last: bool) -> float:
        """Spool what the source holds now, and return the seconds until the next step.

        On the `last` step nothing waits for a quiet spell, and a result of 0 means that there is more to fetch.
        """

    async def probe(self) -> bytes:
        """Return a sample of the source, moving no position, or raise JobtideError saying what is wrong."""
