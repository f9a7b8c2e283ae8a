"""Parses the accounting file, which has one line for each run that has ended."""

import re
from collections.abc import Iterator
from functools import partial

from jobtide.model.observations import Observation
from jobtide.parsing import secrets
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.parsing.lines import each_line
from jobtide.schedulers.gridengine import record, requests

FIELDS = 43  # in version 6.0; later versions add more
_START = r"(?:[^:\n]{1,512}:){5}\d+:[^:\n]*:-?\d+(?::\d+){5}:"
# Univa's and Altair's versions have it in field 52. Fields are counted from the end of the request, as in `read`.
SUBMIT_COMMAND = rb"(?:[^:\n]*+:){40}(?>(?:[^:\n]*+:)*?\d++\.\d++:)(?:[^:\n]*+:){10}([^:\n]*+)"


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    return each_line(snapshot, partial(read, snapshot=snapshot), is_record=re.compile(_START).match)


def read(line: str, snapshot: Snapshot, written_at: int | None = None) -> Iterator[Observation]:
    """`written_at` stands for the end of a run that has none."""
    fields = ["", *line.split(":")]  # numbered from 1, as in the manual
    if len(fields) <= FIELDS:
        raise ValueError(f"the record has {len(fields) - 1} fields, and not {FIELDS} or more: is it cut short?")
    # A colon in the request, as in h_rt=1:00:00, shifts what follows it.
    end = next((place for place in range(41, len(fields)) if re.fullmatch(r"\d+\.\d+", fields[place])), 41)
    fields[40:end] = [":".join(fields[40:end])]
    if len(fields) <= FIELDS:
        raise ValueError("the record is cut short")
    if fields[42] != "NONE":
        return  # one task of a parallel job, whose own record follows
    submitted_at, started_at, ended_at = map(time, fields[9:12])
    run = record.Record(
        job_id=requests.job_id(fields[6], fields[36]),
        queue=fields[1],
        host=fields[2],
        owner=fields[4],
        name=fields[5],
        project=fields[32],
        submitted_at=submitted_at,
        started_at=started_at,
        ended_at=ended_at or written_at,
        failed=requests.count(fields[12]),
        exit_status=requests.count(fields[13]),
        is_parallel=fields[34] != "NONE",
        slots=requests.count(fields[35]),
        category=fields[40],
        wall_seconds=float(fields[14]),
        cpu_seconds=round(bounded(float(fields[37]) * 1000) / 1000, 3),
        max_rss_bytes=bounded(float(fields[17]) * 1024),
        max_vm_bytes=bounded(float(fields[43])),
    )
    yield from record.reports(run, snapshot)


def time(text: str) -> int | None:
    """Univa's and Altair's versions write milliseconds."""
    if not text.isdecimal():
        raise ValueError(f"cannot read the time {text[:40]!r}")
    return checked_time(int(text[:-3] if len(text) == 13 else text[:20])) or None


FORMAT = Format(
    "gridengine-accounting",
    "gridengine",
    re.compile(f"^{_START}".encode(), re.MULTILINE),
    parse,
    Framing.LOG,
    secrets=secrets.matches(rb"(?m)^" + SUBMIT_COMMAND),
)
