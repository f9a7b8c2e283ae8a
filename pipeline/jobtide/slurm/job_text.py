"""`scontrol show job`, with or without `-d` and `-o`, also as a web page with a usage block on top."""

import re
from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from jobtide.reading.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.reading.limits import MAX_RECORD
from jobtide.reading.observations import JobListing, JobReport, Observation, Rejected, Usage
from jobtide.slurm import values
from jobtide.slurm.job_record import CutRecord, lacks_body, read_job

_START = b"\nJobId="
_EMPTY = b"No jobs in the system"
_SIGNATURE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*(?:JobId=\d+ (?!UserId=)|No jobs in the system)", re.MULTILINE)
_STRAY_LINE = re.compile(rb"^   [A-Z][\w/:]*=", re.MULTILINE)
_LAST_LINE = re.compile(rb"\s(?:Power|StdOut|TresPer\w+|MailType|NtasksPerTRES)[=:][^\n]*\s*\Z|\n\s*\n\Z")
_USAGE = re.compile(r"^\s*(MaxRAM|MaxRSS|MaxVMSize|AveDiskRead|AveDiskWrite)=(\S+)", re.MULTILINE)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    top, *records = _split(snapshot.data)
    whole = snapshot.resumed or not _STRAY_LINE.search(top)
    if not whole:
        yield Rejected("the snapshot starts in the middle of a job record", text=top.decode(errors="replace"))
    if not records and _EMPTY not in top:
        if whole and not snapshot.resumed:
            yield Rejected("no job record, and not `No jobs in the system` either", text=snapshot.text[:400])
        return
    usage = _usage(top.decode(errors="replace")) if len(records) == 1 else None
    marks: dict[str, int] = {}
    reports: list[tuple[int, JobReport]] = []
    faults: list[tuple[int, str]] = []
    repeated = set()
    for place, record in enumerate(records):
        mark = xxh3_64_intdigest(_steady(record))
        if usage or (job_id := snapshot.known.get(mark)) is None:
            job_id = record[:20].partition(b" ")[0].decode(errors="replace")
            try:
                if len(record) > MAX_RECORD:
                    raise ValueError("the job record is longer than the limit of 1 MiB")
                reports.append((place, read_job(f"JobId={record.decode(errors='replace')}", snapshot)))
            except PARSE_ERRORS as error:
                faults.append((place, str(error)))
                if isinstance(error, CutRecord):
                    whole = False
                    continue
        if marks.setdefault(job_id, mark) != mark and snapshot.at is not None:
            repeated.add(job_id)
    for place, report in reports:
        if report.job_id in repeated:
            faults.append((place, f"job {report.job_id} is listed twice: forged, or two polls ran together"))
        else:
            report.usage = usage
            yield report
    yield from _locate(sorted(faults), top, records)
    yield JobListing(marks | dict.fromkeys(repeated, 0), whole and not usage)


def _split(data: bytes) -> list[bytes]:
    """The text above the first record, then each record from its id on."""
    if (first := _SIGNATURE.search(data, 0, 4096)) and first[0][:1] in b" \t":
        data = re.sub(rb"(?m)^" + re.escape(first[0][: -len(first[0].lstrip())]), b"", data)  # an indented copy
    pieces = data.split(_START)
    if pieces[0].startswith(_START[1:]):
        pieces[:1] = [b"", pieces[0][len(_START) - 1 :]]
    else:
        pieces[0] += b"\n"
    if min(map(len, pieces[1:]), default=9999) > 1400 or not any(map(lacks_body, pieces[1:])):
        return pieces
    records = pieces[:2]
    for piece in pieces[2:]:
        if lacks_body(records[-1]):
            records[-1] += _START + piece
        else:
            records.append(piece)
    return records


def _steady(record: bytes) -> bytes:
    """The record without what changes while nothing happens."""
    return record


def _usage(top: str) -> Usage | None:
    if not (found := dict(_USAGE.findall(top))):
        return None
    sizes = {name: values.size(value) or None for name, value in found.items()}
    return Usage(
        max_rss_bytes=sizes.get("MaxRAM") or sizes.get("MaxRSS"),
        max_vm_bytes=sizes.get("MaxVMSize"),
        disk_read_bytes=sizes.get("AveDiskRead"),
        disk_write_bytes=sizes.get("AveDiskWrite"),
    )


def _locate(faults: list[tuple[int, str]], top: bytes, records: list[bytes]) -> Iterator[Rejected]:
    line, counted = top.count(b"\n"), 0
    for place, reason in faults:
        line += sum(record.count(b"\n") + 1 for record in records[counted:place])
        counted = place
        yield Rejected(reason, line, f"JobId={records[place][:200].decode(errors='replace')}")


def _ends_whole(data: bytes) -> bool:
    last = data[max(data.rfind(_START), 0) :]
    if b"JobId=" not in last:
        return _EMPTY in last
    folder = last.find(b"WorkDir=")
    one_line = last.endswith(b"\n") and b"\n" not in last[last.find(b"Requeue=") : folder]
    return folder > 0 and (one_line or _LAST_LINE.search(last, folder) is not None)


def _resumes(data: bytes) -> bool:
    return _STRAY_LINE.search(re.split(rb"JobId=\d|NodeName=|\ncaptured ", data, maxsplit=1)[0]) is not None


FORMAT = Format("slurm-jobs", "slurm", _SIGNATURE, parse, Framing.LISTING, ends_whole=_ends_whole, resumes=_resumes)
