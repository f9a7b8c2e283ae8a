"""Everything that is known about one cluster, and how one capture changes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import msgspec

from jobtide.changes.accounts import Accounts
from jobtide.changes.apart import MergedApart
from jobtide.changes.context import Context
from jobtide.changes.jobs import Jobs
from jobtide.changes.named_clusters import NamedClusters, NamesCluster
from jobtide.changes.nodes import Nodes
from jobtide.changes.quotas import Quotas
from jobtide.changes.shelf import Shelf
from jobtide.changes.sources import Sources
from jobtide.changes.tracked import Table
from jobtide.changes.tracker import Tracker
from jobtide.core import snapshots, state, time_outliers
from jobtide.core.state import Amendment, Saved
from jobtide.logs.incidents import Faults
from jobtide.model.events import Event
from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import Failed, JobListing, JobReport, Notice, Observation, Rejected, ZoneAssumed
from jobtide.model.rows import Row
from jobtide.model.samples import GpuSeries, TakeSamples
from jobtide.parsing.framing import Framer
from jobtide.schedulers.registry import FORMATS, SCHEDULERS, scheduler_named
from jobtide_connectors.capture import Capture

MAX_STREAMS = 2000  # streams whose format, header row and `captured` line are kept in case they grow again
TRACKERS: list[type[Tracker]] = [Jobs, Nodes, Sources, NamedClusters, Accounts, Faults, Quotas]
TRACKERS += [kind for each in SCHEDULERS for kind in each.trackers]
Notify = Callable[[str], None]


@dataclass(frozen=True)
class Ports:
    """What the core is connected to, apart from its input and its events. By default it keeps and passes on nothing."""

    notify: Notify = lambda notice: None
    take_samples: TakeSamples = lambda *_: None  # the caller must store them before its next checkpoint
    take_row: Callable[[Row], object] = lambda row: None  # likewise, each new or changed row of `jobs`
    shelf: Shelf = field(default_factory=Shelf)  # what is put there must be saved with the next checkpoint
    read: snapshots.Read = snapshots.read


class Cluster:
    def __init__(self, checkpoints: Sequence[Saved], forgotten: Forgotten, ports: Ports) -> None:
        """Restores from a full checkpoint and the incremental ones after it, or starts empty."""
        saved = checkpoints[-1] if checkpoints else Saved()
        self._framers, self._series, self._forgotten, self._ports = saved.framers, saved.series, forgotten, ports
        self._trackers: dict[type[Tracker], Tracker] = {
            kind: msgspec.msgpack.decode(saved.trackers[kind.key], type=kind) if kind.key in saved.trackers else kind()
            for kind in TRACKERS
        }
        self._followers = {seen: tracker for tracker in self._trackers.values() for seen in tracker.follows}
        jobs, sources, named = (self._trackers[kind] for kind in (Jobs, Sources, NamedClusters))
        assert isinstance(jobs, Jobs) and isinstance(sources, Sources) and isinstance(named, NamedClusters)
        self._jobs, self._sources, self._named = jobs, sources, named
        tables = self._tables()
        for checkpoint in checkpoints:
            for piece in checkpoint.pieces:
                state.apply(piece, tables[piece.table])

    def save(self, *, whole: bool) -> Saved:
        pieces = [part for name, table in self._tables().items() for part in state.pieces_of(name, table, whole=whole)]
        rest = {kind.key: tracker.without_tables() for kind, tracker in self._trackers.items()}
        trackers = {key: msgspec.Raw(msgspec.msgpack.encode(each)) for key, each in rest.items()}
        return Saved(self._framers, trackers, pieces, self._series)

    def forget(self, forgotten: Forgotten) -> None:
        self._forgotten = forgotten
        for tracker in self._trackers.values():
            tracker.forget(forgotten)

    def listed(self, source: str) -> dict[str, int]:
        """Returns the fingerprint of each job in the source's last listing."""
        return self._jobs.listed(source)

    def recall(self, rows: list[Row]) -> None:
        """Takes in rows of the lake's `jobs`, sorted by job id. All rows of an id must come together."""
        for _, group in groupby(rows, lambda row: row["job_id"]):
            attempts = [self._forgotten.in_event(row) if self._forgotten else row for row in group]
            last = max(attempts, key=lambda row: row["changed_at"])
            at, rules = last["changed_at"] / 1000, scheduler_named(last["scheduler"]).jobs
            context = Context(last["cluster"], "", last["scheduler"], at, at, job_rules=rules)
            context.shelf, context.take_row = self._ports.shelf, self._ports.take_row
            self._jobs.recall(attempts, context)
        if rows:
            self._jobs.trim(context)

    def shelve(self, name: str) -> None:
        self._jobs.shelve(name, self._ports.shelf)

    def amendment(self, name: str, target: "Cluster") -> bytes:
        for each in (self, target):
            each._jobs.store.shelve(lambda _: False, name, each._ports.shelf)
        fields = [
            (kind.key, part)
            for kind, tracker in self._trackers.items()
            for part in kind.__struct_fields__
            if getattr(tracker, part) != getattr(target._trackers[kind], part)
        ]
        return msgspec.msgpack.encode(Amendment(target.save(whole=True), fields))

    def amend(self, cluster: str, data: bytes) -> None:
        amendment = msgspec.msgpack.decode(data, type=Amendment)
        other = Cluster([amendment.saved], self._forgotten, self._ports)
        for kind, tracker in self._trackers.items():
            for name in (part for key, part in amendment.fields if key == kind.key):
                setattr(tracker, name, getattr(other._trackers[kind], name))
        self._jobs.store.overwrite(amendment.jobs)
        if self._jobs.store.is_crowded(0):
            self._jobs.shelve(cluster, self._ports.shelf)

    def _tables(self) -> dict[str, Table]:
        trackers = self._trackers.values()
        return {f"{tracker.key}/{name}": table for tracker in trackers for name, table in tracker.tables().items()}

    def feed(self, capture: Capture) -> Iterator[Event]:
        if capture.kind not in ("bytes", "idle", "end"):
            yield from self._check_time(capture)
        elif capture.kind == "bytes" or capture.stream in self._framers:
            yield from self._frame(capture)
        if capture.kind in ("idle", "end", "tick") and not capture.more_to_come:
            for held in time_outliers.release(self._series, capture.source, capture.read_at):
                yield from self._dispatch(held)

    def _check_time(self, capture: Capture) -> Iterator[Event]:
        for admitted in time_outliers.admit(self._series, capture):
            yield from self._dispatch(admitted)

    def _frame(self, capture: Capture) -> Iterator[Event]:
        framer = self._framers.pop(capture.stream, None) or Framer()
        for piece in framer.feed(capture, FORMATS):
            yield from self._check_time(piece)
        if capture.kind != "end":
            self._framers[capture.stream] = framer
        if len(self._framers) > MAX_STREAMS:
            oldest = next(iter(self._framers))
            yield from self._frame(capture.replace(kind="end", stream=oldest, origin="", data=b""))

    def _dispatch(self, capture: Capture) -> Iterator[Event]:
        context = snapshots.context_of(capture)
        context.shelf, context.take_row = self._ports.shelf, self._ports.take_row
        context.pass_on = self._pass_on
        if capture.kind == "snapshot":
            yield from self._parse_and_compare(capture, context)
        elif capture.kind == "failed":
            self._sources.failed(capture.note, capture, context)
        elif capture.kind == "gap":
            self._sources.gap(capture.since, capture.note, capture, context)
        elif capture.kind == "done":
            for source, each in self._jobs.queues.items():
                rules = scheduler_named(each.scheduler).jobs
                yield from self._jobs.settle(replace(context, source=source, scheduler=each.scheduler, job_rules=rules))
        elif capture.kind == "tick":
            self._sources.heartbeat(capture, context)
        else:
            self._sources.rejected(capture.note, capture.line, capture.data.decode(errors="replace"), capture, context)
        yield from context.events

    def _pass_on(self, observation: Observation, context: Context) -> None:
        self._followers[type(observation)].observe(observation, context)

    def _parse_and_compare(self, capture: Capture, context: Context) -> Iterator[Event]:
        try:
            reading = self._ports.read(capture, self.listed(capture.source))
        except ValueError as error:
            self._sources.rejected(str(error), max(capture.line - bool(capture.stamp), 1), "", capture, context)
            return
        reading.describe(capture, context)
        observations, is_rejected, useful = reading.observations, False, False
        if self._forgotten:
            observations = (each.without(self._forgotten) for each in observations)
        if capture.only_jobs:
            wanted = set(capture.only_jobs.split())
            observations = (each for each in observations if not isinstance(each, JobReport) or each.job_id in wanted)
        for observation in observations:
            if isinstance(observation, Failed):
                self._sources.failed(observation.reason, capture, context)
                return
            if isinstance(observation, ZoneAssumed):
                self._ports.notify(snapshots.local_zone_notice(capture))
                continue
            useful |= not isinstance(observation, Rejected)
            if isinstance(observation, NamesCluster) and not self._named.admits(observation, capture, context):
                continue
            if isinstance(observation, Notice):
                context.note([observation.reason], observation.subject)
            elif isinstance(observation, GpuSeries):
                self._ports.take_samples(capture.cluster, observation)
            elif isinstance(observation, MergedApart) and observation.land:
                observation.offer(self._jobs, context)
            elif isinstance(observation, JobListing):
                yield from self._jobs.take_listing(observation, context)
            elif not isinstance(observation, Rejected):
                self._pass_on(observation, context)
                yield from context.take_events()
            else:
                is_rejected = True
                line = capture.line + observation.line
                self._sources.rejected(observation.reason, line, observation.text, capture, context)
        if not capture.only_jobs:  # a correction is meant to disagree
            self._sources.notices(capture, context)
        if useful or not is_rejected:
            self._sources.succeeded(capture, context)
        self._jobs.trim(context)
