"""What the job tracker must know about a scheduler: how it writes ids, and how it distinguishes attempts."""

from typing import NamedTuple, Protocol

from jobtide.changes import by_submit_time
from jobtide.changes.attempt import Attempt
from jobtide.model.observations import JobReport


class IdSyntax:
    """By default each id names one job, and users type it as it is stored."""

    def task_count(self, display_id: str) -> int | None:
        """Returns how many array tasks the id covers, or None if that is unknown."""
        return 1

    def is_task_range(self, display_id: str) -> bool:
        """Returns whether the id covers the pending tasks of an array, and so changes as they start."""
        return False

    def fallback_id(self, typed: str) -> str | None:
        """Returns the id to look up if the lake has no job under the id that a user typed."""
        return None

    def may_include(self, display_id: str, typed: str) -> bool:
        """Returns whether a job that was found by the fallback id may be the one that the user meant."""
        return True


class Locate(Protocol):
    def __call__(self, attempts: list[Attempt], report: JobReport, cluster: str, /) -> tuple[Attempt | None, JobReport]:
        """Returns the attempt that the report is about, if any, and the report as it applies to that attempt."""


class Begin(Protocol):
    def __call__(self, attempts: list[Attempt], report: JobReport, cluster: str, /) -> Attempt:
        """Creates an attempt for a report that matches none of the known ones."""


class JobRules(NamedTuple):
    """The modules `by_submit_time` and `by_start_time` each provide a `locate` and a `begin`."""

    ids: IdSyntax = IdSyntax()
    locate: Locate = by_submit_time.locate
    begin: Begin = by_submit_time.begin


DEFAULT_RULES = JobRules()
