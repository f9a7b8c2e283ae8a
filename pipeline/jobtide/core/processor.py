"""Turns one ordered log of raw messages into events. Embedded mode and each Kafka partition have one."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

import msgspec
from zstandard import ZstdError

from jobtide.changes import job_store
from jobtide.core.cluster import Cluster, Ports
from jobtide.core.state import STATE_VERSION, Checkpoint, Inbox, State
from jobtide.model.events import Event
from jobtide.model.forgotten import Forgotten
from jobtide.model.rows import Row
from jobtide.parsing.clock import checked_time
from jobtide.parsing.limits import bounded
from jobtide_connectors.capture import MAX_SNAPSHOT, Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.wire import CHUNK, Message, SequenceHeader, unpack

MAX_SENDERS = 10_000
MAX_CHECKPOINTS = 200  # the most that a restart has to read


class Processor:
    def __init__(self, *checkpoints: bytes, ports: Ports | None = None) -> None:
        """Restores from a full checkpoint and the incremental ones after it, or starts empty."""
        states = [State.unpack(checkpoint) for checkpoint in checkpoints] or [State()]
        self._inboxes, self._forgotten = states[-1].inboxes, states[-1].forgotten
        self._ports = ports or Ports()
        self._clusters = {
            name: Cluster(
                [each.clusters[name] for each in states if name in each.clusters], self._forgotten, self._ports
            )
            for name in states[-1].clusters
        }
        self.is_migrated = states[0].version < STATE_VERSION
        self._sizes = [] if self.is_migrated else list(map(len, checkpoints))

    @property
    def clusters(self) -> list[str]:
        return list(self._clusters)

    def save(self) -> bytes:
        return self.checkpoint(whole=True).data

    def checkpoint(self, *, whole: bool = False) -> Checkpoint:
        """Returns the changes since the last checkpoint, or a full one once the changes add up to more than that.

        So all checkpoints together are at most about twice the size of the changes.
        """
        sizes = self._sizes
        whole = whole or not sizes or sum(sizes[1:]) > sizes[0] or len(sizes) >= MAX_CHECKPOINTS
        clusters = {name: cluster.save(whole=whole) for name, cluster in self._clusters.items()}
        data = State(STATE_VERSION, self._inboxes, clusters, self._forgotten).pack()
        self._sizes = [len(data)] if whole else [*sizes, len(data)]
        return Checkpoint(data, whole)

    def by_cluster(self) -> Iterator[tuple[str, bytes]]:
        """Yields each cluster's state without its shelf, as the data for a capture of the kind `state`."""
        for name, cluster in self._clusters.items():
            inboxes = {key: inbox for key, inbox in self._inboxes.items() if key.partition("/")[2] == name}
            yield name, State(STATE_VERSION, inboxes, {name: cluster.save(whole=True)}, self._forgotten).pack()

    def forget(self, forgotten: Forgotten) -> None:
        """Takes these people out of the state, and out of all later input."""
        if len(forgotten) > len(self._forgotten):
            self._forgotten, self._sizes = forgotten, []  # the next checkpoint replaces all that name them
            for cluster in self._clusters.values():
                cluster.forget(forgotten)
            self._ports.shelf.rewrite(lambda packed: job_store.without(forgotten, packed))

    def recall(self, rows: list[Row]) -> None:
        """Takes in one cluster's rows of `jobs`, for a state that is new to the lake. It gives no events."""
        if rows:
            self._cluster(rows[0]["cluster"]).recall(rows)

    def shelve(self) -> None:
        """Moves all jobs that no poll lists to the shelf, where retention finds them."""
        for name, cluster in self._clusters.items():
            cluster.shelve(name)
        self._sizes = []  # the next checkpoint replaces all that hold them

    def amendment(self, name: str, target: "Processor") -> bytes:
        """Returns the data for a capture of the kind `undo`, which gives a cluster what `target` has in place of this.

        It moves all jobs of both to their shelves, which the caller compares.
        """
        return self._cluster(name).amendment(name, target._cluster(name))

    def listed(self, cluster: str, source: str) -> dict[str, int]:
        return self._clusters[cluster].listed(source) if cluster in self._clusters else {}

    def feed(self, message: Message) -> list[Event]:
        return list(self.stream(message))

    def stream(self, message: Message) -> Iterator[Event]:
        """Drops duplicates, joins chunks, and reports lost and invalid messages.

        Events are produced lazily, because those of a large first poll would fill the memory.
        """
        try:
            header = SequenceHeader.of(message)
            inbox = self._inbox(message.cluster, header)
            if (whole := _join(inbox, header, message)) is None:
                return
            lost, since, inbox.done = header.sequence - inbox.done - 1, inbox.done_at, header.sequence
            capture = _checked(unpack(whole))
            if capture.kind == "state":
                self._adopt(capture)
                return
            if capture.kind == "recall":
                self.recall(msgspec.msgpack.decode(capture.data, type=list[Row]))
                return
            if capture.kind == "undo":
                self.handle(capture)
                return
            if capture.kind == "forget":
                self.forget(msgspec.json.decode(capture.data, type=Forgotten))
                return
        except (ValueError, LookupError, OSError, ZstdError, JobtideError) as error:
            yield from self._set_aside(message, str(error))
            return
        inbox.done_at = capture.read_at
        if capture.is_repeat:
            return
        if lost > 0:
            note = f"{lost} raw message{'s' * (lost > 1)} never arrived whole"
            yield from self.handle(capture.replace(kind="gap", captured_at=capture.read_at, since=since, note=note))
        yield from self._cluster(capture.cluster).feed(capture)

    def handle(self, capture: Capture) -> list[Event]:
        if capture.kind == "undo":
            self._cluster(capture.cluster).amend(capture.cluster, capture.data)
            self._sizes = []  # the next checkpoint is a full one
            return []
        return list(self._cluster(capture.cluster).feed(capture))

    def _adopt(self, capture: Capture) -> None:
        if capture.cluster not in self._clusters:
            state = State.unpack(capture.data)
            self.forget(state.forgotten)
            self._clusters[capture.cluster] = Cluster([state.clusters[capture.cluster]], state.forgotten, self._ports)
            if len(self._forgotten) > len(state.forgotten):
                self._clusters[capture.cluster].forget(self._forgotten)
            self._inboxes, self._sizes = state.inboxes | self._inboxes, []  # the next checkpoint is a full one

    def _cluster(self, name: str) -> Cluster:
        if name not in self._clusters:
            self._clusters[name] = Cluster([], self._forgotten, self._ports)
        return self._clusters[name]

    def _inbox(self, cluster: str, header: SequenceHeader) -> Inbox:
        key = f"{header.sender}/{cluster}"
        # Senders are ordered by their last message, so the least recent one is evicted first.
        self._inboxes[key] = self._inboxes.pop(key, Inbox(done=bounded(header.sequence) - 1))
        if len(self._inboxes) > MAX_SENDERS:
            del self._inboxes[next(iter(self._inboxes))]
        return self._inboxes[key]

    def _set_aside(self, message: Message, why: str) -> list[Event]:
        at = message.headers.get("received_at", "")
        at_seconds = int(at) if at.isdecimal() and len(at) <= 10 else 0
        note = f"a raw message that no jobtide connector sent was set aside ({why[:200]})"
        bad = Capture(kind="rejected", cluster=message.cluster[:100], source="raw", note=note, data=message.value[:400])
        return self.handle(bad.replace(captured_at=at_seconds, read_at=at_seconds, timed=True))


def _join(inbox: Inbox, header: SequenceHeader, message: Message) -> Message | None:
    """Returns the complete message once all its chunks have arrived, unless it is a duplicate."""
    if not 0 <= header.chunk < header.chunks <= MAX_SNAPSHOT // CHUNK + 8:
        raise ValueError("impossible chunk numbers")
    if bounded(header.sequence) <= inbox.done:
        return None
    if inbox.collecting != header.sequence:
        inbox.collecting, inbox.chunks = header.sequence, {}
    inbox.chunks[header.chunk] = message.value
    if len(inbox.chunks) < header.chunks:
        return None
    chunks, inbox.chunks = inbox.chunks, {}
    return Message(message.headers, b"".join(chunks[number] for number in range(header.chunks)))


def _checked(capture: Capture) -> Capture:
    for at in (capture.captured_at, capture.read_at, capture.next_at, capture.since):
        checked_time(at or 0)
    for zone in (capture.tz or "UTC", capture.local_tz):
        ZoneInfo(zone)
    bounded(capture.line)
    return capture
