"""A class for each family of events. Do not edit: scripts/record_schemas.py generates this file."""

from datetime import datetime

from msgspec import Struct


class Event(Struct, frozen=True):
    """What all events have."""

    event_id: str
    type: str
    cluster: str
    scheduler: str | None
    source: str
    entity: str
    occurred_at: datetime
    observed_at: datetime
    inferred: bool
    backfill: bool
    summary: str


class AccountEvent(Event, frozen=True):
    """An account, and its place in the scheduler's tree of accounts."""

    account: str
    parent: str | None
    description: str | None


class AlertEvent(Event, frozen=True):
    """The beginning or the end of one incident that a rule found, or a notice, which has no end."""

    rule: str
    severity: str
    event_ids: list[str]
    subject: str | None
    count: int
    fired_at: datetime
    silence_id: str | None = None
    user_name: str | None = None
    display_ids: list[str] | None = None


class ConfigEvent(Event, frozen=True):
    """A scheduler's parameter or compile-time limit."""

    kind: str
    name: str
    old_value: str | None
    value: str | None
    user_name: str | None
    lists_users: bool
    revision: int


class DeviceEvent(Event, frozen=True):
    """Names of one GPU that a log or a sample has given together. They lead from a PCI address to an index."""

    node: str
    pci_address: str | None
    gpu_uuid: str | None
    gpu_index: int | None
    minor_number: int | None


class FaultEvent(Event, frozen=True):
    """An incident in a node's log: its first lines, or what later ones have added."""

    fault_id: str
    node: str
    kind: str
    code: str | None
    cause: str
    is_corrected: bool
    pci_address: str | None
    gpu_index: int | None
    named_job: str | None
    began_at: datetime
    struck_at: datetime
    last_at: datetime
    lines: int
    text: str | None
    description: str
    advice: str | None
    former_ids: list[str] | None
    is_echo: bool | None
    struck_until: datetime | None
    version: int | None


class GresEvent(Event, frozen=True):
    """A change to the generic resources, such as GPUs, that an attempt holds of one type on one node."""

    run_key: str
    job_id: str
    attempt: int
    display_id: str
    user_name: str | None
    account: str | None
    node: str | None
    gres_name: str
    gres_type: str | None
    quantity: int
    indices: list[int] | None
    detail: int
    allocated_at: datetime | None
    released_at: datetime | None
    authority: int
    reported_at: datetime
    revision: int
    device_ids: list[str] | None = None


class JobEvent(Event, frozen=True):
    """A change to one attempt of a batch job, with all that is known of the attempt."""

    run_key: str
    job_id: str
    attempt: int
    display_id: str
    provisional: bool
    array_job_id: str | None
    het_job_id: str | None
    restarts: int | None
    name: str | None
    user_name: str | None
    account: str | None
    partition: str | None
    qos: str | None
    time_limit_seconds: int | None
    time_unlimited: bool | None
    from_state: str | None
    to_state: str
    native_state: str | None
    reason: str | None
    exit_code: int | None
    signal: int | None
    submitted_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    suspended_seconds: int | None
    nodes: list[str] | None
    cpus: int | None
    memory_bytes: int | None
    gpus: int | None
    max_rss_bytes: int | None
    max_vm_bytes: int | None
    cpu_seconds: float | None
    disk_read_bytes: int | None
    disk_write_bytes: int | None
    changed: list[str] | None
    authority: int
    reported_at: datetime
    revision: int
    eligible_at: datetime | None = None
    task_count: int | None = None
    ended_by: str | None = None
    billing: int | None = None
    wckey: str | None = None
    reservation: str | None = None
    energy_joules: int | None = None
    elapsed_seconds: int | None = None
    may_be_clipped: bool | None = None
    peak_gpu_util_percent: int | None = None
    peak_gpu_memory_bytes: int | None = None
    former_run_key: str | None = None
    peak_memory_bytes: int | None = None
    sluid: str | None = None
    was_listed: bool | None = None
    is_final: bool | None = None


