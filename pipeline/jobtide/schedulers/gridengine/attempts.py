"""How Grid Engine's sources complete one another."""

from msgspec.structs import replace

from jobtide.changes import by_period
from jobtide.changes.attempt import Attempt
from jobtide.model.observations import JobReport, Rank
from jobtide.model.states import ACTIVE, stage

IN_ERROR = "Error"  # the reason of a job that waits in the state Eqw


def locate(attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
    if report.reason == IN_ERROR and attempts and stage(attempts[-1].current.state) >= ACTIVE:
        # The run has failed, and no other follows unless someone clears the error.
        report = replace(report, state="FAILED", queued_at=None, submitted_at=None, provisional=True)
    found, report = by_period.locate(attempts, report, cluster)
    if found:
        everything = [*found.reports, report := replace(report, facts=replace(report.facts))]
        for held in found.reports if stage(report.state) >= ACTIVE else ():
            held.state = "FAILED" if held.reason == IN_ERROR else held.state
        _keep_all_hosts(everything)
        _recognise_deletion(everything)
    return found, report


def _keep_all_hosts(reports: list[JobReport]) -> None:
    """Most sources name only the first host of a parallel job."""
    hosts = max((report.facts.nodes or () for report in reports), key=len)
    for report in reports:
        if report.facts.nodes and set(report.facts.nodes) < set(hosts):
            report.facts.nodes = hosts


def _recognise_deletion(reports: list[JobReport]) -> None:
    """Accounting has only the signal that killed a job. The reporting file says whether someone deleted it."""
    if any(report.state == "CANCELLED" for report in reports):
        for report in reports:
            if report.rank == Rank.ACCOUNTING and report.state == "FAILED" and report.facts.signal:
                report.state = "CANCELLED"
