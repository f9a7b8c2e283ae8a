"""Parses `scontrol show job`, with or without `-d` and `-o`, and also as a web page with a usage block on top."""

import re
from collections.abc import Iterator
from typing import Any

import stringzilla

from jobtide.model.observations import JobListing, JobReport, Observation, Rejected, Usage
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import MAX_RECORD
from jobtide.parsing.records import starting_with
from jobtide.schedulers.slurm import job_fingerprints, secrets, values
from jobtide.schedulers.slurm.job_record import CutRecord, lacks_body, lacks_tail, read_job

_START = b"\nJobId="
_FIRST_WORDS = re.compile(rb"\d+ \w+=")
_LONGEST_JOINED = 1 << 16  # bytes; limited because the whole record is searched again for each added piece
_EMPTY = b"No jobs in the system"
_SIGNATURE = re.compile(
    rf"^[ \t]*(?:JobId=\d++(?!{values.BEFORE_OWNER}) |No jobs in the system)".encode(), re.MULTILINE
)
_STRAY_LINE = re.compile(rb"^   [A-Z][\w/:]*=", re.MULTILINE)
_LAST_LINE = re.compile(rb"\s(?:Power|StdOut|TresPer\w+|MailType|NtasksPerTRES)[=:][^\n]*+\s*+\Z|\n[^\S\n]*+\n\Z")
_USAGE = re.compile(r"^[ \t]*(MaxRAM|MaxRSS|MaxVMSize|AveDiskRead|AveDiskWrite)=(\S+)", re.MULTILINE)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    top, records = _split(snapshot.data)
    changed, stale = job_fingerprints.compare(records, listed := snapshot.listed)
    if any(lacks_body(record := bytes(records[index])) or lacks_tail(record) for index in changed):
        changed, stale = job_fingerprints.compare(records := _rejoined(records), listed)
    if usage := _usage(top.decode(errors="replace")) if len(records) == 1 else None:
        changed, stale = job_fingerprints.compare(records, {})[0], set(listed)  # its only record is always parsed
    whole = snapshot.resumed or not _STRAY_LINE.search(top)
    if not whole:
        yield Rejected("the snapshot starts in the middle of a job record", text=top.decode(errors="replace"))
    if not records and _EMPTY not in top:
        if whole and not snapshot.resumed:
            yield Rejected("no job record, and not `No jobs in the system` either", text=snapshot.text[:400])
        return
    reports: list[tuple[int, JobReport]] = []
    faults: list[tuple[int, str]] = []
    fingerprints: dict[str, int] = {}
    repeated: set[str] = set()
    for index, fingerprint in changed.items():
        record = bytes(records[index])
        try:
            if len(record) > MAX_RECORD:
                raise ValueError("the job record is longer than the limit of 1 MiB")
            reports.append((index, read_job(f"JobId={record.decode(errors='replace')}", snapshot)))
        except PARSE_ERRORS as error:
            faults.append((index, str(error)))
            if isinstance(error, CutRecord):
                whole = False
                continue
        job_id = record[:20].partition(b" ")[0].decode(errors="replace")
        fingerprint = job_fingerprints.vetted(fingerprint, record)
        was_skipped = job_id in listed and job_id not in stale
        if (fingerprints.setdefault(job_id, fingerprint) != fingerprint or was_skipped) and snapshot.at is not None:
            repeated.add(job_id)
    for index, report in reports:
        if report.job_id in repeated:
            faults.append((index, f"job {report.job_id} is listed twice: forged, or two polls ran together"))
        else:
            report.usage = usage
            yield report
    yield from _locate(sorted(faults), top, records)
    yield JobListing(fingerprints | dict.fromkeys(repeated, 0), whole and not usage, stale)


def _split(data: bytes) -> tuple[bytes, list[Any]]:
    """Returns the text above the first record, and each record from its id on. They are views, as few are parsed."""
    if (first := _SIGNATURE.search(data, 0, 4096)) and first[0][:1] in b" \t":
        data = re.sub(rb"(?m)^" + re.escape(first[0][: -len(first[0].lstrip())]), b"", data)  # an indented copy
    above, *pieces = stringzilla.split_iter(data, _START)
    top = bytes(above) + b"\n"
    if top.startswith(_START[1:]):
        top, pieces[:0] = b"", [above[len(_START) - 1 :]]
    return top, pieces


def _rejoined(pieces: list[Any]) -> list[bytes]:
    """Rejoins records that were split because a name or command line contains what looks like a record's start."""
    records: list[bytes] = []
    for piece in map(bytes, pieces):
        last = records[-1] if records else None
        if last is not None and (lacks_body(last) or (_may_continue(last) and not _FIRST_WORDS.match(piece))):
            records[-1] += _START + piece
        else:
            records.append(piece)
    return records


def _may_continue(record: bytes) -> bool:
    return len(record) < _LONGEST_JOINED and lacks_tail(record)


def _usage(top: str) -> Usage | None:
    if not (found := dict(_USAGE.findall(top))):
        return None
    sizes = {name: values.size(value) or None for name, value in found.items()}
    return Usage(
        max_rss_bytes=sizes.get("MaxRAM") or sizes.get("MaxRSS"),
        peak_memory_bytes=sizes.get("MaxRAM"),
        max_vm_bytes=sizes.get("MaxVMSize"),
        disk_read_bytes=sizes.get("AveDiskRead"),
        disk_write_bytes=sizes.get("AveDiskWrite"),
    )


def _locate(faults: list[tuple[int, str]], top: bytes, records: list[Any]) -> Iterator[Rejected]:
    line, counted = top.count(b"\n"), 0
    for index, reason in faults:
        line += sum(record.count(b"\n") + 1 for record in records[counted:index])
        counted = index
        yield Rejected(reason, line, f"JobId={bytes(records[index][:200]).decode(errors='replace')}")


def _is_complete(data: bytes) -> bool:
    last = data[max(data.rfind(_START), 0) :]
    if b"JobId=" not in last:
        return _EMPTY in last
    folder = last.find(b"WorkDir=")
    one_line = last.endswith(b"\n") and b"\n" not in last[last.find(b"Requeue=") : folder]
    return folder > 0 and (one_line or _LAST_LINE.search(last, folder) is not None)


def _resumes(data: bytes) -> bool:
    return _STRAY_LINE.search(re.split(rb"JobId=\d|NodeName=|\ncaptured ", data, maxsplit=1)[0]) is not None


FORMAT = Format(
    "slurm-jobs",
    "slurm",
    _SIGNATURE,
    parse,
    Framing.LISTING,
    is_complete=_is_complete,
    resumes=_resumes,
    records=starting_with(rb"[ \t]*JobId=\d"),
    secrets=secrets.in_job_text,
)
