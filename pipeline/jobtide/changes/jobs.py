"""Tracks a cluster's jobs using the reports of all its sources. It alone decides what an attempt is."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace as with_fields
from itertools import pairwise
from typing import ClassVar, Self

import msgspec
from msgspec.structs import astuple, replace

from jobtide.changes import conflicts, job_rows, job_times, placements, succession, twins, whole_minutes
from jobtide.changes.attempt import Attempt, Record
from jobtide.changes.context import Context
from jobtide.changes.gres_events import publish_gres
from jobtide.changes.job_events import publish_job
from jobtide.changes.job_store import Job, JobStore
from jobtide.changes.listings import PAUSE, Miss, Queue
from jobtide.changes.shelf import Shelf, Stored
from jobtide.changes.tracked import Table
from jobtide.changes.tracker import Tracker
from jobtide.model.events import Event
from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import JobListing, JobReport, Placement, Rank, SoleId
from jobtide.model.rows import Row
from jobtide.model.states import ACTIVE, ENDED, STARTED, WAITING, stage

Published = dict[int, tuple[Record, object]]  # by an attempt's `id`: its columns and `_rest_of_row` before a change


class Jobs(Tracker):
    key: ClassVar = "jobs"
    follows: ClassVar = (JobReport, Placement)

    store: JobStore = msgspec.field(default_factory=JobStore)
    queues: dict[str, Queue] = {}  # by source
    logins: dict[str, str] = msgspec.field(default_factory=lambda: {"0": "root"})  # by uid
    unplaced: placements.Waiting = {}

    def tables(self) -> dict[str, Table]:
        listed = {f"fingerprints/{source}": Table.of(queue.fingerprints, int) for source, queue in self.queues.items()}
        return {"jobs": Table.of(self.store.jobs, Stored)} | listed

    def without_tables(self) -> Self:
        queues = {source: replace(queue, fingerprints={}) for source, queue in self.queues.items()}
        return replace(self, store=JobStore(), queues=queues)

    def forget(self, forgotten: Forgotten) -> None:
        logins = {uid: forgotten.name(login) or uid for uid, login in self.logins.items()}
        self.logins = {uid: login for uid, login in logins.items() if not forgotten.hides_uid(uid, login)}
        self.store.forget(forgotten)

    def listed(self, source: str) -> dict[str, int]:
        return queue.fingerprints if (queue := self.queues.get(source)) else {}

    def trim(self, context: Context) -> None:
        if self.store.is_crowded(sum(len(queue.fingerprints) + len(queue.missed) for queue in self._all_queues())):
            self.shelve(context.cluster, context.shelf)

    def shelve(self, cluster: str, shelf: Shelf) -> None:
        """Leaves in memory only the jobs that a poll lists."""
        listed = set().union(*(ids for queue in self._all_queues() for ids in (queue.fingerprints, queue.missed)))
        self.store.shelve(listed.__contains__, cluster, shelf)

    def observe(self, report: JobReport | Placement, context: Context) -> None:
        if isinstance(report, Placement):
            self._place(report, context)
            return
        report = job_times.checked(report, max(context.read_at, context.observed_at))
        # A record whose start accounting has missed has the uid 0, whoever its user is.
        if report.user_id and report.user_id != "0" and report.facts.user_name:
            self.logins[report.user_id] = report.facts.user_name
        if report.sole_id:
            report = self._with_both_ids(report, context)
        if report.job_id in context.adopted:
            context.note_adopted(report.job_id)
        else:
            self._merge(report, context)

    def _with_both_ids(self, report: JobReport, context: Context) -> JobReport:
        other_id = None if report.job_id in context.adopted else twins.take(report, self.store, context)
        if other_id is None:
            twins.add(report, self.store, context)
            return report
        report = replace(report, notices=(*report.notices, twins.MATCHED))
        if report.sole_id == SoleId.RAW:
            return replace(report, facts=replace(report.facts, display_id=other_id))
        return replace(report, job_id=other_id, provisional=report.submitted_at is None)

    def adopt(
        self,
        job_of: dict[str, str],
        stored: dict[str, Stored],
        twin_keys: list[tuple[str, str]],
        cancellers: list[tuple[str, str]],
        context: Context,
    ) -> set[str]:
        """Takes the jobs that were merged apart, unless the state knows more about them. Returns their raw ids."""
        known = self.store.known(job_of.keys(), context) | (self.unplaced.keys() & job_of.keys())
        for queue in self._all_queues():
            known |= {name for name in job_of if queue.last_seen(name) is not None}
        adopted = set(job_of.values()) - {job_of[name] for name in known}
        adopted -= {job_id for job_id, canceller in cancellers if canceller in self.logins}
        if twin_keys:
            waiting = self.store.known({key for _, key in twin_keys}, context)
            adopted -= {job_id for job_id, key in twin_keys if key in waiting}
        self.store.jobs |= {name: each for name, each in stored.items() if job_of.get(name) in adopted}
        return adopted

    def _merge(
        self, given: JobReport, context: Context, around: int | None = None, origin: Attempt | None = None
    ) -> None:
        """`origin` is the attempt that the report was taken out of, if it is not from the context's snapshot."""
        job, before = self._open(given, context, around)
        if job.attempts:
            self._catch_up(job)
        rule = context.job_rules.attempts
        report, *others = rule.divide(job.attempts, whole_minutes.aligned(job.attempts, given))
        attempt, report = rule.locate(job.attempts, report, context.cluster)
        if attempt is None:
            if report.state is None or (report.inferred and report.provisional):
                return context.note(report.notices, report.job_id)  # it only mentions a job that no source has reported
            new = rule.begin(job.attempts, report, context.cluster)
            if not around and new.began_at and not job.reaches(new.began_at):
                return self._merge(given, context, new.began_at, origin)
            if not (attempt := _sharing_a_key(job, new)):
                job.add(attempt := new)
        polled = report.rank == Rank.POLL
        first_poll = polled and all(held.rank != Rank.POLL for held in attempt.reports)
        notices = attempt.add(report)
        if origin:
            attempt.take_sources(origin)
        elif WAITING <= stage(report.state) <= ACTIVE:
            self._watch(attempt, report, context)
        if not (attempt.scheduler and report.indirect):
            attempt.scheduler = context.scheduler
        attempt.resolve_canceller(self.logins)
        index = next(index for index, each in enumerate(job.attempts) if each is attempt)
        neighbours = job.attempts[max(index - 1, 0) : index + 2]
        for earlier, later in pairwise(neighbours):
            succession.supersede(earlier, later)
            if conflicts.overlap(earlier.facts, later.facts):
                notices += later.take_new([conflicts.OVERLAP])
        if report.state:
            context.note(notices, report.facts.display_id or report.job_id)
        succession.number(job)
        if job.job_id in self.unplaced:
            placements.apply(self.unplaced, job.job_id, neighbours)
        after = {
            id(each): self._publish(each, before, context, polled, first_poll and each is attempt)
            for each in neighbours
        }
        self._store(job, before, after, context)
        for other in others:
            self._merge(other, context, origin=origin if other.rank == given.rank else attempt)
        if rule.implied and not given.indirect:
            for implied in list(rule.implied(job.attempts, bool(job.earlier))):
                self._merge(implied, context)
        return None

    def _place(self, placement: Placement, context: Context) -> None:
        placements.keep(self.unplaced, placement)
        job = self.store.load(placement.job_id, context, placement.at)
        if job.job_id == placement.job_id:
            self._catch_up(job)
            before = self._published(job, context)
            if changed := placements.apply(self.unplaced, job.job_id, job.attempts):
                self._store(job, before, {id(each): self._publish(each, before, context) for each in changed}, context)

    def _watch(self, attempt: Attempt, report: JobReport, context: Context) -> None:
        """Notes what would reveal the attempt's end. An export or a partial poll tells only of its own moment."""
        if report.rank == Rank.POLL and context.dated and report.state in STARTED and not report.indirect:
            attempt.polled_running_at = max(attempt.polled_running_at, context.observed_at)
            if attempt.current.facts.ended_at:
                self._queue_of(context).disputed.add(report.job_id)
        if report.rank != Rank.POLL or not context.dated:
            attempt.is_presumed |= report.exported_at is None
        elif not context.partial and context.source not in attempt.listed_by:
            queue = self.queues.get(context.source)
            if queue is None or queue.at <= context.observed_at or attempt.job_id in queue.fingerprints:
                attempt.listed_by = (*attempt.listed_by, context.source)

    def _unlist(self, job_id: str, context: Context) -> None:
        job = self.store.load(job_id, context, context.observed_at)
        if any(context.source in each.listed_by and stage(each.state) <= ACTIVE for each in job.attempts):
            before = self._published(job, context)
            self._catch_up(job)
            for each in job.attempts:
                each.listed_by = tuple(source for source in each.listed_by if source != context.source)
                each.is_presumed = False
            self._store(job, before, {}, context)

    def recall(self, rows: list[Row], context: Context) -> None:
        """Takes in one job id's rows from the lake, which may know more than the state. It has their events already."""
        job, recalled = self.store.load(rows[0]["job_id"], context), list(map(job_rows.attempt_of, rows))
        before = self._published(Job(job.job_id, recalled), context)
        for attempt, row in zip(recalled, rows, strict=True):
            before[id(attempt)][0]["task_count"] = row["task_count"]  # the one column that is worked out anew
        job_id, display_id = job.job_id, rows[-1]["display_id"]
        if display_id != job_id and not context.job_rules.ids.is_task_range(display_id):
            for stray in self.store.link(display_id, job, recalled[-1].seen_at, context):
                job.add(stray)
        after = {}
        for attempt in sorted(recalled, key=lambda each: each.provisional):
            # The lake's own rows are distinct, unless an older release left a run under its provisional key too.
            may_be_twin = attempt.provisional and not attempt.version and attempt.facts.started_at
            others = [each for each in job.attempts if id(each) not in before or (may_be_twin and not each.provisional)]
            known = _sharing_a_key(job, attempt) or (_located(job, attempt, context) if others else None)
            if known is None or not any(known is each for each in others):
                job.add(attempt)
            elif not _is_ahead(known, attempt):
                old = self._record(known, context)
                if not attempt.version and _knows_as_much(known, attempt):
                    attempt.reports, attempt.allocation = [], None  # made up from events, they could only mislead
                known.absorb(attempt)
                known.number = max(known.number, attempt.number)  # an older release did not count resizes
                known.emitted_changes |= attempt.emitted_changes
                revision = known.revision
                after[id(known)] = self._publish(known, {id(known): (old, 0)}, with_fields(context, events=[]))
                known.revision = revision
                # Its row is stored again unless it is the lake's.
                is_same = (known.sources, known.version) == (attempt.sources, attempt.version)
                before[id(known)] = before[id(attempt)] if is_same else ({}, None)
        unseen = Job(job_id, [each for each in job.attempts if id(each) not in before])
        self._store(job, self._published(unseen, context) | before, after, context)

    def take_listing(self, listing: JobListing, context: Context) -> Iterator[Event]:
        """Yields the events of a listing lazily, because a whole queue may vanish at once."""
        queue = own = self._queue_of(context)
        for job_id in queue.lapsed(listing, context):
            self._unlist(job_id, context)
        if context.dated and not context.partial:
            is_late = context.observed_at < queue.at
            if queue.late and (not is_late or context.observed_at < queue.late.at):
                queue.adopt_late()
            if is_late:
                queue.late = queue.late or Queue()
                queue, listing = queue.late, queue.expanded(listing)
        missed = queue.update(listing, context)
        self._follow_disputed(own, context)
        yield from self._vanish_all(queue, missed, context)
        if not context.is_live and not context.is_ingested and queue.at > queue.told_at + PAUSE:
            self._note_quiet_polls(queue, context)

    def _follow_disputed(self, queue: Queue, context: Context) -> None:
        """An unchanged record is not parsed, so only the listing shows that a poll still contradicts a job's end."""
        for job_id in sorted(queue.disputed):
            job = self.store.load(job_id, context, queue.at) if job_id in queue.fingerprints else Job(job_id, [])
            listed = _listed_at(job, queue.at)
            if listed and any(held.rank == Rank.POLL and held.state in STARTED for held in listed.reports):
                before = self._published(job, context)
                listed.polled_running_at = max(listed.polled_running_at, queue.at)
                self._store(job, before, {}, context)
            else:
                queue.disputed.remove(job_id)

    def _queue_of(self, context: Context) -> Queue:
        if context.source not in self.queues:
            self.queues[context.source] = Queue(context.scheduler, told_at=context.observed_at)
        return self.queues[context.source]

    def settle(self, context: Context) -> Iterator[Event]:
        """Applies the late listings of the context's source, once no more of them will arrive."""
        queue = self.queues[context.source]
        yield from self._vanish_all(queue, queue.adopt_late(), context)
        if queue.at > queue.told_at:
            self._note_quiet_polls(queue, context)

    def _note_quiet_polls(self, queue: Queue, context: Context) -> None:
        """Saved polls have no heartbeat, so if they give no event, only the rows can show that their jobs live."""
        queue.told_at = queue.at
        for job_id in sorted(queue.fingerprints):
            job = self.store.load(job_id, context, queue.at)
            if behind := [each for each in job.attempts if stage(each.state) <= ACTIVE and each.seen_at < queue.at]:
                before = self._published(job, context)
                for each in behind:
                    del before[id(each)]  # so that its row is stored again
                self._catch_up(job)
                self._store(job, before, {}, context)

    def _open(self, report: JobReport, context: Context, around: int | None) -> tuple[Job, Published]:
        """Returns the report's job, including the attempts that were known only by its display id."""
        facts = report.facts
        job = self.store.load(report.job_id, context, around or facts.started_at or facts.ended_at or report.as_of)
        shown, strays = facts.display_id, []
        if shown and shown != report.job_id and not context.job_rules.ids.is_task_range(shown):
            strays = self.store.link(shown, job, report.as_of, context)
        if not strays:
            return job, self._published(job, context)
        before = self._published(Job(job.job_id, job.attempts + strays), context)
        pairs = [(_located(job, stray, context), stray) for stray in strays]
        for known, stray in pairs:
            if known:
                known.absorb(stray)
            else:
                job.add(stray)
        succession.number(job)
        self._store(
            job, before, {id(known): self._publish(known, before, context) for known, _ in pairs if known}, context
        )
        return job, self._published(job, context)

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
        job = self.store.load(job_id, context, miss.first_missed_at)
        gone = next((each for each in reversed(job.attempts) if (each.began_at or 0) <= miss.first_missed_at), None)
        if gone and job.job_id == job_id and stage(gone.current.state) != ENDED:
            before = self._published(job, context)
            gone.mark_seen(miss.last_seen_at, stage(gone.current.state))
            gone.infer_ending("UNKNOWN", miss.first_missed_at)
            self._store(job, before, {id(gone): self._publish(gone, before, context)}, context)

    def _catch_up(self, job: Job) -> None:
        """Updates when the job was last seen. Unchanged records are skipped, so only the listings know that."""
        for at in filter(None, (queue.last_seen(job.job_id) for queue in self._all_queues())):
            listed = _listed_at(job, at)
            if listed and (reached := stage(listed.current.state)) != ENDED:
                listed.mark_seen(at, reached)
                if listed.current.state in STARTED and not listed.current.indirect:
                    listed.polled_running_at = max(listed.polled_running_at, at)

    def _published(self, job: Job, context: Context) -> Published:
        return {id(attempt): (self._record(attempt, context), _rest_of_row(attempt)) for attempt in job.attempts}

    def _record(self, attempt: Attempt, context: Context) -> Record:
        """Returns the attempt's columns, with the state that was last published."""
        is_inferred = attempt.state in attempt.inferred_endings and stage(attempt.current.state) != ENDED
        return attempt.record(attempt.state if is_inferred else None, context.job_rules.ids.task_count)

    def _publish(
        self, attempt: Attempt, before: Published, context: Context, polled: bool = False, first_poll: bool = False
    ) -> Record:
        """Emits the events for what has changed, and returns the attempt's columns."""
        queues = [queue for queue in self._all_queues() if attempt.job_id in queue.fingerprints]
        revision, (old, _) = attempt.revision, before.get(id(attempt), (None, 0))
        after = attempt.record(attempt.inferred_ending(polled=polled or bool(queues)), context.job_rules.ids.task_count)
        publish_job(attempt, old, after, context, first_poll=first_poll)
        if context.source and attempt.revision != revision and context.source not in attempt.sources:
            attempt.sources = (*attempt.sources, context.source)
        publish_gres(attempt, after, context)
        if attempt.revision != revision:
            for queue in queues:
                queue.fingerprints[attempt.job_id] = 0
            if own := self.queues.get(context.source):
                own.told_at = max(own.told_at, attempt.seen_at)
        return after

    def _store(self, job: Job, before: Published, after: dict[int, Record], context: Context) -> None:
        """Saves the job, and passes on the row of each attempt that has changed."""
        version, previous = max(attempt.version for attempt in job.attempts) + 1, None
        for attempt in job.attempts:
            record = after.get(id(attempt)) or self._record(attempt, context)
            if previous or not job.earlier or attempt.queued_at is None:
                attempt.queued_at = succession.queued_at(attempt, previous)
            if before.get(id(attempt)) != (record, _rest_of_row(attempt)):
                attempt.version = version
                context.take_row(job_rows.row_of(attempt, record, context))
            previous = attempt
        self.store.save(job, context.observed_at)


