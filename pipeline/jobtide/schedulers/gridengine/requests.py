"""What a job asked for. A request is for each slot, and each site has its own name for a GPU."""

import re
from collections.abc import Mapping
from functools import lru_cache

from jobtide.model.observations import UNLIMITED, Allocation, Detail, JobReport, Share
from jobtide.parsing.format import Snapshot
from jobtide.parsing.limits import MAX_JOB_DEVICES, bounded

USUAL_GPU_NAMES = ("gpu", "gpus", "ngpu", "ngpus", "gpu_card", "gpu_cards", "num_gpu", "num_gpus")
Requests = Mapping[str, str]  # by name in lower case
_SIZE = re.compile(r"(\d+(?:\.\d*)?) ?([KMGT]?)B?", re.IGNORECASE)
_OTHER_NAME = (
    "jobs ask for {}, which is not counted as GPUs: if it should be, name it as gpu_resource or --gpu-resource"
)


def job_id(number: str, task: str | None) -> str:
    if not (number.isdecimal() and len(number) < 19 and (task or "0").isdecimal()):
        raise ValueError(f"cannot read the job's number {number[:40]!r}")
    return f"{int(number)}.{bounded(int(task))}" if task and int(task[:19]) else str(int(number))


def gpu_name(names: Mapping[str, object], snapshot: Snapshot) -> str | None:
    chosen = [snapshot.gpu_resource.partition("/")[0]] if snapshot.gpu_resource else USUAL_GPU_NAMES
    return next((name for name in chosen if name in names), None)


def is_per_job(snapshot: Snapshot) -> bool:
    return (snapshot.gpu_resource or "").endswith("/job")


@lru_cache(maxsize=256)
def count(text: str) -> int:
    try:
        return {"true": 1, "false": 0}[text.lower()] if text.isalpha() else bounded(float(text))
    except (KeyError, ValueError):
        raise ValueError(f"cannot read the count {text[:40]!r}") from None


@lru_cache(maxsize=256)
def size(text: str | None) -> int | None:
    """In a request, a small letter stands for a power of 1,000."""
    if not (found := _SIZE.fullmatch(text or "")):
        return None
    return bounded(float(found[1]) * (1000 if found[2].islower() else 1024) ** " KMGT".index(found[2].upper() or " "))


@lru_cache(maxsize=256)
def seconds(text: str | None) -> int | None:
    if text is None or not re.fullmatch(r"(\d*:){0,3}\d*(\.\d*)?", text):
        return UNLIMITED if (text or "").upper() == "INFINITY" else None
    parts = [float(part or 0) for part in reversed(text.split(":"))]
    return bounded(sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False)))


def apply(report: JobReport, requests: Requests, slots_by_host: Mapping[str | None, int], snapshot: Snapshot) -> None:
    """Fills in the job's size. The host is None where the slots may be spread over several."""
    facts, name = report.facts, gpu_name(requests, snapshot)
    facts.cpus = slots = sum(slots_by_host.values())
    facts.time_limit_seconds = seconds(requests.get("h_rt"))
    sizes = (size(requests.get(each)) for each in ("h_vmem", "mem_free", "m_mem_free", "h_rss"))
    memory = next(filter(None, sizes), None)
    facts.memory_bytes = memory and bounded(memory * slots)
    each = count(requests[name]) if name else 0
    counts = {next(iter(slots_by_host)): 1} if is_per_job(snapshot) else slots_by_host
    if (gpus := each * sum(counts.values())) > MAX_JOB_DEVICES:
        raise ValueError(f"the job has more than the limit of {MAX_JOB_DEVICES:,} GPUs")
    facts.gpus = gpus
    if not (name or snapshot.gpu_resource) and (other := _other_gpu_name(requests)):
        facts.gpus, report.notices = None, (_OTHER_NAME.format(other),)
    elif gpus and report.state != "PENDING":
        shares = tuple(Share("gpu", None, each * number, host) for host, number in counts.items())
        report.allocation = Allocation(Detail.TOTAL if None in counts else Detail.PER_NODE, shares)


def _other_gpu_name(requests: Requests) -> str | None:
    alike = (name for name, value in requests.items() if re.search("gpu|cuda", name) and value.isdecimal())
    return next((name for name in alike if not re.search("mem|ram|_c$|cap|compute|type|arch", name)), None)
