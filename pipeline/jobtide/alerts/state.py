"""What the engine remembers. It is stored as it stands, so a new field needs a default."""

from collections import Counter
from typing import Any

import msgspec
import zstandard

from jobtide.alerts.coverage import Coverage
from jobtide_connectors.errors import JobtideError

VERSION = 1


class Hit(msgspec.Struct, array_like=True):
    """One event that matched."""

    at: float
    event_id: str
    value: int  # a hash of what is counted
    weight: float
    fields: dict[str, Any]  # those that the message shows


class Watch(msgspec.Struct):
    """One rule's view of one subject: a node, say, or a user."""

    rule: str
    cluster: str
    subject: dict[str, Any]
    source: str
    scheduler: str | None
    last: float = 0  # the newest match
    hits: list[Hit] = []  # those that no incident has taken
    merge_key: str = ""
    incident: str | None = None
    cleared_at: float = 0  # earlier events belong to an incident that is over
    due: float | None = None
    span: float = 0  # the length of the wait that ends at `due`
    unnamed: Hit | None = None  # what it would be announced with, having joined an incident after its alert

    def reaches(self, count: int, within: float) -> list[Hit]:
        """The hits of the first window in which they add up to `count`. They may have come in any order."""
        inside, total, first = Counter[int](), 0.0, 0
        for last, hit in enumerate(self.hits):
            inside[hit.value] += 1
            total += hit.weight * (inside[hit.value] == 1)
            while (oldest := self.hits[first]).at < hit.at - within:
                inside[oldest.value] -= 1
                total -= oldest.weight * (inside[oldest.value] == 0)
                first += 1
            if total >= count:
                return self.hits[first : last + 1]
        return []


class Incident(msgspec.Struct):
    """One alert, from when it fires until the last of its watches clears."""

    rule: str
    cluster: str
    scheduler: str | None
    merge_key: str
    began_at: float
    joined_at: float
    due: float | None  # when to announce it; None once that is done
    severity: str
    old: bool  # it was there before anybody watched
    late: bool  # it is worth telling only if it still goes on
    members: int = 0
    subjects: list[str] = []  # those that it was announced with
    count: float = 0
    counted: set[int] = set()
    event_ids: list[str] = []  # the first
    explains: dict[str, None] = {}  # ids of the newest events, where another rule gives way to this one
    latest: dict[str, Any] = {}
    every: dict[str, list[Any]] = {}
    summary: str = ""
    ending: tuple[float, str] | None = None  # when and how it ended, while it waits to be announced
    unnamed: int = 0  # members that have joined since its alert
    outdated_at: float | None = None  # since when those are all that it has


class Versioned(msgspec.Struct):
    version: int = VERSION


class State(Versioned):
    born_at: float = 0
    now: float = 0
    shapes: dict[str, str] = {}
    watches: dict[str, Watch] = {}
    incidents: dict[str, Incident] = {}
    seen: dict[int, None] = {}  # hashes of the ids of recent matches
    coverage: Coverage = msgspec.field(default_factory=Coverage)
    enrichment: msgspec.Raw = msgspec.field(default=msgspec.Raw(msgspec.msgpack.encode({})), name="surroundings")

    def pack(self) -> bytes:
        return zstandard.compress(msgspec.msgpack.encode(self), 1)

    @classmethod
    def unpack(cls, saved: bytes) -> "State":
        data = zstandard.decompress(saved)
        if (version := msgspec.msgpack.decode(data, type=Versioned).version) > VERSION:
            raise JobtideError(
                f"the alerts' state has format version {version}, and this jobtide reads up to {VERSION}: upgrade it"
            )
        return msgspec.msgpack.decode(data, type=cls)
