"""Events are taken from the core a batch at a time, so that memory does not follow the size of a poll."""

from collections.abc import Iterator
from itertools import islice

from jobtide.changes.events import Event
from jobtide.runtime.privacy import pseudonymise

BATCH = 5000


def next_batch(events: Iterator[Event], pseudonym_key: bytes | None) -> list[Event]:
    """Empty once there are no more."""
    return pseudonymise(list(islice(events, BATCH)), pseudonym_key)
