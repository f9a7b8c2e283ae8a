"""HTCondor's ids, and how its sources complete one another."""

import re

from msgspec.structs import replace

from jobtide.changes import by_period
from jobtide.changes.attempt import Attempt
from jobtide.changes.job_rules import IdSyntax
from jobtide.model.observations import Allocation, JobReport, Rank

_ONLY_THE_LAST = "the history has only a job's last run: its earlier runs are in the epoch history and the event log"


class CondorIds(IdSyntax):
    def fallback_id(self, typed: str) -> str | None:
        """The event log pads ids with zeros."""
        found = re.fullmatch(r"(\d{3,12})\.(\d{3,9})(\.\d{3})?", typed)
        return f"{int(found[1])}.{int(found[2])}" if found else None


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
