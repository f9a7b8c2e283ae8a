"""Turns sacct's rows, with any columns, into reports. The usage of steps is merged into their job."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from jobtide.model.observations import JobFacts, JobReport, Observation, Rank, Rejected, Usage
from jobtide.model.states import CONTINUED, STARTED
from jobtide.parsing.format import PARSE_ERRORS, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.slurm import job, resources, values
from jobtide.schedulers.slurm.table import Row
from jobtide.schedulers.slurm.tolerant import Losses
from jobtide.schedulers.slurm.values import optional

T = TypeVar("T")
STEPS_ALONE = "steps are left out, because their job is not listed before them"
_SHOWN_ID = re.compile(r"(\d+)(?:([_+])(.+))?")
_NOT_OF_STEPS = ("user", "partition", "qos", "timelimit", "timelimitraw")  # columns that are empty for a step
_TRES_USAGE = ("tresusageinmax", "tresusageinave", "tresusageintot")  # over the peaks of a step's tasks
_NO_USAGE = Usage()
_HOSTS_HELD = 200_000  # names in memory at a time


def reports(
    rows: list[tuple[int, Row | Rejected]], snapshot: Snapshot, *, may_be_clipped: bool = False
) -> Iterator[Observation]:
    """Yields the reports. Each job is held back for its steps, which follow it or, in sorted output, come later."""
    found: list[Observation] = []
    latest: dict[tuple[str, str], JobReport] = {}  # by cluster and id
    unread: dict[str, Rejected] = {}  # by column
    hosts = 0
    for line, row in rows:
        if isinstance(row, Rejected):
            found.append(row)
            continue
        job_id = (row.get("jobidraw") or row["jobid"]).partition(".")[0]
        key = row.get("cluster", ""), job_id
        is_job = not is_step(row, latest.get(key))
        usage = _usage(row, lost := Losses())
        for column in lost.keys() - unread.keys():
            unread[column] = Rejected(f"{column} is left unknown, here and wherever it is alike: {lost[column]}", line)
        if is_job and hosts > _HOSTS_HELD:
            yield from found
            found, latest, hosts = [], {}, 0
        try:
            if is_job:
                latest[key] = report = _job(job_id, row, usage, snapshot)
                report.may_be_clipped = may_be_clipped
                found.append(report)
                hosts += len(report.facts.nodes or ())
            elif not (owner := latest.get(key)):
                found.append(_stray_step(job_id, row, usage, snapshot))
            elif usage:
                # The job's own row already has the sum of its steps' CPU times, which is the larger.
                owner.usage = owner.usage.larger(usage) if owner.usage else usage
        except PARSE_ERRORS as error:
            found.append(Rejected(str(error), line, f"job {job_id}"))
    yield from (*found, *(unread[column] for column in sorted(unread)))


def is_step(row: Row, owner: JobReport | None) -> bool:
    """`owner` is the last job before the row that has its id."""
    step = (row.get("jobidraw") or row["jobid"]).partition(".")[2]
    if step != "0":
        return bool(step)
    # A spreadsheet that takes ids for numbers saves job 101 as 101.0, which is also the id of its first step.
    # Some exports fill in the cells that are empty for a step, so a job is expected only where none came before.
    return not (any(map(row.get, _NOT_OF_STEPS)) and (owner is None or owner.state in CONTINUED))


def _job(job_id: str, row: Row, usage: Usage | None, snapshot: Snapshot) -> JobReport:
    shown = _SHOWN_ID.fullmatch(row.get("jobid", "").removesuffix(".0"))
    if shown and job_id == shown[0] and (shown[3] or "").startswith("["):
        job_id = shown[1]  # the waiting tasks of an array keep its id
    exit_code, signal = optional(values.exit_status, row.get("exitcode")) or (None, None)
    suspended = values.duration(row.get("suspended"))
    tres = resources.tres(row.get("alloctres") or row.get("reqtres"))
    cpus, run_time = _cpus_and_run_time(row, tres.cpus if tres and row.get("alloctres") else None)
    facts = JobFacts(
        display_id=shown[0] if shown else None,
        array_job_id=shown[1] if shown and shown[2] == "_" else None,
        het_job_id=shown[1] if shown and shown[2] == "+" else None,
        restarts=optional(values.count, row.get("restarts")),
        name=values.job_name(row.get("jobname")),
        user_name=values.text(row.get("user")),
        account=values.text(row.get("account")),
        partition=values.text(row.get("partition")),
        qos=values.text(row.get("qos")),
        time_limit_seconds=optional(values.time_limit, row.get("timelimit") or row.get("timelimitraw") or None),
        exit_code=exit_code,
        signal=signal,
        suspended_seconds=None if suspended is None else int(suspended),
        cpus=cpus or values.count(row.get("reqcpus")),
        ended_by=row["state"].partition(" by ")[2].rstrip("+") or None,
        wckey=values.wckey(row.get("wckey")),
        reservation=values.text(row.get("reservation")),
        energy_joules=values.energy(row.get("consumedenergyraw") or row.get("consumedenergy")),
    )
    texts = row.get("submit", ""), row.get("start", ""), row.get("end", "")
    times = job.read_times(snapshot.clock, texts, run_time, None)
    if cpus is None and times.start and (span := (times.end or 0) - times.start - (suspended or 0)) > 0:
        facts.cpus = round((_seconds(row, "cputime") or 0) / span) or facts.cpus
    facts.memory_bytes = optional(_requested_memory, row, facts.cpus)
    facts.eligible_at = optional(snapshot.clock.latest, row.get("eligible", ""), times.start or times.end)
    state = row["state"].partition(" ")[0].rstrip("+").upper()
    never_started = (
        times.start is None and not run_time and ("start" in row or _was_never_given_nodes(row, state, run_time))
    )
    fields = job.Fields(
        job_id=job_id,
        native_state=state,
        times=times,
        facts=facts,
        nodes=() if never_started else values.hosts(row["nodelist"]) if "nodelist" in row else None,
        # After the job has started, this is only the last reason for which it waited.
        reason=values.text(row.get("reason")) if row["state"] == "PENDING" else None,
        run_time=run_time,
        tres=tres,
        tres_is_allocated=bool(row.get("alloctres")),
        gres=resources.gres(row.get("allocgres")),
        request=_request(row),
        user_id=row.get("uid") or None,
        cluster=values.cluster(row.get("cluster")),
        usage=usage,
    )
    report = job.report(fields, Rank.ACCOUNTING, None)
    if report.state in STARTED and times.start:
        # With -T, the End of a running job is the end of the period.
        report.as_of = times.start + run_time + (suspended or 0) if run_time else max(report.as_of, times.end or 0)
    report.as_of = report.as_of or snapshot.at or snapshot.captured_at
    return report


def _cpus_and_run_time(row: Row, allocated: int | None) -> tuple[int | None, float | None]:
    """CPUTime is the product of the two, so it gives whichever is missing."""
    cpus = values.count(row.get("alloccpus") or row.get("ncpus")) or allocated
    run_time = _seconds(row, "elapsed")
    if (cpus is None or run_time is None) and (cpu_time := _seconds(row, "cputime")) is not None:
        return (round(cpu_time / run_time) or None, run_time) if run_time else (cpus, cpus and cpu_time // cpus)
    return cpus, run_time


def _seconds(row: Row, column: str) -> float | None:
    raw = row.get(f"{column}raw")
    return values.count(raw) if raw else values.duration(row.get(column))


def _was_never_given_nodes(row: Row, state: str, run_time: float | None) -> bool:
    """Decides for a table without Start whether a job ended while it waited."""
    is_empty = run_time == 0 or row.get("alloctres") == ""
    return (
        state in ("CANCELLED", "DEADLINE")
        and is_empty
        and not (row.get("alloctres") or values.text(row.get("nodelist")))
    )


def _request(row: Row) -> resources.Request:
    """Up to 20.02, ReqGRES has the GPUs for each node. It is the only count if accounting does not track GPUs."""
    if not (text := row.get("reqgres")):
        return resources.Request()
    way, _, asked = text.partition(":") if text.startswith("PER_") else ("PER_NODE", "", text)
    return resources.Request(
        per_job=asked if way == "PER_JOB" else None,
        per_node=asked if way == "PER_NODE" else None,
        per_task=asked if way not in ("PER_JOB", "PER_NODE") else None,
        nodes=values.count(row.get("nnodes") or row.get("allocnodes")),
    )


def _requested_memory(row: Row, cpus: int | None) -> int | None:
    """Returns the total requested memory. Before 21.08, ReqMem ends in `c` (per CPU) or `n` (per node)."""
    text = row.get("reqmem", "").rstrip("?")
    times = {"c": cpus, "n": values.count(row.get("nnodes") or row.get("allocnodes"))}.get(text[-1:], 1)
    each = values.size(text.rstrip("cn"), unit=1 << 20)
    return bounded(each * times) if each and times else None


def _usage(row: Row, lost: Losses) -> Usage | None:
    def read(column: str, reader: Callable[[str | None], T]) -> T | None:
        return lost.read(column, reader, row.get(column))

    cpu_seconds = read("totalcpu", values.duration)
    if cpu_seconds is None and "usercpu" in row and "systemcpu" in row:
        cpu_seconds = (read("usercpu", values.duration) or 0) + (read("systemcpu", values.duration) or 0)
    # sacct prints a CPU time of zero for what it has not measured.
    usage = Usage(
        max_rss_bytes=read("maxrss", values.size),
        max_vm_bytes=read("maxvmsize", values.size),
        cpu_seconds=cpu_seconds or None,
        disk_read_bytes=read("avediskread", values.size),
        disk_write_bytes=read("avediskwrite", values.size),
    )
    if column := next((name for name in _TRES_USAGE if "gres/gpu" in row.get(name, "")), None):
        peaks = dict(part.strip().partition("=")[::2] for part in row[column].split(","))
        usage.peak_gpu_util_percent = lost.read(column, values.size, peaks.get("gres/gpuutil"))
        usage.peak_gpu_memory_bytes = lost.read(column, values.size, peaks.get("gres/gpumem"))
    return usage if usage != _NO_USAGE else None


def _stray_step(job_id: str, row: Row, usage: Usage | None, snapshot: Snapshot) -> JobReport:
    """The notice is given only if the job is not known from earlier input either."""
    at = snapshot.clock.latest(row.get("start", ""), None)
    report = JobReport(job_id, Rank.ACCOUNTING, at or 0, JobFacts(), state_at=at, provisional=True, usage=usage)
    report.cluster, report.notices = values.cluster(row.get("cluster")), (STEPS_ALONE,)
    return report