def _listed_at(job: Job, at: float) -> Attempt | None:
    """Returns the attempt that a listing of that time means by the job's id."""
    return next((each for each in reversed(job.attempts) if _was_polled_by(each, at)), None)


def _was_polled_by(attempt: Attempt, at: float) -> bool:
    """Its newest poll may be later, and from another source."""
    return any(held.rank == Rank.POLL and min(held.as_of, attempt.queued_at or at) <= at for held in attempt.reports)


def _rest_of_row(attempt: Attempt) -> object:
    current = attempt.current
    audited = current.stated_seconds, current.stated_cpu_seconds, attempt.listed_running_at
    # Unless a poll lists the attempt, its hours grow only with the time at which it was last seen.
    life = (attempt.listed_by or attempt.seen_at, attempt.is_presumed) if stage(attempt.state) <= ACTIVE else None
    return attempt.revision, attempt.queued_at, attempt.scheduler, attempt.former_run_keys, audited, life


def _is_ahead(known: Attempt, recalled: Attempt) -> bool:
    """A higher version alone does not show it, as a new state counts from 1 again."""
    has_all = {*known.sources} >= {*recalled.sources} and stage(known.current.state) >= stage(recalled.current.state)
    return has_all and known.run_key == recalled.run_key and known.version > recalled.version > 0


def _knows_as_much(known: Attempt, recalled: Attempt) -> bool:
    facts = zip(astuple(known.facts), astuple(recalled.facts), strict=True)
    return (
        all(own is not None or other is None for own, other in facts)
        and known.revision >= recalled.revision
        and stage(known.current.state) >= stage(recalled.current.state)
        and known.allocation_grade[:2] >= recalled.allocation_grade[:2]
    )


def _sharing_a_key(job: Job, attempt: Attempt) -> Attempt | None:
    return next((each for each in job.attempts if not each.keys.isdisjoint(attempt.keys)), None)


def _located(job: Job, other: Attempt, context: Context) -> Attempt | None:
    """Returns the job's attempt that is the same run as `other`. The rule gets copies, as it changes them."""
    copies = deepcopy(job.attempts)
    report = replace(other.current, facts=other.facts, submitted_at=other.submitted_at, provisional=other.provisional)
    found, _ = context.job_rules.attempts.locate(copies, report, context.cluster)
    return next((attempt for attempt, copy in zip(job.attempts, copies, strict=True) if copy is found), None)
