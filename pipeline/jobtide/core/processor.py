"""Turns one ordered log of raw messages into events. Embedded mode and each Kafka partition have one."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

import msgspec
import zstandard

from jobtide.changes.events import Event
from jobtide.core.cluster import Cluster, Notify, Saved
from jobtide.reading.clock import checked_time
from jobtide.reading.limits import bounded
from jobtide_connectors.capture import MAX_SNAPSHOT, Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.wire import CHUNK, Message, Place, unpack

STATE_VERSION = 1
MAX_SENDERS = 10_000


class Inbox(msgspec.Struct):
    """What has come from one sender for one cluster."""

    done: int  # the sequence number of the last whole message
    done_at: float | None = None
    collecting: int = 0
    chunks: dict[int, bytes] = {}


class Versioned(msgspec.Struct):
    version: int = STATE_VERSION


class State(Versioned):
    inboxes: dict[str, Inbox] = {}
    clusters: dict[str, Saved] = {}


class Processor:
    def __init__(self, saved: bytes | None = None, notify: Notify = lambda notice: None) -> None:
        state = _load(saved) if saved else State()
        self._inboxes, self._notify = state.inboxes, notify
        self._clusters = {name: Cluster(cluster, notify) for name, cluster in state.clusters.items()}

    def save(self) -> bytes:
        clusters = {name: cluster.save() for name, cluster in self._clusters.items()}
        return zstandard.compress(msgspec.msgpack.encode(State(STATE_VERSION, self._inboxes, clusters)), 1)

    def feed(self, message: Message) -> list[Event]:
        return list(self.stream(message))

    def stream(self, message: Message) -> Iterator[Event]:
        """Repeats are dropped, chunks joined, and losses and poison reported.

        The work is done as the events are taken, since those of a large first poll would fill the memory.
        """
        try:
            place = Place.of(message)
            inbox = self._inbox(message.cluster, place)
            if (whole := _join(inbox, place, message)) is None:
                return
            lost, since, inbox.done = place.sequence - inbox.done - 1, inbox.done_at, place.sequence
            capture = _checked(unpack(whole))
        except (ValueError, LookupError, OSError) as error:
            yield from self._set_aside(message, str(error))
            return
        inbox.done_at = capture.read_at
        if lost > 0:
            note = f"{lost} raw message{'s' * (lost > 1)} never arrived whole"
            yield from self.handle(capture.but(kind="gap", captured_at=capture.read_at, since=since, note=note))
        yield from self._cluster(capture).feed(capture)

    def handle(self, capture: Capture) -> list[Event]:
        return list(self._cluster(capture).feed(capture))

    def _cluster(self, capture: Capture) -> Cluster:
        if capture.cluster not in self._clusters:
            self._clusters[capture.cluster] = Cluster(Saved(), self._notify)
        return self._clusters[capture.cluster]

    def _inbox(self, cluster: str, place: Place) -> Inbox:
        key = f"{place.sender}/{cluster}"
        # Senders stand in the order in which they were last heard.
        self._inboxes[key] = self._inboxes.pop(key, Inbox(done=bounded(place.sequence) - 1))
        if len(self._inboxes) > MAX_SENDERS:
            del self._inboxes[next(iter(self._inboxes))]
        return self._inboxes[key]

    def _set_aside(self, message: Message, why: str) -> list[Event]:
        at = message.headers.get("received_at", "")
        at_seconds = int(at) if at.isdecimal() and len(at) <= 10 else 0
        note = f"a raw message that no jobtide connector sent was set aside ({why[:200]})"
        poison = Capture(
            kind="rejected", cluster=message.cluster[:100], source="raw", note=note, data=message.value[:400]
        )
        return self.handle(poison.but(captured_at=at_seconds, read_at=at_seconds, timed=True))


def _join(inbox: Inbox, place: Place, message: Message) -> Message | None:
    """The whole message, once all its chunks are here and unless it is a repeat."""
    if not 0 <= place.chunk < place.chunks <= MAX_SNAPSHOT // CHUNK + 8:
        raise ValueError("impossible chunk numbers")
    if bounded(place.sequence) <= inbox.done:
        return None
    if inbox.collecting != place.sequence:
        inbox.collecting, inbox.chunks = place.sequence, {}
    inbox.chunks[place.chunk] = message.value
    if len(inbox.chunks) < place.chunks:
        return None
    chunks, inbox.chunks = inbox.chunks, {}
    return Message(message.headers, b"".join(chunks[number] for number in range(place.chunks)))


def _checked(capture: Capture) -> Capture:
    for at in (capture.captured_at, capture.read_at, capture.next_at, capture.since):
        checked_time(at or 0)
    for zone in (capture.tz or "UTC", capture.local_tz):
        ZoneInfo(zone)
    bounded(capture.line)
    return capture


def _load(saved: bytes) -> State:
    data = zstandard.decompress(saved)
    if (version := msgspec.msgpack.decode(data, type=Versioned).version) > STATE_VERSION:
        raise JobtideError(
            f"the state has format version {version}, and this jobtide reads up to {STATE_VERSION}: upgrade it"
        )
    return msgspec.msgpack.decode(data, type=State)
