"""Where a subscription's events come from."""

from typing import Protocol

from jobtide.model.events import Event


class Feed(Protocol):
    def take(self) -> Event | None:
        """The next event that the group has not handled; None, after a short while at most, if there is none."""

    def handled(self) -> None:
        """The event that was last taken, if any, is done with."""

    def is_drained(self) -> bool:
        """Whether the last `take` found that nothing is left."""

    def close(self) -> None: ...
