"""Emits job events for the changes in an attempt since it was last published."""

from jobtide.changes.attempt import Attempt, Record
from jobtide.changes.context import Context
from jobtide.model.forgotten import PERSON_COLUMNS, are_different
from jobtide.model.observations import Usage
from jobtide.model.states import BLOCKING_REASONS, ENDED, ENDING, kind_of_wait, stage
from jobtide.wording import size

_USAGE = frozenset(Usage.__struct_fields__)
_FIRST_SIGHT = dict.fromkeys(("from_state", *_USAGE))
_NOT_UPDATES = _USAGE | {"native_state", "attempt", "may_be_clipped", "former_run_key", "sluid", "was_listed"}


def publish_job(attempt: Attempt, before: Record | None, after: Record, context: Context, *, first_poll: bool) -> None:
    """At an attempt's `first_poll`, its pending reason becomes known, which does not count as a change of reason."""
    old, new = attempt.state, after["to_state"]
    changed = [name for name, value in after.items() if before[name] != value] if before else []
    label, previous = f"job {after['display_id']}", before or after

    def emit(kind: str, identity: tuple[object, ...], at: float, summary: str, own: Record) -> None:
        context.emit(kind, identity, attempt.run_key, at, summary, after, own, attempt.precedence())

    updates = [name for name in changed if _is_update(name, previous, after, attempt)]
    if "reason" in updates and "eligible_at" in updates:
        updates.remove("eligible_at")  # this change is a result of the hold
    has_new_reason = new == old == "PENDING" and kind_of_wait(previous["reason"]) != kind_of_wait(after["reason"])
    if has_new_reason and first_poll and "reason" not in updates:
        updates.append("reason")
    if new != old:
        attempt.state = new
        at = _time_of_state(attempt, after, old)
        recurs = new in ("RUNNING", "SUSPENDED") and at != attempt.facts.started_at and attempt.current.state_at
        kind = "job.seen" if old is None else "job.vanished" if new == "UNKNOWN" else "job.state_changed"
        summary = f"{label} seen {new}" if old is None else f"{label} {old} -> {new}"
        columns = {"from_state": old} if old else _FIRST_SIGHT
        emit(kind, attempt.identity(new, at) if recurs else attempt.identity(new), at, summary, columns)
    elif updates:
        summary = f"{label} updated: {', '.join(updates)}"
        emit("job.updated", attempt.update_identity("updated"), attempt.seen_at, summary, {"changed": updates})
    if attempt.usage and (before is None or not _USAGE.isdisjoint(changed)):
        at, summary = attempt.facts.ended_at or attempt.seen_at, f"{label} usage{_describe(attempt.usage)}"
        emit("job.usage", attempt.update_identity("usage"), at, summary, {})
    if has_new_reason and not first_poll:
        summary = f"{label} waits: {previous['reason'] or 'None'} -> {after['reason'] or 'None'}"
        emit("job.reason_changed", attempt.update_identity("reason"), attempt.seen_at, summary, {"changed": ["reason"]})


def _is_update(name: str, before: Record, after: Record, attempt: Attempt) -> bool:
    if attempt.is_restored and name in PERSON_COLUMNS and before[name] and not are_different(before[name], after[name]):
        return False
    if after["to_state"] == "PENDING":
        if name == "reason":
            return any((record[name] or "").startswith(BLOCKING_REASONS) for record in (before, after))
        if name == "eligible_at":
            return before[name] is None  # Slurm moves it for the waiting tasks of an array
    elif attempt.is_restored and before[name] is None and stage(before["to_state"]) == ENDED:
        return False  # it may be no news, and must not announce an old failure again
    return after[name] is True if name == "is_final" else name not in _NOT_UPDATES


def _time_of_state(attempt: Attempt, record: Record, old: str | None) -> float:
    state, current, facts = record["to_state"], attempt.current, attempt.facts
    if record["inferred"]:
        return attempt.inferred_endings[state]
    if state == "PENDING":
        stated = attempt.began_at if attempt.requeued else attempt.submitted_at
    elif stage(state) >= ENDING:
        stated = facts.ended_at
    else:
        stated = current.state_at or (facts.started_at if "SUSPENDED" not in (old, state) else None)
    return stated or current.as_of


def _describe(usage: Usage) -> str:
    memory = usage.peak_memory_bytes or usage.max_rss_bytes
    peak = [f"peak {size(memory)}"] if memory is not None else []
    cpu = [f"{usage.cpu_seconds:.0f} CPU seconds"] if usage.cpu_seconds is not None else []
    return f": {', '.join(peak + cpu)}" if peak or cpu else ""
