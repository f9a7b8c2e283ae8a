"""One attempt of a job, merged from all reports of it. The result does not depend on their order."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict, astuple, replace

from jobtide.changes import conflicts
from jobtide.model.events import millis
from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import UNLIMITED, Allocation, Detail, JobFacts, JobReport, Rank, Share, Usage
from jobtide.model.states import ACTIVE, CONTINUED, ENDED, ENDING, INELIGIBLE_REASONS, MAY_BE_RERUN, WAITING, stage

Record = dict[str, Any]
_NO_USAGE = asdict(Usage())
_NO_GRADE = (-1, False, 0, 0)  # below that of any report


class Holding(msgspec.Struct, array_like=True):
    """A share of a generic resource, as the last event published it."""

    share: Share
    holder: tuple[str | None, str | None]  # user and account
    allocated_at: float | None
    released_at: float | None = None
    inferred: bool = False


class Attempt(msgspec.Struct, array_like=True):
    run_key: str
    job_id: str
    submitted_at: int | None
    began_at: int | None  # the earliest time it is known to have existed
    provisional: bool
    dst_ambiguous: bool = False
    requeued: bool = False
    number: int = 0  # the restarts before it
    queued_at: float | None = None  # when it began to wait
    reports: list[JobReport] = []  # one for each `source_priority`
    usage: Usage | None = None
    allocation: Allocation | None = None
    allocation_grade: tuple[int, bool, int, float] = _NO_GRADE
    inferred_endings: dict[str, float] = {}  # endings that no source reported, and their times
    superseded: bool = False
    seen_at: float = 0  # when it was last known to exist
    active_at: float = 0  # when it was last known to wait or run
    # What has been published:
    state: str | None = None
    revision: int = 0  # counts its events
    version: int = 0  # of its row; it grows with each row of the job
    sources: tuple[str, ...] = ()  # those that gave its events
    emitted_changes: set[str] = set()
    holdings: list[Holding] = []
    ended_by: str | None = None
    notices: tuple[str, ...] = ()
    former_run_keys: tuple[str, ...] = ()
    scheduler: str | None = None
    is_restored: bool = False  # from a row or an older release, either of which may have left out what was known
    polled_running_at: float = 0  # the last dated poll that listed it as running
    # How it is known to be alive after `seen_at`:
    listed_by: tuple[str, ...] = ()  # the sources whose newest poll lists it
    is_presumed: bool = False  # a log has told of it, and not of its end

    @property
    def keys(self) -> set[str]:
        return {self.run_key, *self.former_run_keys}

    @property
    def listed_running_at(self) -> float | None:
        """Returns the time of a poll that contradicts the reported end."""
        ended_at = self.current.facts.ended_at if self.polled_running_at else None
        return self.polled_running_at if ended_at and self.polled_running_at > ended_at + conflicts.SLACK else None

    def rename(self, run_key: str) -> None:
        self.former_run_keys = tuple(key for key in (*self.former_run_keys, self.run_key) if key != run_key)
        self.run_key = run_key

    def absorb(self, other: "Attempt") -> None:
        """Takes in all that is known of the same attempt under another key, or from the lake."""
        for report in other.reports:
            self.add(report)
        if other.usage:
            self.usage = self.usage.larger(other.usage) if self.usage else other.usage
        if other.allocation and other.allocation_grade > self.allocation_grade:
            self.allocation, self.allocation_grade = other.allocation, other.allocation_grade
        if self.provisional and not other.provisional:
            self.rename(other.run_key)
            self.job_id, self.submitted_at, self.provisional = other.job_id, other.submitted_at, False
        self.former_run_keys = tuple(sorted((self.keys | other.keys) - {self.run_key}))
        self.submitted_at = self.submitted_at or other.submitted_at
        self.scheduler = self.scheduler or other.scheduler
        self.inferred_endings = other.inferred_endings | self.inferred_endings
        self.seen_at, self.active_at = max(self.seen_at, other.seen_at), max(self.active_at, other.active_at)
        self.polled_running_at = max(self.polled_running_at, other.polled_running_at)
        self.revision, self.version = max(self.revision, other.revision), max(self.version, other.version)
        self.take_sources(other)

    def reset_allocation(self, stand_in: Allocation | None = None) -> None:
        """The next allocation that any source reports replaces the stand-in."""
        self.allocation, self.allocation_grade = stand_in, _NO_GRADE

    def take_sources(self, other: "Attempt") -> None:
        self.sources = tuple(dict.fromkeys((*other.sources, *self.sources)))
        self.listed_by = tuple(dict.fromkeys((*other.listed_by, *self.listed_by)))
        self.is_presumed |= other.is_presumed

    def add(self, report: JobReport) -> list[str]:
        """Merges the report, and returns the notices about it that the attempt has not had yet."""
        notices = list(report.notices)
        for index, held in enumerate(self.reports):
            wider = conflicts.widened(held, report), conflicts.widened(report, held)
            if wider[0] is not held or wider[1] is not report:
                notices.append(conflicts.CLIPPED)
            self.reports[index], report = wider
            notices += conflicts.disagreements(*wider)
            if conflicts.is_correction(report, self.reports[index]):
                self._outdate(index, report.as_of)
                self.notices = tuple(each for each in self.notices if each not in notices)  # each correction is news
            elif conflicts.is_correction(self.reports[index], report):
                report = replace(report, as_of=min(report.as_of, self.reports[index].as_of - 0.5))
        self._merge(report)
        return self.take_new(notices)

    def _outdate(self, index: int, at: float) -> None:
        """Lets a report of that time win over a held one, although the held one ends later."""
        held, grade = self.reports[index], self.allocation_grade
        self.reports[index] = replace(held, as_of=min(held.as_of, at))
        if grade[2] == held.rank:
            self.allocation_grade = (*grade[:3], min(grade[3], at))

    def take_new(self, notices: list[str]) -> list[str]:
        if notices := [notice for notice in dict.fromkeys(notices) if notice not in self.notices]:
            self.notices = (*self.notices, *notices)
        return notices

    def _merge(self, report: JobReport) -> None:
        self.dst_ambiguous |= report.dst_ambiguous
        self.requeued |= report.requeued
        if report.usage:
            self.usage = self.usage.larger(report.usage) if self.usage else report.usage
        if allocation := report.allocation:
            grade = (allocation.detail, allocation.shares[0].node is not None, report.rank, report.as_of)
            # Between final records that disagree on the count, the more reliable wins, and not the more detailed.
            is_disputed = self.allocation and self.allocation.gpus != allocation.gpus
            skipped = 2 if is_disputed and self._are_totals_of_records(grade) else 0
            if grade[skipped:] >= self.allocation_grade[skipped:]:
                self.allocation, self.allocation_grade = allocation, grade
        if report.inferred and report.state:
            self.infer_ending(report.state, report.as_of)
            report = replace(report, state=None)
        elif stage(report.state) == ENDED and report.facts.ended_at is None:
            # An attempt is billed until it was last seen, and this record may be from long after its end.
            self.mark_seen(max(self.active_at, report.facts.started_at or 0) or report.as_of, ENDED)
        elif report.state:
            self.mark_seen(report.as_of, stage(report.state))
        report = replace(report, allocation=None, usage=None, cluster=None, notices=())
        for index, held in enumerate(self.reports):
            if held.source_priority == report.source_priority:
                older, newer = (held, report) if _recency(held) <= _recency(report) else (report, held)
                facts = _overlay(older.facts, _with_suspension(older, newer))
                self.reports[index] = replace(newer, facts=facts)
                return
        self.reports.append(report)

    def _are_totals_of_records(self, grade: tuple[int, bool, int, float]) -> bool:
        return all(each[0] < Detail.PER_NODE and each[2] > Rank.POLL for each in (grade, self.allocation_grade))

    def resolve_canceller(self, logins: Mapping[str, str]) -> None:
        """Turns the canceller's uid into a login. The job's owner is tried first, because uids get reused."""
        if any(report.facts.ended_by for report in self.reports):
            facts = self.facts
            is_owner = any(report.user_id == facts.ended_by for report in self.reports)
            self.ended_by = (facts.user_name if is_owner else logins.get(facts.ended_by or "")) or facts.ended_by

    def forget(self, forgotten: Forgotten) -> None:
        at, owner = self.submitted_at or self.began_at or 0, self.facts.user_name
        self.reports = [report.without(forgotten) for report in self.reports]
        if (ended_by := forgotten.canceller(self.ended_by, at)) != self.ended_by:
            self.ended_by = ended_by
            for report in self.reports:
                report.facts.ended_by = report.facts.ended_by and ended_by  # it may be their uid
        if self.facts.user_name != owner:
            for report in self.reports:
                report.facts.name = None  # a source may give the name without the owner
            for holding in self.holdings:
                holding.holder = self.facts.user_name, holding.holder[1]

    def mark_seen(self, at: float, reached: int) -> None:
        self.seen_at = max(self.seen_at, at)
        if reached <= ACTIVE:
            self.active_at = max(self.active_at, at)

    def infer_ending(self, state: str, at: float) -> None:
        earlier = self.inferred_endings.get(state, 0)
        self.inferred_endings[state] = min(earlier, at) if earlier >= self.seen_at and earlier else at

    @property
    def current(self) -> JobReport:
        """Returns the most reliable report of the attempt's current state."""
        return self.reports[0] if len(self.reports) == 1 else max(self.reports, key=_recency)

    @property
    def facts(self) -> JobFacts:
        if len(self.reports) == 1:
            return self.reports[0].facts
        facts = JobFacts()
        for report in sorted(self.reports, key=_trust):
            facts = _overlay(facts, report.facts)
        # Accounting databases mangle quotes and non-Latin letters.
        named = [report for report in self.reports if report.facts.name is not None]
        best = max(named, key=lambda report: (report.rank == Rank.POLL, -report.rank), default=None)
        return replace(facts, name=best.facts.name) if best else facts

    def inferred_ending(self, *, polled: bool) -> str | None:
        """Returns the ending to assume while none is reported. For a polled job, a cancel request is not enough."""
        if not self.inferred_endings or stage(self.current.state) == ENDED:
            return None
        if "REQUEUED" in self.inferred_endings:
            return "REQUEUED"
        if self.inferred_endings.get("CANCELLED", -2) + 1 >= self.active_at and (
            self.state == "CANCELLED" or not polled
        ):
            return "CANCELLED"
        return "UNKNOWN" if self.superseded or self.inferred_endings.get("UNKNOWN", -1) > self.seen_at else None

    def record(self, inferred: str | None, task_count: Callable[[str], int | None]) -> Record:
        """Returns the job columns of an event."""
        current, facts = self.current, self.facts
        record = asdict(facts)
        record |= asdict(self.usage) if self.usage else _NO_USAGE
        limit, ended_at = facts.time_limit_seconds, facts.ended_at
        if inferred == "CANCELLED" and ended_at is None:
            ended_at = int(self.inferred_endings[inferred])
        reason = current.reason or next((r.reason for r in self.reports if r.state == current.state and r.reason), None)
        state, display_id = inferred or current.state, facts.display_id or self.job_id
        is_blocked = state == "PENDING" and (reason or "").startswith(INELIGIBLE_REASONS)
        record |= {
            "run_key": self.run_key,
            "job_id": self.job_id,
            "provisional": self.provisional,
            "attempt": self.number,
            "display_id": display_id,
            "to_state": state,
            "native_state": None if inferred else current.native_state,
            "reason": None if inferred else reason,
            "time_limit_seconds": None if limit == UNLIMITED else limit,
            "time_unlimited": None if limit is None else limit == UNLIMITED,
            "submitted_at": millis(self.submitted_at),
            "started_at": millis(facts.started_at),
            "ended_at": millis(ended_at),
            "gpus": max(self.allocation.gpus, facts.gpus or 0) if self.allocation else facts.gpus,
            "inferred": inferred is not None,
            "eligible_at": None if is_blocked else millis(facts.eligible_at),
            "task_count": task_count(display_id),
            "ended_by": self.ended_by if state == "CANCELLED" else None,
            "elapsed_seconds": None if facts.started_at else facts.elapsed_seconds,
            "may_be_clipped": current.may_be_clipped or None,
            "former_run_key": self.former_run_keys[-1] if self.former_run_keys else None,
            "is_final": self._is_final(state),
            "was_listed": any(report.rank == Rank.POLL for report in self.reports),
        }
        return record

    def _is_final(self, state: str | None) -> bool | None:
        """Accounting gives these endings to a requeued attempt too, but a queue shows them only for the last one."""
        if state not in MAY_BE_RERUN:
            return None if state == "UNKNOWN" else stage(state) == ENDED and state not in CONTINUED
        if "REQUEUED" in self.inferred_endings or any(report.state == "REQUEUED" for report in self.reports):
            return False
        return any(report.rank == Rank.POLL and report.state == state for report in self.reports) or None

    def precedence(self) -> Record:
        """Counts a new revision, and returns the columns by which a consumer can rank the attempt's events."""
        current = self.current
        self.revision += 1
        rank = Rank.LOG if current.indirect else current.rank
        authority = int(rank) if stage(current.state) == ENDED else 0
        return {"authority": authority, "reported_at": millis(self.seen_at), "revision": self.revision}

    def update_identity(self, kind: str) -> tuple[object, ...]:
        """Returns the parts of an update's id. They hold no text, so neither pseudonyms nor erasure change it."""
        return self.run_key, kind, self.revision, millis(self.seen_at)

    def identity(self, *facts: object) -> tuple[object, ...]:
        """Returns the parts of an event id. The revision is added only if a wrong inference repeats a change."""
        change = "/".join(map(str, facts))
        if change in self.emitted_changes:
            return (self.run_key, change, self.revision)
        self.emitted_changes.add(change)
        return (self.run_key, change)


def _recency(report: JobReport) -> tuple[int, tuple[bool, int], float, int]:
    reached = stage(report.state)
    return reached, report.source_priority if reached == ENDED else (False, 0), report.as_of, report.rank


def _trust(report: JobReport) -> tuple[bool, bool, int, bool, int]:
    """Ranks reports: allocation over request, then a direct source, a final record, a poll, and the rest."""
    reached = stage(report.state)
    closed = report.rank if reached > ENDING and report.rank > Rank.POLL else 0
    return reached > WAITING, not report.indirect, closed, report.rank == Rank.POLL, report.rank


def _with_suspension(older: JobReport, newer: JobReport) -> JobFacts:
    """Adds up the suspended time, because a log reports each suspension and resumption but not the total."""
    resumed = older.state == "SUSPENDED" and newer.state == "RUNNING" and newer.facts.suspended_seconds is None
    if not (resumed and older.state_at and newer.state_at):
        return newer.facts
    total = (older.facts.suspended_seconds or 0) + newer.state_at - older.state_at
    return replace(newer.facts, suspended_seconds=total)


def _overlay(under: JobFacts, over: JobFacts) -> JobFacts:
    return JobFacts(*[old if new is None else new for old, new in zip(astuple(under), astuple(over), strict=True)])
