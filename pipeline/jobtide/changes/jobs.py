"""Follows a cluster's jobs through the reports of all its sources."""

from dataclasses import replace
from itertools import pairwise
from typing import ClassVar

import msgspec

from jobtide.changes import identity, reruns
from jobtide.changes.attempt import Attempt, Record
from jobtide.changes.events import Context
from jobtide.changes.gres_events import publish_gres
from jobtide.changes.job_events import publish_job
from jobtide.changes.listings import Miss, Queue
from jobtide.changes.memory import Memory
from jobtide.changes.states import ENDED, stage
from jobtide.changes.tracker import Tracker
from jobtide.reading.observations import JobListing, JobReport, Rank


class Jobs(Tracker):
    key: ClassVar = "jobs"
    follows: ClassVar = (JobReport, JobListing)

    memory: Memory = msgspec.field(default_factory=Memory)
    queues: dict[str, Queue] = {}  # by source

    def observe(self, observation: JobReport | JobListing, context: Context) -> None:
        if isinstance(observation, JobReport):
            self._report(observation, context)
        else:
            self._listing(observation, context)

    def listed(self, source: str) -> dict[str, int]:
        return queue.marks if (queue := self.queues.get(source)) else {}

    def trim(self) -> None:
        queues = self._all_queues()
        if self.memory.is_crowded(sum(len(queue.marks) for queue in queues)):
            self.memory.trim({job_id for queue in queues for job_id in (*queue.marks, *queue.missed)})

    def _report(self, report: JobReport, context: Context) -> None:
        job_id, attempts = self.memory.open(report)
        before = {id(attempt): self._record(attempt) for attempt in attempts}
        if attempts:
            self._catch_up(attempts[-1], job_id)
        if report.by_start:
            attempt, report = reruns.locate(attempts, report)
        else:
            attempt, report = identity.locate(attempts, report, context.cluster)
        echo = attempt is None and self.memory.may_have_forgotten(report)
        if attempt is None:
            if report.state is None or (report.guessed and report.provisional):
                return  # a remark about a job that nobody has reported
            attempt = identity.begin(report, context.cluster)
            if report.by_start:
                reruns.enlist(attempt, attempts, report)
            attempts.append(attempt)
            attempts.sort(key=lambda each: each.began_at or 0)
        attempt.add(report)
        place = next(place for place, each in enumerate(attempts) if each is attempt)
        neighbours = attempts[max(place - 1, 0) : place + 2]
        for earlier, later in pairwise(neighbours):
            _supersede(earlier, later)
        polled = report.rank == Rank.POLL
        for each in neighbours:
            self._publish(each, before.get(id(each)), context, polled=polled, echo=echo and each is attempt)
        self.memory.save(job_id, attempts)

    def _listing(self, listing: JobListing, context: Context) -> None:
        queue = self.queues.setdefault(context.source, Queue(context.scheduler))
        if context.dated and not context.partial:
            is_late = context.observed_at < queue.at
            if queue.late and (not is_late or context.observed_at < queue.late.at):
                queue.adopt_late()
            if is_late:
                queue.late = queue.late or Queue()
                queue, listing = queue.late, queue.spelled_out(listing)
        self._vanish_all(queue, queue.update(listing, context), context)

    def settle(self, context: Context) -> None:
        """No more late listings are to come."""
        for source, queue in self.queues.items():
            self._vanish_all(queue, queue.adopt_late(), replace(context, source=source, scheduler=queue.scheduler))

    def _all_queues(self) -> list[Queue]:
        return [each for queue in self.queues.values() for each in (queue, queue.late) if each]

    def _vanish_all(self, queue: Queue, missed: dict[str, Miss], context: Context) -> None:
        for job_id, miss in missed.items():
            # One source's view may be narrower than another's.
            if not any(job_id in other.marks and other.at >= miss.first_missed_at for other in self._all_queues()):
                queue.forget(job_id)
                self._vanish(job_id, miss, context)

    def _vanish(self, job_id: str, miss: Miss, context: Context) -> None:
        attempts = self.memory.load(job_id)
        gone = next((each for each in reversed(attempts) if (each.began_at or 0) <= miss.first_missed_at), None)
        if gone and stage(gone.current.state) != ENDED:
            before = self._record(gone)
            gone.hear(miss.last_seen_at, stage(gone.current.state))
            gone.guess("UNKNOWN", miss.first_missed_at)
            self._publish(gone, before, context)
            self.memory.save(job_id, attempts)

    def _catch_up(self, attempt: Attempt, job_id: str) -> None:
        """Unchanged records are skipped, so only the listings know when a job was last seen."""
        if stage(attempt.state) != ENDED:
            for queue in self._all_queues():
                if (at := queue.last_seen(job_id)) and at >= (attempt.began_at or 0):
                    attempt.hear(at, stage(attempt.current.state))

    def _record(self, attempt: Attempt) -> Record:
        """As last published."""
        guessed = attempt.state if attempt.state in attempt.guesses and stage(attempt.current.state) != ENDED else None
        return attempt.record(guessed)

    def _publish(
        self, attempt: Attempt, before: Record | None, context: Context, *, polled: bool = False, echo: bool = False
    ) -> None:
        listing = [queue for queue in self._all_queues() if attempt.job_id in queue.marks]
        revision = attempt.revision
        after = attempt.record(attempt.guessed_ending(polled=polled or bool(listing)))
        publish_job(attempt, before, after, context, echo=echo)
        publish_gres(attempt, after, context, echo=echo)
        if attempt.revision != revision:
            for queue in listing:
                queue.marks[attempt.job_id] = 0


def _supersede(earlier: Attempt, later: Attempt) -> None:
    """Two attempts under one id cannot both be alive."""
    if later.began_at is None or later.began_at == earlier.began_at:
        return
    requeued = identity.continues(earlier, later)
    later.number = (earlier.facts.restarts or earlier.number) + 1 if requeued else 0
    earlier.superseded = True
    earlier.guesses.setdefault("REQUEUED" if requeued else "UNKNOWN", later.began_at)
