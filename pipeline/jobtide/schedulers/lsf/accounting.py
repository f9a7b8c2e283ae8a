"""Parses `lsb.acct`, which has one record for each ending. A record's script is never kept."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from jobtide.model.observations import JobFacts, JobReport, Rank, Usage
from jobtide.parsing.format import Format, Framing
from jobtide.parsing.limits import bounded
from jobtide.schedulers.lsf import job, records, secrets
from jobtide.schedulers.lsf.records import Fields


def finished(fields: Fields) -> Iterator[JobReport]:
    ended_at, number = fields.time(), fields.number()
    uid, cpus, submitted_at = fields.number(), fields.skip(1).number(), fields.time()
    facts = JobFacts(started_at=fields.skip(2).time(), ended_at=ended_at, cpus=bounded(cpus), nodes=())
    facts.user_name, facts.partition = fields.text(), fields.text()
    fields.skip(9).texts()
    slots, status = job.slots_by_host(fields.texts()), fields.number()
    facts.name = job.without_indices(fields.skip(1).text())
    cpu_times = fields.skip(1).real(), fields.real()
    facts.account, exit_status = fields.skip(18).text() or None, fields.number()
    index, peak_kibibytes = fields.skip(3).number(), fields.number()
    termination, rest = job.TERMINATIONS.get(fields.skip(7).number()), fields.rest()
    report = JobReport(
        "",
        Rank.ACCOUNTING,
        ended_at or 0,
        facts,
        submitted_at=submitted_at,
        provisional=not submitted_at,
        user_id=str(uid),
    )
    job.end(report, termination, is_done=bool(status & records.DONE), has_run=facts.started_at is not None)
    if facts.started_at:
        job.place(report, slots, records.effective_request(rest))
        job.read_wait_status(facts, exit_status)
        cpu_seconds = bounded(sum(cpu_times) * 1000) / 1000 if min(cpu_times) >= 0 else None
        report.usage = Usage(max_rss_bytes=bounded(max(peak_kibibytes, 0) * 1024) or None, cpu_seconds=cpu_seconds)
        report.usage.peak_memory_bytes = report.usage.max_rss_bytes  # LSF adds up all of the job's processes
    for each in _task_ranges(rest) if index < 0 else [index]:
        name = job.job_id(number, each)
        yield replace(report, job_id=name, facts=replace(facts, array_job_id=job.array_id(name)))


def _task_ranges(rest: list[str]) -> list[int]:
    """One record can end many tasks. Their ranges follow five figures about energy, and the list of slots."""
    for place in range(len(rest) - 7):
        if all(re.fullmatch(r"-?\d+\.\d+", text) for text in rest[place : place + 5]) and rest[place + 5].isdecimal():
            count, *numbers = rest[place + 7 + int(rest[place + 5]) :] or ["0"]
            values = list(map(int, numbers[: 3 * int(count)]))
            if tasks := job.tasks(zip(values[::3], values[1::3], values[2::3], strict=True)):
                return tasks
    raise ValueError("the record is about several tasks of an array, but does not say which")


_SIGNATURE = re.compile(rb'^"(?:JOB_FINISH|JOB_RESIZE|EVENT_ADRSV_FINISH)" +"\d', re.MULTILINE)
FORMAT = Format(
    "lsb-acct", "lsf", _SIGNATURE, partial(records.parse, {"JOB_FINISH": finished}), Framing.LOG, secrets=secrets.in_log
)
