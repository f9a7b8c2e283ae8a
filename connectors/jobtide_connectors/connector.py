"""The interface that every connector implements."""

from typing import Protocol


class Connector(Protocol):
    async def step(self, *, last: bool) -> float:
        """Spool what the source holds now, and return the seconds until the next step.

        The `last` step does not wait for the source to go idle, and a result of 0 means that there is more to fetch.
        """

    async def probe(self) -> bytes:
        """Return a sample of the source without moving its position, or raise JobtideError saying what is wrong."""
