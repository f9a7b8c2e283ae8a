"""Parses `qstat -f` as text and, from OpenPBS, as JSON."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from jobtide.model.observations import JobFacts, JobListing, JobReport, Notice, Observation, Rank, Rejected
from jobtide.parsing import documents
from jobtide.parsing.dates import read_date
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.records import matching, starting_with
from jobtide.schedulers.pbs import job, secrets, values
from jobtide.schedulers.pbs.values import Attributes

_START = re.compile(r"^[ \t]{0,8}Job Id: *", re.MULTILINE)
_WRAP = re.compile(r"\n(?:\t| {8})(?![\w.]+ = )")
_ATTRIBUTE = re.compile(r"^[ \t]+([\w.]+) = (.*)", re.MULTILINE)
_VOLATILE = ("resources_used.", "walltime.remaining", "eligible_time", "estimated.", "comment", "variable_list")
_LAST_ATTRIBUTES = ("submit_host", "project")
_STATES = dict.fromkeys("QHWT", "PENDING") | {"R": "RUNNING", "S": "SUSPENDED", "U": "SUSPENDED", "E": "COMPLETING"}
_CLEANUP = 600  # seconds that a job may hold its nodes after its walltime was last measured
_FINISHED, _MOVED = ("C", "F", "X"), "M"
_SUBJOB_ENDINGS = {"subjob finished": "COMPLETED", "subjob failed": "FAILED", "subjob terminated": "CANCELLED"}
_PARENT_ALONE = "an array's parent is left out, as it runs nothing, and its members are not listed: run qstat with -t"
# PBS leaves out the quotes around any value that looks like a number, such as 007, 1. or inf.
_BARE_VALUE = re.compile(r'^([ \t]*"(?:[^"\\\n]|\\.)*+":[ \t]*+)([^\s"{\[][^\n"]*?)(,?)$', re.MULTILINE)
# An unclosed list takes the rest of the text, so that each later list does not search it again.
_ENVIRONMENT = re.compile(r'^([ \t]*)"Variable_List":[ \t]*\{$(?s:.*?)(?:^\1\}|\Z)', re.MULTILINE)


class Record(NamedTuple):
    line: int
    job_id: str
    attributes: Attributes


class Reply(msgspec.Struct):
    pbs_server: str
    timestamp: int | None = None
    jobs: dict[str, dict[str, object]] = msgspec.field(default={}, name="Jobs")


def parse_text(snapshot: Snapshot) -> Iterator[Observation]:
    top, *texts = _START.split(snapshot.text)
    if not texts and not snapshot.resumed:
        raise ValueError("no job record: expected the output of `qstat -f`")
    whole, line, records = not (snapshot.resumed or _ATTRIBUTE.search(top)), top.count("\n"), []
    if not (whole or snapshot.resumed):
        yield Rejected("the snapshot starts in the middle of a job record")
    for text in texts:
        records.append(Record(line, text.partition("\n")[0].strip(), _attributes(text)))
        line += text.count("\n")
    if records and not _is_closed(texts[-1]):
        whole = False
        if not _is_usable(texts[-1]):
            yield Rejected("the job record is cut short", records[-1].line, f"Job Id: {records.pop().job_id}")
    yield from _listing(records, snapshot, snapshot.at, whole)


def parse_json(snapshot: Snapshot) -> Iterator[Observation]:
    try:
        reply: Reply = _decode(snapshot.text)
    except ValueError as error:
        raise ValueError(f"{error}; some releases of PBS write invalid JSON, so poll plain `qstat -f`") from None
    records = [Record(0, job_id, values.flatten(record)) for job_id, record in reply.jobs.items()]
    yield from _listing(records, snapshot, snapshot.at or values.moment(reply.timestamp), whole=True)


def _decode(text: str) -> Reply:
    try:
        return documents.decode(text, Reply)
    except ValueError:
        # A user's variables are not read, and some releases do not escape them.
        text = _ENVIRONMENT.sub(r'\1"Variable_List":null', text)
        return documents.decode(_BARE_VALUE.sub(_quoted_unless_valid, text), Reply)


def _quoted_unless_valid(line: re.Match[str]) -> str:
    return line[0] if documents.is_whole(line[2].encode()) else f'{line[1]}"{line[2]}"{line[3]}'


def _attributes(text: str) -> Attributes:
    """For a repeated key the first value wins: the user's environment comes after most keys and may imitate them."""
    return {name.lower(): value.strip() for name, value in reversed(_ATTRIBUTE.findall(_WRAP.sub("", text)))}


def _listing(records: list[Record], snapshot: Snapshot, at: float | None, whole: bool) -> Iterator[Observation]:
    fingerprints: dict[str, int] = {}
    listed = Counter(record.job_id.partition(".")[0] for record in records)
    arrays = {member[1] for name in listed if (member := re.match(r"(\d+)\[\d", name))}
    for line, name, attributes in records:
        try:
            if (job_id := job.short_id(name)) is None:
                if (parent := name.partition("[")[0]) not in arrays:
                    # It is listed, so that the next poll does not repeat the notice.
                    fingerprints[f"{parent}[]"] = 0
                    yield from [Notice(_PARENT_ALONE, f"{parent}[]")] * (f"{parent}[]" not in snapshot.listed)
                continue
            if listed[name.partition(".")[0]] > 1 and snapshot.at is not None:
                raise ValueError(f"job {job_id} is listed twice: forged, or two polls ran together")
            stable = [item for item in attributes.items() if not item[0].startswith(_VOLATILE)]
            fingerprint = xxh3_64_intdigest(repr((job_id, stable)).encode())
            if fingerprint not in snapshot.known:
                yield _report(job_id, attributes, snapshot, at)
            fingerprints[job_id] = fingerprint
        except PARSE_ERRORS as error:
            whole = False
            yield Rejected(str(error), line, f"Job Id: {name}")
    yield JobListing(fingerprints, whole)