class ManagerEvent(Event, frozen=True):
    """A change to one run of a Work Queue or TaskVine manager, with its latest counters."""

    run_key: str
    project: str | None
    owner: str | None
    host: str | None
    address: str | None
    port: int | None
    pid: int | None
    version: str | None
    started_at: datetime | None
    state: str
    cause: str | None
    revision: int
    workers: int | None
    workers_connected: int | None
    workers_init: int | None
    workers_idle: int | None
    workers_busy: int | None
    workers_able: int | None
    workers_joined: int | None
    workers_removed: int | None
    workers_lost: int | None
    workers_idled_out: int | None
    workers_released: int | None
    workers_fast_aborted: int | None
    workers_slow: int | None
    tasks_waiting: int | None
    tasks_on_workers: int | None
    tasks_running: int | None
    tasks_with_results: int | None
    tasks_left: int | None
    tasks_submitted: int | None
    tasks_dispatched: int | None
    tasks_done: int | None
    tasks_failed: int | None
    tasks_cancelled: int | None
    tasks_exhausted_attempts: int | None
    cores_total: int | None
    cores_inuse: int | None
    gpus_total: int | None
    gpus_inuse: int | None
    memory_total: int | None
    memory_inuse: int | None
    disk_total: int | None
    disk_inuse: int | None
    bytes_sent: int | None
    bytes_received: int | None
    time_workers_execute: int | None


class NodeEvent(Event, frozen=True):
    """A change to a node's availability or capacity."""

    node: str
    from_state: str | None
    to_state: str
    native_state: str | None
    reason: str | None
    cpus: int | None
    gpus: int | None
    memory_bytes: int | None = None
    gpu_types: list[str] | None = None
    partitions: list[str] | None = None
    planned: bool | None = None
    changed: list[str] | None = None
    gpu_type_counts: list[int] | None = None


class ProfileEvent(Event, frozen=True):
    """One profiled run. Lists whose names start alike run in parallel."""

    profile_key: str
    job_id: str | None
    program: str | None
    started_at: datetime | None
    partial: bool
    declared_processes: int | None
    processes: int
    threads: int
    max_seconds: float
    mean_seconds: float | None
    median_seconds: float | None
    load_balance: float | None
    useful_load_balance: float | None
    slowest_node: str | None
    slowest_process_id: int | None
    slowest_thread_id: int | None
    nodes: list[str] | None
    node_seconds: list[float] | None
    process_nodes: list[str] | None
    process_ids: list[int] | None
    process_seconds: list[float] | None
    thread_processes: list[int] | None
    thread_ids: list[int] | None
    thread_seconds: list[float] | None
    thread_useful_seconds: list[float] | None
    revision: int


class QuotaEvent(Event, frozen=True):
    """A limit of the scheduler with its use, or a fair share."""

    account: str | None
    user_name: str | None
    partition: str | None
    qos: str | None
    limit_name: str | None
    blocks_as: str | None
    allowed: float | None
    used: float | None
    shares: int | None
    allotted_share: float | None
    usage: float | None
    usage_share: float | None
    fair_share: float | None


class SourceEvent(Event, frozen=True):
    """The health of a source, or input that could not be used or was doubtful."""

    reason: str
    file: str | None
    line: int | None
    text: str | None
    since: datetime | None


class TaskEvent(Event, frozen=True):
    """The ending of one Work Queue or TaskVine task, from a transactions log."""

    run_key: str
    run_started_at: datetime | None
    project: str | None
    task_id: int
    category: str | None
    result: str
    exit_code: int | None
    succeeded: bool
    worker_id: str | None
    attempts: int | None
    submitted_at: datetime | None
    started_at: datetime | None


class WorkerEvent(Event, frozen=True):
    """Workers joining or leaving a Work Queue or TaskVine manager."""

    run_key: str
    run_started_at: datetime | None
    project: str | None
    quantity: int
    cause: str | None
    worker_id: str | None
    workers: int | None
    workers_lost: int | None
    workers_idled_out: int | None
    workers_released: int | None
    workers_fast_aborted: int | None
    workers_slow: int | None


CLASSES: dict[str, type[Event]] = {
    "account": AccountEvent,
    "alert": AlertEvent,
    "config": ConfigEvent,
    "device": DeviceEvent,
    "fault": FaultEvent,
    "gres": GresEvent,
    "job": JobEvent,
    "manager": ManagerEvent,
    "node": NodeEvent,
    "profile": ProfileEvent,
    "quota": QuotaEvent,
    "source": SourceEvent,
    "task": TaskEvent,
    "worker": WorkerEvent,
}
