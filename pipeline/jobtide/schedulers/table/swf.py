"""Parses the Standard Workload Format: comments about the log, and then 18 numbers a job, with -1 for unknown."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from jobtide.changes.job_times import EARLIEST
from jobtide.model.observations import JobFacts, JobReport, Observation, Rank, Rejected, Usage
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import bounded

FIELDS = 18
_SETTING = re.compile(r"^[ \t]*;[ \t]*(UnixStartTime|Preemption)[ \t]*:[ \t]*(\w{1,20})", re.IGNORECASE | re.MULTILINE)
_STATES = {0: "FAILED", 1: "COMPLETED", 2: "PREEMPTED", 3: "COMPLETED", 4: "FAILED", 5: "CANCELLED"}
_PARTIAL, _CANCELLED = (2, 3, 4), 5
_TITLE_LINES = 5
_NO_WAIT = "a job has no wait time, so it counts as starting at its submit time, and its wait is unknown"
_OTHER_STATUS = "a status is none of the format's, so the job's state is UNKNOWN"


class Line(NamedTuple):
    submit: float | None
    wait: float | None
    run: float | None
    processors: float | None
    cpu_each: float | None
    kibibytes_each: float | None
    processors_asked: float | None
    time_asked: float | None
    kibibytes_asked: float | None
    status: float | None
    user: str | None
    group: str | None
    queue: str | None


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    settings = _settings(snapshot.heading)
    numbered = [(number, line.strip()) for number, line in enumerate(snapshot.text.split("\n")) if line.strip()]
    # The lines of one job follow one another.
    for job_id, group in groupby(numbered, key=lambda each: each[1].split(None, 1)[0]):
        lines = list(group)
        if job_id.startswith(";"):
            settings |= _settings("\n".join(text for _, text in lines))
            continue
        if not (job_id.isdecimal() or snapshot.resumed or settings or lines[0][0] >= _TITLE_LINES):
            continue
        origin = settings.get("unixstarttime", "")
        try:
            parsed = [_line(text) for _, text in lines]
            whole = [line for line in parsed if line.status not in _PARTIAL]
            # Where a line sums up the parts of a job, the parts only repeat it.
            is_summed_up = whole or settings.get("preemption") == "double"
            reports = [
                _reports(job_id, run, origin) for run in ([[each] for each in whole] if is_summed_up else [parsed])
            ]
        except _Undated as error:
            raise ValueError(str(error)) from None
        except PARSE_ERRORS as error:
            yield Rejected(str(error), lines[0][0], lines[0][1][:200])
        else:
            yield from (report for some in reports for report in some)


class _Undated(Exception):
    """The same is true of every job."""


def _line(text: str) -> Line:
    words = text.partition(";")[0].split()
    try:
        if len(words) < FIELDS or not words[0].isdecimal():
            raise ValueError
        numbers = [None if word[0] == "-" else bounded(float(word)) + float(word) % 1 for word in words[1:11]]
    except ValueError:
        raise ValueError(f"not a job of the Standard Workload Format, which has {FIELDS} numbers") from None
    user, group, _, queue, partition = (None if word[0] == "-" else word for word in words[11:16])
    return Line._make([*numbers, user, group, queue or partition])


def _reports(job_id: str, parts: list[Line], origin: str) -> list[JobReport]:
    """Each part of a job is an attempt. It waited since the part before it ended."""
    first = parts[0]
    submitted_at = None if first.submit is None else _unix_time(first.submit, origin)
    reports, since = [], submitted_at
    for number, line in enumerate(parts):
        report = _report(job_id, line)
        facts = report.facts
        if number and line.submit is not None:
            since = max(since or 0, _unix_time(line.submit, origin))
        has_run = line.run is not None and bool(line.run or line.processors or line.status != _CANCELLED)
        left_queue_at = since and checked_time(since + (line.wait or 0) + 0.5)
        report.submitted_at = submitted_at
        if has_run:
            facts.started_at, facts.elapsed_seconds = left_queue_at, int((line.run or 0) + 0.5)
            since = left_queue_at and left_queue_at + facts.elapsed_seconds
            if line.wait is None and not number:
                report.submitted_at = submitted_at = None
                report.notices += (_NO_WAIT,)
        elif line.wait is not None and line.status == _CANCELLED:
            facts.ended_at = left_queue_at
        elif line.wait is not None:
            facts.started_at = left_queue_at
        facts.restarts, report.provisional = number if len(parts) > 1 else None, not report.submitted_at
        report.as_of = max(since or 0, left_queue_at or 0)
        reports.append(report)
    return reports


def _report(job_id: str, line: Line) -> JobReport:
    cpus = line.processors or line.processors_asked
    facts = JobFacts(user_name=line.user, account=line.group, partition=line.queue, cpus=int(cpus) if cpus else None)
    facts.time_limit_seconds = int(line.time_asked) if line.time_asked else None
    facts.memory_bytes = bounded(cpus * line.kibibytes_asked * 1024) if cpus and line.kibibytes_asked else None
    status = None if line.status is None else int(line.status)
    report = JobReport(job_id, Rank.ACCOUNTING, 0, facts, "UNKNOWN")
    if status is not None:
        report.state, report.native_state = _STATES.get(status, "UNKNOWN"), str(status)
        report.notices = () if status in _STATES else (_OTHER_STATUS,)
    cpu_seconds = float(cpus * line.cpu_each) if cpus and line.cpu_each is not None else None
    used_by_each = bounded(line.kibibytes_each * 1024) if line.kibibytes_each else None
    if cpu_seconds is not None or used_by_each:
        report.usage = Usage(max_rss_bytes=used_by_each, cpu_seconds=cpu_seconds)
        report.usage.peak_memory_bytes = bounded(cpus * used_by_each) if cpus and used_by_each else None
    return report


def _unix_time(offset: float, origin: str) -> int:
    """Some logs have Unix seconds in place of offsets."""
    start = int(origin) if origin.isdecimal() else 0
    if start + offset < EARLIEST:
        raise _Undated("the log does not say when it began: add a line such as `; UnixStartTime: 1767225600` on top")
    return checked_time((offset if start and offset >= start >= EARLIEST else start + offset) + 0.5)


def _settings(comments: str) -> dict[str, str]:
    return {name.lower(): value.lower() for name, value in _SETTING.findall(comments)}


def _heading(data: bytes, heading: str) -> str | None:
    settings = _settings(f"{heading}\n{data.decode(errors='replace')}") if b";" in data else {}
    return "\n".join(f";{name}:{value}" for name, value in settings.items())


def _complete_size(data: bytes, heading: str, idle: bool) -> int:
    """Leaves out the last job, as more of its parts may follow."""
    end = data.rfind(b"\n") + 1
    start = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
    job_id = data[start:end].split(None, 1)[:1]
    while not idle and end and data[start:end].split(None, 1)[:1] == job_id and b"".join(job_id).isdigit():
        end, start = start, data.rfind(b"\n", 0, max(start - 1, 0)) + 1
    return end


_NUMBER = rb"[ \t]++-?\d[\d.]*+"
_JOB = rb"\d++(?:%b){10}(?:[ \t]++\S++){2}(?:%b){5}\s*?$" % (_NUMBER, _NUMBER)
_SIGNATURE = re.compile(rb"^[ \t]*+(?:;[ \t]*+(?:UnixStartTime|MaxJobs|MaxRecords|MaxProcs)[ \t]*:|%b)" % _JOB, re.M)
FORMAT = Format("swf", "swf", _SIGNATURE, parse, Framing.LOG, complete_size=_complete_size, heading=_heading)
