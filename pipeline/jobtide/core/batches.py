"""Takes events from the core in batches, so that memory use does not grow with the size of a poll."""

from collections.abc import Iterator

from jobtide.core.privacy import pseudonymise
from jobtide.model.events import Event, weight_of

BATCH = 5000


def next_batch(events: Iterator[Event], pseudonym_key: bytes | None) -> list[Event]:
    """Returns the next batch, which is empty when there are no more events."""
    batch, weight = list[Event](), 0
    while weight < BATCH and (event := next(events, None)):
        batch.append(event)
        weight += weight_of(event)
    return pseudonymise(batch, pseudonym_key)
