"""The lines of Open Cluster Scheduler's accounting.jsonl and reporting.jsonl. Times are in microseconds."""

from typing import TypeVar

import msgspec
from msgspec import Struct, field

from jobtide.parsing import secrets

SECRETS = secrets.json_values("submit_cmd_line")
T = TypeVar("T")


class Used(Struct):
    ru_wallclock: float | None = None
    ru_utime: float = 0
    ru_stime: float = 0
    ru_maxrss: float = 0
    cpu: float | None = None
    maxvmem: float = 0


class Usages(Used):
    """The first releases have the values here, and not in groups."""

    rusage: Used | None = None
    eusage: Used | None = None
    usage: Used | None = None


class Kind(Struct):
    type: str = "acct"
    time: int = 0


class Job(Struct, kw_only=True):
    job_number: int
    task_number: int = 0
    pe_taskid: str | None = None
    job_name: str | None = None
    owner: str
    project: str | None = None
    submission_time: int = 0


class Run(Job, kw_only=True):
    qname: str
    hostname: str
    start_time: int
    end_time: int
    slots: int
    failed: int
    exit_status: int
    granted_pe: str | None = None
    category: str | None = None
    arid: int = 0
    deleted_by: str | None = None
    usage: Usages = field(default_factory=Usages)


class Change(Job, kw_only=True):
    event_time: int
    event: str
    user: str | None = None
    message: str | None = None


class Queue(Struct):
    qname: str
    hostname: str
    report_time: int
    state: str | None = None


def read(line: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(line, type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise ValueError(f"cannot read the record: {error}") from None
