"""Finds a row's attempt. Each row is one, and a later export may repeat it with more of its times."""

from jobtide.changes import by_submit_time
from jobtide.changes.attempt import Attempt
from jobtide.changes.job_rules import AttemptRule
from jobtide.model.observations import JobReport
from jobtide.model.states import ENDED, stage


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    same = [attempt for attempt in attempts if _is_same(attempt, report)]
    found = min(same, key=lambda attempt: attempt.facts.started_at != report.facts.started_at, default=None)
    if found and found.submitted_at is None and report.submitted_at:
        found.submitted_at, found.provisional = report.submitted_at, False
    return found, report


def begin(attempts: list[Attempt], report: JobReport, cluster: str) -> Attempt:
    """The run key of a rerun that keeps its submit time also has its number, or else the time at which it began."""
    new, facts = by_submit_time.begin(attempts, report, cluster), report.facts
    others = [attempt for attempt in attempts if report.submitted_at and attempt.submitted_at == report.submitted_at]
    moment = facts.started_at or facts.ended_at or int(report.as_of)
    if facts.restarts:
        new.run_key += f"#{facts.restarts}"
    if any(new.run_key in attempt.keys for attempt in attempts):
        new.run_key += f"@{moment}"
    if others:
        # Of the attempts with one submit time, only the first began then.
        ordered = sorted([(moment, new), *((_moment(each), each) for each in others)], key=lambda pair: pair[0])
        for place, (began_at, attempt) in enumerate(ordered):
            attempt.began_at, attempt.requeued = began_at if place else report.submitted_at, place > 0
    return new


def _is_same(attempt: Attempt, report: JobReport) -> bool:
    known, facts = attempt.facts, report.facts
    is_one_job = attempt.submitted_at == report.submitted_at
    if not is_one_job and attempt.submitted_at and report.submitted_at:
        return False
    if None not in (known.restarts, facts.restarts) and known.restarts != facts.restarts:
        return False
    if known.started_at and facts.started_at:
        return known.started_at == facts.started_at or (is_one_job and _is_corrected(attempt, report))
    if stage(attempt.current.state) == stage(report.state) == ENDED and known.ended_at and facts.ended_at:
        return known.ended_at == facts.ended_at
    return is_one_job


def _is_corrected(attempt: Attempt, report: JobReport) -> bool:
    """Within one export, two rows that end together are two tasks under one id."""
    is_another_export = attempt.current.exported_at != report.exported_at
    return is_another_export and report.facts.ended_at is not None and attempt.facts.ended_at == report.facts.ended_at


def _moment(attempt: Attempt) -> int:
    return attempt.facts.started_at or attempt.facts.ended_at or int(attempt.seen_at)


RULE = AttemptRule(locate, begin)
