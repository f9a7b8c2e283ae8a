"""Finds a report's attempt under PBS, and completes the report with what only an earlier record says."""

from msgspec.structs import replace

from jobtide.changes import parts
from jobtide.changes.attempt import Attempt
from jobtide.changes.job_rules import BY_START_TIME
from jobtide.model.observations import JobFacts, JobReport, Rank
from jobtide.schedulers.pbs import job

_STATE_THE_SIZE = ("S", "s", parts.RESIZED)  # the records with `resource_assigned`
# An end record repeats what the job had before it released any nodes.
_IN_PARTS = parts.InParts(BY_START_TIME, lambda report: (report.rank, report.native_state) == (Rank.ACCOUNTING, "E"))


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    found, report = _IN_PARTS.locate(attempts, report, cluster)
    if found is None:
        return None, _as_restart(attempts, report) if _is_record(report, "T") else report
    report = _ending_at_rerun(found, report)
    if report.state == "FAILED" and report.facts.signal and "CANCELLED" in found.inferred_endings:
        report = replace(report, state="CANCELLED")  # the job was deleted, and then had to be killed
    if not report.facts.nodes or report.facts.nodes != found.facts.nodes:
        return found, report
    if _is_record(report, *_STATE_THE_SIZE):
        _enlarge(found, report)
    elif any(held.rank == Rank.ACCOUNTING and held.facts.nodes for held in found.reports):
        report = _no_smaller(report, found)
    return found, report


def divide(attempts: list[Attempt], report: JobReport) -> list[JobReport]:
    """A deletion that was read before the rerun which it ended is held by the run before."""
    deleted_at = attempts[-1].inferred_endings.get("CANCELLED", 0) if attempts else 0
    if _is_record(report, "R") and report.state == "PENDING" and deleted_at > report.as_of:
        deletion = replace(report, as_of=deleted_at, state="CANCELLED", native_state="D", facts=JobFacts())
        return [report, replace(deletion, inferred=True, state_at=int(deleted_at), allocation=None)]
    return _IN_PARTS.divide(attempts, report)


def _is_record(report: JobReport, *types: str) -> bool:
    return report.rank == Rank.ACCOUNTING and report.native_state in types


def _ending_at_rerun(attempt: Attempt, report: JobReport) -> JobReport:
    """If a job is deleted while it waits to run again, its end record may repeat the start of the run before."""
    for place, held in enumerate(attempt.reports):
        if not 0 < (report.facts.started_at or 0) < min(held.facts.ended_at or 0, report.facts.ended_at or 0):
            continue  # a run that a host has refused may be followed by another in the same second
        if _is_record(held, "R") and _is_record(report, "E") and held.as_of < report.as_of:
            return held
        if _is_record(held, "E") and _is_record(report, "R") and report.as_of < held.as_of:
            attempt.reports[place] = replace(report, allocation=None, usage=None)
            attempt.infer_ending("CANCELLED", held.as_of)
    return report


def _as_restart(attempts: list[Attempt], report: JobReport) -> JobReport:
    """The record of a restart from a checkpoint says nothing else, and the job gets what it had before."""
    earlier = [each for each in attempts if each.facts.started_at and each.facts.started_at < report.as_of]
    if not earlier:
        return report
    facts = replace(earlier[-1].facts, started_at=report.facts.started_at, ended_at=None, restarts=None)
    facts.exit_code = facts.signal = facts.suspended_seconds = None
    return replace(report, facts=facts, allocation=earlier[-1].allocation)


def _enlarge(attempt: Attempt, report: JobReport) -> None:
    """Other sources give an exclusive job only what it asked for, and may have been read first."""
    size = report.facts
    for held in attempt.reports:
        held.facts.cpus = max(held.facts.cpus or 0, size.cpus or 0) or held.facts.cpus
    if report.allocation and attempt.allocation and report.allocation.gpus > attempt.allocation.gpus:
        attempt.allocation = report.allocation


def _no_smaller(report: JobReport, attempt: Attempt) -> JobReport:
    facts, allocation = report.facts, report.allocation
    if facts.cpus is not None:
        facts = replace(facts, cpus=max(facts.cpus, attempt.facts.cpus or 0))
    if allocation and attempt.allocation and allocation.gpus < attempt.allocation.gpus:
        allocation = None
    notices = tuple(each for each in report.notices if each != job.WHOLE_NODES)
    return replace(report, facts=facts, allocation=allocation, notices=notices)


RULE = _IN_PARTS.as_rule()._replace(locate=locate, divide=divide)
