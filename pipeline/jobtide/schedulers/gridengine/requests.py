"""Works out a job's size from what it asked for.

Each site has its own name for a GPU, and decides whether a request counts for each slot, for each host or once.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from msgspec import Struct

from jobtide.model.observations import Allocation, Detail, JobReport, Share
from jobtide.parsing.limits import MAX_JOB_DEVICES, bounded
from jobtide.schedulers.gridengine import values

USUAL_GPU_NAMES = ("gpu", "gpus", "ngpu", "ngpus", "gpu_card", "gpu_cards", "num_gpu", "num_gpus")
MEMORY_NAMES = ("h_vmem", "mem_free", "m_mem_free", "h_rss")
_EXCLUSIVE_NAMES = ("exclusive", "excl")
_OTHER_NAMES = {"h_rt", "s_rt", "h_cpu", *MEMORY_NAMES, *_EXCLUSIVE_NAMES}

Requests = dict[str, dict[str, str]]  # by name in lower case, and then by scope: global, master or slave
Units = Mapping[str, str | None]  # by name, what a request counts for: slot, job or host; None if it is no consumable
Held = dict[str | None, float]  # by host; None stands for hosts that are not known

_OTHER_NAME = (
    "jobs ask for {}, which is not counted as GPUs: if it should be, name it as gpu_resource or --gpu-resource"
)
_NO_UNIT = (
    "the GPUs of parallel jobs are unknown, as {0} may count for each slot, job or host: ingest the output of"
    " `qconf -sc`, or give {0}/slot, {0}/job or {0}/host as gpu_resource or --gpu-resource"
)
_NO_NUMBER = "jobs ask for a part of a GPU, or for {} by name, so their GPUs are unknown"
_SOME_HOSTS = "{} counts for each host, but the record may not name them all: only `qstat -f` does"
_EXCLUSIVE = "jobs that have their hosts to themselves are counted by their slots, as qacct counts them"


class Demand(Struct, array_like=True):
    """What a job asked for, and where its slots are."""

    requests: Requests | None  # None if the source does not show them
    slots: int
    gpu_resource: str | None  # as the user names it
    is_granted: bool
    slots_by_host: dict[str, int] = {}  # empty unless it is known of every slot
    hosts: tuple[str, ...] = ()  # those that are known
    master: str | None = None  # the host of the job's script

    def asked(self, name: str) -> str | None:
        return next(iter((self.requests or {}).get(name, {}).values()), None)

    @property
    def depends_on_site(self) -> bool:
        return self.slots > 1 or any(is_like_gpu(name) and name not in USUAL_GPU_NAMES for name in self.requests or ())


def collect(asked: Iterable[tuple[str, str, str]], gpu_resource: str | None) -> Requests:
    """Takes scopes, names and values. It keeps only what bears on size, so that `forget` can mask the rest."""
    requests: Requests = {}
    for scope, name, value in asked:
        if name in _OTHER_NAMES or is_like_gpu(name) or name == (gpu_resource or "").partition("/")[0]:
            requests.setdefault(name, {}).setdefault(scope, value)
    return requests


@lru_cache(maxsize=1024)
def is_like_gpu(name: str) -> bool:
    return bool(re.search("gpu|cuda", name)) and not re.search("mem|ram|_c$|cap|compute|type|arch", name)


def site_gpu_names(units: Units) -> list[str]:
    """Returns the consumables that are surely GPUs: those with a usual name, or else the only one with such a name."""
    alike = [name for name, unit in units.items() if unit and is_like_gpu(name)]
    usual = [name for name in alike if name in USUAL_GPU_NAMES]
    return alike if len(alike) == 1 else usual


def gpu_name(names: Collection[str], gpu_resource: str | None, units: Units) -> str | None:
    chosen = [gpu_resource.partition("/")[0]] if gpu_resource else [*site_gpu_names(units), *USUAL_GPU_NAMES]
    return next((name for name in chosen if name in names), None)


def apply(report: JobReport, demand: Demand, units: Units) -> None:
    """Fills in the job's size."""
    report.facts.cpus = demand.slots
    if not demand.requests:
        report.facts.gpus = None if demand.requests is None else 0
        return
    report.facts.time_limit_seconds = values.seconds(demand.asked("h_rt"))
    report.facts.memory_bytes = next(filter(None, (_memory(demand, name, units) for name in MEMORY_NAMES)), None)
    if demand.is_granted and any(values.amount(demand.asked(name) or "") for name in _EXCLUSIVE_NAMES):
        report.notices += (_EXCLUSIVE,)
    count_gpus(report, demand, units)


