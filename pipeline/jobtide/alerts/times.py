"""When an event happened, when it could be known, and the order that follows."""

from jobtide.changes.events import Event


def happened_at(event: Event) -> float:
    """An update to a job that has ended tells of that ending."""
    ended_at = event.get("ended_at") if event["type"] == "job.updated" else None
    return float(ended_at or event["occurred_at"]) / 1000


def known_at(event: Event) -> float:
    """Slurm dates the end of COMPLETING, like its beginning, by the job's end: only the report's time tells them apart.

    A gap counts from its beginning, so that no timer runs out inside it.
    """
    if event["type"] == "source.gap" and event.get("since"):
        return float(event["since"]) / 1000
    return float(max(event["occurred_at"], event.get("reported_at") or 0)) / 1000


def places_in_order(events: list[Event]) -> list[int]:
    """By time, but never one entity's events against the order in which they are given."""
    reached: dict[str, tuple[float, float]] = {}
    times = []
    for event in events:
        # A source's events share an entity, and stand alone.
        entity = event["event_id" if event["type"] == "source.gap" else "entity"]
        known, occurred = reached.get(entity, (0, 0))
        reached[entity] = max(known, known_at(event)), max(occurred, event["occurred_at"])
        times.append(reached[entity])
    return sorted(range(len(events)), key=times.__getitem__)
