"""Holds where and when a snapshot was captured, and collects the events that trackers find in it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jobtide.changes.job_rules import DEFAULT_RULES, JobRules
from jobtide.changes.shelf import Shelf
from jobtide.model.events import BACKFILL_AGE, Event, event_id, millis
from jobtide.model.rows import Row

Notices = dict[str, list[str]]  # for each reason, the records that it applies to


@dataclass
class Context:
    cluster: str
    source: str
    scheduler: str | None
    observed_at: float
    read_at: float
    dated: bool = False  # the content was true at `observed_at`
    partial: bool = False  # the snapshot covers only some jobs
    origin: str = ""  # the file that it was read from
    job_id: str | None = None  # the job that the snapshot is about, as given by the user
    is_ingested: bool = False
    job_rules: JobRules = DEFAULT_RULES  # the rules of `scheduler`
    shelf: Shelf = field(default_factory=Shelf)
    take_row: Callable[[Row], object] = lambda row: None  # gets each row of `jobs` that is new or has changed
    pass_on: Callable[[Any, "Context"], object] = lambda *_: None  # hands an observation to the tracker that follows it
    # The jobs whose next reports have been merged already, in another process, with the notices that each report gave.
    adopted: Mapping[str, list[Notices]] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    notices: Notices = field(default_factory=dict)

    @property
    def is_live(self) -> bool:
        """Whether a source of the config shows the present."""
        return not self.is_ingested and self.read_at - self.observed_at <= BACKFILL_AGE

    def note(self, reasons: Iterable[str], subject: str) -> None:
        for reason in reasons:
            self.notices.setdefault(reason, []).append(subject)

    def note_adopted(self, job_id: str) -> None:
        """Call this for each report of an adopted job, so that notices keep the order of the input."""
        if untold := self.adopted[job_id]:
            for reason, subjects in untold.pop(0).items():
                self.notices.setdefault(reason, []).extend(subjects)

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
