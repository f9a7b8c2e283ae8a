"""Parses `lsb.acct`, which has one record for each ending and each resize. A record's script is never kept."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from jobtide.changes import parts
from jobtide.model.observations import JobFacts, JobReport, Rank, Usage
from jobtide.parsing.format import Format, Framing
from jobtide.parsing.limits import bounded
from jobtide.schedulers.lsf import job, records, requests, secrets
from jobtide.schedulers.lsf.records import Fields, Rest

# Patterns for `Rest`, which here begins after exitInfo.
_LAST_RESIZE = "^sdssssdssds(d)"
_RUN = "ddd(s)sd(s)dd[sd]dds(d)s"  # the effective request, the cluster that the job was forwarded to, and the run time
_ENERGY = "fffff(?=d)"
_SHRINK = 1


def finished(fields: Fields) -> Iterator[JobReport]:
    ended_at, number = fields.time(), fields.number()
    uid, cpus, submitted_at = fields.number(), fields.skip(1).number(), fields.time()
    facts = JobFacts(started_at=fields.skip(2).time(), ended_at=ended_at, cpus=bounded(cpus), nodes=())
    facts.user_name, facts.partition = fields.text(), fields.text()
    asked_for = fields.text()
    fields.skip(8).texts()
    tasks, status = job.slots_by_host(fields.texts()), fields.number()
    facts.name = job.without_indices(fields.skip(1).text())
    cpu_times = fields.skip(1).real(), fields.real()
    facts.account, exit_status = fields.skip(18).text() or None, fields.number()
    index, peak_kibibytes = fields.skip(3).number(), fields.number()
    facts.reservation = fields.skip(3).text() or None
    termination, rest = job.termination(fields.skip(3).number()), fields.rest()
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
        job.read_wait_status(facts, exit_status)
        cpu_seconds = bounded(sum(cpu_times) * 1000) / 1000 if min(cpu_times) >= 0 else None
        report.usage = Usage(max_rss_bytes=bounded(max(peak_kibibytes, 0) * 1024) or None, cpu_seconds=cpu_seconds)
        report.usage.peak_memory_bytes = report.usage.max_rss_bytes  # LSF adds up all of the job's processes
        _describe_run(report, tasks, rest)
    else:
        facts.memory_bytes = requests.memory_before_start(asked_for, facts.cpus)
    for each in _task_ranges(rest) if index < 0 else [index]:
        name = job.job_id(number, each)
        yield replace(report, job_id=name, facts=replace(facts, array_job_id=job.array_id(name)))


def resized(fields: Fields) -> Iterator[JobReport]:
    """The record lists the slots before the change, and those that were added or released."""
    at, name = fields.time(), job.job_id(fields.number(), fields.number())
    facts = JobFacts(array_job_id=job.array_id(name), started_at=fields.time(), ended_at=at)
    uid, facts.user_name, kind = fields.number(), fields.text(), fields.number()
    fields.numbers()  # when it was last resized, as one time or as two
    before, change = job.slots_by_host(fields.texts()), job.slots_by_host(fields.texts())
    if not (at and facts.started_at):
        raise ValueError("the record of a resize lacks its times")
    allocated = fields.rest().allocated(before)
    report = JobReport(name, Rank.ACCOUNTING, at, facts, "RESIZING", "JOB_RESIZE", provisional=True, user_id=str(uid))
    following = parts.next_part(report, at)
    job.place(following, before - change if kind == _SHRINK else before + change, None)
    job.place(report, before, None, allocated)
    yield from (report, following)


def _describe_run(report: JobReport, tasks: requests.Slots, rest: Rest) -> None:
    facts, started_at = report.facts, report.facts.started_at or 0
    request, forwarded_to, run_time = rest.find(_RUN) or (rest.request(), "", "")
    job.place(report, tasks, request, rest.allocated(tasks))
    # A run time of 0 beside seconds of CPU time was not measured.
    is_measured = run_time and (int(run_time) > 0 or not (report.usage and (report.usage.cpu_seconds or 0) >= 1))
    if is_measured and facts.ended_at:
        facts.suspended_seconds = job.time_not_running(facts.ended_at - started_at, max(int(run_time), 0))
    (resized_at,) = rest.find(_LAST_RESIZE) or ("0",)
    if int(resized_at) > started_at + parts.MINUTE:
        report.notices = (parts.UNDATED,)
    if forwarded_to:
        job.forward(report)


def _task_ranges(rest: Rest) -> list[int]:
    """One record can end many tasks. Their ranges follow five figures about energy, and the list of slots."""
    slots, *following = rest.after(_ENERGY) or ["0"]
    count, *numbers = following[int(slots) + 1 :] or ["0"]
    values = list(map(int, numbers[: 3 * int(count)]))
    if tasks := job.tasks(zip(values[::3], values[1::3], values[2::3], strict=True)):
        return tasks
    raise ValueError("the record is about several tasks of an array, but does not say which")


READERS: records.Readers = {"JOB_FINISH": finished, "JOB_RESIZE": resized}
_SIGNATURE = re.compile(rb'^"(?:JOB_FINISH|JOB_RESIZE|EVENT_ADRSV_FINISH)" +"\d', re.MULTILINE)
FORMAT = Format("lsb-acct", "lsf", _SIGNATURE, partial(records.parse, READERS), Framing.LOG, secrets=secrets.in_log)
