"""What a job was given, or asks for: nodes, cores, memory and GPUs."""

import re
from collections import defaultdict
from functools import lru_cache

from jobtide.model.observations import Allocation, Detail, Share
from jobtide.parsing.limits import MAX_DEVICES, MAX_HOSTS, MAX_JOB_DEVICES, bounded
from jobtide.schedulers.pbs import values
from jobtide.schedulers.pbs.values import Attributes

_SLOTS = re.compile(r"([^/\s]+)/(?:\d+\*(\d+)|(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*))")
_GPU_COUNTS = ("resource_assigned.ngpus", "resource_list.ngpus", "resource_list.gpus", "resources_used.ngpus")
_OTHER_CPU_COUNTS = ("resources_used.ncpus", "total_execution_slots")
_GENERIC_GPUS = re.compile(r"\bgpus?[:=](\d+)")
_CHUNK_CPUS = re.compile(r":ncpus=(\d+)")
_CHUNK_GPUS = re.compile(r":ngpus=(\d+)")
_GPU = re.compile(r"([^/\s]+)-gpu/(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)")


def cores_by_host(exec_host: str) -> dict[str, int]:
    """Counts the cores on each host in `n1/0+n1/1`, `n1/0-3,8` or `n1/0*208`."""
    cores: dict[str, int] = {}
    for item in exec_host.split("+"):
        if not (match := _SLOTS.fullmatch(item)):
            raise ValueError(f"cannot read {item[:40]!r} in exec_host")
        host, count, indices = match.groups()
        cores[host] = cores.get(host, 0) + (int(count) if count else _size_of(indices))
    if len(cores) > MAX_HOSTS:
        raise ValueError(f"exec_host names more than the limit of {MAX_HOSTS:,} nodes")
    return cores


def cpus(job: Attributes, cores: dict[str, int] | None) -> int | None:
    stated = values.count(job.get("resource_list.ncpus"))
    if width := values.count(job.get("resource_list.mppwidth")):
        return width  # on a Cray, exec_host is only the login node
    if assigned := values.count(job.get("resource_assigned.ncpus")):
        return assigned  # all of each vnode that the job has to itself
    if stated is None and (given := _CHUNK_CPUS.findall(job.get("exec_vnode", ""))):
        return bounded(sum(map(int, given)))
    # OpenPBS writes chunks with zero cores and with one core alike. In Torque, ncpus is only a request.
    if cores and ("exec_vnode" not in job or stated is None):
        return bounded(sum(cores.values()))
    if "resource_list.select" in job and stated is not None:
        return stated
    other = values.count(next(filter(None, map(job.get, _OTHER_CPU_COUNTS)), None))
    parts = _requested(job, "ppn", 1), values.count(job.get("resource_list.procs"))
    return bounded(sum(filter(None, parts))) or stated or _selected(job, "ncpus", 1) or other


def memory(job: Attributes, cpus: int | None) -> int | None:
    each = values.size(job.get("resource_list.pmem"))
    return values.size(job.get("resource_list.mem")) or (bounded(each * cpus) if each and cpus else None)


def gpus(job: Attributes) -> int | None:
    """Sites request GPUs in several ways. The request is 0 only if each way that the job uses says so."""
    if (stated := values.count(next(filter(None, map(job.get, _GPU_COUNTS)), None))) is not None:
        return stated
    generic = _GENERIC_GPUS.search(job.get("resource_list.gres", ""))
    counts = [
        _requested(job, "gpus?", 0),
        _selected(job, "(?:ngpus|naccelerators)", 0),
        generic and bounded(int(generic[1])),
    ]
    return max((count for count in counts if count is not None), default=None)


def allocation(job: Attributes, nodes: tuple[str, ...], total: int | None) -> Allocation | None:
    """`total` is the job's number of GPUs, which is used if it does not say where they are."""
    shares = _devices(job["exec_gpus"]) if job.get("exec_gpus") else _chunks(job.get("exec_vnode", ""))
    has_more = (values.count(job.get("resource_assigned.ngpus")) or 0) > sum(share.quantity for share in shares)
    if shares and not has_more:
        found = Allocation(Detail.PER_NODE, shares)
    elif total:
        found = Allocation(Detail.TOTAL, (Share("gpu", None, total, nodes[0] if len(nodes) == 1 else None),))
    else:
        return None
    if found.gpus > MAX_JOB_DEVICES:
        raise ValueError(f"the job holds more than the limit of {MAX_JOB_DEVICES:,} GPUs")
    return found


def _requested(job: Attributes, name: str, default: int) -> int | None:
    """Returns the total of `name` in a request such as `2:ppn=16:gpus=4+bignode:ppn=8`."""
    requests = job.get("resource_list.nodes"), job.get("resource_list.neednodes"), job.get("resource_list.nodect")
    return _total_of_first(requests, name, default)


@lru_cache(maxsize=256)
def _total_of_first(requests: tuple[str | None, ...], name: str, default: int) -> int | None:
    # nodect is only a number of nodes, except at sites that have the whole request there.
    request = next((text for text in requests if text and re.search(rf":{name}=", text)), requests[0])
    return _total(request, name, default) if request else None


def _selected(job: Attributes, name: str, default: int) -> int | None:
    """Returns the total of `name` in OpenPBS's chunks, such as `2:ncpus=4:ngpus=1+ncpus=8`."""
    request = job.get("resource_list.select")
    return _total(request, name, default) if request else None


@lru_cache(maxsize=256)
def _total(request: str, name: str, default: int) -> int:
    total = 0
    for part in request.split("+"):
        first, each = part.partition(":")[0], re.search(rf"(?:^|:){name}=(\d+)", part)
        total += (int(first) if first.isdecimal() else 1) * (int(each[1]) if each else default)
    return bounded(total)


def _devices(exec_gpus: str) -> tuple[Share, ...]:
    indices = defaultdict[str, set[int]](set)
    held = 0
    for item in exec_gpus.split("+"):
        if not (match := _GPU.fullmatch(item)):
            raise ValueError(f"cannot read {item[:40]!r} in exec_gpus")
        for span in _ranges(match[2]):
            if span.stop > MAX_DEVICES or (held := held + len(span)) > MAX_JOB_DEVICES:
                raise ValueError("exec_gpus names more GPUs than any job holds")
            indices[match[1]].update(span)
    return tuple(Share("gpu", None, len(own), node, tuple(sorted(own))) for node, own in indices.items() if own)


def _chunks(exec_vnode: str) -> tuple[Share, ...]:
    """The vnodes of a host, such as `n2[0]` and `n2[1]`, count as the host."""
    held: dict[str, int] = defaultdict(int)
    for chunk in exec_vnode.split("+"):
        if found := _CHUNK_GPUS.search(chunk):
            held[chunk.lstrip("(").partition(":")[0].partition("[")[0]] += int(found[1])
    return tuple(Share("gpu", None, quantity, node) for node, quantity in held.items() if quantity)


@lru_cache(maxsize=256)
def _size_of(indices: str) -> int:
    return sum(map(len, _ranges(indices)))


def _ranges(text: str) -> list[range]:
    bounds = [part.split("-") for part in text.split(",")]
    return [range(int(ends[0]), bounded(int(ends[-1])) + 1) for ends in bounds]
