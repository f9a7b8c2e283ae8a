"""What LSF's outputs have in common: ids, hosts, GPUs and endings."""

import re
from collections.abc import Iterable

from jobtide.model.observations import Allocation, Detail, JobFacts, JobReport, Share
from jobtide.parsing.limits import MAX_JOB_DEVICES, bounded
from jobtide.schedulers.lsf import requests
from jobtide.schedulers.lsf.requests import Slots

MAX_TASKS = 200_000  # in one record
FORWARDED = "a job that was forwarded has no hours here: the cluster that ran it has them, under its own id"
# By exitInfo: the reason's name without TERM_, and the state that it gives.
_TERMINATIONS = {
    1: ("PREEMPT", "PREEMPTED"),
    2: ("WINDOW", "TIMEOUT"),
    3: ("LOAD", "PREEMPTED"),
    4: ("OTHER", "REQUEUED"),
    5: ("RUNLIMIT", "TIMEOUT"),
    6: ("DEADLINE", "TIMEOUT"),
    7: ("PROCESSLIMIT", "FAILED"),
    8: ("FORCE_OWNER", "CANCELLED"),
    9: ("FORCE_ADMIN", "CANCELLED"),
    10: ("REQUEUE_OWNER", "REQUEUED"),
    11: ("REQUEUE_ADMIN", "REQUEUED"),
    12: ("CPULIMIT", "TIMEOUT"),
    13: ("CHKPNT", "CANCELLED"),
    14: ("OWNER", "CANCELLED"),
    15: ("ADMIN", "CANCELLED"),
    16: ("MEMLIMIT", "OUT_OF_MEMORY"),
    17: ("EXTERNAL_SIGNAL", "FAILED"),
    18: ("RMS", "FAILED"),
    19: ("ZOMBIE", "NODE_FAIL"),
    20: ("SWAP", "OUT_OF_MEMORY"),
    21: ("THREADLIMIT", "FAILED"),
    22: ("SLURM", "NODE_FAIL"),
    23: ("BUCKET_KILL", "CANCELLED"),
    24: ("CTRL_PID", "FAILED"),
    25: ("CWD_NOTEXIST", "FAILED"),
    26: ("REMOVE_HUNG_JOB", "CANCELLED"),
    27: ("ORPHAN_SYSTEM", "CANCELLED"),
    28: ("PRE_EXEC_FAIL", "FAILED"),
    29: ("DATA", "FAILED"),
    30: ("MC_RECALL", "CANCELLED"),
    31: ("REQUEUE_RC", "REQUEUED"),
    32: ("CSM_ALLOC", "FAILED"),
    33: ("KUBE", "FAILED"),
    34: ("RC", "PREEMPTED"),
}
_OUTCOME_OF = {f"TERM_{name}": state for name, state in _TERMINATIONS.values()}
_OUTCOME_OF["TERM_RC_RECLAIM"] = "REQUEUED"  # an earlier name of 31
_LAG = 5  # seconds by which a run time may fall short without a suspension
_INDICES = re.compile(r"\[[\d,:\- ]+\](%\d+)?$")


def job_id(number: int, index: int) -> str:
    return f"{bounded(number)}[{bounded(index)}]" if index > 0 else str(bounded(number))


def array_id(name: str) -> str | None:
    return name.partition("[")[0] if "[" in name else None


def without_indices(name: str) -> str | None:
    """An array's name ends in its list of tasks, or in the index of one."""
    return _INDICES.sub("", name) or None


def tasks(spans: Iterable[tuple[int, int, int]]) -> list[int]:
    ranges = [range(first, last + 1, max(step, 1)) for first, last, step in spans]
    if sum(map(len, ranges)) > MAX_TASKS:
        raise ValueError(f"the array has more than the limit of {MAX_TASKS:,} tasks")
    return [index for span in ranges for index in span]


def slots_by_host(items: Iterable[str]) -> Slots:
    """Each item is one slot, or several as in `4*host`."""
    slots = Slots()
    for item in filter(None, items):
        count, _, host = item.rpartition("*")
        slots[host] += bounded(int(count)) if count else 1
    return slots


def place(report: JobReport, tasks: Slots, request: str | None, allocated: Slots | None = None) -> None:
    """Fills in what the job holds. It has more slots than tasks if it is exclusive, or has several cores a task."""
    facts = report.facts
    facts.nodes, facts.cpus = tuple(tasks), (allocated or tasks).total()
    if request:
        facts.memory_bytes = requests.memory(request, tasks)
        shares = requests.gpus(request, tasks)
        if shares is not None:
            give_gpus(report, shares)


def forward(report: JobReport) -> None:
    """Takes away what the job holds, if that is on hosts of the cluster that it was forwarded to."""
    facts = report.facts
    if not any("@" in host for host in facts.nodes or ()):
        return
    facts.cpus, facts.gpus, facts.memory_bytes, report.allocation = 0, 0, 0, None
    report.notices = (FORWARDED,)


def time_not_running(span: float, run_time: int | None, slack: int = _LAG) -> int | None:
    """LSF's run time leaves out suspensions."""
    return int(span) - run_time if run_time is not None and span - run_time >= slack else None


def give_gpus(report: JobReport, shares: list[Share]) -> None:
    report.facts.gpus = total = sum(share.quantity for share in shares)
    if total > MAX_JOB_DEVICES:
        raise ValueError(f"the job has more than the limit of {MAX_JOB_DEVICES:,} GPUs")
    detail = Detail.PER_NODE if any(share.indices for share in shares) else Detail.TYPED_TOTAL
    report.allocation = Allocation(detail, tuple(shares)) if shares else None


def termination(exit_info: int) -> str | None:
    """A reason that is not known is named by its number."""
    if exit_info in _TERMINATIONS:
        return f"TERM_{_TERMINATIONS[exit_info][0]}"
    return f"TERM_{exit_info}" if exit_info > 0 else None


def end(report: JobReport, termination: str | None, *, is_done: bool, has_run: bool = True) -> None:
    outcome = _OUTCOME_OF.get(termination or "")
    report.state = "COMPLETED" if is_done else outcome or ("FAILED" if has_run else "CANCELLED")
    report.native_state, report.reason = "DONE" if is_done else "EXIT", None if is_done else termination


def read_wait_status(facts: JobFacts, status: int) -> None:
    """The logs have the status that wait(2) returns."""
    if status >= 0:
        facts.exit_code, facts.signal = (None, status & 0x7F) if status & 0x7F else (status >> 8 & 0xFF, None)
