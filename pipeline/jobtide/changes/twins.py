"""Finds that two records are one task, where one has only its raw id (101) and the other only its display id (100_1).

Nothing in the two ids tells that, so the records are matched by all else that they have. Tasks that agree in all of it
are paired in the order of their rows, which bills them rightly whichever was which.
"""

from jobtide.changes.attempt import Attempt
from jobtide.changes.context import Context
from jobtide.changes.job_store import JobStore
from jobtide.model.forgotten import are_different
from jobtide.model.observations import JobReport, SoleId

MATCHED = "one table has only the raw id and another only the display id, so the two are matched by their other columns"
_COMPARED = ("started_at", "ended_at", "account", "partition", "nodes", "cpus")


def keys(report: JobReport) -> tuple[str, str]:
    """Returns the store's keys for the unmatched records that began with this one: of its kind, and of the other."""
    facts = report.facts
    at = facts.started_at or facts.ended_at or report.submitted_at
    raw, display = f"~raw/{at}", f"~display/{at}"
    return (raw, display) if report.sole_id == SoleId.RAW else (display, raw)


def add(report: JobReport, store: JobStore, context: Context) -> None:
    key, entry = keys(report)[0], f" {report.job_id}@{report.facts.ended_at or ''}"
    waiting = store.text(key, context)
    if f"{entry} " not in f"{waiting} ":
        store.keep_text(key, waiting + entry, report.as_of, context)


def take(report: JobReport, store: JobStore, context: Context) -> str | None:
    """Returns the task's other id, if a record has come under it."""
    key = keys(report)[1]
    waiting = store.text(key, context).split()
    if not waiting or _is_matched(report.job_id, report.sole_id == SoleId.RAW, store, context):
        return None
    for entry in waiting:
        other_id, _, ended_at = entry.partition("@")
        if ended_at and report.facts.ended_at not in (None, int(ended_at)):
            continue
        is_free = not _is_matched(other_id, report.sole_id != SoleId.RAW, store, context)
        if is_free and any(_is_same(each, report) for each in store.load(other_id, context, report.as_of).attempts):
            store.keep_text(key, "".join(f" {each}" for each in waiting if each != entry), report.as_of, context)
            return other_id
    return None


def _is_matched(job_id: str, is_raw: bool, store: JobStore, context: Context) -> bool:
    job = store.load(job_id, context)
    if not is_raw:
        return job.job_id != job_id
    shown = job.attempts[-1].facts.display_id if job.attempts else None
    return shown is not None and shown != job_id and not context.job_rules.ids.is_task_range(shown)


def _is_same(attempt: Attempt, report: JobReport) -> bool:
    one, other = attempt.facts, report.facts
    pairs = [(attempt.submitted_at, report.submitted_at)]
    pairs += [(getattr(one, name), getattr(other, name)) for name in _COMPARED]
    agreements = [own == theirs for own, theirs in pairs if own and theirs]
    return len(agreements) > 1 and all(agreements) and not are_different(one.user_name, other.user_name)