def _report(job_id: str, attributes: Attributes, snapshot: Snapshot, at: float | None) -> JobReport:
    state = attributes.get("job_state")
    report = JobReport(job_id, Rank.POLL, 0, JobFacts(), _STATES.get(state or ""), state)

    def time(*names: str) -> int | None:
        if not (text := next(filter(None, map(attributes.get, names)), None)):
            return None
        moment, ambiguous = read_date(text, snapshot)
        report.dst_ambiguous |= ambiguous
        return moment or None

    if state is None or not attributes.get("ctime"):
        raise ValueError("the job record lacks its job_state or its ctime: is it cut short?")
    if state not in _STATES and state not in (*_FINISHED, _MOVED):
        raise ValueError(f"unknown job state {state[:20]!r}")
    report.submitted_at = time("ctime")
    if report.state == "PENDING" and (estimate := attributes.get("estimated.start_time")):
        with suppress(ValueError):
            report.expected_start = read_date(estimate, snapshot)[0]
    if state == _MOVED:  # any run that it shows is the other server's
        job.describe(report, attributes, None)
        report.state, report.facts.ended_at = "REVOKED", time("mtime")
        report.as_of = at or report.facts.ended_at or snapshot.captured_at
        return report
    if state == "X" and "exit_status" not in attributes:
        # OpenPBS forgets a member that has finished, and prints its parent's times and its own comment instead.
        job.describe(report, attributes, None)
        report.state = _SUBJOB_ENDINGS.get(attributes.get("comment", "").lower(), "UNKNOWN")
        report.facts.restarts, report.as_of = None, at or snapshot.captured_at
        return report
    # A job that waits for a rerun may still show the start of its last run.
    started_at = None if report.state == "PENDING" else time("start_time", "stime")
    ended_at = time("comp_time", "obittime") if state in _FINISHED else None
    used = values.duration(attributes.get("resources_used.walltime"))
    if report.dst_ambiguous and started_at and used:
        times = report.submitted_at, started_at, ended_at
        now = snapshot.at if ended_at or state not in _FINISHED else None
        report.submitted_at, started_at, ended_at = snapshot.clock.refit(times, used, now)
    if state in _FINISHED and not ended_at:
        # mtime is only the last change to the record, which may be long after the end.
        changed_at = time("mtime")
        is_late = started_at and used and (changed_at or inf) > started_at + used + _CLEANUP
        ended_at = (started_at or 0) + (used or 0) if is_late else changed_at
    job.describe(report, attributes, job.start_of(attributes, started_at, ended_at))
    if state in _FINISHED:
        job.end(report, attributes, ended_at)
    elif state == "H":
        report.reason = "JobHeldUser" if attributes.get("hold_types") == "u" else "JobHeldAdmin"
    reported = (report.submitted_at, report.facts.started_at, report.facts.ended_at)
    report.as_of = snapshot.at or max(filter(None, (at, time("mtime"), *reported)), default=snapshot.captured_at)
    return report


def _is_closed(record: str) -> bool:
    """Returns whether the record is complete. qstat ends each with a blank line, but a copy may have lost it."""
    attributes = _attributes(record)
    closed = record[len(record.rstrip()) :].count("\n") > 1 or not attributes.keys().isdisjoint(_LAST_ATTRIBUTES)
    return closed and "job_state" in attributes


def _is_usable(record: str) -> bool:
    """Returns whether a record that may lack its last lines has all the attributes that its state needs."""
    attributes = _attributes(record)
    state = attributes.get("job_state", "")
    needs = [{"ctime"}] if _STATES.get(state) == "PENDING" else [{"start_time", "stime"}]
    needs += [{"exit_status"}, {"comp_time", "obittime"}] if state in _FINISHED else []
    return record.endswith("\n") and not any(attributes.keys().isdisjoint(names) for names in needs)


def _is_complete(data: bytes) -> bool:
    last = data[max(data.rfind(b"Job Id:"), 0) :].decode(errors="replace")
    return _is_closed(last) or _is_usable(last)


TEXT_FORMAT = Format(
    "qstat",
    "pbs",
    re.compile(rb"^[ \t]{0,8}Job Id: *\d\S*\s+\w[\w.]* = ", re.MULTILINE),
    parse_text,
    Framing.LISTING,
    is_complete=_is_complete,
    may_be_empty=True,
    records=starting_with(rb"[ \t]{0,8}Job Id: *\d"),
    secrets=secrets.in_text,
)
JSON_FORMAT = Format(
    "qstat-json",
    "pbs",
    re.compile(rb'"pbs_server"\s*:\s*"[^"\n]*"\s*(?:,\s*"Jobs"|\}\s*\Z|\}\s*\n[{c])|"Jobs"\s*:\s*\{\s*"\d'),
    parse_json,
    Framing.JSON,
    records=matching(
        rb'^( {1,16})"\d[^"\n]*+": ?\{.*+(?:\n(?!\1\}).*+)*+\n\1\}'
    ),  # by its indentation: it may be invalid
    secrets=secrets.IN_JSON,
)
