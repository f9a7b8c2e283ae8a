"""How HTCondor's sources complete one another."""

from msgspec.structs import replace

from jobtide.changes import by_period
from jobtide.changes.attempt import Attempt
from jobtide.model.observations import Allocation, JobReport, Rank

_ONLY_THE_LAST = "the history has only a job's last run: its earlier runs are in the epoch history and the event log"


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    found, report = by_period.locate(attempts, report, cluster)
    runs = sum(attempt.facts.started_at is not None for attempt in attempts if attempt is not found)
    if report.rank == Rank.ACCOUNTING and runs < (report.facts.restarts or 0) - (not report.facts.started_at):
        report = replace(report, notices=(*report.notices, _ONLY_THE_LAST))
    # Only the event log has the model of a GPU.
    if found and (held := found.allocation) and (new := report.allocation) and _ids(held) == _ids(new):
        if held.shares[0].type:
            report = replace(report, allocation=None)
        elif new.shares[0].type:
            found.allocation, found.allocation_grade = None, (-1, False, 0, 0)
    return found, report


def _ids(allocation: Allocation) -> set[str]:
    return {name for share in allocation.shares for name in share.ids or ()}
