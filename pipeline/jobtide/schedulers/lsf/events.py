"""Parses `lsb.events`. When it is rotated, the records of unfinished jobs are written again, which changes nothing."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from jobtide.model.observations import JobFacts, JobReport, Rank, Usage
from jobtide.parsing.format import Format, Framing
from jobtide.parsing.limits import bounded
from jobtide.schedulers.lsf import accounting, attempts, job, records, requests, secrets
from jobtide.schedulers.lsf.records import DONE, EXIT, Fields

_PENDING, _HELD, _RUNNING, _SUSPENDED, _POST_PROCESSED = 0x1, 0x2, 0x4, 0x18, 0x180
_IN_CHUNK = 0x200  # it has been sent to a host, where it waits for the job before it
_FORWARDED_TO = "^sddssd(s)"  # for `Rest`, after the index


def _report(number: int, index: int, at: int | None, facts: JobFacts, state: str | None) -> JobReport:
    name = job.job_id(number, index)
    return JobReport(name, Rank.LOG, at or 0, replace(facts, array_job_id=job.array_id(name)), state, provisional=True)


def _submitted(fields: Fields) -> Iterator[JobReport]:
    number, uid = fields.skip(1).number(), fields.number()
    facts = JobFacts(cpus=bounded(fields.skip(1).number()))
    submitted_at, facts.user_name, facts.partition = fields.time(), fields.skip(5).text(), fields.skip(14).text()
    facts.memory_bytes = requests.memory_before_start(fields.text(), facts.cpus)
    fields.skip(8).texts()
    name = fields.skip(2).text()
    facts.name, facts.account = job.without_indices(name), fields.skip(3 * fields.skip(1).number() + 1).text() or None
    listed = name[len(facts.name or "") :].partition("]")[0]
    spans = re.findall(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", listed)
    for index in job.tasks((int(first), int(last or first), int(step or 1)) for first, last, step in spans) or [0]:
        report = _report(number, index, submitted_at, facts, "PENDING")
        yield replace(report, submitted_at=submitted_at, provisional=not submitted_at, user_id=str(uid))


def _started(fields: Fields) -> Iterator[JobReport]:
    at, number, status = fields.time(), fields.number(), fields.number()
    if status & _IN_CHUNK:
        return
    tasks = job.slots_by_host(fields.skip(3).texts())
    report = _report(number, fields.skip(4).number(), at, JobFacts(started_at=at), "RUNNING")
    rest = fields.rest()
    job.place(report, tasks, rest.request(), rest.allocated(tasks))
    if any(rest.find(_FORWARDED_TO) or ()):
        job.forward(report)
    yield report


def _changed(fields: Fields) -> Iterator[JobReport]:
    at, number, status = fields.time(), fields.number(), fields.number()
    cpu_seconds, ended_at = fields.skip(2).real(), fields.time()
    exit_status, index = fields.skip(19 * fields.number()).number(), fields.number()
    report = _report(number, index, at, JobFacts(), None)
    if status & _POST_PROCESSED or index < 0:
        return  # the ending is already known
    if status & (DONE | EXIT):
        termination = job.termination(fields.number())
        job.end(report, termination, is_done=bool(status & DONE))
        report.facts.ended_at = ended_at or at
        if exit_status or status & DONE:  # a job that was killed while it waited has status 0 too
            job.read_wait_status(report.facts, exit_status)
        report.usage = Usage(cpu_seconds=bounded(cpu_seconds * 1000) / 1000) if cpu_seconds > 0 else None
        yield report
    elif status & _IN_CHUNK:
        return
    elif status & (_RUNNING | _SUSPENDED):
        yield replace(report, state="SUSPENDED" if status & _SUSPENDED else "RUNNING", state_at=at)
    elif status & (_PENDING | _HELD):
        yield replace(report, state="REQUEUED", facts=replace(report.facts, ended_at=at))  # only if it was running
        yield replace(report, state="PENDING", reason="JobHeldUser" if status & _HELD else None)


def _requeued(fields: Fields) -> Iterator[JobReport]:
    at, number, index = fields.time(), fields.number(), fields.number()
    yield _report(number, index, at, JobFacts(ended_at=at), "REQUEUED")
    yield replace(_report(number, index, at, JobFacts(), "PENDING"), requeued=True)


def _switched(fields: Fields) -> Iterator[JobReport]:
    at, number, queue = fields.time(), fields.skip(1).number(), fields.text()
    report = _report(number, fields.number(), at, JobFacts(partition=queue or None), None)
    yield replace(report, native_state=attempts.SWITCHED)


_READERS: records.Readers = {
    "JOB_NEW": _submitted,
    "JOB_START": _started,
    "JOB_STATUS": _changed,
    "JOB_REQUEUE": _requeued,
    attempts.SWITCHED: _switched,
    **accounting.READERS,
}
_SIGNATURE = re.compile(f"^{records.START}".encode(), re.MULTILINE)
FORMAT = Format("lsb-events", "lsf", _SIGNATURE, partial(records.parse, _READERS), Framing.LOG, secrets=secrets.in_log)
