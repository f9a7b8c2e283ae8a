"""Tracks when each source was working. A lack of events means something only while its source was working."""

from math import inf

import msgspec

from jobtide.model.events import BACKFILL_AGE, Event

PATIENCE = 360  # seconds within which a live source sends a heartbeat and runs each of its polls
# Event types that a live source normally finds late, and their maximum age in seconds. A catalog lists a dead
# manager for half an hour, a report is dated by the start of its run, and a node may fail while nobody polls.
FOUND_LATE = {"manager.ended": 3600, "node.state_changed": 86400, "profile.recorded": 86400}


class Coverage(msgspec.Struct):
    heard_at: dict[str, float] = {}  # when each live source (one that sends heartbeats) last sent an event
    blind: dict[str, tuple[float, float]] = {}  # the last period in which each source saw nothing
    ends_at: dict[str, float] = {}  # when each recording ends, in a back-test

    def note(self, event: Event) -> None:
        source, kind, at = source_of(event), event["type"], event["observed_at"] / 1000
        since, until = self.blind.get(source, (inf, 0))
        if kind == "source.failed" or (kind == "source.heartbeat" and event["reason"] != "alive"):
            self.blind[source] = (since if until >= at else at, inf)
        elif kind in ("source.recovered", "source.heartbeat") and until == inf:
            self.blind[source] = (since, at + PATIENCE)
        elif kind == "source.gap" and event.get("since") and until < inf:
            self.blind[source] = (event["since"] / 1000, at + PATIENCE)
        elif (last := self.heard_at.get(source, inf)) < at - PATIENCE and until < at:
            self.blind[source] = (last, at + PATIENCE)
        if kind == "source.heartbeat" or source in self.heard_at:
            self.heard_at[source] = max(self.heard_at.get(source, 0), at)

    def blind_for(self, source: str, at: float) -> float:
        """Returns how many seconds the source had been without data at that time, or 0 if it was working."""
        since, until = self.blind.get(source, (inf, 0))
        silence = at - self.heard_at.get(source, at)
        past_the_end = at - self.ends_at.get(source, at)
        return max(at - since if since <= at < until else 0, silence if silence > PATIENCE else 0, past_the_end)

    def found_late(self, event: Event) -> bool:
        """Whether an event that is marked as backfill should still raise an alert."""
        last, age = self.heard_at.get(source_of(event), inf), (event["observed_at"] - event["occurred_at"]) / 1000
        return bool(event["observed_at"] / 1000 >= last - BACKFILL_AGE and age <= FOUND_LATE.get(event["type"], -inf))


def source_of(event: Event) -> str:
    return f"{event['cluster']}/{event['source']}"
