"""Jobs as JSON: from `squeue`, `scontrol` and slurmrestd, and from `sacct --json`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import msgspec
from xxhash import xxh3_64_intdigest

from jobtide.model.observations import JobListing, JobReport, Observation, Rank, Rejected
from jobtide.model.states import ENDING, stage
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.schedulers.slurm import accounting_json, job, reply, resources, secrets, tolerant, values
from jobtide.schedulers.slurm.reply import ABSENT, Number, Reply, Stated
from jobtide.schedulers.slurm.tolerant import Losses

_GPUS = frozenset(("gres_detail", "tres_per_job", "tres_per_node", "tres_per_socket", "tres_per_task"))
_TIMES = ("start_time", "end_time", "suspend_time", "pre_sus_time")
_BILLED = _GPUS.union(_TIMES, ("nodes", "tres_alloc_str", "user_name", "account", "partition", "qos"))


class StepId(tolerant.Record):
    sluid: str | int | None = None


class Job(tolerant.Record):
    job_id: int = ABSENT
    job_state: str | list[str] = ""
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    array_max_tasks: Number = None
    het_job_id: Number = None
    het_job_offset: Number = None
    restart_cnt: Stated = ABSENT
    name: str | None = None
    user_name: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    state_reason: str | None = None
    exit_code: float | reply.Exit | None = None
    time_limit: Number = None
    submit_time: Stated = ABSENT
    start_time: Stated = ABSENT
    end_time: Stated = ABSENT
    suspend_time: Stated = ABSENT
    pre_sus_time: Stated = ABSENT
    resize_time: Number = None
    last_sched_evaluation: Number = None
    priority: Number = None
    nodes: str | None = None
    cpus: Number = None
    tres_alloc_str: str = ""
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
    step_id: StepId | None = None
    shared: str | list[str] | None = None
    gres_detail: list[str | None] | None = None  # null for a node without GRES in this job


_FROM_ACCOUNTING = re.compile(rb'openapi\\?/(dbv|slurmdbd)|sacct"')  # there, an empty list is not an empty queue


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    document = Reply.of(snapshot.text)
    if failure := document.failure():
        yield failure
        return
    if document.jobs is None:
        raise ValueError("the JSON has no list of jobs")
    jobs, stated = document.jobs, snapshot.at if snapshot.at is not None else document.updated_at
    at = cache(lambda: _newest(jobs) if stated is None else stated)  # accounting needs none
    fingerprints: dict[str, int] = {}
    unread: dict[tuple[str, str], list[str]] = {}  # job ids by unreadable field and reason
    listing = whole = True
    for number, raw in enumerate(jobs, 1):
        if not listing and (found := _from_accounting(raw, snapshot)):
            yield found
            continue
        entry, lost = tolerant.decode(raw, Job)
        has_id = entry.job_id >= 0
        whole &= has_id
        try:
            if not entry.job_state and entry.submit_time == ABSENT and "job_state" not in lost:
                listing = False  # accounting has another schema
                report, lost = accounting_json.read_job(raw, snapshot.as_of)
            elif has_id and fingerprints.setdefault(str(entry.job_id), _fingerprint(entry)) in snapshot.known:
                continue
            else:
                report, lost = _report(entry, lost, at()), lost.among(_BILLED)
        except PARSE_ERRORS as error:
            yield Rejected(f"job {number} of the list: {error}", text=f"job {entry.job_id}" if has_id else "")
            continue
        yield report
        for loss in lost.items() if report.state != "PENDING" else ():
            unread.setdefault(loss, []).append(report.job_id)
    for (path, why), ids in unread.items():
        others = f" and {len(ids) - 1} more" if len(ids) > 1 else ""
        yield Rejected(f"{path} is left unknown for job {ids[0]}{others}: {why}")
    if listing and (jobs or not _FROM_ACCOUNTING.search(snapshot.data)):
        yield JobListing(fingerprints, whole)


def _from_accounting(raw: msgspec.Raw, snapshot: Snapshot) -> JobReport | None:
    """Returns the report of a flawless record, without first decoding it as a job of the queue."""
    with suppress(*PARSE_ERRORS):
        report, lost = accounting_json.read_job(raw, snapshot.as_of)
        return None if lost else report
    return None


def _newest(jobs: list[msgspec.Raw]) -> float | None:
    """An undated reply is at least as new as the last thing that has happened to any job in it."""
    times = [0.0]
    for raw in jobs:
        with suppress(*PARSE_ERRORS):
            entry, lost = tolerant.decode(raw, Job)
            times += reply.moment(entry.last_sched_evaluation) or 0, _report(entry, lost, None).as_of
    return max(times) or None


def _fingerprint(entry: Job) -> int:
    stable = msgspec.structs.replace(entry, last_sched_evaluation=None, priority=None)
    if entry.job_state in ("PENDING", ["PENDING"]):
        stable.start_time = stable.end_time = ABSENT
    return xxh3_64_intdigest(msgspec.msgpack.encode(stable))


def _report(entry: Job, lost: Losses, at: float | None) -> JobReport:
    """Builds the report, and adds any values that cannot be read to `lost`."""
    lost.insist_on("job_id", "job_state", "submit_time")
    if entry.job_id < 0:
        raise ValueError("it has no job_id")
    job_id = str(entry.job_id)
    array, het = reply.group_id(entry.array_job_id), reply.group_id(entry.het_job_id)
    tasks = entry.array_task_string or reply.label(entry.array_task_id)
    if entry.array_task_string and "%" not in entry.array_task_string and (most := reply.amount(entry.array_max_tasks)):
        tasks = f"{tasks}%{most}"
    facts = job.facts_of(entry.name, entry.user_name, entry.account, entry.partition, entry.qos)
    job.identify(facts, job_id, array, tasks, het, reply.label(entry.het_job_offset))
    facts.exit_code, facts.signal = reply.exit_status(entry.exit_code)
    facts.restarts, facts.cpus = reply.amount(entry.restart_cnt), reply.amount(entry.cpus)
    facts.time_limit_seconds = reply.minutes(entry.time_limit)
    facts.eligible_at = values.optional(reply.moment, entry.eligible_time)
    facts.wckey, facts.reservation = accounting_json.wckey(entry.wckey), values.text(entry.resv_name)
    facts.sluid = values.sluid(entry.step_id.sluid) if entry.step_id else None
    state, nodes = reply.words(entry.job_state), lost.read("nodes", values.hosts, entry.nodes)
    start = lost.read("start_time", reply.moment, entry.start_time)
    end = lost.read("end_time", reply.moment, entry.end_time)
    if state == "COMPLETING":
        lost.insist_on("restart_cnt", "start_time", "end_time")  # needed to tell a requeue from an ending
    suspend_time = lost.read("suspend_time", reply.moment, entry.suspend_time)
    fields = job.Fields(
        job_id=job_id,
        native_state=state,
        times=job.Times(reply.moment(entry.submit_time), start, end),
        facts=facts,
        nodes=nodes,
        reason=values.text(entry.state_reason),
        suspend_time=suspend_time,
        resize_time=values.optional(reply.moment, entry.resize_time),
        ran_before_suspension=None if "suspend_time" in lost else reply.amount(entry.pre_sus_time),
        user_id=reply.label(entry.user_id),
        can_be_forged=False,
        shares_cpus=entry.shared in ("shared", "oversubscribe", ["oversubscribe"]),
        priority=values.optional(reply.amount, entry.priority),
    )
    if fields.times.submit is None:
        raise ValueError("it has no submit_time")
    _add_resources(fields, entry, lost)
    report = job.report(fields, Rank.POLL, at)
    if stage(report.state) >= ENDING and not report.inferred and end is None:
        lost.setdefault("end_time", "the job has ended, but no time is given")
    if not (facts.gpus or _GPUS.isdisjoint(lost)):
        facts.gpus = None
    return report


def _add_resources(fields: job.Fields, entry: Job, lost: Losses) -> None:
    nodes, given = fields.nodes or (), entry.gres_detail or []
    if given and len(nodes) == len(given):
        # One entry per allocated node, in the order of the node list, with no names.
        rows = [((node,), each) for node, each in zip(nodes, given, strict=True) if each]
        fields.devices = lost.read("gres_detail", resources.per_node, rows)
    if fields.nodes == () and not entry.tres_alloc_str:
        lost.pop("tres_alloc_str", None)  # the job has no allocation
    fields.tres = lost.read("tres_alloc_str", resources.tres, entry.tres_alloc_str)
    fields.tres_is_allocated = fields.tres is not None
    # A job may be given more than it requests, so its request cannot replace an unreadable allocation.
    if "tres_alloc_str" not in lost:
        fields.tres = fields.tres or values.optional(resources.tres, entry.tres_req_str)
        requests = (entry.tres_per_job, entry.tres_per_node, entry.tres_per_socket, entry.tres_per_task)
        fields.request = resources.Request(*requests, tasks=reply.amount(entry.tasks))


def _clusters(snapshot: Snapshot) -> set[str]:
    """Only accounting's records count, because the queue of a federation is one queue."""
    return reply.clusters(snapshot) if b'"submission"' in snapshot.data else set()


_KEYS = "accrue_time|allocation_nodes|array_job_id|derived_exit_code|job_state|submission|last_backfill"
FORMAT = Format(
    "slurm-jobs-json",
    "slurm",
    reply.signature("jobs", _KEYS),
    parse,
    Framing.JSON,
    clusters=_clusters,
    secrets=secrets.IN_JSON,
)
