"""Divides a run that changes its size into parts, for schedulers that go on reporting the start of the whole run.

Each part is an attempt, and all but the last end as RESIZING. A parser reports a change as `next_part`, and the size
before it as a RESIZING report. Any other report of the run goes to the part in which its time falls.
"""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.changes.by_submit_time import LOG_DELAY
from jobtide.changes.job_rules import AttemptRule
from jobtide.model.observations import Allocation, Detail, JobFacts, JobReport, Rank, Share
from jobtide.model.states import ENDED, STARTED, stage

MINUTE = 60
RESIZED = "RESIZED"  # the `native_state` with which a later part begins
UNDATED = "the job was resized, and counts at one size until the accounting record of that change is read"
_OF_WHOLE_RUN = ("name", "user_name", "account", "partition", "qos", "reservation", "time_limit_seconds")


def next_part(report: JobReport, at: int) -> JobReport:
    """`report` has the size that the job holds from then on."""
    facts = replace(report.facts, started_at=at, ended_at=None, restarts=None)
    return replace(report, facts=facts, as_of=at, state="RUNNING", native_state=RESIZED, requeued=True)


def without_size(report: JobReport) -> JobReport:
    facts = replace(report.facts, nodes=None, cpus=None, memory_bytes=None, gpus=None, billing=None)
    return replace(report, facts=facts, allocation=None)


@dataclass(frozen=True)
class InParts:
    rule: AttemptRule  # for runs that keep their size
    has_first_size: Callable[[JobReport], bool] = lambda report: False  # although it is about a later part

    def as_rule(self) -> AttemptRule:
        return self.rule._replace(locate=self.locate, begin=self.begin, divide=self.divide)

    def divide(self, attempts: list[Attempt], report: JobReport) -> list[JobReport]:
        at = report.facts.ended_at if report.state == "RESIZING" else None
        running = _running_at(attempts, at) if at else None
        if at and running and any(_moment(held) > at for held in running.reports):
            return [next_part(without_size(report), at), report]  # so that the later news does not outrank it
        # A record of a resize may lack the submit time, the account and the GPUs, so other reports pass them on.
        parts = _parts_of(report, attempts) if report.state and report.native_state != RESIZED else []
        return [report, *(_told(part.facts, report) for part in parts[:-1])]

    def locate(self, attempts: list[Attempt], report: JobReport, cluster: str) -> tuple[Attempt | None, JobReport]:
        if report.native_state == RESIZED and report.facts.started_at:
            running = _running_at(attempts, report.facts.started_at)
            if running and report.provisional:
                report = replace(report, submitted_at=running.submitted_at, provisional=running.provisional)
            found = _started_at(attempts, report.facts.started_at or 0, 0)
            return found, _with_gpus_like(report, running.reports if running else [])
        if not report.facts.started_at:
            found, report = self.rule.locate(attempts, report, cluster)
            return found and _part_at(_parts_from(found, attempts), report), report
        if not (parts := _parts_of(report, attempts)):
            if stage(report.state) == ENDED:  # it is another run's ending, which no earlier part can have
                attempts = [each for each in attempts if each.state != "RESIZING"]
            found, report = self.rule.locate(attempts, report, cluster)
            if found and _is_polled_at_another_size(found, report):
                report = replace(report, notices=(*report.notices, UNDATED))
            return found, report
        found = _part_at(parts, report)
        report = replace(report, notices=tuple(each for each in report.notices if each != UNDATED))
        if report.state == "RESIZING" and report.facts.nodes:
            report = _with_gpus_like(report, [held for part in parts for held in part.reports])
            _drop_other_sizes(found, report)
        if found is not parts[0]:
            report = self._cut(report, parts[: parts.index(found)], found.facts.started_at)
        self.rule.locate([found], report, cluster)  # so that it learns the submit time
        return found, report

    def begin(self, attempts: list[Attempt], report: JobReport, cluster: str) -> Attempt:
        new = self.rule.begin(attempts, report, cluster)
        if report.native_state == RESIZED:
            new.began_at = at = int(report.as_of)
            if running := _running_at(attempts, at):
                self._split(running, new, at)
        return new

    def _cut(self, report: JobReport, earlier: list[Attempt], started_at: int | None) -> JobReport:
        """Returns the report without what belongs to the earlier parts."""
        facts = replace(report.facts, started_at=started_at, restarts=None)
        if facts.suspended_seconds:
            before = sum(part.facts.suspended_seconds or 0 for part in earlier)
            facts.suspended_seconds = max(facts.suspended_seconds - before, 0)
        report = replace(report, facts=facts, stated_seconds=None)
        return without_size(report) if report.rank == Rank.LOG or self.has_first_size(report) else report

    def _split(self, earlier: Attempt, later: Attempt, at: int) -> None:
        """Ends the earlier part. What is known of the time after that goes to the later one."""
        grade = earlier.allocation_grade
        allocation = earlier.allocation if grade[-1] > at else None
        for index, held in enumerate(earlier.reports):
            if _moment(held) > at:
                later.add(self._cut(replace(held, allocation=allocation), [], at))
                so_far = replace(held.facts, ended_at=None, exit_code=None, signal=None, suspended_seconds=None)
                earlier.reports[index] = replace(held, facts=so_far, as_of=at, state="RUNNING", reason=None)
        if later.reports:
            later.usage, earlier.usage = earlier.usage, None
            earlier.allocation_grade = (*grade[:-1], min(grade[-1], at))
        if earlier.current.state != "RESIZING":
            earlier.add(JobReport(earlier.job_id, Rank.ACCOUNTING, at, JobFacts(ended_at=at), "RESIZING"))
        later.add(JobReport(later.job_id, Rank.LOG, at, _of_whole_run(earlier.facts)))


