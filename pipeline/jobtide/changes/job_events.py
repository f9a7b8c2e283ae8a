"""The job events that tell how an attempt differs from what was published."""

import msgspec

from jobtide.changes.attempt import Attempt, Record
from jobtide.changes.events import Context
from jobtide.changes.states import BLOCKING_REASONS, ENDING, stage
from jobtide.reading.observations import Usage
from jobtide.reading.wording import size

_USAGE = frozenset(Usage.__struct_fields__)
_FIRST_SIGHT = dict.fromkeys(("from_state", *_USAGE))
_NO_NEWS = _USAGE | {"native_state", "attempt"}


def publish_job(attempt: Attempt, before: Record | None, after: Record, context: Context, *, echo: bool) -> None:
    """`echo` adds an update to a first sight that the lake may drop, as it holds the same change from elsewhere."""
    old, new = attempt.state, after["to_state"]
    changed = [name for name, value in after.items() if before[name] != value] if before else []
    label = f"job {after['display_id']}"

    def emit(kind: str, identity: tuple[object, ...], at: float, summary: str, own: Record) -> None:
        context.emit(kind, identity, attempt.run_key, at, summary, after, own, attempt.standing())

    def revised(kind: str) -> tuple[object, ...]:
        # Without nulls, so that a new column changes no id; without the user, so that none gives a pseudonym away.
        known = [value for name, value in after.items() if value is not None and name != "user_name"]
        return attempt.run_key, kind, attempt.revision, msgspec.json.encode(known).decode()

    news = [name for name in changed if _is_news(name, before or after, after)]
    if new != old:
        attempt.state = new
        at = _time_of_state(attempt, after)
        recurs = new in ("RUNNING", "SUSPENDED") and at != attempt.facts.started_at and attempt.current.state_at
        kind = "job.seen" if old is None else "job.vanished" if new == "UNKNOWN" else "job.state_changed"
        summary = f"{label} seen {new}" if old is None else f"{label} {old} -> {new}"
        columns = {"from_state": old} if old else _FIRST_SIGHT
        emit(kind, attempt.identity(new, at) if recurs else attempt.identity(new), at, summary, columns)
    if (new == old and news) or echo:
        summary = f"{label} updated: {', '.join(news) or 'reported again'}"
        emit("job.updated", revised("updated"), attempt.heard_at, summary, {"changed": news})
    if attempt.usage and (before is None or not _USAGE.isdisjoint(changed)):
        at = attempt.facts.ended_at or attempt.heard_at
        emit("job.usage", revised("usage"), at, f"{label} usage{_describe(attempt.usage)}", {})


def _is_news(name: str, before: Record, after: Record) -> bool:
    if name == "reason" and after["to_state"] == "PENDING":
        return any((record[name] or "").startswith(BLOCKING_REASONS) for record in (before, after))
    return name not in _NO_NEWS


def _time_of_state(attempt: Attempt, record: Record) -> float:
    state, current, facts = record["to_state"], attempt.current, attempt.facts
    if record["inferred"]:
        return attempt.guesses[state]
    if state == "PENDING":
        stated = attempt.began_at if current.by_start and attempt.requeued else attempt.submitted_at
    elif stage(state) >= ENDING:
        stated = facts.ended_at
    else:
        stated = current.state_at or (facts.started_at if state != "SUSPENDED" else None)
    return stated or current.as_of


def _describe(usage: Usage) -> str:
    peak = [f"peak {size(usage.max_rss_bytes)}"] if usage.max_rss_bytes is not None else []
    cpu = [f"{usage.cpu_seconds:.0f} CPU seconds"] if usage.cpu_seconds is not None else []
    return f": {', '.join(peak + cpu)}" if peak or cpu else ""