def count_gpus(report: JobReport, demand: Demand, units: Units) -> None:
    held, notice = gpus_held(demand, units)
    if held is not None and not _is_whole(sum(held.values())):
        held, notice = None, _NO_NUMBER.format(gpu_name(demand.requests or (), demand.gpu_resource, units))
    if notice:
        report.notices += (notice,)
    if held is None:
        return
    report.facts.gpus = gpus = round(sum(held.values()))
    if gpus and demand.is_granted:
        if None in held or not all(map(_is_whole, held.values())):
            report.allocation = Allocation(Detail.TOTAL, (Share("gpu", None, gpus),))
        else:
            shares = tuple(Share("gpu", None, round(number), host) for host, number in held.items() if number)
            report.allocation = Allocation(Detail.PER_NODE, shares)


def check_limits(demand: Demand) -> None:
    """Raises ValueError while the record can still be rejected, whichever way its requests turn out to count."""
    for name, by_scope in (demand.requests or {}).items():
        if name in MEMORY_NAMES:
            bounded(sum(values.size(text) or 0 for text in by_scope.values()) * max(demand.slots, 1))
        elif name in _OTHER_NAMES:
            values.seconds(demand.asked(name))
        elif name == gpu_name([name], demand.gpu_resource, {}):
            most = sum(values.amount(text) or 0 for text in by_scope.values())
            if most > MAX_JOB_DEVICES:
                raise ValueError(f"the job has more than the limit of {MAX_JOB_DEVICES:,} GPUs")


def gpus_held(demand: Demand, units: Units) -> tuple[Held | None, str | None]:
    """Returns the GPUs, or None if they are unknown, and what the user should be told."""
    requests = demand.requests or {}
    name = gpu_name(requests, demand.gpu_resource, units)
    if name is None:
        others = [] if demand.gpu_resource else [each for each in requests if _may_be_gpus(each, demand, units)]
        return (None, _OTHER_NAME.format(others[0])) if others else ({}, None)
    amounts = {scope: values.amount(text) for scope, text in requests[name].items()}
    numbers = {scope: number for scope, number in amounts.items() if number is not None and number >= 0}
    if len(numbers) < len(amounts):
        return None, _NO_NUMBER.format(name)
    unit = demand.gpu_resource.partition("/")[2] or "slot" if demand.gpu_resource else units.get(name)
    is_same_either_way = demand.slots <= 1 or not (numbers.get("global") or numbers.get("slave"))
    # A fraction that adds up to whole devices can only be meant for each slot.
    if not (unit or is_same_either_way or not all(map(_is_whole, numbers.values()))):
        return None, _NO_UNIT.format(name)
    held = _spread(numbers, unit or "slot", demand)
    if sum(held.values()) > MAX_JOB_DEVICES:
        return None, f"jobs have more than the limit of {MAX_JOB_DEVICES:,} GPUs, so their GPUs are unknown"
    may_lack_hosts = unit == "host" and demand.is_granted and not (demand.slots_by_host or is_same_either_way)
    return held, _SOME_HOSTS.format(name) if may_lack_hosts else None


def _may_be_gpus(name: str, demand: Demand, units: Units) -> bool:
    text = demand.asked(name) or ""
    number = 0 if text.isalpha() else values.amount(text) or 0
    is_count = number > 0 and (number < 1 or "." not in text)  # and not a version, as in cuda=11.2
    return is_like_gpu(name) and is_count and units.get(name, "unknown") is not None


def _memory(demand: Demand, name: str, units: Units) -> int:
    """Limits on memory are for each slot, unless the site has said otherwise."""
    if not demand.requests or name not in demand.requests:
        return 0
    sizes = {scope: values.size(text) or 0 for scope, text in demand.requests[name].items()}
    return round(sum(_spread(sizes, units.get(name) or "slot", demand).values()))


def _spread(amounts: Mapping[str, float], unit: str, demand: Demand) -> Held:
    """Multiplies the request of each scope. The job's script has one slot, and all others are slaves'."""
    slots: dict[str | None, int] = {None: demand.slots}
    master = None
    if demand.slots_by_host:
        slots = dict(demand.slots_by_host.items())
        master = next(iter(slots)) if len(slots) == 1 else demand.master
    held = defaultdict[str | None, float](float)
    for scope, amount in amounts.items():
        if scope == "master" or unit == "job":
            held[master] += amount
        elif unit == "slot":
            for host, count in slots.items():
                held[host] += amount * count
            if scope == "slave":
                held[master] -= amount
        elif None in slots:
            held[None] += amount * max(len(demand.hosts), 1)
        else:
            for host, count in slots.items():
                if not (scope == "slave" and host == master and count == 1):
                    held[host] += amount
    return dict(held)


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < 0.02  # a third is written as 0.33
