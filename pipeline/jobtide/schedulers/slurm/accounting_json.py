"""One job of `sacct --json` or of slurmrestd's accounting routes."""

import re

import msgspec
from msgspec import Struct, field

from jobtide.model.observations import JobReport, Rank, Usage
from jobtide.model.states import FINAL, STARTED
from jobtide.parsing.limits import MAX_RECORD
from jobtide.schedulers.slurm import job, memory, reply, resources, tolerant, values
from jobtide.schedulers.slurm.reply import ABSENT, Number, Stated
from jobtide.schedulers.slurm.resources import Tres
from jobtide.schedulers.slurm.tolerant import Losses, Record
from jobtide_connectors.capture import MIB

_BILLED = frozenset(
    ["time.start", "time.end", "time.suspended", "nodes", "tres.allocated", "user", "account", "partition", "qos"]
)


class Amount(Struct):
    type: str
    name: str | None = None
    count: Number = None


class Cpu(Struct):
    seconds: Stated = 0
    microseconds: Stated = 0


class Time(Record):
    submission: Stated = ABSENT
    eligible: Number = None
    start: Stated = ABSENT
    end: Stated = ABSENT
    suspended: Stated = ABSENT
    limit: Number = None
    elapsed: Number = None
    total: Cpu | None = None


class State(Record):
    current: str | list[str] = ""


class Running(Record):
    tasks: Number = None


class Most(Record):
    running: Running = field(default_factory=Running)


class Limits(Record):
    max: Most = field(default_factory=Most)


class Array(Record):
    job_id: Number = None
    task_id: Number = None
    task: str | None = None
    limits: Limits = field(default_factory=Limits)


class Het(Record):
    job_id: Number = None
    job_offset: Number = None


class JobTres(Record):
    allocated: list[Amount] = []
    requested: list[Amount] = []


class Figures(Record):
    max: list[Amount] = []
    average: list[Amount] = []
    total: list[Amount] = []


class StepTres(Record):
    requested: Figures = field(default_factory=Figures)  # despite the name, the step's memory use and reads
    consumed: Figures = field(default_factory=Figures)  # what the step wrote
    allocated: list[Amount] = []


class StepName(Record):
    name: str = ""


class StepTime(Record):
    start: Number = None
    end: Number = None
    total: Cpu | None = None


class Step(Record):
    step: StepName = field(default_factory=StepName)
    tres: StepTres = field(default_factory=StepTres)
    time: StepTime = field(default_factory=StepTime)
    state: str | list[str] = ""


class Key(Struct):
    wckey: str | None = None
    flags: list[str] = []


class Reservation(Record):
    name: str | int | None = None  # 22.05 prints a meaningless number


class Job(Record):
    job_id: int = ABSENT
    state: State = field(default_factory=State)
    time: Time = field(default_factory=Time)
    array: Array = field(default_factory=Array)
    het: Het = field(default_factory=Het)
    tres: JobTres = field(default_factory=JobTres)
    steps: list[msgspec.Raw] = []
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    cluster: str | None = None
    nodes: str | None = None
    kill_request_user: str | None = None
    wckey: str | Key | None = None
    reservation: Reservation = field(default_factory=Reservation)
    restart_cnt: Number = None
    sluid: str | int | None = None
    exit_code: float | reply.Exit | None = None


def read_job(raw: msgspec.Raw, exported_at: float) -> tuple[JobReport, Losses]:
    """Returns the job's report, and the fields needed for billing that could not be read."""
    entry, lost = tolerant.decode(raw, Job)
    lost.insist_on("job_id", "state.current", "time.submission")
    if entry.job_id < 0:
        raise ValueError("it has no job_id")
    job_id, time, state = str(entry.job_id), entry.time, _state(entry.state.current)
    facts = job.facts_of(entry.name, entry.user, entry.account, entry.partition, entry.qos)
    array, het = reply.group_id(entry.array.job_id), reply.group_id(entry.het.job_id)
    job.identify(facts, job_id, array, _tasks(entry.array), het, reply.label(entry.het.job_offset))
    facts.exit_code, facts.signal = reply.exit_status(entry.exit_code)
    if state == "FAILED" and isinstance(entry.exit_code, reply.Exit) and entry.exit_code.status == "SUCCESS":
        facts.exit_code = None  # up to v0.0.39, every exit code is printed as a success
    facts.restarts, facts.ended_by = reply.amount(entry.restart_cnt), values.text(entry.kill_request_user)
    facts.time_limit_seconds, facts.suspended_seconds = reply.minutes(time.limit), reply.amount(time.suspended)
    facts.eligible_at = values.optional(reply.moment, time.eligible)
    facts.wckey, facts.sluid = wckey(entry.wckey), values.sluid(entry.sluid)
    facts.reservation = values.text(entry.reservation.name) if isinstance(entry.reservation.name, str) else None
    is_allocated = bool(entry.tres.allocated) or "tres.allocated" in lost
    submit = reply.moment(time.submission)
    start, end = lost.read("time.start", reply.moment, time.start), lost.read("time.end", reply.moment, time.end)
    steps = [tolerant.decode(raw, Step)[0] for raw in entry.steps]
    for step in steps if not start else ():
        batch_start, batch_end = (values.optional(reply.moment, at) for at in (step.time.start, step.time.end))
        if step.step.name == "batch" and job.is_lost_start(batch_start, submit, end):
            start, end = batch_start, batch_end if job.outlasts_script(end, batch_end) else end
    nodes = lost.read("nodes", values.hosts, entry.nodes)
    tres = lost.read("tres.allocated", _tres, entry.tres.allocated)
    fields = job.Fields(
        job_id=job_id,
        native_state=state,
        times=job.Times(submit, start, end),
        facts=facts,
        nodes=nodes,
        tres=tres if is_allocated else values.optional(_tres, entry.tres.requested),
        tres_is_allocated=is_allocated,
        usage=_usage(entry, steps),
        cluster=values.cluster(entry.cluster),
    )
    if submit is None and time.submission != ABSENT:
        raise ValueError("it has no time of submission, by which its attempts are told apart")
    report = job.report(fields, Rank.ACCOUNTING, None)
    report.exported_at = exported_at
    if report.state in STARTED and start and (elapsed := reply.amount(time.elapsed)):
        report.as_of = max(report.as_of, start + elapsed + (facts.suspended_seconds or 0))
    if nodes == ():
        lost.pop("time.start", None)  # 22.05 prints null if the job never started
    if report.state in FINAL and facts.started_at and not facts.ended_at:
        lost.setdefault("time.end", "the job has ended, but no time is given")
    return report, lost.among(_BILLED)


