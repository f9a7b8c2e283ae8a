"""When an event happened, when it could be known, and the order that follows."""

from jobtide.model.events import Event
from jobtide.model.schemas import Family


def happened_at(event: Event) -> float:
    """Returns when the event happened. For an update to a job that has ended, that is the job's end."""
    ended_at = event.get("ended_at") if event["type"] == "job.updated" else None
    return float(ended_at or event["occurred_at"]) / 1000


def known_at(event: Event) -> float:
    """Uses the report's time too, because Slurm dates both the start and the end of COMPLETING by the job's end.

    A gap counts from its beginning, so that no timer expires inside it.
    """
    if event["type"] == "source.gap" and event.get("since"):
        return float(event["since"]) / 1000
    return float(max(event["occurred_at"], event.get("reported_at") or 0)) / 1000


def places_in_order(events: list[Event]) -> list[int]:
    """Returns the indices of the events sorted by time. The events of one entity keep their given order."""
    reached: dict[str, tuple[float, float]] = {}
    times = []
    for event in events:
        # The events of a source share an entity, but each gap is ordered on its own.
        entity = event["event_id" if event["type"] == "source.gap" else "entity"]
        known, occurred = reached.get(entity, (0, 0))
        reached[entity] = max(known, known_at(event)), max(occurred, event["occurred_at"])
        times.append(reached[entity])
    return sorted(range(len(events)), key=times.__getitem__)


def order_in_sql(family: Family) -> tuple[str, str, str]:
    """Returns `known_at` and the two sort keys of `places_in_order` as SQL. A test checks that both forms agree."""
    known = "greatest(occurred_at, reported_at)" if "reported_at" in family.columns else "occurred_at"
    if family.name == "source":
        known = "if(type = 'source.gap', coalesce(since, occurred_at), occurred_at)"
    if "revision" not in family.columns or family.is_lasting:
        return known, known, "occurred_at"
    so_far = "OVER (PARTITION BY entity ORDER BY revision ROWS UNBOUNDED PRECEDING)"
    return known, f"max({known}) {so_far}", f"max(occurred_at) {so_far}"
