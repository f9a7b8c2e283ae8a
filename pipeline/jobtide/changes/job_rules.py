"""What the job tracker must know about a scheduler: how it writes ids, and how it distinguishes attempts."""

from collections.abc import Callable
from typing import NamedTuple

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


class JobRules(NamedTuple):
    """`by_submit_time` and `by_start_time` each have both functions, which take an id's attempts and a report."""

    ids: IdSyntax = IdSyntax()
    # Returns the attempt that the report is about, if any, and the report as it applies to that attempt.
    locate: Callable[[list[Attempt], JobReport, str], tuple[Attempt | None, JobReport]] = by_submit_time.locate
    begin: Callable[[list[Attempt], JobReport, str], Attempt] = by_submit_time.begin  # returns a new attempt


DEFAULT_RULES = JobRules()
