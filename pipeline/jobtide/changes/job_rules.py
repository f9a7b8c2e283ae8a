"""What the job tracker must know about a scheduler: how it writes ids, and how it distinguishes attempts."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from jobtide.changes import by_period, by_start_time, by_submit_time
from jobtide.changes.attempt import Attempt
from jobtide.model.ids import IdSyntax
from jobtide.model.observations import JobReport


class AttemptRule(NamedTuple):
    """The functions take the known attempts of one job id, a report and, the first two, the cluster's name."""

    # Returns the attempt that the report is about, if any, and the report as it applies to that attempt.
    locate: Callable[[list[Attempt], JobReport, str], tuple[Attempt | None, JobReport]]
    begin: Callable[[list[Attempt], JobReport, str], Attempt]  # returns a new attempt
    # Given only the attempts, and whether there are earlier ones, returns the reports that follow from them together.
    implied: Callable[[list[Attempt], bool], Iterable[JobReport]] | None = None
    # Returns a report for each attempt that this one tells of. The first is merged; the others are divided in turn.
    divide: Callable[[list[Attempt], JobReport], list[JobReport]] = lambda attempts, report: [report]


BY_SUBMIT_TIME = AttemptRule(by_submit_time.locate, by_submit_time.begin)  # a requeue gets a new submit time
BY_START_TIME = AttemptRule(by_start_time.locate, by_start_time.begin)  # a requeue keeps the submit time
BY_PERIOD = AttemptRule(by_period.locate, by_period.begin)  # and its sources disagree on times, or leave them out


class JobRules(NamedTuple):
    attempts: AttemptRule
    ids: IdSyntax = IdSyntax()


DEFAULT_RULES = JobRules(BY_SUBMIT_TIME)
