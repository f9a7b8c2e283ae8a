"""Slurm 22.05 sometimes leaves a requeued job with the submit time of the run that has ended."""

from math import inf

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.changes.by_start_time import HOUR
from jobtide.changes.by_submit_time import LOG_DELAY
from jobtide.model.observations import JobFacts, JobReport, Rank
from jobtide.model.states import CONTINUED
from jobtide.schedulers.slurm.job import outlasts_script


def other_run(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    """Finds another run that has the report's run key. Of the two, the one that is read second stays provisional."""
    if report.provisional or not report.facts.started_at or any(each.state == "RESIZING" for each in attempts):
        return None
    known = (each for each in attempts if each.submitted_at == report.submitted_at)
    start = report.facts.started_at
    runs = (each for each in known if is_apart(each, start))
    if any(each.provisional and each.facts.started_at == start for each in attempts):
        return next(runs, None)
    return next((each for each in runs if _precedes(each.current, report) or _precedes(report, each.current)), None)


def is_apart(run: Attempt, start: int) -> bool:
    began = run.facts.started_at or start
    is_exact = any(held.rank > Rank.LOG and held.facts.started_at for held in run.reports)
    return abs(began - start) > (0 if is_exact else LOG_DELAY) and not began < start < (run.facts.ended_at or 0)


def _precedes(first: JobReport, second: JobReport) -> bool:
    """Times alone do not show two runs, since exports are clipped and corrected, and local times repeat."""
    start, end, restarts = first.facts.started_at, first.facts.ended_at, first.facts.restarts
    if not (start and second.facts.started_at and start < second.facts.started_at):
        return False
    if restarts is not None and second.facts.restarts is not None:
        return restarts < second.facts.restarts
    if second.facts.started_at - start == HOUR or first.rank not in (Rank.POLL, Rank.COMPLETION_LOG):
        return False
    if first.rank == second.rank == Rank.COMPLETION_LOG:
        return first.state in CONTINUED and (end or inf) <= second.facts.started_at
    return first.state in ("RUNNING", *CONTINUED) and start < (second.facts.eligible_at or 0)


def awaits_rerun(run: Attempt, report: JobReport) -> bool:
    is_waiting = report.rank == Rank.POLL and report.state == "PENDING"
    return is_waiting and run.facts.restarts is not None and (report.facts.restarts or 0) > run.facts.restarts


def as_requeue(run: Attempt, report: JobReport) -> JobReport:
    if not awaits_rerun(run, report):
        return report
    ended_at = run.facts.ended_at or max(int(run.active_at), run.facts.started_at or 0)
    return replace(report, state="REQUEUED", reason=None, facts=JobFacts(ended_at=ended_at))


def without_later_wait(run: Attempt, report: JobReport) -> JobReport:
    """A cancellation during the wait ends long after the run. Its record has no start, or in accounting the run's."""
    reports = [*run.reports, report]
    cancelled = [place for place, each in enumerate(reports) if each.state == "CANCELLED" and each.rank >= Rank.POLL]
    ends = (each.facts.ended_at for each in reports if each.facts.started_at or each.state in CONTINUED)
    if cancelled and (ran_until := min(filter(None, ends), default=None)):
        for place in cancelled:
            each = reports[place]
            has_waited = not each.facts.started_at or any(_is_written_over(other, each) for other in reports)
            if has_waited and outlasts_script(each.facts.ended_at, ran_until):
                reports[place] = replace(each, facts=replace(each.facts, ended_at=ran_until, nodes=None))
    *run.reports, report = reports
    return report


def _is_written_over(run: JobReport, record: JobReport) -> bool:
    """Whether jobcomp has an earlier end for accounting's run, which neither a resize nor DST explains."""
    are_paired = (run.rank, record.rank) == (Rank.COMPLETION_LOG, Rank.ACCOUNTING) and run.state != "RESIZING"
    later_by = (record.facts.ended_at or 0) - (run.facts.ended_at or inf)
    return are_paired and run.facts.started_at == record.facts.started_at and 0 < later_by != HOUR
