"""Where a subscription's events come from."""

from typing import Protocol

from jobtide.model.events import Event


class Feed(Protocol):
    def take(self) -> Event | None:
        """Returns the next event that the group has not handled, or None after a short wait if there is none."""

    def handled(self) -> None:
        """Marks the event that was last taken, if any, as handled."""

    def is_drained(self) -> bool:
        """Whether the last `take` found that nothing is left."""

    def close(self) -> None: ...
