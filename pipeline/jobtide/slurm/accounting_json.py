"""One job of `sacct --json` or of slurmrestd's accounting routes."""

import msgspec
from msgspec import Struct, field

from jobtide.reading.observations import JobFacts, JobReport, Rank, Usage
from jobtide.slurm import job, reply, resources, values
from jobtide.slurm.reply import Number


class Amount(Struct):
    type: str
    name: str | None = None
    count: Number = None


class Cpu(Struct):
    seconds: Number = None
    microseconds: Number = None


class Time(Struct):
    submission: Number = None
    eligible: Number = None
    start: Number = None
    end: Number = None
    suspended: Number = None
    limit: Number = None
    total: Cpu = field(default_factory=Cpu)


class State(Struct):
    current: str | list[str]


class Array(Struct):
    job_id: Number = None
    task_id: Number = None
    task: str | None = None


class Het(Struct):
    job_id: Number = None
    job_offset: Number = None


class Tres(Struct):
    allocated: list[Amount] = []
    requested: list[Amount] = []


class Peaks(Struct):
    max: list[Amount] = []


class StepTres(Struct):
    requested: Peaks = field(default_factory=Peaks)  # despite the name, what the step took in


class Step(Struct):
    tres: StepTres = field(default_factory=StepTres)


class Key(Struct):
    wckey: str | None = None


class Reservation(Struct):
    name: str | int | None = None  # 22.05 prints the id here


class Job(Struct):
    job_id: int
    state: State
    time: Time
    array: Array = field(default_factory=Array)
    het: Het = field(default_factory=Het)
    tres: Tres = field(default_factory=Tres)
    steps: list[Step] = []
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    nodes: str | None = None
    kill_request_user: str | None = None
    wckey: Key | None = None
    reservation: Reservation | None = None
    restart_cnt: Number = None
    exit_code: float | reply.Exit | None = None


def read_job(raw: msgspec.Raw) -> JobReport:
    entry = msgspec.json.decode(raw, type=Job)
    job_id, time = str(entry.job_id), entry.time
    array, het = reply.group_id(entry.array.job_id), reply.group_id(entry.het.job_id)
    tasks = entry.array.task or reply.label(entry.array.task_id)
    exit_code, signal = reply.exit_status(entry.exit_code)
    facts = JobFacts(
        display_id=values.display_id(job_id, array, tasks, het, reply.label(entry.het.job_offset)),
        array_job_id=array,
        het_job_id=het,
        restarts=reply.amount(entry.restart_cnt),
        name=values.job_name(entry.name),
        user_name=values.text(entry.user),
        account=values.text(entry.account),
        partition=values.text(entry.partition),
        qos=values.text(entry.qos),
        time_limit_seconds=reply.minutes(time.limit),
        exit_code=exit_code,
        signal=signal,
        suspended_seconds=reply.amount(time.suspended),
        eligible_at=reply.moment(time.eligible),
        ended_by=values.text(entry.kill_request_user),
        wckey=values.wckey(entry.wckey.wckey) if entry.wckey else None,
        reservation=values.text(name)
        if entry.reservation and isinstance(name := entry.reservation.name, str)
        else None,
    )
    peaks = (reply.amount(peak.count) for step in entry.steps for peak in step.tres.requested.max if peak.type == "mem")
    usage = Usage(
        max_rss_bytes=max(filter(None, peaks), default=None),
        cpu_seconds=(reply.amount(time.total.seconds) or 0) + (reply.amount(time.total.microseconds) or 0) / 1e6
        or None,
    )
    fields = job.Fields(
        job_id=job_id,
        native_state=reply.words(entry.state.current),
        times=job.Times(reply.moment(time.submission), reply.moment(time.start), reply.moment(time.end)),
        facts=facts,
        nodes=values.hosts(entry.nodes),
        tres=resources.tres(",".join(map(_as_text, entry.tres.allocated or entry.tres.requested))),
        tres_is_allocated=bool(entry.tres.allocated),
        usage=usage if usage != Usage() else None,
    )
    return job.report(fields, Rank.ACCOUNTING, None)


def _as_text(amount: Amount) -> str:
    return f"{amount.type}{f'/{amount.name}' if amount.name else ''}={reply.amount(amount.count) or 0}"
