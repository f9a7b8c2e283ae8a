"""Parses maui.log. It is free text, so lines that report neither a job change nor a full table are skipped."""

import re
from collections.abc import Iterator
from functools import partial

from jobtide.model.observations import JobReport, Observation, Rank, Rejected
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.parsing.log_clock import LogClock, Stamp, carry
from jobtide.schedulers.maui.job import job_report
from jobtide.schedulers.maui.settings import Overflow

_LINE = re.compile(r"^[ \t]*(\d\d/\d\d \d\d:\d\d:\d\d) +(?:(?:INFO|WARNING|ALERT|ERROR): +(.*))?", re.M | re.A)
_JOB = r"job ' *(?P<id>[^'\s]+)'"
# This line ends with the scheduling pass's Unix time, which gives the year and time zone of the timestamps.
_LOADED = re.compile(
    rf"{_JOB} loaded: +(?P<tasks>\d+) +(?P<user>\S+) +\S+ +\d+ +(?P<state>\w+) +-?\d+ +(?P<submitted>\d+) "
    r".*\s(?P<now>\d{1,11})\s*$"
)
_JOB_LINES = [
    (re.compile(pattern.replace("JOB", _JOB)), what)
    for pattern, what in (
        (r"starting JOB", "start"),
        (r"JOB completed\. ", "Completed"),
        (r"JOB rejected\s*$", "Removed"),
        (r"JOB removed on iteration .*reason: (?P<reason>\w+)", "drop"),
        (r"JOB cancelled by user", "cancel"),
        (r"JOB cannot run \(deferring job", "Deferred"),
        (r"batch hold placed on JOB", "BatchHold"),
        (r"JOB in state 'Running' has (?P<reason>exceeded its wallclock limit)", "Running"),
        (r"JOB changed states from '?(?:Running|Starting)'? to '?Idle", "rerun"),
    )
]
_OVERFLOWS = {
    "job buffer overflow (": "MMAX_JOB",
    "job buffer is full": "MMAX_JOB",
    "job buffer overflow in UIQueue": "MAX_SBUFFER",
    "buffer overflow in UIQueue": "MAX_SBUFFER",
    "node buffer is full": "MAX_MNODE",
    "tasklist for job": "MAX_MTASK",
    "job size exceeds internal maximum": "MAX_MTASK",
    "user table overflow": "MAX_MUSER",
    "group table overflow": "MAX_MGROUP",
    "account table overflow": "MAX_MACCT",
    "reservation overflow on node": "RESDEPTH",
}
_OVERFLOW = re.compile("|".join(map(re.escape, _OVERFLOWS)))
_STATES = {"start": "Running", "drop": "Removed", "cancel": "Removed", "rerun": "Idle"}


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    lines = list(_LINE.finditer(snapshot.text))
    if not lines and not snapshot.resumed:
        raise ValueError("no line starts with a stamp such as 12/31 22:02:00")
    stamps = [_stamp(line) for line in lines]
    clock = LogClock(snapshot, next((stamp.epoch for stamp in stamps if stamp.offset is not None), None))
    number = counted = 0
    for line, stamp in zip(lines, stamps, strict=True):
        try:
            at = clock.read(stamp)
            yield from _read(line[2], at) if line[2] else ()
        except PARSE_ERRORS as error:
            number, counted = number + snapshot.text.count("\n", counted, line.start()), line.start()
            yield Rejected(str(error), number, line[0][:200])


def _read(message: str, at: int) -> Iterator[Observation]:
    if found := _LOADED.match(message):
        yield _loaded(found, at)
    elif (found := _OVERFLOW.search(message)) and (found[0] != "tasklist for job" or "too large" in message):
        yield Overflow(_OVERFLOWS[found[0]], at, found[0].strip(" ("))
    elif "job '" in message:
        for pattern, what in _JOB_LINES:
            if found := pattern.match(message):
                yield _job(what, found, at)


def _loaded(found: re.Match[str], at: int) -> JobReport:
    report = job_report(found["id"], found["state"], Rank.LOG, at)
    report.submitted_at = checked_time(int(found["submitted"])) or None
    report.facts.user_name, report.facts.cpus = found["user"], bounded(int(found["tasks"])) or None
    return report


def _job(what: str, found: re.Match[str], at: int) -> JobReport:
    report = job_report(found["id"], _STATES.get(what, what), Rank.LOG, at)
    report.reason, report.state_at = report.reason or found.groupdict().get("reason"), at
    report.inferred, report.requeued = what == "cancel", what == "rerun"
    if what == "start":
        report.facts.started_at = at
    elif what in ("Completed", "Removed"):
        report.facts.ended_at = at
    return report


def _stamp(line: re.Match[str]) -> Stamp:
    loaded = _LOADED.match(line[2] or "")
    return Stamp(line[1], int(loaded["now"]) if loaded else None)


_SIGNATURE = re.compile(rb"^[ \t]*\d\d/\d\d \d\d:\d\d:\d\d +(?:(?:INFO|WARNING|ALERT|ERROR):[ \t]|M[A-Z]\w+\()", re.M)
FORMAT = Format("maui-log", "maui", _SIGNATURE, parse, Framing.LOG, heading=partial(carry, _LINE, _stamp))
