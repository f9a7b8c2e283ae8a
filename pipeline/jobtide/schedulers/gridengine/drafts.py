"""What the parsers report when one record is not enough. `cell.py` completes it from the others."""

from msgspec import field
from msgspec.structs import astuple

from jobtide.model.observations import JobReport, NodeReport, Observation
from jobtide.schedulers.gridengine import requests
from jobtide.schedulers.gridengine.requests import Demand


class JobDraft(JobReport):
    """A report without the job's size, and without what its tasks and earlier days have used."""

    demand: Demand = field(default_factory=lambda: Demand(None, 0, None, False))
    task: str | None = None  # set if the record is about one task of a parallel job
    may_be_task: bool = False  # the source does not say


class HostDraft(NodeReport):
    """A host's GPUs are those that are free, and those that its jobs hold."""

    free: dict[str, float] = {}  # by resource
    demands: list[Demand] = []
    gpu_resource: str | None = None


class Consumables(Observation):
    units: dict[str, str | None]

    @property
    def time(self) -> float:
        return 1  # so that an undated file is read before the jobs that need it


class QueueState(Observation):
    queue: str
    host: str
    at: int
    is_suspended: bool


def sized(report: JobReport, demand: Demand) -> JobReport:
    """Returns the report with the job's size, or a draft if that depends on the site's settings."""
    if demand.depends_on_site:
        return draft(report, demand)
    requests.check_limits(demand)
    requests.apply(report, demand, {})
    return report


def draft(report: JobReport, demand: Demand) -> JobDraft:
    requests.check_limits(demand)
    made = JobDraft(*astuple(report))
    made.demand = demand
    return made
