"""What LSF's outputs have in common: ids, hosts, GPUs and endings."""

import re
from collections import Counter
from collections.abc import Iterable

from jobtide.model.observations import Allocation, Detail, JobFacts, JobReport, Share
from jobtide.parsing.limits import MAX_JOB_DEVICES, bounded

MAX_TASKS = 200_000  # in one record
# By exitInfo.
TERMINATIONS = {
    1: "TERM_PREEMPT",
    5: "TERM_RUNLIMIT",
    6: "TERM_DEADLINE",
    8: "TERM_FORCE_OWNER",
    9: "TERM_FORCE_ADMIN",
    10: "TERM_REQUEUE_OWNER",
    11: "TERM_REQUEUE_ADMIN",
    12: "TERM_CPULIMIT",
    14: "TERM_OWNER",
    15: "TERM_ADMIN",
    16: "TERM_MEMLIMIT",
    17: "TERM_EXTERNAL_SIGNAL",
    19: "TERM_ZOMBIE",
    20: "TERM_SWAP",
    23: "TERM_BUCKET_KILL",
}
_OUTCOMES = {
    "CANCELLED": ("TERM_OWNER", "TERM_ADMIN", "TERM_FORCE_OWNER", "TERM_FORCE_ADMIN", "TERM_BUCKET_KILL"),
    "TIMEOUT": ("TERM_RUNLIMIT", "TERM_DEADLINE", "TERM_CPULIMIT"),
    "OUT_OF_MEMORY": ("TERM_MEMLIMIT", "TERM_SWAP"),
    "REQUEUED": ("TERM_REQUEUE_OWNER", "TERM_REQUEUE_ADMIN"),
    "PREEMPTED": ("TERM_PREEMPT",),
    "NODE_FAIL": ("TERM_ZOMBIE",),
}
_OUTCOME_OF = {name: state for state, names in _OUTCOMES.items() for name in names}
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


def slots_by_host(items: Iterable[str]) -> Counter[str]:
    """Each item is one slot, or several as in `4*host`."""
    slots = Counter[str]()
    for item in filter(None, items):
        count, _, host = item.rpartition("*")
        slots[host] += bounded(int(count)) if count else 1
    return slots


def place(report: JobReport, slots: Counter[str], request: str | None) -> None:
    """Fills in the hosts, and the GPUs of the effective request, which are for each host unless it says /task."""
    facts = report.facts
    facts.nodes, facts.cpus = tuple(slots), slots.total()
    if not request or "ngpus_shared" in request or "ngpus_excl" in request:
        return
    found = re.search(r"ngpus_physical=(\d{1,6})(?:\.\d*)?(/task)?", request)
    each, is_per_task = (int(found[1]), bool(found[2])) if found else (0, False)
    shares = [Share("gpu", None, each * count if is_per_task else each, host) for host, count in slots.items() if each]
    give_gpus(report, shares)


def give_gpus(report: JobReport, shares: list[Share]) -> None:
    report.facts.gpus = total = sum(share.quantity for share in shares)
    if total > MAX_JOB_DEVICES:
        raise ValueError(f"the job has more than the limit of {MAX_JOB_DEVICES:,} GPUs")
    detail = Detail.PER_NODE if any(share.indices for share in shares) else Detail.TYPED_TOTAL
    report.allocation = Allocation(detail, tuple(shares)) if shares else None


def end(report: JobReport, termination: str | None, *, is_done: bool, has_run: bool = True) -> None:
    outcome = _OUTCOME_OF.get(termination or "")
    report.state = "COMPLETED" if is_done else outcome or ("FAILED" if has_run else "CANCELLED")
    report.native_state, report.reason = "DONE" if is_done else "EXIT", None if is_done else termination


def read_wait_status(facts: JobFacts, status: int) -> None:
    """The logs have the status that wait(2) returns."""
    if status >= 0:
        facts.exit_code, facts.signal = (None, status & 0x7F) if status & 0x7F else (status >> 8 & 0xFF, None)
