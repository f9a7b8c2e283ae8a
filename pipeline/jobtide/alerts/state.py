"""The alert engine's state. These structs are stored directly, so a new field needs a default."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import zstandard
from xxhash import xxh3_64_intdigest

from jobtide import migrations
from jobtide.alerts.coverage import Coverage
from jobtide.alerts.message import VALUE_LENGTH
from jobtide.alerts.population import Populations
from jobtide_connectors.errors import JobtideError

VERSION = 2
DAY = 86400  # seconds for which a lagging role still notifies, and a resolved incident is remembered


class Hit(msgspec.Struct, array_like=True):
    """One event that matched."""

    at: float
    event_id: str
    value: int  # a hash of what is counted
    weight: float
    fields: dict[str, Any]  # the fields that the message shows


class Unconfirmed(msgspec.Struct):
    """A lasting condition that is known only from old input. It alerts once a live source shows that it goes on."""

    entity: str
    state: str | None  # the entity's last known `to_state`
    known_at: float
    job_id: str | None
    witness: str | None  # the source that saw it begin, unless that was a backfill
    is_preexisting: bool


class Watch(msgspec.Struct):
    """The state of one rule for one subject, such as a node or a user."""

    rule: str
    cluster: str
    subject: dict[str, Any]
    source: str
    scheduler: str | None
    last: float = 0  # the time of the newest match
    hits: list[Hit] = []  # matches that are not yet part of an incident
    merge_key: str = ""
    incident: str | None = None
    cleared_at: float = 0  # earlier events belong to an incident that is over
    due: float | None = None
    span: float = 0  # the length of the wait that ends at `due`
    unnamed: Hit | None = None  # if it joined an incident after the alert fired: the hit for its own alert
    silenced: dict[str, Any] | None = None  # while its alert is silenced: the fields that silences match
    unconfirmed: Unconfirmed | None = None  # its only hit is then the old match

    def windows(self, count: int, within: float) -> Iterator[slice]:
        """Yields each window in which the hits add up to `count`. They may have arrived in any order."""
        inside, total, first = Counter[int](), 0.0, 0
        for last, hit in enumerate(self.hits):
            inside[hit.value] += 1
            total += hit.weight * (inside[hit.value] == 1)
            while (oldest := self.hits[first]).at < hit.at - within:
                inside[oldest.value] -= 1
                total -= oldest.weight * (inside[oldest.value] == 0)
                first += 1
            if total >= count:
                yield slice(first, last + 1)


class Incident(msgspec.Struct):
    """One alert, from when it fires until the last of its watches clears."""

    rule: str
    cluster: str
    scheduler: str | None
    merge_key: str
    began_at: float
    joined_at: float
    due: float | None  # when to fire the alert; None once it has fired
    severity: str
    old: bool  # the condition was already true when monitoring began
    late: bool  # it was found late, so it fires only if the condition still holds
    members: int = 0
    subjects: list[str] = []  # the subjects that the alert named when it fired
    count: float = 0
    counted: set[int] = set()
    event_ids: list[str] = []  # ids of the first events
    explains: dict[str, None] = {}  # ids of the newest events, if another rule names this one in `unless`
    latest: dict[str, Any] = {}
    every: dict[str, list[Any]] = {}
    summary: str = ""
    ending: tuple[float, str] | None = None  # when and how it ended, if that was before the alert fired
    unnamed: int = 0  # the number of members that joined after the alert fired
    outdated_at: float | None = None  # since when only such members are left
    silence: str | None = None  # the id of the silence that holds the alert back
    users: list[str] = []  # the first two users whose events it has
    display_ids: list[str] = []  # the first jobs
    is_notice: bool = False
    is_recalled: bool = False  # it was read back from its alert, so only `summary` has its fields
    populations: list[int] = []  # for a rule with a `share`: the subjects that joined before the alert fired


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
    populations: Populations = msgspec.field(default_factory=Populations)
    enrichment: msgspec.Raw = msgspec.Raw(msgspec.msgpack.encode({}))

    def pack(self) -> bytes:
        return zstandard.compress(msgspec.msgpack.encode(self), 1)

    @classmethod
    def unpack(cls, saved: bytes) -> "State":
        data = zstandard.decompress(saved)
        if (version := msgspec.msgpack.decode(data, type=Versioned).version) > VERSION:
            raise JobtideError(
                f"the alerts' state has format version {version}, and this jobtide reads up to {VERSION}: upgrade it"
            )
        return msgspec.msgpack.decode(migrations.alert_state(data) if version < VERSION else data, type=cls)


def hashed(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace"))


def watch_key(rule: str, cluster: str, values: tuple[Any, ...]) -> str:
    return "\x1f".join((rule, cluster, *(str(value)[:VALUE_LENGTH] for value in values)))