def wckey(value: str | Key | None) -> str | None:
    """Returns the WCKey, with the star that every other format puts before the user's default key."""
    if isinstance(value, Key):
        value = f"*{value.wckey or ''}" if "ASSIGNED_DEFAULT" in value.flags else value.wckey
    return values.wckey(value)


def _state(current: str | list[str]) -> str:
    """From v0.0.40 on, a record that a requeue or a resizing has closed is PENDING with that as a flag."""
    words = reply.words(current)
    return next((flag for flag in ("RESIZING", "REQUEUED") if flag in words.split("+")), words)


def _tasks(array: Array) -> str | None:
    """Returns the array's task ids. Pending tasks come as a bit mask, which is formatted here as sacct does."""
    if not array.task or len(array.task) > MAX_RECORD or not re.fullmatch(r"0x[\dA-Fa-f]+", array.task):
        return array.task or reply.label(array.task_id)
    bits = f"{int(array.task, 16):b}"[::-1]
    spans = [(run.start(), run.end() - 1) for run in re.finditer("1+", bits)]
    first, last = bits.find("1"), len(bits) - 1
    step = bits.find("1", first + 1) - first
    if len(spans) > 5 and last - first > 10 and spans == [(task, task) for task in range(first, last + 1, step)]:
        tasks = f"{first}-{last}:{step}"
    else:
        tasks = ",".join(f"{low}-{high}" if high > low else str(low) for low, high in spans)
    return f"{tasks}%{most}" if tasks and (most := reply.amount(array.limits.max.running.tasks)) else tasks


def _tres(amounts: list[Amount]) -> Tres | None:
    if any(each.type == "gres" and not each.name for each in amounts):
        raise ValueError("a generic resource has no name")
    return resources.tres(",".join(map(_as_text, amounts)))


def _as_text(amount: Amount) -> str:
    return f"{amount.type}{f'/{amount.name}' if amount.name else ''}={reply.label(amount.count) or ''}"


def _usage(entry: Job, steps: list[Step]) -> Usage | None:
    """Returns usage rounded as in `sacct -P`, so that reading a job in both formats does not cause an update."""
    # slurmrestd leaves the job's own total at zero.
    of_steps = [_microseconds(step.time.total) for step in steps]
    total = _microseconds(entry.time.total) or (0 if None in of_steps else sum(filter(None, of_steps)))
    seconds, millis = divmod(total // 1000, 1000)
    peaks = [each for step in steps for each in step.tres.requested.max]
    usage = Usage(
        max_rss_bytes=_largest(peaks, "mem"),
        max_vm_bytes=_largest(peaks, "vmem"),
        cpu_seconds=values.duration(f"{seconds // 60}:{seconds % 60}.{millis * (seconds < 3600):03}") or None,
        disk_read_bytes=_traffic([each for step in steps for each in step.tres.requested.average]),
        disk_write_bytes=_traffic([each for step in steps for each in step.tres.consumed.average]),
        peak_gpu_util_percent=_largest(peaks, "gres", "gpuutil"),
        peak_gpu_memory_bytes=_largest(peaks, "gres", "gpumem"),
        peak_memory_bytes=memory.peak([_memory(step) for step in steps if _largest(step.tres.requested.max, "mem")]),
    )
    return usage if usage != Usage() else None


def _memory(step: Step) -> memory.StepMemory:
    total = _largest(step.tres.requested.total, "mem")
    if is_one_task := step.step.name in memory.OF_ONE_TASK:
        total = total or _largest(step.tres.requested.max, "mem")
    if "OUT_OF_MEMORY" in step.state:
        total = memory.of_killed_step(total, values.optional(_tres, step.tres.allocated))
    if is_one_task:
        return memory.StepMemory(total)
    return memory.StepMemory(total, *(values.optional(reply.moment, at) for at in (step.time.start, step.time.end)))


def _microseconds(cpu: Cpu | None) -> int | None:
    seconds, micros = (reply.amount(cpu.seconds), reply.amount(cpu.microseconds)) if cpu else (None, None)
    return None if seconds is None or micros is None else seconds * 1_000_000 + micros


def _traffic(amounts: list[Amount]) -> int | None:
    return None if (size := _largest(amounts, "fs", "disk")) is None else int(round(size / MIB, 2) * MIB)


def _largest(amounts: list[Amount], kind: str, name: str = "") -> int | None:
    largest = None
    for each in amounts:
        if each.type == kind and (each.name or "") == name and (count := reply.amount(each.count)) is not None:
            largest = max(count, largest or 0)
    return largest
