"""The envelope that all events share."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Event = dict[str, Any]  # a record of its family's Avro schema, with times in milliseconds
OLD_NEWS = 600  # seconds


def event_id(*facts: object) -> str:
    return hashlib.blake2b("\x1f".join(map(str, facts)).encode(errors="replace"), digest_size=16).hexdigest()


def millis(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def family_of(event: Event) -> str:
    kind: str = event["type"]
    return kind.partition(".")[0]


def weight_of(event: Event) -> int:
    """Its share of memory, in ordinary events. That of a wide job names every node."""
    return 1 + len(event.get("nodes") or ()) // 32


class Correction(NamedTuple):
    """How an attempt stands in the lake: its best event, and the columns in which accounting differs."""

    reported_at: int = 0
    revision: int = 0
    columns: tuple[str, ...] = ()


@dataclass
class Context:
    """The circumstances of one snapshot, and the events found in it so far."""

    cluster: str
    source: str
    scheduler: str | None
    observed_at: float
    read_at: float
    dated: bool = False  # the content was true at `observed_at`
    partial: bool = False  # it is about some jobs only
    origin: str = ""  # the file that it was read from
    job_id: str | None = None  # the job that its user says it is about
    corrections: dict[str, Correction] | None = None  # by run key
    events: list[Event] = field(default_factory=list)

    def emit(
        self,
        kind: str,
        identity: tuple[object, ...],
        entity: str,
        occurred_at: float,
        summary: str,
        *columns: dict[str, Any],
        inferred: bool = False,
    ) -> None:
        event = {
            "event_id": event_id(*identity),
            "type": kind,
            "cluster": self.cluster,
            "scheduler": self.scheduler,
            "source": self.source,
            "entity": entity,
            "occurred_at": millis(occurred_at),
            "observed_at": millis(self.observed_at),
            "inferred": inferred,
            "backfill": self.read_at - occurred_at > OLD_NEWS,
            "summary": summary,
        }
        for part in columns:
            event |= part
        self.events.append(event)

    def take_events(self) -> list[Event]:
        events = self.events.copy()
        self.events.clear()
        return events
