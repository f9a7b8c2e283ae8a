"""Parses `showq` from Maui or Moab, and Maui's `showq -r`, `-i` and `-b`, which each list a part of the queue."""

import re
from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from jobtide.model.observations import UNLIMITED, JobListing, JobReport, Observation, Rank, Rejected
from jobtide.parsing.dates import read_date
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.parsing.records import matching
from jobtide.schedulers.maui.job import job_report
from jobtide.schedulers.maui.settings import Overflow

Row = dict[str, str]  # by the names of plain showq's columns
_HEADER = r"(?:JOBNAME|JOBID)[ \t]+(?:USERNAME[ \t]+STATE|S[ \t]+PAR|PRIORITY[ \t]+XFACTOR|USER[ \t]+REASON)"
_HEADER_LINE = re.compile(_HEADER, re.I)
_SECTION = re.compile(r"(active|idle|eligible|blocked|completed) jobs-", re.I)
_SUMMARY = re.compile(r"\d+ +(?:of +\d|(?:\w+ )?jobs?\b(?!\S* +\w+ +\d+ +\S*\d:))|jobs: |note:|[$#>]|\S+[$#>] ", re.I)
_TOTAL = re.compile(r"total jobs?: +(\d{1,9})", re.I)
_TRUNCATED = re.compile(r"NOTE: +output truncated", re.I)
_DURATION = re.compile(r"(?:(\d+):)?(\d+):(\d\d):(\d\d)")
_NAMES = {"JOBNAME": "JOBID", "USER": "USERNAME", "PROCS": "PROC", "SYSTEMQUEUETIME": "ELIGIBLE"}
_LETTERS = {"R": "Running", "S": "Starting"}
_DATES = ("STARTTIME", "QUEUETIME", "ELIGIBLE")
_STABLE = ("JOBID", "USERNAME", "STATE", "S", "PROC", "WCLIMIT", "CLASS", *_DATES)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    columns: list[str] = []
    sections: list[str] = []
    fingerprints: dict[str, int] = {}
    reports, rows, total, intact = [], 0, None, True
    for number, line in enumerate(" ".join(line.split()) for line in snapshot.text.split("\n")):
        if found := _SECTION.match(line):
            sections.append(found[1].lower())
        elif _HEADER_LINE.match(line):
            columns = [_NAMES.get(name, name) for name in line.upper().split()]
        elif found := _TOTAL.match(line):
            total, columns = int(found[1]), []
        elif line and columns and not _SUMMARY.match(line) and sections[-1:] != ["completed"]:
            rows += 1
            try:
                row = _row(line, columns)
                fingerprint = xxh3_64_intdigest(repr([row.get(name) for name in _STABLE]).encode())
                if (job_id := snapshot.known.get(fingerprint)) is None:
                    reports.append(_report(row, snapshot))
                    job_id = reports[-1].job_id
                fingerprints[job_id] = fingerprint
            except PARSE_ERRORS as error:
                intact = False
                yield Rejected(str(error), number, line.split()[0])
    # An undated listing is at least as new as the newest time in it.
    at = snapshot.at or max((report.as_of for report in reports), default=0) or snapshot.captured_at
    for report in reports:
        report.as_of = at
        yield report
    if truncated := _TRUNCATED.search(snapshot.text):
        yield Overflow("MAX_SBUFFER", at, "showq was truncated")
    if sections and total is None:
        yield Rejected("the listing stops before its `Total Jobs` line", snapshot.text.rstrip().count("\n"))
    elif not (sections or columns or snapshot.resumed):
        raise ValueError("no table of jobs: expected the output of `showq`")
    yield JobListing(fingerprints, intact and not truncated and rows == total and len(sections) >= 3)


def _row(line: str, columns: list[str]) -> Row:
    """Splits a row. The last column may hold spaces, because it is a date of four words or free text."""
    words = line.split(maxsplit=len(columns) - 1)
    if len(words) != len(columns):
        raise ValueError(f"the row has fewer than the {len(columns)} columns of its header")
    row = dict(zip(columns, words, strict=True))
    return row if "STATE" in row else row | {"JOBID": row["JOBID"].rstrip("+*-_")}


def _report(row: Row, snapshot: Snapshot) -> JobReport:
    state = row.get("STATE") or (_LETTERS.get(row["S"], row["S"]) if "S" in row else "Idle")
    report = job_report(row["JOBID"].rstrip("*"), state, Rank.POLL, 0)
    facts = report.facts
    facts.user_name, facts.partition = row.get("USERNAME"), row.get("CLASS")
    if "PROC" in row:
        if not row["PROC"].isdecimal():
            raise ValueError(f"cannot read the number {row['PROC'][:40]!r}")
        facts.cpus = bounded(int(row["PROC"])) or None
    if "WCLIMIT" in row:
        facts.time_limit_seconds = _limit(row["WCLIMIT"])
    for name in row.keys() & _DATES:
        at, report.dst_ambiguous = read_date(row[name], snapshot) if row[name] != "-" else (0, False)
        report.as_of = at
        if name == "STARTTIME":
            facts.started_at = at or None
        elif name == "QUEUETIME":
            report.submitted_at = at or None
        elif at:
            report.state_at = at
    return report


def _limit(text: str) -> int:
    if text.upper() == "INFINITY":
        return UNLIMITED
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(f"cannot read the time limit {text[:40]!r}")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return bounded(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def _is_complete(data: bytes) -> bool:
    return bool(re.search(rb"(?i)total (?:jobs?|backlog): +\d|\d+ jobs? +\d+ of|user +reason", data[-1000:]))


_SIGNATURE = re.compile(rb"^[ \t]*(?:active jobs-{5}|%s)" % _HEADER.encode(), re.I | re.MULTILINE)
FORMAT = Format(
    "showq",
    "maui",
    _SIGNATURE,
    parse,
    Framing.LISTING,
    is_complete=_is_complete,
    records=matching(rb"^\d\S*+ ++\S++ ++[A-Z].*+\n"),
)
