"""Events are taken from the core a batch at a time, so that memory does not follow the size of a poll."""

from collections.abc import Iterator

from jobtide.core.privacy import pseudonymise
from jobtide.model.events import Event, weight_of

BATCH = 5000


def next_batch(events: Iterator[Event], pseudonym_key: bytes | None) -> list[Event]:
    """Empty once there are no more."""
    batch, weight = list[Event](), 0
    while weight < BATCH and (event := next(events, None)):
        batch.append(event)
        weight += weight_of(event)
    return pseudonymise(batch, pseudonym_key)
