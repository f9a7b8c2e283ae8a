"""What a tracker knows about the snapshot that it is reading, and where it puts the events that it finds."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jobtide.changes.job_rules import DEFAULT_RULES, JobRules
from jobtide.model.events import BACKFILL_AGE, Event, event_id, millis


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
    job_rules: JobRules = DEFAULT_RULES  # those of `scheduler`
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
            "backfill": self.read_at - occurred_at > BACKFILL_AGE,
            "summary": summary,
        }
        for part in columns:
            event |= part
        self.events.append(event)

    def take_events(self) -> list[Event]:
        events = self.events.copy()
        self.events.clear()
        return events
