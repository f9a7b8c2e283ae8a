"""Finds a report's attempt under LSF, where a job may be resized, switched to another queue, or suspended twice."""

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.changes.job_rules import BY_PERIOD
from jobtide.changes.parts import InParts
from jobtide.model.observations import JobReport, Rank

SWITCHED = "JOB_SWITCH"
_IN_PARTS = InParts(BY_PERIOD)


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    found, report = _IN_PARTS.locate(attempts, report, cluster)
    logged = (held for held in (found.reports if found else ()) if held.rank == report.rank == Rank.LOG)
    last = next(logged, None)
    if last is None or last.as_of > report.as_of:
        return found, report
    if report.native_state == SWITCHED:
        # Only a report with a state can correct an earlier one, so it repeats the last state.
        return found, replace(last, as_of=report.as_of, facts=report.facts)
    if last.state == "SUSPENDED" and last.state_at and report.state not in (None, "RUNNING", "PENDING"):
        # It was killed or requeued without being resumed, or is now suspended for another reason.
        total = (last.facts.suspended_seconds or 0) + int(report.as_of) - last.state_at
        report = replace(report, facts=replace(report.facts, suspended_seconds=total or None))
    return found, report


RULE = _IN_PARTS.as_rule()._replace(locate=locate)
