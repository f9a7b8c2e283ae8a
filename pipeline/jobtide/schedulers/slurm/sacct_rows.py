"""Turns sacct's rows, with any columns, into reports. The usage of steps is merged into their job."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct

from jobtide.model.observations import JobFacts, JobReport, Observation, Rank, Rejected, SoleId, Usage
from jobtide.model.states import CONTINUED, STARTED
from jobtide.parsing.format import PARSE_ERRORS, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.slurm import exports, job, memory, resources, values
from jobtide.schedulers.slurm.table import Row
from jobtide.schedulers.slurm.tolerant import Losses
from jobtide.schedulers.slurm.values import optional

Key = tuple[str, str]  # a cluster and a job id
STEPS_ALONE = "steps are left out, because their job is not listed before them"
_SHOWN_ID = re.compile(r"(\d+)([_+])(.+)")
_NOT_OF_STEPS = ("user", "partition", "qos")  # columns that are empty for a step
_TOTAL_MEMORY = re.compile(r"(?:^|,) ?mem=([^,]*)")
_TRES_USAGE = ("tresusageinmax", "tresusageinave", "tresusageintot")  # over the peaks of a step's tasks
_SIZES = (
    ("maxrss", "max_rss_bytes"),
    ("maxvmsize", "max_vm_bytes"),
    ("avediskread", "disk_read_bytes"),
    ("avediskwrite", "disk_write_bytes"),
)
_GPU_PEAKS = (("gres/gpuutil", "peak_gpu_util_percent"), ("gres/gpumem", "peak_gpu_memory_bytes"))
_FROM_START = ("elapsed", "elapsedraw", "cputime", "cputimeraw")  # zero if the job has no start
_NO_USAGE = Usage()
_HOSTS_HELD = 200_000  # names in memory at a time


def reports(
    rows: Iterable[tuple[int, Row | Rejected]], snapshot: Snapshot, *, may_be_clipped: bool = False
) -> Iterator[Observation]:
    """Yields the reports. Each job is held back for its steps, which follow it or, in sorted output, come later."""
    held = _Held(snapshot, may_be_clipped)
    unread: dict[str, Rejected] = {}  # by column
    lost = Losses()
    for line, row in rows:
        if isinstance(row, Rejected):
            held.found.append(row)
            continue
        job_id, _, step = (row.get("jobidraw") or row["jobid"]).partition(".")
        key = row.get("cluster", ""), job_id
        owner = held.latest.get(key)
        # Where the job's own id has no decimals, 101.0 can only be a step.
        is_job = not step or (step == "0" and (owner is None or owner.is_decimal) and not is_step(row, owner))
        # The job's own row already has the sum of its steps' CPU times, which is the larger.
        usage = _usage(row, owner.report.usage if owner and not is_job else None, lost)
        while lost:
            column, why = lost.popitem()
            unread.setdefault(column, Rejected(f"{column} is left unknown, here and wherever it is alike: {why}", line))
        if is_job and held.hosts > _HOSTS_HELD:
            yield from held.completed()
            held = _Held(snapshot, may_be_clipped)
        try:
            if is_job:
                held.add_job(key, row, line, usage, is_decimal=bool(step))
            elif owner:
                held.add_step(owner, step, row, usage)
            else:
                held.found.append(_stray_step(job_id, step, row, usage, snapshot))
        except PARSE_ERRORS as error:
            held.found.append(Rejected(str(error), line, f"job {job_id}"))
    yield from held.completed()
    yield from (unread[column] for column in sorted(unread))


class _Job(Struct):
    report: JobReport
    place: int  # in `_Held.found`
    line: int
    is_decimal: bool  # its id is written as 101.0
    unstarted: Row | None  # its row, if that has no start
    steps: list[memory.StepMemory] = []


class _Held:
    """The jobs of a table, until all their steps have been read."""

    def __init__(self, snapshot: Snapshot, may_be_clipped: bool) -> None:
        self._snapshot, self._may_be_clipped = snapshot, may_be_clipped
        self.found: list[Observation] = []
        self.latest: dict[Key, _Job] = {}
        self.hosts = 0
        self._jobs: list[_Job] = []
        self._repeated: dict[Key, list[_Job]] = {}

    def add_job(self, key: Key, row: Row, line: int, usage: Usage | None, *, is_decimal: bool) -> None:
        report = _job(key[1], row, usage, self._snapshot, self._may_be_clipped)
        if self._jobs and self._jobs[-1] is self.latest.get(key) and _is_written_over(self._jobs[-1]):
            del self.found[self._jobs.pop().place], self.latest[key]
        elif key in self.latest and _shares_a_cut_submit_time(self.latest[key].report, report):
            report.submitted_at, report.provisional, report.requeued = None, True, True
        new = _Job(report, len(self.found), line, is_decimal, None if report.facts.started_at else row)
        if key in self.latest and "jobidraw" not in row and key[1].isdecimal():
            self._repeated.setdefault(key, [self.latest[key]]).append(new)
        if usage and (own := optional(_memory, row, "", self._snapshot)):
            new.steps.append(own)
        self.latest[key] = new
        self._jobs.append(new)
        self.found.append(report)
        self.hosts += len(report.facts.nodes or ())

    def add_step(self, owner: _Job, step: str, row: Row, usage: Usage | None) -> None:
        if step == "batch" and owner.unstarted and _gives_start(row, owner.report, self._snapshot):
            own = {name: text for name, text in owner.unstarted.items() if name not in _FROM_START}
            job_id, own["start"] = owner.report.job_id, row["start"]
            if job.outlasts_script(owner.report.facts.ended_at, self._snapshot.clock.latest(row.get("end", ""), None)):
                own["end"] = row["end"]
            self.found[owner.place] = owner.report = _job(job_id, own, usage, self._snapshot, self._may_be_clipped)
        owner.report.usage = usage
        if held := optional(_memory, row, step, self._snapshot):
            owner.steps.append(held)

    def completed(self) -> list[Observation]:
        for each in self._jobs:
            if each.steps:
                each.report.usage = each.report.usage or Usage()
                each.report.usage.peak_memory_bytes = memory.peak(each.steps)
        reports = [each.report for each in self._jobs]
        exports.date(reports, self._snapshot)
        if self._may_be_clipped:
            exports.mark_period(reports, self._snapshot.clock)
        for jobs in self._repeated.values():
            if exports.share_an_id([(each.place, each.report) for each in jobs], self._snapshot.clock):
                for each in jobs:
                    self.found[each.place] = Rejected(exports.SHARED_ID, each.line, f"job {each.report.job_id}")
        return self.found


def _is_written_over(earlier: _Job) -> bool:
    """A part of no length is taken to run on, which is wrong once the job's next row follows."""
    return (earlier.report.native_state, earlier.report.state) == ("RESIZING", "RUNNING")


