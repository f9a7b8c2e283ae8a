"""What parsers return. Times are Unix seconds, and None always means unknown."""

from enum import IntEnum
from typing import Self

from msgspec import Struct
from msgspec.structs import astuple, replace

from jobtide.model.forgotten import Forgotten

UNLIMITED = -1


class Rank(IntEnum):
    """How far a kind of source is trusted about how a job ended."""

    LOG = 1
    POLL = 2
    COMPLETION_LOG = 3
    ACCOUNTING = 4


class Detail(IntEnum):
    """How much a source knows about an allocation."""

    TOTAL = 0
    TYPED_TOTAL = 1
    PER_NODE = 2


class SoleId(IntEnum):
    """Which of a task's two ids a record has."""

    RAW = 1
    DISPLAY = 2


class Observation(Struct, array_like=True):
    @property
    def time(self) -> float | None:
        """Returns when this was true according to its content. It is used to put undated files in order."""
        return None

    @property
    def owners(self) -> list[str | None]:
        """Returns the logins of those whose work this describes."""
        return []

    def without(self, forgotten: Forgotten) -> Self:
        """Returns this with the forgotten people under their pseudonyms, and without the text that they wrote."""
        return self


class Share(Struct, frozen=True, array_like=True):
    """A job's share of one generic resource, such as two A100s on one node."""

    name: str
    type: str | None
    quantity: int
    node: str | None = None
    indices: tuple[int, ...] | None = None
    ids: tuple[str, ...] | None = None  # for devices that are known by name


class Allocation(Struct, frozen=True, array_like=True):
    detail: Detail
    shares: tuple[Share, ...]

    @property
    def gpus(self) -> int:
        return sum(share.quantity for share in self.shares if share.name == "gpu")


class JobFacts(Struct, array_like=True):
    display_id: str | None = None
    array_job_id: str | None = None  # the id that the tasks of an array share
    het_job_id: str | None = None
    restarts: int | None = None
    name: str | None = None
    user_name: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    time_limit_seconds: int | None = None  # or UNLIMITED
    exit_code: int | None = None
    signal: int | None = None
    started_at: int | None = None
    ended_at: int | None = None
    suspended_seconds: int | None = None
    nodes: tuple[str, ...] | None = None
    cpus: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    eligible_at: int | None = None
    ended_by: str | None = None  # a login, or a uid
    billing: int | None = None
    wckey: str | None = None
    reservation: str | None = None
    energy_joules: int | None = None
    elapsed_seconds: int | None = None  # the stated run time; it is kept only if the start and the end are unknown
    sluid: str | None = None


class Usage(Struct, array_like=True):
    """Holds peaks and running totals, so the larger of two reported values is the later one."""

    max_rss_bytes: int | None = None
    max_vm_bytes: int | None = None
    cpu_seconds: float | None = None
    disk_read_bytes: int | None = None
    disk_write_bytes: int | None = None
    peak_gpu_util_percent: int | None = None
    peak_gpu_memory_bytes: int | None = None
    peak_memory_bytes: int | None = None  # of the whole job, where `max_rss_bytes` may be one task's

    def larger(self, other: "Usage") -> "Usage":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Usage(*[b if a is None else a if b is None else max(a, b) for a, b in pairs])


class Totals(Struct, frozen=True, array_like=True):
    """What a record states of its job's runs before its own attempt."""

    first_started_at: int
    seconds: int
    cpus: int | None  # on average
    gpus: int | None
    suspended_seconds: int  # also has the attempt's own suspensions, as far as they have ended
    suspended_at: int | None  # the beginning of one that has not
    counts_other_runs: bool = False  # its count of restarts includes those of the job that it is a copy of
    are_cpus_stated: bool = False  # otherwise they are assumed to be those of the record's own attempt


class SuspensionMark(Struct, frozen=True, array_like=True):
    """What one witness, such as a log or a poll, saw at a moment. It serves schedulers that state no total."""

    at: float
    witness: str
    causes: str  # a letter for each reason that the job was suspended; none if it ran


