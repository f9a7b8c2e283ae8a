"""What a job's ad says that it asks for and holds of the pool's slots, which depends on the kind of job."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobtide.model.observations import Allocation, Detail, Share
from jobtide.parsing.limits import bounded
from jobtide.schedulers.htcondor.ad import MIB, Ad, gpu_ids

ATTRIBUTES = (
    *("JobUniverse", "RoutedToJobId", "Managed", "IsNoopJob", "RequestCpus", "RequestMemory", "RequestGPUs"),
    *("RemoteHost", "LastRemoteHost", "AssignedGPUs", "CpusProvisioned", "MemoryProvisioned", "GPUsProvisioned"),
    *(
        "MachineAttrCpus0",
        "MachineAttrMemory0",
        "MachineAttrGPUs0",
        "ProvisionedResources",
        "JobCurrentStartExecutingDate",
    ),
    *("MinHosts", "MaxHosts", "AllRemoteHosts", "RemoteHosts", "LastRemoteHosts"),
)
_IN_ONE_SLOT = {None, 1, 5, 10, 13}  # not selected; standard; vanilla, which has containers too; java; vm
_PARALLEL = (8, 11)  # MPI; parallel
_IN_NO_SLOT = {7, 9, 12}  # scheduler, as DAGMan is; grid; local
UNKNOWN_PROCS = (
    "a parallel job of several procs has only the first in the history, so its size is known only from polls of the"
    " queue or from the event log"
)


class Size(NamedTuple):
    cpus: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    nodes: tuple[str, ...] | None = None
    allocation: Allocation | None = None
    notices: tuple[str, ...] = ()


NO_SLOT = Size(0, 0, 0, ())


def total(sizes: Sequence[Size]) -> Size:
    """Adds up the quantities. One is unknown if any of its parts is."""
    cpus, memory, gpus = (_sum(size[index] for size in sizes) for index in range(3))
    return Size(cpus, memory, gpus) if sizes else Size()


def times(size: Size, count: int) -> Size:
    cpus, memory, gpus = (None if each is None else bounded(each * count) for each in size[:3])
    return Size(cpus, memory, gpus)


def is_routed(ad: Ad) -> bool:
    """The job router runs a copy, and shows the copy's progress in this ad, unless it has handed the job back."""
    if not ad.text("RoutedToJobId"):
        return False
    return ad.text("Managed") in ("External", "ScheddDone") if "Managed" in ad else _slot_name(ad) is None


def holds_no_slot(ad: Ad) -> bool:
    return ad.number("JobUniverse") in _IN_NO_SLOT or is_routed(ad) or ad.get("IsNoopJob") is True


def is_further_proc(ad: Ad) -> bool:
    """Such a proc has no times of its own, and never reaches the history or the log."""
    return ad.get("JobUniverse") in _PARALLEL and ad.get("ProcId") not in (0, None)


def sizes(ad: Ad, further_procs: Sequence[Ad]) -> tuple[Size, Size]:
    """Returns what the job asks for, and what its latest run held."""
    universe = ad.number("JobUniverse")
    if holds_no_slot(ad):
        return NO_SLOT._replace(nodes=None), NO_SLOT
    if universe in _PARALLEL:
        return _parallel(ad, further_procs)
    if universe not in _IN_ONE_SLOT:
        return Size(), Size(notices=(f"what a job of the universe {universe} holds is unknown, so it is not billed",))
    asked, name = _request(ad), _slot_name(ad)
    held, node = _slot(ad, asked), name and _machine(name)
    has_ids = _is_provisioned(ad, "GPUs") and ad.number("GPUsProvisioned") != 0
    ids = gpu_ids(ad.text("AssignedGPUs")) if has_ids else ()
    gpus = len(ids) or held.gpus
    share = Share("gpu", None, gpus or 0, node, ids=ids or None)
    allocation = Allocation(Detail.PER_NODE if ids else Detail.TOTAL, (share,)) if gpus else None
    return asked, held._replace(gpus=gpus, nodes=(node,) if node else None, allocation=allocation)


def _parallel(ad: Ad, further_procs: Sequence[Ad]) -> tuple[Size, Size]:
    """An ad describes one slot of the job, and names them all."""
    lists = (ad.text(name) or "" for name in ("RemoteHosts", "AllRemoteHosts", "LastRemoteHosts"))
    slots = max((text.replace(",", " ").split() for text in lists), key=len)
    machines = Counter(map(_machine, slots))
    asked = total([times(_request(proc), _count(proc)) for proc in (ad, *further_procs)])
    each = _slot(ad, _request(ad))._replace(gpus=_request(ad).gpus)  # one slot's spare GPUs say nothing of the others
    if further_procs:
        held = asked
    elif len(slots) > max(_count(ad), ad.number("MaxHosts") or 0) and "MinHosts" in ad:
        return Size(), Size(nodes=tuple(machines), notices=(UNKNOWN_PROCS,))
    else:
        held = times(each, max(len(slots), _count(ad)))
    shares: tuple[Share, ...] = (Share("gpu", None, held.gpus or 0),)
    if each.gpus and each.gpus * len(slots) == held.gpus and not further_procs:
        shares = tuple(Share("gpu", None, each.gpus * count, node) for node, count in machines.items())
    allocation = Allocation(Detail.TOTAL, shares) if held.gpus else None
    return asked, held._replace(nodes=tuple(machines) or None, allocation=allocation)


def _request(ad: Ad) -> Size:
    memory = ad.number("RequestMemory")
    # An ad without RequestCpus has only some of its attributes.
    gpus = ad.number("RequestGPUs") if "RequestGPUs" in ad or "RequestCpus" not in ad else 0
    return Size(ad.number("RequestCpus"), None if memory is None else bounded(memory * MIB), gpus)


def _slot(ad: Ad, asked: Size) -> Size:
    """A slot may be larger than the request, up to a whole machine."""
    cpus, memory, gpus = (_quantity(ad, resource) for resource in ("Cpus", "Memory", "GPUs"))
    memory_bytes = bounded(memory * MIB) if memory else asked.memory_bytes
    return Size(cpus or asked.cpus, memory_bytes, asked.gpus if gpus is None else gpus)


def _quantity(ad: Ad, resource: str) -> int | None:
    provisioned = ad.number(f"{resource}Provisioned") if _is_provisioned(ad, resource) else None
    return ad.number(f"MachineAttr{resource}0") if provisioned is None else provisioned


def _is_provisioned(ad: Ad, resource: str) -> bool:
    """An earlier run's values stay until this one executes, and for good if its slot lacks the resource."""
    executing_at, start = ad.time("JobCurrentStartExecutingDate"), ad.time("JobCurrentStartDate")
    if "ServerTime" in ad and executing_at and start and executing_at < start:
        return False
    listed = ad.text("ProvisionedResources")
    return listed is None or resource.lower() in listed.lower().replace(",", " ").split()


def _count(ad: Ad) -> int:
    return ad.number("MinHosts") or 1


def _slot_name(ad: Ad) -> str | None:
    return ad.text("RemoteHost") or ad.text("LastRemoteHost")


def _machine(slot_name: str) -> str:
    return slot_name.rpartition("@")[2]


def _sum(parts: Iterable[object]) -> int | None:
    found = list(parts)
    known = [each for each in found if isinstance(each, int)]
    return bounded(sum(known)) if len(known) == len(found) else None
