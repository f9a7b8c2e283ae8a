"""Parses the global event log, and the logs of users' jobs. They name neither a job's owner nor its name."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from jobtide.model.observations import JobFacts, JobReport, Notice, Observation, Rank, Rejected
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot, or_rejected
from jobtide.parsing.records import starting_with
from jobtide.schedulers.htcondor import ads, logged_slots, secrets
from jobtide.schedulers.htcondor.claims import NO_SLOT, Size
from jobtide.schedulers.htcondor.logged_slots import number_in

_HEAD = (
    r"(\d{3}) \((-?\d{1,12})\.(-?\d{1,10})\.-?\d+\) "
    r"(?:(\d{4})-(\d\d)-|(\d\d)/)(\d\d)[ T](\d\d:\d\d:\d\d)(?:\.\d+)?(Z?) "
)
_EVENT = re.compile(_HEAD)
_SUBMITTED, _EXECUTING, _EVICTED, _TERMINATED = 0, 1, 4, 5
_REMOVED, _SUSPENDED, _RESUMED, _HELD, _RELEASED, _NODE_EXECUTING = range(9, 15)
_INTERRUPTIONS = {2: "the program could not be run", _EVICTED: None, 7: "the shadow failed"}
_INTERRUPTIONS[24] = "the machine could not be reached"
_ENDINGS = {*_INTERRUPTIONS, _TERMINATED, _REMOVED, _HELD}
# The others of these change neither a job's state nor what it holds. Those from 100 on are about machines.
_KNOWN = {*range(48), *range(100, 112)}
_HEADS = re.compile(r"^(\d{3}) \((\d+)\.(\d+)\.\d+\) .*\n(?:[ \t].*\n)*", re.MULTILINE)
_FOLLOWS_WITHIN = 5  # seconds between an eviction and the removal that caused it
_HELD_BACK = 2000  # bytes, which is a few events


class _Event(NamedTuple):
    line: int
    code: int
    job_id: str
    at: int
    is_ambiguous: bool
    text: str


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    found = list(_events(snapshot))
    removed = {each.job_id: each.at for each in found if isinstance(each, _Event) and each.code == _REMOVED}
    parallel, evictions = _parallel_runs(snapshot.heading), dict[str, str]()
    for event in found:
        if isinstance(event, Rejected):
            yield event
        elif event.code not in _KNOWN:
            yield Notice(f"an event of the unknown type {event.code:03} is left out", event.job_id)
        elif event.code == _EVICTED and 0 <= removed.get(event.job_id, 0) - event.at <= _FOLLOWS_WITHIN:
            evictions[event.job_id] = event.text  # the removal is the run's end, but has no table
        else:
            table = evictions.pop(event.job_id, "") if event.code == _REMOVED else event.text
            nodes = parallel.get(event.job_id, [])
            yield from or_rejected(_reports, event, table, nodes, line=event.line, text=f"job {event.job_id}")
            _follow(parallel, event.code, event.job_id, event.text)


def _follow(parallel: dict[str, list[str]], code: int, job_id: str, text: str) -> None:
    """A parallel job has an event for each of its slots before the one for its start. They matter until it ends."""
    if code == _NODE_EXECUTING:
        parallel.setdefault(job_id, []).append(text.rstrip("\n") + "\n")
    elif code in _ENDINGS:
        parallel.pop(job_id, None)


def _parallel_runs(text: str) -> dict[str, list[str]]:
    parallel: dict[str, list[str]] = {}
    for event in _HEADS.finditer(text):
        _follow(parallel, int(event[1]), f"{int(event[2][:12])}.{int(event[3][:12])}", event[0])
    return parallel


def _heading(data: bytes, heading: str) -> str | None:
    if not heading.strip() and b"014 (" not in data:
        return None
    runs = _parallel_runs(heading + data.decode(errors="replace").replace("\r\n", "\n"))
    return "".join(text for nodes in runs.values() for text in nodes) or "\n"


def _events(snapshot: Snapshot) -> Iterator[_Event | Rejected]:
    head, body, first = None, list[str](), 0
    for number, line in enumerate(snapshot.text.split("\n")):
        if line.rstrip() == "...":
            try:
                # A negative id is a cluster's or the file's. DAGMan logs its NOOP nodes under cluster 0.
                if head and "-" not in head[2] + head[3] and int(head[2]):
                    yield _event(head, first, "\n".join(body), snapshot)
            except PARSE_ERRORS as error:
                yield Rejected(str(error), first, head[0] if head else "")
            head = None
        elif following := _EVENT.match(line):
            yield from [Rejected("the event is cut short", first, head[0])] if head else []
            head, body, first = following, [line], number
        elif head:
            body.append(line)
        elif re.match(r"\d{3} \(", line):
            yield Rejected("cannot read the event's job or time", number, line[:60])
    if head:
        yield Rejected("the event is cut short", first, head[0])


def _event(head: re.Match[str], line: int, text: str, snapshot: Snapshot) -> _Event:
    code, cluster, proc, year, iso_month, month, day, time, zone = head.groups()
    if not year:  # the latest year in which that day has already come
        latest = datetime.fromtimestamp(snapshot.as_of + 86400, UTC)
        number = latest.year - (f"{month}-{day}" > f"{latest:%m-%d}")
        year = str(number - number % 4 * ((month, day) == ("02", "29")))
    local = f"{year}-{iso_month or month}-{day}T{time}{zone}"
    at = snapshot.clock.latest(local, snapshot.as_of) or 0
    return _Event(line, int(code), f"{int(cluster)}.{int(proc)}", at, len(snapshot.clock.readings(local)) > 1, text)


def _reports(event: _Event, table: str, nodes: list[str]) -> Iterator[JobReport]:
    code, at, text = event.code, event.at, event.text
    facts = JobFacts(array_job_id=event.job_id.partition(".")[0])
    report = JobReport(event.job_id, Rank.LOG, at, facts, provisional=True, dst_ambiguous=event.is_ambiguous)
    ended = replace(report, facts=replace(facts, ended_at=at))
    if code in (_EVICTED, _TERMINATED, _REMOVED):
        ended = _sized(ended, logged_slots.at_end(table, nodes))
    if code == _SUBMITTED:
        yield replace(report, state="PENDING", submitted_at=at)
    elif code == _EXECUTING:
        facts.started_at = at
        yield replace(_sized(report, _held_from_start(text, nodes)), state="RUNNING")
    elif code in (_SUSPENDED, _RESUMED):
        yield replace(report, state="SUSPENDED" if code == _SUSPENDED else "RUNNING", state_at=at)
    elif code in _INTERRUPTIONS:
        yield replace(_with_exit(ended, text), state="REQUEUED", reason=_INTERRUPTIONS[code])
    elif code == _TERMINATED:
        if (ended := _with_exit(ended, text)).facts.exit_code is None and ended.facts.signal is None:
            raise ValueError("the event does not say how the job ended")
        yield replace(ended, state="COMPLETED" if ended.facts.exit_code == 0 else "FAILED")
    elif code == _REMOVED:
        yield ads.removed(ended, text)
    elif code == _HELD:
        yield replace(ended, state="REQUEUED")  # a hold kills the job, if it is running
        yield replace(report, state="PENDING", reason=ads.hold_reason(number_in(r"^[ \t]*Code (\d+)", text)))
    elif code == _RELEASED:
        yield replace(report, state="PENDING")


def _held_from_start(text: str, nodes: list[str]) -> Size:
    host = text.partition("\n")[0].partition("on host:")[2].strip()
    if host.startswith("MPI_job"):
        return logged_slots.at_start(nodes)
    # In place of an address, a routed job has the id of its copy or nothing, and a grid job has the resource.
    is_elsewhere = re.match(r"(?:\d+\.\d+)?\s*$|\w+ \S", host)
    return NO_SLOT if is_elsewhere and "SlotName:" not in text else logged_slots.at_start([text])


def _sized(report: JobReport, size: Size) -> JobReport:
    facts = replace(report.facts, nodes=size.nodes, cpus=size.cpus, memory_bytes=size.memory_bytes, gpus=size.gpus)
    return replace(report, facts=facts, allocation=size.allocation)


def _with_exit(report: JobReport, text: str) -> JobReport:
    code = number_in(r"Normal termination \(return value (\d+)", text)
    signal = number_in(r"Abnormal termination \(signal (\d+)", text)
    return replace(report, facts=replace(report.facts, exit_code=code, signal=signal))


def _complete_size(data: bytes, heading: str, idle: bool) -> int:
    """An eviction near the end waits a moment, because the removal that caused it may follow."""
    size = max((found.end() for found in re.finditer(rb"\n\.\.\.\r?\n", data)), default=0)
    eviction = re.compile(rb"^004 \(", re.MULTILINE).search(data, max(size - _HELD_BACK, 0), size)
    return eviction.start() if eviction and not idle else size


FORMAT = Format(
    "htcondor-log",
    "htcondor",
    re.compile(f"^{_HEAD}".encode(), re.MULTILINE),
    parse,
    Framing.LOG,
    complete_size=_complete_size,
    heading=_heading,
    records=starting_with(rb"\d{3} \("),
    secrets=secrets.IN_EVENT_LOG,
)
