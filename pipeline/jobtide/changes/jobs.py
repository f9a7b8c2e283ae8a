"""Tracks a cluster's jobs using the reports of all its sources."""

from collections.abc import Iterator
from itertools import pairwise
from typing import ClassVar, Self

import msgspec
from msgspec.structs import replace

from jobtide.changes import by_submit_time, conflicts, job_times
from jobtide.changes.attempt import Attempt, Record
from jobtide.changes.context import Context, Correction
from jobtide.changes.gres_events import publish_gres
from jobtide.changes.job_events import publish_job
from jobtide.changes.job_store import JobStore, Stored
from jobtide.changes.listings import Miss, Queue
from jobtide.changes.tracked import Table
from jobtide.changes.tracker import Tracker
from jobtide.model.events import Event
from jobtide.model.forgotten import Forgotten
from jobtide.model.ids import IdSyntax
from jobtide.model.observations import JobListing, JobReport, Rank
from jobtide.model.states import ENDED, stage


class Jobs(Tracker):
    key: ClassVar = "jobs"
    follows: ClassVar = (JobReport,)

    store: JobStore = msgspec.field(default_factory=JobStore, name="memory")
    queues: dict[str, Queue] = {}  # by source
    logins: dict[str, str] = msgspec.field(default_factory=lambda: {"0": "root"})  # by uid

    def tables(self) -> dict[str, Table]:
        fingerprints = {f"marks/{source}": Table.of(queue.fingerprints, int) for source, queue in self.queues.items()}
        return {"jobs": Table.of(self.store.jobs, Stored), "raw_ids": Table.of(self.store.raw_ids, str)} | fingerprints

    def without_tables(self) -> Self:
        queues = {source: replace(queue, fingerprints={}) for source, queue in self.queues.items()}
        return replace(self, store=replace(self.store, jobs={}, raw_ids={}), queues=queues)

    def forget(self, forgotten: Forgotten) -> None:
        self.logins = {uid: forgotten.name(login) or uid for uid, login in self.logins.items()}
        for job_id in list(self.store.jobs):
            attempts = self.store.load(job_id)
            for attempt in attempts:
                attempt.forget(forgotten)
            self.store.save(job_id, attempts)

    def listed(self, source: str) -> dict[str, int]:
        return queue.fingerprints if (queue := self.queues.get(source)) else {}

    def trim(self) -> None:
        queues = self._all_queues()
        if self.store.is_crowded(sum(len(queue.fingerprints) for queue in queues)):
            self.store.trim(
                set().union(*(ids for queue in queues for ids in (queue.fingerprints, queue.missed))).__contains__
            )

    def observe(self, report: JobReport, context: Context) -> None:
        correction, rules = None, context.job_rules
        report = job_times.checked(report, max(context.read_at, context.observed_at))
        if context.corrections is not None:
            if (correction := _correction_for(report, context.cluster, context.corrections)) is None:
                return
        elif report.user_id and report.facts.user_name:
            self.logins[report.user_id] = report.facts.user_name
        job_id, attempts = self.store.open(report, rules.ids)
        before = {id(attempt): self._record(attempt, rules.ids) for attempt in attempts}
        if attempts:
            self._catch_up(attempts[-1], job_id)
        attempt, report = rules.attempts.locate(attempts, report, context.cluster)
        reemitted = attempt is None and self.store.may_have_forgotten(report)
        if attempt is None:
            if report.state is None or (report.inferred and report.provisional):
                context.note(report.notices, report.job_id)
                return  # it only mentions a job that no source has reported
            attempts.append(attempt := rules.attempts.begin(attempts, report, context.cluster))
            attempts.sort(key=lambda each: each.began_at or 0)
        if correction and (reemitted := correction.revision > 0):
            report = _correcting(attempt, report, correction)
        polled = report.rank == Rank.POLL
        first_poll = polled and all(held.rank != Rank.POLL for held in attempt.reports)
        notices = attempt.add(report)
        attempt.resolve_canceller(self.logins)
        index = next(index for index, each in enumerate(attempts) if each is attempt)
        neighbours = attempts[max(index - 1, 0) : index + 2]
        for earlier, later in pairwise(neighbours):
            _supersede(earlier, later)
            if conflicts.overlap(earlier.facts, later.facts):
                notices += later.take_new([conflicts.OVERLAP])
        if report.state and not correction:
            context.note(notices, report.facts.display_id or report.job_id)
        for each in neighbours:
            own = each is attempt
            self._publish(each, before.get(id(each)), context, polled, reemitted and own, first_poll and own)
        self.store.save(job_id, attempts)

    def take_listing(self, listing: JobListing, context: Context) -> Iterator[Event]:
        """Yields the events of a listing lazily, because a whole queue may vanish at once."""
        queue = self.queues.setdefault(context.source, Queue(context.scheduler))
        if context.dated and not context.partial:
            is_late = context.observed_at < queue.at
            if queue.late and (not is_late or context.observed_at < queue.late.at):
                queue.adopt_late()
            if is_late:
                queue.late = queue.late or Queue()
                queue, listing = queue.late, queue.expanded(listing)
        yield from self._vanish_all(queue, queue.update(listing, context), context)

    def settle(self, context: Context) -> Iterator[Event]:
        """Applies the late listings of the context's source, once no more of them will arrive."""
        queue = self.queues[context.source]
        yield from self._vanish_all(queue, queue.adopt_late(), context)

    def _all_queues(self) -> list[Queue]:
        return [each for queue in self.queues.values() for each in (queue, queue.late) if each]

    def _vanish_all(self, queue: Queue, missed: dict[str, Miss], context: Context) -> Iterator[Event]:
        for job_id, miss in missed.items():
            # One source may list fewer jobs than another.
            if not any(job_id in each.fingerprints and each.at >= miss.first_missed_at for each in self._all_queues()):
                queue.forget(job_id)
                self._vanish(job_id, miss, context)
                yield from context.take_events()

    def _vanish(self, job_id: str, miss: Miss, context: Context) -> None:
        attempts = self.store.load(job_id)
        gone = next((each for each in reversed(attempts) if (each.began_at or 0) <= miss.first_missed_at), None)
        if gone and stage(gone.current.state) != ENDED:
            before = self._record(gone, context.job_rules.ids)
            gone.mark_seen(miss.last_seen_at, stage(gone.current.state))
            gone.infer_ending("UNKNOWN", miss.first_missed_at)
            self._publish(gone, before, context)
            self.store.save(job_id, attempts)

    def _catch_up(self, attempt: Attempt, job_id: str) -> None:
        """Updates when the job was last seen. Unchanged records are skipped, so only the listings know that."""
        if stage(attempt.state) != ENDED:
            for queue in self._all_queues():
                if (at := queue.last_seen(job_id)) and at >= (attempt.began_at or 0):
                    attempt.mark_seen(at, stage(attempt.current.state))

    def _record(self, attempt: Attempt, ids: IdSyntax) -> Record:
        """Returns the attempt's columns as they were last published."""
        inferred = (
            attempt.state
            if attempt.state in attempt.inferred_endings and stage(attempt.current.state) != ENDED
            else None
        )
        record = attempt.record(inferred, ids.task_count)
        if attempt.state == "PENDING" and not (attempt.has_later_columns or attempt.later_events):
            record["task_count"] = None  # the first release did not publish it
        return record

    def _publish(
        self,
        attempt: Attempt,
        before: Record | None,
        context: Context,
        polled: bool = False,
        reemitted: bool = False,
        first_poll: bool = False,
    ) -> None:
        queues = [queue for queue in self._all_queues() if attempt.job_id in queue.fingerprints]
        revision = attempt.revision
        after = attempt.record(attempt.inferred_ending(polled=polled or bool(queues)), context.job_rules.ids.task_count)
        publish_job(attempt, before, after, context, reemitted=reemitted, first_poll=first_poll)
        publish_gres(attempt, after, context, reemitted=reemitted)
        if attempt.revision != revision:
            for queue in queues:
                queue.fingerprints[attempt.job_id] = 0


