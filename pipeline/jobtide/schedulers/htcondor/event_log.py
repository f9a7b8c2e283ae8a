"""Parses the global event log, and the logs of users' jobs. They name neither a job's owner nor its name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from jobtide.model.observations import Allocation, Detail, JobFacts, JobReport, Observation, Rank, Rejected, Share
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot, or_rejected
from jobtide.parsing.limits import bounded
from jobtide.parsing.records import starting_with
from jobtide.schedulers.htcondor import ads, secrets

_HEAD = (
    r"(\d{3}) \((-?\d{1,12})\.(-?\d{1,9})\.-?\d+\) (?:(\d{4})-(\d\d)-|(\d\d)/)(\d\d)[ T](\d\d:\d\d:\d\d)(?:\.\d+)?(Z?) "
)
_EVENT = re.compile(_HEAD)
_SUBMITTED, _EXECUTING, _EVICTED, _TERMINATED = 0, 1, 4, 5
_REMOVED, _SUSPENDED, _RESUMED, _HELD, _RELEASED = range(9, 14)
_INTERRUPTIONS = {_EVICTED: None, 7: "the shadow failed", 24: "the machine could not be reached"}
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
    for event in found:
        if isinstance(event, Rejected):
            yield event
        elif not (event.code == _EVICTED and 0 <= removed.get(event.job_id, 0) - event.at <= _FOLLOWS_WITHIN):
            yield from or_rejected(_reports, event, line=event.line, text=f"job {event.job_id}")


def _events(snapshot: Snapshot) -> Iterator[_Event | Rejected]:
    head, body, first = None, list[str](), 0
    for number, line in enumerate(snapshot.text.split("\n")):
        if line.rstrip() == "...":
            try:
                if head and "-" not in head[2] + head[3]:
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


def _reports(event: _Event) -> Iterator[JobReport]:
    code, at, text = event.code, event.at, event.text
    facts = JobFacts(array_job_id=event.job_id.partition(".")[0])
    report = JobReport(event.job_id, Rank.LOG, at, facts, provisional=True, dst_ambiguous=event.is_ambiguous)
    ended = replace(report, facts=replace(facts, ended_at=at))
    if code == _SUBMITTED:
        yield replace(report, state="PENDING", submitted_at=at)
    elif code == _EXECUTING:
        yield _started(report, text)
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
        yield replace(report, state="PENDING", reason=ads.hold_reason(_number(r"^[ \t]*Code (\d+)", text)))
    elif code == _RELEASED:
        yield replace(report, state="PENDING")


def _started(report: JobReport, text: str) -> JobReport:
    host = re.search(r"SlotName: \S*@([\w.-]+)", text) or re.search(r"[?&]alias=([\w.-]+)", text)
    node = host and host[1]
    memory, gpus, cpus = (_number(rf"^[ \t]*{name} = (\d+)", text) for name in ("Memory", "GPUs", "Cpus"))
    facts = replace(report.facts, started_at=int(report.as_of), nodes=(node,) if node else None, cpus=cpus)
    facts.memory_bytes, facts.gpus = memory and bounded(memory * ads.MIB), gpus or (0 if cpus else None)
    by_model = defaultdict[str | None, list[str]](list)
    available = re.search(r"^[ \t]*AvailableGPUs = \{([^}]*)\}", text, re.MULTILINE)
    for name in ads.gpu_ids(available[1] if available and gpus else None):
        described = re.search(rf"^[ \t]*{re.escape(name)} = (.*)", text, re.MULTILINE)
        strings = {
            key.lower(): value for key, value in re.findall(r'\b(\w++) = "([^"]*)"', described[1] if described else "")
        }
        by_model[strings.get("devicename")].append(strings.get("id") or name.removeprefix("GPUs_").replace("_", "-"))
    shares = tuple(Share("gpu", model, len(ids), node, ids=tuple(ids)) for model, ids in by_model.items())
    total = Share("gpu", None, gpus or 0, node)
    held = Allocation(Detail.PER_NODE, shares) if shares else Allocation(Detail.TOTAL, (total,))
    return replace(report, facts=facts, state="RUNNING", allocation=held if gpus else None)


def _with_exit(report: JobReport, text: str) -> JobReport:
    code = _number(r"Normal termination \(return value (\d+)", text)
    signal = _number(r"Abnormal termination \(signal (\d+)", text)
    return replace(report, facts=replace(report.facts, exit_code=code, signal=signal))


def _number(pattern: str, text: str) -> int | None:
    return bounded(int(found[1][:30])) if (found := re.search(pattern, text, re.MULTILINE)) else None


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
    records=starting_with(rb"\d{3} \("),
    secrets=secrets.IN_EVENT_LOG,
)