class JobReport(Observation):
    job_id: str
    rank: Rank
    as_of: float
    facts: JobFacts
    state: str | None = None  # None if the report only adds facts
    native_state: str | None = None
    reason: str | None = None
    state_at: int | None = None  # the time of a suspension, a resumption or a log line
    submitted_at: int | None = None
    provisional: bool = False  # the submit time or the raw id is missing or approximate
    dst_ambiguous: bool = False  # its local times may be off by a daylight-saving hour
    inferred: bool = False  # the state is deduced, not stated
    requeued: bool = False  # the attempt is known to follow another
    allocation: Allocation | None = None
    usage: Usage | None = None
    indirect: bool = False  # from a scheduler that sits on top of the one that runs the job
    user_id: str | None = None  # the uid of `facts.user_name`
    may_be_clipped: bool = False  # its start and end may be cut to the period that was asked for
    cluster: str | None = None  # as the record names it
    notices: tuple[str, ...] = ()  # what was doubtful in the record, and how it was read
    queued_at: int | None = None  # when this attempt began to wait, if that is not the job's submit time
    stated_seconds: int | None = None  # the run time in a final record, even if it is not used; for the audit
    stated_cpu_seconds: int | None = None  # likewise, the run time times the CPUs
    shares_cpus: bool = False  # the scheduler may give its CPUs to other jobs as well
    totals: Totals | None = None
    suspension_marks: tuple[SuspensionMark, ...] = ()
    exported_at: float | None = None  # only for a record from a database, which a later export may correct
    cut_at: tuple[int, ...] = ()  # the edges of the period to which the export seems to be cut
    sole_id: SoleId | None = None  # set if the job has, or may have, a second id that the record lacks
    resized_at: int | None = None  # the run's last change of size, if the report's times are those of the whole run
    # For a job that waits. These move all the time, so they give no event, and are read from the last poll.
    expected_start: int | None = None
    priority: int | None = None
    is_end_derived: bool = False  # from the start and the run time

    @property
    def time(self) -> float:
        return self.as_of

    @property
    def source_priority(self) -> tuple[bool, int]:
        """Ranks the kind of source. The higher one is more reliable about how a job ended."""
        return not self.indirect, self.rank

    @property
    def owners(self) -> list[str | None]:
        return [self.facts.user_name]

    def without(self, forgotten: Forgotten) -> Self:
        facts, at = self.facts, self.submitted_at or self.facts.started_at or self.as_of
        owner, uid, ended_by = forgotten.name(facts.user_name, at), self.user_id, facts.ended_by
        if ended_by != uid:
            ended_by = forgotten.canceller(ended_by, at)
        if forgotten.hides_uid(uid, owner):
            uid, ended_by = None, owner if ended_by == uid else ended_by
        name = facts.name if owner == facts.user_name else None
        return replace(self, facts=replace(facts, user_name=owner, ended_by=ended_by, name=name), user_id=uid)


class Placement(Observation):
    """A node's word on which of its GPUs a job was given. It says nothing about when the job ran."""

    job_id: str
    at: float
    restarts: int
    node: str
    indices: tuple[int, ...]

    @property
    def time(self) -> float:
        return self.at


class JobListing(Observation):
    """Comes after the reports of one poll and lists all its jobs, including those skipped as unchanged."""

    fingerprints: dict[str, int]  # by job id, a hash of the relevant parts of its record
    whole: bool
    # If set, all other jobs of `Snapshot.listed` are still listed and unchanged, and need not be in `fingerprints`.
    stale: set[str] | None = None


class NodeReport(Observation):
    """A flag that is None keeps its previous value, because a log line reports only one change."""

    node: str
    as_of: float
    polled: bool
    down: bool | None = None
    drain: bool | None = None
    off: bool | None = None
    native_state: str | None = None
    reason: str | None = None
    reason_at: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    gpu_types: tuple[str, ...] | None = None
    partitions: tuple[str, ...] | None = None
    maintenance: bool | None = None
    planned: bool = False  # if it is out of service, the cause is maintenance, a reboot or power saving
    gpu_type_counts: tuple[int, ...] | None = None  # only if it has several types
    is_partial: bool = False  # the capacity that it leaves unknown may be known from another poll

    @property
    def time(self) -> float:
        return self.as_of


class NodeListing(Observation):
    """Comes after the reports of one poll and names all its nodes, including those without a report."""

    names: set[str]
    whole: bool


class AccountReport(Observation):
    account: str
    as_of: float
    parent: str | None
    description: str | None = None
    cluster: str | None = None  # as the record names it


class Rejected(Observation):
    reason: str
    line: int = 0  # lines below the snapshot's first
    text: str = ""


class Notice(Observation):
    """A record was left out, although it is valid."""

    reason: str
    subject: str  # the id of the job or the name of the node


class ZoneAssumed(Observation):
    """The snapshot has times without a zone, and none was given."""


class Failed(Observation):
    """The snapshot shows that the scheduler could not answer."""

    reason: str
