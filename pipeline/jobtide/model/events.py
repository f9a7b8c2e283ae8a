"""The envelope that all events share."""

import hashlib
from typing import Any

Event = dict[str, Any]  # a record of its family's Avro schema, with times in milliseconds
BACKFILL_AGE = 600  # seconds


def event_id(*facts: object) -> str:
    return hashlib.blake2b("\x1f".join(map(str, facts)).encode(errors="replace"), digest_size=16).hexdigest()


def millis(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def family_of(event: Event) -> str:
    kind: str = event["type"]
    return kind.partition(".")[0]


def weight_of(event: Event) -> int:
    """Estimates the event's memory use, in ordinary events. The event of a large job lists every node."""
    return 1 + len(event.get("nodes") or ()) // 32
