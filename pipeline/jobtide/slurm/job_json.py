"""Jobs as JSON: from `squeue`, `scontrol` and slurmrestd, and from `sacct --json`."""

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from xxhash import xxh3_64_intdigest

from jobtide.reading.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.reading.observations import JobFacts, JobListing, JobReport, Observation, Rank, Rejected
from jobtide.slurm import accounting_json, job, reply, resources, values
from jobtide.slurm.reply import Number, Reply


class Job(msgspec.Struct):
    job_id: int
    job_state: str | list[str] | None = None  # accounting has another schema
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    array_max_tasks: Number = None
    het_job_id: Number = None
    het_job_offset: Number = None
    restart_cnt: Number = None
    name: str | None = None
    user_name: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    state_reason: str | None = None
    exit_code: float | reply.Exit | None = None
    time_limit: Number = None
    submit_time: Number = None
    start_time: Number = None
    end_time: Number = None
    suspend_time: Number = None
    pre_sus_time: Number = None
    last_sched_evaluation: Number = None
    nodes: str | None = None
    cpus: Number = None
    tres_alloc_str: str | None = None
    tres_req_str: str | None = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_per_socket: str | None = None
    tres_per_task: str | None = None
    tasks: Number = None
    user_id: Number = None
    eligible_time: Number = None
    wckey: str | accounting_json.Key | None = None
    resv_name: str | None = None
    gres_detail: list[str] | None = None


_FROM_ACCOUNTING = re.compile(rb'openapi\\?/(dbv|slurmdbd)|sacct"')  # where an empty list is no empty queue
_decode = msgspec.json.Decoder(Job).decode


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    document = Reply.of(snapshot)
    if failure := document.failure():
        yield failure
        return
    if document.jobs is None:
        raise ValueError("the JSON has no list of jobs")
    at = snapshot.at if snapshot.at is not None else reply.moment(document.last_update) or _newest(document.jobs)
    marks: dict[str, int] = {}
    listing = whole = True
    for place, raw in enumerate(document.jobs, 1):
        entry = None
        try:
            entry = _decode(raw)
            if entry.job_state is None:
                listing = False
                yield accounting_json.read_job(raw)
            elif marks.setdefault(str(entry.job_id), _mark(entry)) not in snapshot.known:
                yield _report(entry, at)
        except PARSE_ERRORS as error:
            whole &= entry is not None
            yield Rejected(f"job {place} of the list: {error}")
    if listing and (document.jobs or not _FROM_ACCOUNTING.search(snapshot.data)):
        yield JobListing(marks, whole)


def _newest(jobs: list[msgspec.Raw]) -> float | None:
    """An undated reply is at least as new as the last thing that has happened to any job in it."""
    times = [0.0]
    for raw in jobs:
        with suppress(*PARSE_ERRORS):
            entry = _decode(raw)
            times += reply.moment(entry.last_sched_evaluation) or 0, _report(entry, None).as_of
    return max(times) or None


def _mark(entry: Job) -> int:
    steady = msgspec.structs.replace(entry, last_sched_evaluation=None)
    if entry.job_state in ("PENDING", ["PENDING"]):
        steady.start_time = steady.end_time = None
    return xxh3_64_intdigest(msgspec.msgpack.encode(steady))


def _report(entry: Job, at: float | None) -> JobReport:
    job_id = str(entry.job_id)
    array, het = reply.group_id(entry.array_job_id), reply.group_id(entry.het_job_id)
    tasks = entry.array_task_string or reply.label(entry.array_task_id)
    if entry.array_task_string and "%" not in entry.array_task_string and (most := reply.amount(entry.array_max_tasks)):
        tasks = f"{tasks}%{most}"
    exit_code, signal = reply.exit_status(entry.exit_code)
    facts = JobFacts(
        display_id=values.display_id(job_id, array, tasks, het, reply.label(entry.het_job_offset)),
        array_job_id=array,
        het_job_id=het,
        restarts=reply.amount(entry.restart_cnt),
        name=values.job_name(entry.name),
        user_name=values.text(entry.user_name),
        account=values.text(entry.account),
        partition=values.text(entry.partition),
        qos=values.text(entry.qos),
        time_limit_seconds=reply.minutes(entry.time_limit),
        exit_code=exit_code,
        signal=signal,
        cpus=reply.amount(entry.cpus),
        eligible_at=reply.moment(entry.eligible_time),
        wckey=values.wckey(entry.wckey) if isinstance(entry.wckey, str) else None,
        reservation=values.text(entry.resv_name),
    )
    nodes, given = values.hosts(entry.nodes), entry.gres_detail or []
    # One entry per allocated node, in the order of the node list, with no names.
    rows = [((node,), each) for node, each in zip(nodes, given, strict=True)] if len(nodes) == len(given) else []
    requests = (entry.tres_per_job, entry.tres_per_node, entry.tres_per_socket, entry.tres_per_task)
    fields = job.Fields(
        job_id=job_id,
        native_state=reply.words(entry.job_state or ""),
        times=job.Times(reply.moment(entry.submit_time), reply.moment(entry.start_time), reply.moment(entry.end_time)),
        facts=facts,
        nodes=nodes,
        reason=values.text(entry.state_reason),
        suspend_time=reply.moment(entry.suspend_time),
        ran_before_suspension=reply.amount(entry.pre_sus_time),
        tres=resources.tres(entry.tres_alloc_str or entry.tres_req_str),
        tres_is_allocated=bool(entry.tres_alloc_str),
        request=resources.Request(*requests, tasks=reply.amount(entry.tasks)),
        user_id=reply.label(entry.user_id),
        devices=resources.per_node(rows),
    )
    if fields.times.submit is None:
        raise ValueError("it has no submit_time")
    return job.report(fields, Rank.POLL, at)


FORMAT = Format("slurm-jobs-json", "slurm", re.compile(rb'"jobs"\s*:\s*\['), parse, Framing.JSON)