def _correction_for(report: JobReport, cluster: str, corrections: dict[str, Correction]) -> Correction | None:
    """Returns None if the report corrects nothing. A step without its job's row is matched by job id only."""
    if report.state is None:
        return Correction() if any(key.startswith(f"{cluster}/{report.job_id}/") for key in corrections) else None
    return corrections.get(by_submit_time.run_key(cluster, report))


def _correcting(attempt: Attempt, report: JobReport, correction: Correction) -> JobReport:
    """Continues from the attempt's best event in the lake, which the state may lack, so that the next event wins."""
    attempt.seen_at = max(attempt.seen_at, correction.reported_at / 1000)
    attempt.revision = max(attempt.revision, correction.revision)
    if attempt.reports:
        return report
    # A poll may have reported these more accurately than accounting does.
    return replace(report, facts=replace(report.facts, name=None, gpus=report.facts.gpus or None))


def _supersede(earlier: Attempt, later: Attempt) -> None:
    """Ends the earlier attempt, because two attempts with one job id cannot both be active."""
    if later.began_at is None or later.began_at == earlier.began_at:
        return
    requeued = by_submit_time.continues(earlier, later)
    later.number = (earlier.facts.restarts or earlier.number) + 1 if requeued else 0
    earlier.superseded = True
    earlier.inferred_endings.setdefault("REQUEUED" if requeued else "UNKNOWN", later.began_at)
