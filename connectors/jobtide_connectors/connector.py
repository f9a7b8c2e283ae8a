"""The interface that every connector implements, and the captures in which one reports on its source."""

from typing import Protocol

from jobtide_connectors import clock
from jobtide_connectors.capture import Capture, Kind


class Connector(Protocol):
    async def step(self, *, last: bool) -> float:
        """Spool what the source holds now, and return the seconds until the next step.

        The `last` step does not wait for the source to go idle, and a result of 0 means that there is more to fetch.
        """

    async def probe(self) -> bytes:
        """Return a sample of the source without moving its position, or raise JobtideError saying what is wrong."""


def made_now(template: Capture, kind: Kind, **fields: object) -> Capture:
    now = clock.now()
    return template.replace(kind=kind, captured_at=now, read_at=now).replace(**fields)