def _shares_a_cut_submit_time(earlier: JobReport, later: JobReport) -> bool:
    """With times cut to the minute, as by a spreadsheet, a rerun may seem submitted with a brief run before it."""
    at = later.submitted_at
    is_brief = earlier.state in CONTINUED and earlier.facts.started_at == earlier.facts.ended_at == at
    return bool(at) and is_brief and earlier.submitted_at in (None, at) and later.facts.started_at != at


def is_step(row: Row, owner: _Job | None) -> bool:
    """`owner` is the last job before the row that has its id."""
    step = (row.get("jobidraw") or row["jobid"]).partition(".")[2]
    if step != "0":
        return bool(step)
    # A spreadsheet that takes ids for numbers saves job 101 as 101.0, which is also the id of its first step.
    # Some exports fill in the cells that are empty for a step, so a job is expected only where none came before.
    # From 25.05 a step has a time limit too, so that is a sign of a job only where there is no better one.
    signs = _NOT_OF_STEPS if any(name in row for name in _NOT_OF_STEPS) else ("timelimit", "timelimitraw")
    return not (any(map(row.get, signs)) and (owner is None or owner.report.state in CONTINUED))


def _job(job_id: str, row: Row, usage: Usage | None, snapshot: Snapshot, may_be_clipped: bool) -> JobReport:
    display_id = array_job_id = het_job_id = None
    if shown := _SHOWN_ID.fullmatch(row.get("jobid", "").removesuffix(".0")):
        display_id, (number, mark, tasks) = shown[0], shown.groups()
        array_job_id, het_job_id = number if mark == "_" else None, number if mark == "+" else None
        if job_id == display_id and tasks.startswith("["):
            job_id = number  # the waiting tasks of an array keep its id
    exit_code, signal = optional(values.exit_status, row.get("exitcode")) or (None, None)
    suspended = values.duration(row.get("suspended"))
    tres = resources.tres(row.get("alloctres") or row.get("reqtres"))
    cpus, run_time = _cpus_and_run_time(row, tres.cpus if tres and row.get("alloctres") else None)
    state, ended_by = _state(row["state"])
    facts = JobFacts(
        display_id,
        array_job_id,
        het_job_id,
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
        ended_by=ended_by,
        wckey=values.wckey(row.get("wckey")),
        reservation=values.text(row.get("reservation")),
        sluid=values.sluid(row["sluid"]) if "sluid" in row else None,
        energy_joules=values.energy(row.get("consumedenergyraw") or row.get("consumedenergy")),
    )
    texts = row.get("submit", ""), row.get("start", ""), row.get("end", "")
    times = job.read_times(snapshot.clock, texts, run_time, None)
    if cpus is None and times.start and (span := (times.end or 0) - times.start - (suspended or 0)) > 0:
        facts.cpus = round((_cpu_time(row) or 0) / span) or facts.cpus
    if not (tres and tres.memory_bytes):  # TRES takes precedence over ReqMem
        facts.memory_bytes = optional(_requested_memory, row, facts.cpus)
    if eligible := row.get("eligible"):
        facts.eligible_at = optional(snapshot.clock.latest, eligible, times.start or times.end)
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
        cpu_time=int(optional(_cpu_time, row) or 0) or None,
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
    report.as_of = report.as_of or snapshot.as_of
    report.may_be_clipped, report.exported_at = may_be_clipped, snapshot.as_of
    if "jobid" not in row and job_id.isdecimal():
        report.sole_id = SoleId.RAW
    elif job_id == display_id:
        report.sole_id = SoleId.DISPLAY
    return report


