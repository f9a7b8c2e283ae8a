"""The accounting log, `server_priv/accounting/YYYYMMDD`."""

import re
from collections.abc import Iterator
from functools import partial

from jobtide.changes import parts
from jobtide.model.observations import JobFacts, JobReport, Notice, Observation, Rank
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.lines import each_line
from jobtide.parsing.log_clock import LogClock, Stamp, carry
from jobtide.parsing.secrets import Cover, crossed_out, places
from jobtide.schedulers.pbs import job, secrets, values
from jobtide.schedulers.pbs.values import Attributes

_HEAD = r"(\d\d/\d\d/\d{4} \d\d:\d\d:\d\d);(\w);([^;\n]*);"
_RECORD = re.compile(_HEAD + "(.*)", re.A)
_ITEM = re.compile(r"""(?<!\S)([A-Za-z_][\w.-]{0,200}+)=(?:"([^"]{0,4096}+)"(?!\S)|'([^']{0,4096}+)'(?!\S)|(\S*+))""")
_MEMBER = re.compile(r";E;(\d+)\[\d")
_ARRAY = re.compile(r"(\d+)\[\]")
_PARENT = "an array's parent is left out, as it runs nothing; its members have their own records"
_TIMES = ("ctime", "start", "end")
_OWN_TIME = {"S": re.compile(r" start=(\d{9,11})\b"), "E": re.compile(r" end=(\d{9,11})\b")}
# A delete (D) or abort (A) record is not always followed by an end (E) record.
_STATES = {"Q": "PENDING", "S": "RUNNING", "E": None, "R": "REQUEUED", "D": "CANCELLED", "A": "CANCELLED"}
_STATES |= {"z": "SUSPENDED", "r": "RUNNING", "C": "REQUEUED", "T": "RUNNING", "M": "REVOKED"}
# Nodes were released: as the job started (s), or later, which ends one phase (u) and begins the next (c).
_STATES |= {"s": "RUNNING", "u": "RESIZING", "c": "RUNNING", "e": "RUNNING"}
_HARMLESS = "aLPpUYBFKk"  # a changed attribute, which the end record repeats; licences, provisioning and reservations
_UNKNOWN = "records of an unknown type are left out"


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    arrays = set(_MEMBER.findall(snapshot.text))
    return each_line(snapshot, partial(_read, clock=LogClock(snapshot), arrays=arrays), is_record=_RECORD.match)


def _read(line: str, clock: LogClock, arrays: set[str]) -> Iterator[Observation]:
    if not (match := _RECORD.match(line)):
        raise ValueError("not an accounting record, which starts MM/DD/YYYY HH:MM:SS;TYPE;ID;")
    at, kind = clock.read(_stamp(match)), match[2]
    if match[4].count(";") > 2 and re.search(_HEAD, match[4]):
        raise ValueError("two records ran together, so the first is cut short")
    if kind == "E" and (parent := _ARRAY.match(match[3])) and parent[1] not in arrays:
        yield Notice(_PARENT, parent[0])
    if kind not in _STATES and kind not in _HARMLESS:
        yield Notice(_UNKNOWN, kind)
    if kind not in _STATES or match[3][:1].isalpha() or (job_id := job.short_id(match[3])) is None:
        return
    if kind == "C" and match[4].strip() == "Checkpointed":
        return  # Torque lets the job run on, unless it adds "and held"
    report = JobReport(job_id, Rank.ACCOUNTING, at, JobFacts(), _STATES[kind], kind, provisional=True)
    if kind in "DAMzrCT":
        report.state_at, report.inferred = at, kind in "DA"
        report.facts.started_at, report.facts.ended_at = at if kind == "T" else None, at if kind in "CM" else None
        yield report
        return
    attributes = _attributes(match[4])
    submitted_at, started_at, ended_at = [values.moment(values.count(attributes.get(name))) for name in _TIMES]
    if (kind in "Ssuce" and not started_at) or (kind == "E" and not (ended_at and _is_closed(attributes, started_at))):
        raise ValueError(f"the {kind} record is cut short")
    report.submitted_at, report.provisional = submitted_at or (at if kind == "Q" else None), not submitted_at
    report.as_of = {"Q": submitted_at, "S": started_at}.get(kind, ended_at) or at
    started_at = job.start_of(attributes, started_at, ended_at)
    job.describe(report, attributes, started_at)
    if kind == "E" or (kind == "R" and started_at and "exit_status" in attributes):
        job.end(report, attributes, ended_at or at)
    if kind == "R":
        report.state, report.facts.ended_at = "REQUEUED", ended_at or at
    if kind == "u":
        report.facts.ended_at = at
    if kind == "e":
        report.notices = (parts.UNDATED,)
    yield parts.next_part(report, at) if kind == "c" else report
    if kind == "R":
        yield _next_attempt(report, attributes)


def _next_attempt(ended: JobReport, attributes: Attributes) -> JobReport:
    report = JobReport(ended.job_id, ended.rank, ended.as_of, JobFacts(), "PENDING", "R", requeued=True)
    report.submitted_at, report.provisional, report.state_at = ended.submitted_at, ended.provisional, int(ended.as_of)
    job.describe(report, attributes, None)
    return report


def _attributes(message: str) -> Attributes:
    """For a repeated key the last value wins, because user text such as the account precedes the times and status."""
    items = [(name.lower(), double or single or bare) for name, double, single, bare in _ITEM.findall(message)]
    return dict(items + items[:1])


def _is_closed(attributes: Attributes, started_at: int | None) -> bool:
    return bool(attributes.get("exit_status")) or not started_at


def _stamp(record: re.Match[str]) -> Stamp:
    own = _OWN_TIME[record[2]].search(record[4]) if record[2] in _OWN_TIME else None
    return Stamp(record[1], int(own[1]) if own else None)


def _secrets(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    """OpenPBS logs any attribute that is altered."""
    named = (place for name in secrets.ATTRIBUTES for place in places(f"{name}=".encode(), data))
    for start in {data.rfind(b"\n", 0, place) + 1 for place in named}:
        line = data[start : end if (end := data.find(b"\n", start)) >= 0 else None].decode("latin-1")
        record = _RECORD.search(line)
        for item in _ITEM.finditer(record[4]) if record else ():
            if record and item.lastindex and item[1] in secrets.ATTRIBUTES:
                place = start + record.start(4) + item.start(item.lastindex)
                yield place, crossed_out(item[item.lastindex].encode("latin-1"))


_SIGNATURE = re.compile(rb"^[ \t]*\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;[A-Za-z];[^;\n]*;", re.MULTILINE)
FORMAT = Format(
    "pbs-accounting", "pbs", _SIGNATURE, parse, Framing.LOG, heading=partial(carry, _RECORD, _stamp), secrets=_secrets
)
