"""Parses the accounting file, which has one line for each run that has ended: fields between colons, or JSON."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation
from jobtide.parsing import secrets
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.parsing.lines import each_line
from jobtide.schedulers.gridengine import json_lines, record, values
from jobtide.schedulers.gridengine.record import Record

FIELDS = 43  # in version 6.0; later versions add more
_USUAL_FIELDS = 45
# From the job's number to `failed`. The name before it may hold colons.
_NUMBERS = r"\d++:[^:\n]*+:-?\d++(?::(?:0|\d{9,}+)){3}:\d++:-?\d++:"
_START = rf"(?:[^:\n]{{1,512}}+:){{4}}[^\n]{{1,512}}?:{_NUMBERS}"
_JSON_START = r'\{(?=[^\n]*"job_number":)(?=[^\n]*"qname":)'
_NEXT_NUMBERS = re.compile(f":(?={_NUMBERS})")
# Univa's and Altair's versions have it in field 52. Fields are counted from the end of the request, as in `fields_of`.
_TO_REQUEST = rf"(?>{_START}(?:[^:\n]*+:){{27}}|(?:[^:\n]*+:){{40}})"
SUBMIT_COMMAND = _TO_REQUEST.encode() + rb"(?>(?:[^:\n]*+:)*?\d++\.\d++:)(?:[^:\n]*+:){10}([^:\n]*+)"


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    def read(line: str) -> Iterator[Observation]:
        return record.reports(from_json(line) if line[0] == "{" else from_fields(line), snapshot)

    return record.tasks_first(each_line(snapshot, read, is_record=re.compile(rf"\{{|{_START}").match))


def from_fields(line: str) -> Record:
    fields = fields_of(line)
    submitted_at, started_at, ended_at = map(values.time, fields[9:12])
    return Record(
        job_id=values.job_id(fields[6], fields[36]),
        queue=fields[1],
        host=fields[2],
        owner=fields[4],
        name=fields[5],
        project=fields[32],
        submitted_at=submitted_at,
        started_at=started_at,
        ended_at=ended_at,
        failed=values.count(fields[12]),
        exit_status=-1 if fields[13] == "-1" else values.count(fields[13]),
        is_parallel=fields[34] != "NONE",
        slots=values.count(fields[35]),
        category=fields[40],
        wall_seconds=_seconds(float(fields[14])),
        cpu_seconds=_seconds(float(fields[37])),
        max_rss_bytes=bounded(float(fields[17]) * 1024),
        max_vm_bytes=bounded(float(fields[43])),
        task=fields[42],
        reservation=fields[44] if len(fields) > 44 else "0",
    )


def fields_of(line: str) -> list[str]:
    """Numbers the fields from 1, as the manual does. A colon in the name or in the request shifts what follows it."""
    fields = ["", *line.split(":")]
    if len(fields) <= FIELDS:
        raise ValueError(f"the record has {len(fields) - 1} fields, and not {FIELDS} or more: is it cut short?")
    if len(fields) != _USUAL_FIELDS + 1 or not (fields[6].isdecimal() and len(fields[10]) >= 9):
        before_name = len(":".join(fields[1:5])) + 1
        ends = [found.start() for found in _NEXT_NUMBERS.finditer(line, before_name)]
        # Zeros in the usage look alike, but are not followed by times.
        ends = [end for end in ends if re.match(r":\d+:[^:]*:-?\d+(:0){0,2}:\d{9}", line[end:])] or ends[:1]
        if len(ends) > 1:
            raise ValueError("the job's name or request imitates a record, so it is not known which job this is")
        for end in ends:
            fields[5:] = [line[before_name:end], *line[end + 1 :].split(":")]
    end = next((place for place in range(41, len(fields)) if re.fullmatch(r"\d+\.\d+", fields[place])), 41)
    fields[40:end] = [":".join(fields[40:end])]
    if len(fields) <= FIELDS:
        raise ValueError("the record is cut short")
    if fields[42] != "NONE" and fields[34] == "NONE":
        raise ValueError("the record names a task, but no parallel environment: are its fields shifted?")
    return fields


def from_json(line: str) -> Record:
    run = json_lines.read(line, json_lines.Run)
    of_system = run.usage.rusage or run.usage
    of_execd = run.usage.eusage or run.usage.usage or run.usage
    return Record(
        job_id=values.job_id(str(run.job_number), str(run.task_number)),
        queue=run.qname,
        host=run.hostname,
        owner=run.owner,
        name=run.job_name or "",
        project=run.project or "",
        submitted_at=values.time(str(run.submission_time)),
        started_at=values.time(str(run.start_time)),
        ended_at=values.time(str(run.end_time)),
        failed=bounded(run.failed),
        exit_status=run.exit_status,
        is_parallel=run.granted_pe not in (None, "NONE") or run.slots > 1,
        slots=bounded(run.slots),
        category=run.category or "",
        wall_seconds=None if of_system.ru_wallclock is None else _seconds(of_system.ru_wallclock),
        cpu_seconds=_seconds(of_system.ru_utime + of_system.ru_stime if of_execd.cpu is None else of_execd.cpu),
        max_rss_bytes=bounded(of_system.ru_maxrss * 1024),
        max_vm_bytes=bounded(of_execd.maxvmem),
        task=run.pe_taskid or "NONE",
        reservation=str(run.arid),
        deleted_by=run.deleted_by or "",
    )


def _seconds(number: float) -> float:
    return round(bounded(number * 1000) / 1000, 3)


FORMAT = Format(
    "gridengine-accounting",
    "gridengine",
    re.compile(f"^(?:{_START}|{_JSON_START})".encode(), re.MULTILINE),
    parse,
    Framing.LOG,
    secrets=secrets.all_of(secrets.matches(rb"(?m)^" + SUBMIT_COMMAND), json_lines.SECRETS),
)