@lru_cache(maxsize=1024)
def _state(text: str) -> tuple[str, str | None]:
    """Returns the state and the uid in `CANCELLED by 7001`."""
    return text.partition(" ")[0].rstrip("+").upper(), text.partition(" by ")[2].rstrip("+") or None


def _cpus_and_run_time(row: Row, allocated: int | None) -> tuple[int | None, float | None]:
    """CPUTime is the product of the two, so it gives whichever is missing."""
    cpus = values.count(row.get("alloccpus") or row.get("ncpus")) or allocated
    run_time = _seconds(row.get("elapsedraw"), row.get("elapsed"))
    if (cpus is None or run_time is None) and (cpu_time := _cpu_time(row)) is not None:
        return (round(cpu_time / run_time) or None, run_time) if run_time else (cpus, cpus and cpu_time // cpus)
    return cpus, run_time


def _cpu_time(row: Row) -> float | None:
    return _seconds(row.get("cputimeraw"), row.get("cputime"))


def _seconds(raw: str | None, printed: str | None) -> float | None:
    return values.count(raw) if raw else values.duration(printed)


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
        return resources.NO_REQUEST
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


def _usage(row: Row, before: Usage | None, lost: Losses) -> Usage | None:
    """Returns the larger of each figure in the row and in `before`, which it changes."""
    usage = before or Usage()
    cpu_seconds = lost.read("totalcpu", values.duration, text) if (text := row.get("totalcpu")) else None
    if cpu_seconds is None and "usercpu" in row and "systemcpu" in row:
        cpu_seconds = lost.read("usercpu", values.duration, row["usercpu"]) or 0
        cpu_seconds += lost.read("systemcpu", values.duration, row["systemcpu"]) or 0
    if cpu_seconds:  # sacct prints zero for what it has not measured
        _keep_peak(usage, "cpu_seconds", cpu_seconds)
    for column, name in _SIZES:
        if text := row.get(column):
            _keep_peak(usage, name, lost.read(column, values.size, text))
    for column in _TRES_USAGE:
        if column in row and "gres/gpu" in row[column]:
            peaks = dict(part.strip().partition("=")[::2] for part in row[column].split(","))
            for resource, name in _GPU_PEAKS:
                _keep_peak(usage, name, lost.read(column, values.size, peaks.get(resource)))
            break
    return before or (usage if usage != _NO_USAGE else None)


def _memory(row: Row, step: str, snapshot: Snapshot) -> memory.StepMemory | None:
    """Returns what all tasks of a step held, or None if it was not measured. MaxRSS is only the largest task's."""
    if stated := _TOTAL_MEMORY.search(row.get("tresusageintot", "")):
        total = values.size(stated[1])
    elif (tasks := values.count(row.get("ntasks"))) and tasks > 1 and (mean := values.size(row.get("averss"))):
        total = bounded(mean * tasks)
    elif largest := values.size(row.get("maxrss")):
        total = largest if tasks == 1 or (tasks is None and _is_one_task(row, step)) else None
    else:
        return None
    if step and row.get("state", "").startswith("OUT_OF_ME"):
        total = memory.of_killed_step(total, resources.tres(row.get("alloctres")))
    if not step.isdecimal():
        return memory.StepMemory(total)
    return memory.StepMemory(total, _start(row, snapshot), snapshot.clock.latest(row.get("end", ""), None))


def _is_one_task(row: Row, step: str) -> bool:
    """A figure in the job's own row comes from an export that has merged the steps, and counts if it has one node."""
    if step in memory.OF_ONE_TASK:
        return True
    tres = resources.tres(row.get("alloctres"))
    if step:
        return (values.count(row.get("alloccpus") or row.get("ncpus")) or (tres and tres.cpus)) == 1
    return (values.count(row.get("nnodes")) or (tres and tres.nodes) or len(values.hosts(row.get("nodelist")))) <= 1


def _keep_peak(usage: Usage, name: str, value: float | None) -> None:
    if value is not None and value >= (getattr(usage, name) or 0):
        setattr(usage, name, value)


def _start(row: Row, snapshot: Snapshot) -> int | None:
    return snapshot.clock.latest(row.get("start", ""), None)


def _gives_start(batch: Row, owner: JobReport, snapshot: Snapshot) -> bool:
    has_own = owner.facts.started_at or owner.facts.elapsed_seconds
    return not has_own and job.is_lost_start(_start(batch, snapshot), owner.submitted_at, owner.facts.ended_at)


def _stray_step(job_id: str, step: str, row: Row, usage: Usage | None, snapshot: Snapshot) -> JobReport:
    """The notice is given only if the job is not known from earlier input either."""
    at = _start(row, snapshot)
    if usage and (held := optional(_memory, row, step, snapshot)):
        usage.peak_memory_bytes = held.total
    report = JobReport(job_id, Rank.ACCOUNTING, at or 0, JobFacts(), state_at=at, provisional=True, usage=usage)
    report.cluster, report.notices = values.cluster(row.get("cluster")), (STEPS_ALONE,)
    return report
