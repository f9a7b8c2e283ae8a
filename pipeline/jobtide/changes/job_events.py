"""Emits job events for the changes in an attempt since it was last published."""

import msgspec

from jobtide.changes.attempt import LATER_COLUMNS, Attempt, Record
from jobtide.changes.context import Context
from jobtide.model.observations import Usage
from jobtide.model.states import BLOCKING_REASONS, ENDED, ENDING, kind_of_wait, stage
from jobtide.wording import size

_USAGE = frozenset(Usage.__struct_fields__)
_FIRST_SIGHT = dict.fromkeys(("from_state", *_USAGE))
_NOT_UPDATES = _USAGE | {"native_state", "attempt", "may_be_clipped", "former_run_key"}
_PEOPLE = frozenset(("user_name", "ended_by"))  # an event id built from these could reveal who is behind a pseudonym
_NOT_IN_IDS = _PEOPLE | LATER_COLUMNS


def publish_job(
    attempt: Attempt, before: Record | None, after: Record, context: Context, *, reemitted: bool, first_poll: bool
) -> None:
    """With `reemitted`, an update follows the first event, which the lake may drop as a duplicate.

    At an attempt's `first_poll`, its pending reason becomes known, which does not count as a change of reason.
    """
    old, new, revision = attempt.state, after["to_state"], attempt.revision
    changed = [name for name, value in after.items() if before[name] != value] if before else []
    label, previous = f"job {after['display_id']}", before or after

    def emit(kind: str, identity: tuple[object, ...], at: float, summary: str, own: Record) -> None:
        context.emit(kind, identity, attempt.run_key, at, summary, after, own, attempt.precedence())

    def revised(kind: str, left_out: frozenset[str] = _NOT_IN_IDS) -> tuple[object, ...]:
        known = [value for name, value in after.items() if value is not None and name not in left_out]
        return attempt.run_key, kind, attempt.place, msgspec.json.encode(known).decode()

    def emit_update(identity: tuple[object, ...], names: list[str]) -> None:
        summary = f"{label} updated: {', '.join(names) or 'reported again'}"
        emit("job.updated", identity, attempt.seen_at, summary, {"changed": names})

    def later(kind: str) -> tuple[object, ...]:
        attempt.later_events += 1
        return *revised(kind, _PEOPLE | {"may_be_clipped"}), attempt.revision

    updates = [name for name in changed if _is_update(name, previous, after, attempt)]
    if "reason" in updates and "eligible_at" in updates:
        updates.remove("eligible_at")  # this change is a result of the hold
    if reemitted and (correction := (context.corrections or {}).get(attempt.run_key)):
        updates = [name for name in correction.columns if name in after and name not in _USAGE]
    if new != old:
        attempt.state = new
        at = _time_of_state(attempt, after, old)
        recurs = new in ("RUNNING", "SUSPENDED") and at != attempt.facts.started_at and attempt.current.state_at
        kind = "job.seen" if old is None else "job.vanished" if new == "UNKNOWN" else "job.state_changed"
        summary = f"{label} seen {new}" if old is None else f"{label} {old} -> {new}"
        columns = {"from_state": old} if old else _FIRST_SIGHT
        emit(kind, attempt.identity(new, at) if recurs else attempt.identity(new), at, summary, columns)
    if (new == old and not LATER_COLUMNS.issuperset(updates)) or reemitted:
        emit_update(revised("updated"), updates)
    if attempt.usage and (before is None or not _USAGE.isdisjoint(changed)):
        at = attempt.facts.ended_at or attempt.seen_at
        is_original = any(
            after[name] is not None and (not before or name in changed) for name in _USAGE - LATER_COLUMNS
        )
        emit(
            "job.usage",
            (revised if is_original else later)("usage"),
            at,
            f"{label} usage{_describe(attempt.usage)}",
            {},
        )
    if new == old == "PENDING" and kind_of_wait(previous["reason"]) != kind_of_wait(after["reason"]):
        if first_poll:
            updates.append("reason")
        else:
            summary = f"{label} waits: {previous['reason'] or 'None'} -> {after['reason'] or 'None'}"
            emit("job.reason_changed", later("reason"), attempt.seen_at, summary, {"changed": ["reason"]})
    if updates and attempt.revision == revision:
        emit_update(later("updated"), updates)


def _is_update(name: str, before: Record, after: Record, attempt: Attempt) -> bool:
    if after["to_state"] == "PENDING":
        if name == "reason":
            return any((record[name] or "").startswith(BLOCKING_REASONS) for record in (before, after))
        if name == "eligible_at":
            return before[name] is None  # Slurm moves it for the waiting tasks of an array
    elif name in LATER_COLUMNS and name not in _NOT_UPDATES and not attempt.has_later_columns:
        return stage(before["to_state"]) != ENDED  # an upgrade must not announce an old failure again
    return name not in _NOT_UPDATES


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
    peak = [f"peak {size(usage.max_rss_bytes)}"] if usage.max_rss_bytes is not None else []
    cpu = [f"{usage.cpu_seconds:.0f} CPU seconds"] if usage.cpu_seconds is not None else []
    return f": {', '.join(peak + cpu)}" if peak or cpu else ""
