"""Parses the table of all jobs that the preset requests from `squeue`.

Cells are separated by the ASCII unit separator. A row ends with the ASCII record separator and a newline, and the
connector guarantees that no user wrote these. `DETAIL` rows below the table hold what squeue has no column for.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from operator import not_
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from jobtide.model.observations import JobListing, JobReport, Observation, Rank, Rejected
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import MAX_RECORD
from jobtide.parsing.records import matching
from jobtide.schedulers.slurm import job, reply, resources, values
from jobtide.schedulers.slurm.values import optional

CELL, ROW_END = "\x1f", b"\x1e\n"
# Columns that change constantly come first, and text from users comes last. The first cell has two figures.
COLUMNS = (
    "TimeUsed:0/,PriorityLong",
    *("StartTime", "EndTime", "State", "JobID", "JobArrayID", "SubmitTime", "EligibleTime", "RestartCnt"),
    *("exit_code", "TimeLimit", "NodeList", "NumTasks", "tres-alloc", "UserID", "UserName", "QOS", "Partition"),
    *("Reservation", "Account", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"),
    *("Reason", "WCKey", "Name"),
)
_TRUSTED_COLUMNS = COLUMNS.index("tres-per-job")
_DETAIL = b"DETAIL\x1f"
_BLOCK = 1 << 20  # bytes of rows that are compared at a time
# Matches a row without its run time and priority and, for a pending job, without the forecasts of its start and end.
_STABLE = re.compile(rb"[^\x1f\x1e]*+(?:\x1f[^\x1f\x1e]*+\x1f[^\x1f\x1e]*+(?=\x1fPENDING\x1f))?([^\x1e]*+)\x1e\n")


class Row(NamedTuple):
    run_time_and_priority: str
    start: str
    end: str
    state: str
    job_id: str
    display_id: str
    submit: str
    eligible: str
    restarts: str
    exit_code: str
    time_limit: str
    nodes: str
    tasks: str
    tres: str
    user_id: str
    user_name: str
    qos: str
    partition: str
    reservation: str
    account: str
    per_job: str = ""
    per_node: str = ""
    per_socket: str = ""
    per_task: str = ""
    reason: str = ""
    wckey: str = ""
    name: str = ""

    @classmethod
    def of(cls, text: bytes) -> "Row":
        """Splits a row. If a user's text contains the separator, the cells that it may have shifted are left out."""
        cells = text.decode(errors="replace").split(CELL)
        if len(cells) < len(COLUMNS) or not cells[4].isdecimal():
            raise ValueError(f"the row does not fit the {len(COLUMNS)} columns of the table")
        return cls(*(cells if len(cells) == len(COLUMNS) else cells[:_TRUSTED_COLUMNS]))

    @property
    def requests(self) -> tuple[str, str, str, str]:
        return self.per_job, self.per_node, self.per_socket, self.per_task


class Detail(NamedTuple):
    suspend_time: str
    ran_before_suspension: str
    devices: tuple[tuple[str, str], ...]  # pairs of a host list and the job's GRES on each of those hosts
    resize_time: str = ""  # follows the pairs, if the job was resized

    def as_row(self, job_id: str) -> bytes:
        cells = [job_id, self.suspend_time, self.ran_before_suspension, *(cell for row in self.devices for cell in row)]
        if self.resize_time:
            cells.append(self.resize_time)
        return _DETAIL + CELL.join(cells).encode() + ROW_END


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    data, listed = snapshot.data, snapshot.listed
    start, end = data.find(ROW_END) + len(ROW_END), data.rfind(ROW_END) + len(ROW_END)
    if data.count(CELL.encode(), 0, start) != len(COLUMNS) - 1:
        raise ValueError("the table's header is not that of the Slurm preset")
    if not (whole := not data[end:].strip()):
        yield Rejected("the table is cut short")
    details: dict[str, Detail] = {}
    if (below := data.find(ROW_END + _DETAIL)) >= 0:
        details, end = _details(data[below + len(ROW_END) : end]), below + len(ROW_END)
    # These fingerprints of the last listing have not matched a row yet. A job with details is always parsed.
    unseen = set(listed.values())
    unseen -= set(filter(None, map(listed.get, details)))  # many jobs may have the fingerprint 0
    fingerprints: dict[str, int] = {}
    for fingerprint, text in _changed_rows(data, start, end, unseen):
        row = None
        try:
            fingerprints[(row := Row.of(text)).job_id] = fingerprint
            if len(text) > MAX_RECORD:
                raise ValueError("the row is longer than the limit of 1 MiB")
            yield _report(row, details.get(row.job_id), snapshot)
        except PARSE_ERRORS as error:
            whole &= row is not None
            yield Rejected(str(error), text=f"job {row.job_id}" if row else "")
    stale = set(compress(listed, map(unseen.__contains__, listed.values()))) | (details.keys() & listed.keys())
    yield JobListing(fingerprints, whole, stale)


