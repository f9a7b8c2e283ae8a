"""Parses `qacct -j`."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation
from jobtide.parsing import secrets
from jobtide.parsing.dates import read_date
from jobtide.parsing.format import Format, Framing, Snapshot, or_rejected
from jobtide.parsing.records import starting_with
from jobtide.schedulers.gridengine import record, values
from jobtide.schedulers.gridengine.drafts import JobDraft

_TIMES = ("qsub_time", "start_time", "end_time")
_NEEDED = ("qname", "hostname", "owner", "jobnumber", *_TIMES, "slots", "failed", "maxvmem", "exit_status")
_SECONDS = re.compile(r"(\d{1,15}(?:\.\d*)?)s?")
# As Univa's versions and Open Cluster Scheduler print times.
_NUMERIC_TIMES = (
    re.compile(r"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>\d{4}) (?P<time>\d\d:\d\d:\d\d)(?:\.\d+)?"),
    re.compile(r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)[ T](?P<time>\d\d:\d\d:\d\d)(?:\.\d+)?"),
)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    observations = list(_each_record(snapshot))
    _name_tasks([each for each in observations if isinstance(each, JobDraft)])
    return record.tasks_first(observations)


def _each_record(snapshot: Snapshot) -> Iterator[Observation]:
    fields, first = dict[str, str](), 0
    for number, line in enumerate([*snapshot.text.split("\n"), "=" * 10]):
        if line.startswith(("=" * 10, "Total System Usage")):
            yield from or_rejected(_reports, fields, snapshot, line=first, text=f"job {fields.get('jobnumber', '')}")
            fields, first = {}, number
        elif len(pair := line.split(None, 1)) == 2:
            fields[pair[0].lower()] = pair[1].rstrip()


def _name_tasks(drafts: list[JobDraft]) -> None:
    """Old versions do not say which records are a parallel job's tasks. Those start within a later record of it."""
    later: dict[str, JobDraft] = {}
    for draft in reversed(drafts):
        job = later.get(draft.job_id)
        start, job_start = draft.facts.started_at or 0, job and job.facts.started_at
        if draft.may_be_task and job and job_start and job_start <= start < job.as_of:
            is_earlier_run = draft.state == "REQUEUED" or (draft.facts.started_at, draft.usage) == (
                job_start,
                job.usage,
            )
            if not is_earlier_run:
                draft.task = "unnamed"
                continue
        later[draft.job_id] = draft


def _reports(fields: dict[str, str], snapshot: Snapshot) -> Iterator[Observation]:
    if "qname" not in fields:
        return  # a title or a summary
    if lacking := [name for name in _NEEDED if name not in fields]:
        raise ValueError(f"the record lacks {lacking[0]}: is it cut short?")
    times, ambiguous = zip(*(_time(fields[name], snapshot) for name in _TIMES), strict=True)
    wall_seconds = _seconds(fields.get("ru_wallclock", ""))
    if any(ambiguous):
        times = snapshot.clock.refit(times, wall_seconds, snapshot.captured_at)
    task, rss, status = fields.get("taskid", ""), fields.get("ru_maxrss", ""), fields["exit_status"].split()[0]
    run = record.Record(
        job_id=values.job_id(fields["jobnumber"], task if task.isdecimal() else None),
        queue=fields["qname"],
        host=fields["hostname"],
        owner=fields["owner"],
        name=fields.get("jobname", ""),
        project=fields.get("project", ""),
        submitted_at=times[0],
        started_at=times[1],
        ended_at=times[2],
        failed=values.count(fields["failed"].split()[0]),
        exit_status=-1 if status == "-1" else values.count(status),
        is_parallel=fields.get("granted_pe", "NONE") != "NONE",
        slots=values.count(fields["slots"]),
        category=fields.get("category"),
        wall_seconds=wall_seconds,
        cpu_seconds=_seconds(fields.get("cpu", "")),
        # It is in KiB, although some versions print it as if it were in bytes.
        max_rss_bytes=(values.size(rss) or 0) * 1024,
        max_vm_bytes=values.size(fields["maxvmem"]),
        task=fields.get("pe_taskid"),
        reservation=fields.get("arid", "0"),
        deleted_by=fields.get("deleted_by", ""),
    )
    yield from record.reports(run, snapshot, dst_ambiguous=any(ambiguous))


def _seconds(text: str) -> float | None:
    return float(found[1]) if (found := _SECONDS.fullmatch(text)) else None


def _time(text: str, snapshot: Snapshot) -> tuple[int | None, bool]:
    if text == "-/-" or re.search(r"\b(1969|1970)\b", text):
        return None, False
    for found in filter(None, (pattern.fullmatch(text) for pattern in _NUMERIC_TIMES)):
        local = "{year}-{month}-{day}T{time}".format_map(found.groupdict())
        return snapshot.clock.latest(local, snapshot.captured_at), len(snapshot.clock.readings(local)) > 1
    return read_date(text, snapshot)


def _complete_size(data: bytes, heading: str, idle: bool) -> int:
    if idle and re.search(rb"\n(?:category|maxrss) [^\n]*\n\s*\Z", data[-8192:]):
        return len(data)
    return data.rfind(b"\n=====", data.find(b"qname")) + 1  # a title stays with the first record


FORMAT = Format(
    "qacct",
    "gridengine",
    re.compile(rb"^={40,}\s+qname +\S", re.MULTILINE),
    parse,
    Framing.LOG,
    complete_size=_complete_size,
    may_be_empty=True,
    records=starting_with(rb"={40}"),
    secrets=secrets.after(b"\nsubmit_cmd", rb"(?:_line)? (.*+)"),
)