def _running_at(attempts: list[Attempt], at: float) -> Attempt | None:
    begun = [each for each in attempts if each.facts.started_at and each.facts.started_at < at]
    return begun[-1] if begun and (begun[-1].facts.ended_at or at) >= at else None


def _started_at(attempts: list[Attempt], start: float, slack: int) -> Attempt | None:
    near = [each for each in attempts if each.facts.started_at and abs(each.facts.started_at - start) <= slack]
    return min(near, key=lambda each: abs((each.facts.started_at or 0) - start), default=None)


def _parts_of(report: JobReport, attempts: list[Attempt]) -> list[Attempt]:
    """Returns nothing unless the report's run is known to have been resized."""
    if not (report.facts.started_at and any(each.state == "RESIZING" for each in attempts)):
        return []
    first = _started_at(attempts, report.facts.started_at, MINUTE if report.indirect else LOG_DELAY)
    return _parts_from(first, attempts) if first and first.current.state == "RESIZING" else []


def _parts_from(first: Attempt, attempts: list[Attempt]) -> list[Attempt]:
    parts = [first]
    for each in attempts:
        last = parts[-1]
        if each is not last and last.current.state == "RESIZING" and each.facts.started_at == last.facts.ended_at:
            parts.append(each)
    return parts


def _part_at(parts: list[Attempt], report: JobReport) -> Attempt:
    return next((part for part in parts[:-1] if _moment(report) <= (part.facts.ended_at or 0)), parts[-1])


def _moment(report: JobReport) -> float:
    """A job's last record may be written in the same second as a resize, but comes after it."""
    moment = report.facts.ended_at if report.facts.ended_at and not report.indirect else report.as_of
    return moment + 0.5 if stage(report.state) == ENDED and report.state != "RESIZING" else moment


def _is_polled_at_another_size(attempt: Attempt, report: JobReport) -> bool:
    polls = [held for held in attempt.reports if held.rank == report.rank == Rank.POLL]
    sizes = {each.facts.cpus for each in (*polls, report) if each.state in STARTED and each.facts.cpus}
    return len(sizes) > 1 and not attempt.is_restored


def _of_whole_run(facts: JobFacts) -> JobFacts:
    return JobFacts(**{name: getattr(facts, name) for name in _OF_WHOLE_RUN})


def _told(part: JobFacts, report: JobReport) -> JobReport:
    """Returns what a report of the run says about one of its earlier parts."""
    facts = replace(_of_whole_run(report.facts), started_at=part.started_at)
    told = JobReport(report.job_id, Rank.LOG, part.started_at or 0, facts, submitted_at=report.submitted_at)
    told.provisional = report.provisional
    if part.gpus is not None:
        return told
    return _with_gpus_like(replace(told, facts=replace(facts, nodes=part.nodes, cpus=part.cpus)), [report])


def _drop_other_sizes(part: Attempt, report: JobReport) -> None:
    """A part has one size, so any other that it was given is that of another part."""
    for index, held in enumerate(part.reports):
        if held.facts.nodes and held.facts.nodes != report.facts.nodes:
            part.reports[index] = without_size(held)
            if part.allocation and report.allocation and part.allocation.gpus != report.allocation.gpus:
                part.reset_allocation()


def _with_gpus_like(report: JobReport, others: list[JobReport]) -> JobReport:
    """GPUs may be given for each node or for each CPU, so they are known only if both come to the same number."""
    facts = report.facts
    for other in (each.facts for each in others if facts.gpus is None):
        if other.gpus is None or not (facts.nodes and other.nodes and facts.cpus and other.cpus):
            continue
        each, left_over = divmod(other.gpus, len(other.nodes))
        total = each * len(facts.nodes)
        if not left_over and total * other.cpus == other.gpus * facts.cpus:
            shares = tuple(Share("gpu", None, each, node) for node in facts.nodes)
            allocation = Allocation(Detail.TYPED_TOTAL, shares) if total else None
            return replace(report, facts=replace(facts, gpus=total), allocation=allocation)
    return report