def _changed_rows(data: bytes, start: int, end: int, unseen: set[int]) -> Iterator[tuple[int, bytes]]:
    """Yields the changed rows. No Python code runs for unchanged rows, which are the main cost of a typical poll."""
    while start < end:
        stop = data.find(ROW_END, min(start + _BLOCK, end - len(ROW_END))) + len(ROW_END)
        rows = data[start:stop].split(ROW_END)[:-1]
        if data.count(ROW_END[:1], start, stop) != len(rows):
            raise ValueError("the table holds a record separator that ends no row")
        fingerprints = list(map(xxh3_64_intdigest, _STABLE.findall(data, start, stop)))
        new = list(compress(zip(fingerprints, rows, strict=True), map(not_, map(unseen.__contains__, fingerprints))))
        unseen.difference_update(fingerprints)
        yield from new
        start = stop


def _details(data: bytes) -> dict[str, Detail]:
    details = {}
    for row in data.split(ROW_END)[:-1]:
        _, job_id, suspend_time, ran, *devices = row.decode(errors="replace").split(CELL)
        resize_time = devices.pop() if len(devices) % 2 else ""
        details[job_id] = Detail(suspend_time, ran, tuple(zip(devices[::2], devices[1::2], strict=True)), resize_time)
    return details


def _report(row: Row, detail: Detail | None, snapshot: Snapshot) -> JobReport:
    facts = job.facts_of(row.name, row.user_name, row.account, row.partition, row.qos)
    facts.display_id, parent_id = row.display_id, row.display_id.replace("+", "_").partition("_")[0]
    facts.array_job_id = parent_id if "_" in row.display_id else None
    facts.het_job_id = parent_id if "+" in row.display_id else None
    facts.exit_code, facts.signal = optional(_exit_status, row.exit_code) or (None, None)
    facts.restarts = optional(values.count, row.restarts)
    facts.time_limit_seconds = optional(values.time_limit, row.time_limit)
    facts.eligible_at = optional(snapshot.clock.latest, row.eligible, snapshot.at)
    facts.wckey, facts.reservation = values.wckey(row.wckey), values.text(row.reservation)
    ran, _, priority = row.run_time_and_priority.partition("/")
    run_time = optional(values.duration, ran)
    fields = job.Fields(
        job_id=row.job_id,
        native_state=row.state,
        times=job.read_times(snapshot.clock, (row.submit, row.start, row.end), run_time, snapshot.at),
        facts=facts,
        nodes=values.hosts(row.nodes),
        reason=_reason(row.reason),
        run_time=run_time,
        tres=resources.tres(row.tres),
        request=resources.Request(*row.requests, tasks=reply.amount(optional(values.count, row.tasks))),
        user_id=row.user_id,
        can_be_forged=False,
        priority=optional(values.count, priority),
    )
    if fields.times.submit is None:
        raise ValueError("the row has no submit time")
    if detail:
        fields.suspend_time = snapshot.clock.latest(detail.suspend_time, None)
        fields.resize_time = snapshot.clock.latest(detail.resize_time, None)
        fields.ran_before_suspension = values.count(detail.ran_before_suspension)
        fields.devices = resources.per_node((values.hosts(hosts), given) for hosts, given in detail.devices)
    elif row.state == "RUNNING" and not was_suspended(row):
        facts.suspended_seconds = 0
    return job.report(fields, Rank.POLL, snapshot.at)


def _exit_status(text: str) -> tuple[int | None, int | None]:
    """Returns the exit code and signal. Before 23.02, squeue prints the raw wait status."""
    return reply.exit_status(int(text)) if text.isdecimal() else values.exit_status(text)


def was_suspended(row: Row) -> bool:
    """Detects a past suspension by the postponed end time. This does not work for a job without a time limit."""
    with suppress(ValueError):
        return 0 < (values.time_limit(row.time_limit) or 0) < int(row.end) - int(row.start)
    return False


def _reason(text: str) -> str | None:
    """Returns the reason code. squeue adds details after a comma, and prints one case of Resources as a sentence."""
    code = text.partition(",")[0]
    return "Resources" if code.startswith("Nodes required for job") else values.text(code.replace(" ", "_"))


FORMAT = Format(
    "slurm-queue",
    "slurm",
    re.compile(rb"^TIME(?:/PRIORITY)?\x1fSTART_TIME\x1fEND_TIME\x1fSTATE\x1f", re.MULTILINE),
    parse,
    Framing.LISTING,
    is_complete=lambda data: False,  # nothing shows whether more rows, or details, are to come
    records=matching(rb"(?<=\x1e\n)(?!DETAIL\x1f)[^\x1e]*+\x1e\n"),
)
