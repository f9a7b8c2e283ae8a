"""Generic resources (GRES) and trackable resources (TRES)."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from jobtide.model.observations import Allocation, Detail, Share
from jobtide.parsing import host_lists
from jobtide.parsing.limits import MAX_DEVICES, MAX_JOB_DEVICES, bounded
from jobtide.schedulers.slurm import values

_ITEM = re.compile(r"([^,()]+)(?:\(([^()]*)\))?")
_COUNT = re.compile(r"\d+[KMGTP]?")
_INDICES = re.compile(r"[\d,-]+")
_GRES_PREFIX = re.compile(r"\bgres[:/]")
_GPU_REQUEST = re.compile(r"\bgpu\b(?![:=]0\b)")
_GPU_PLUGIN_ID = "7696487"  # old releases store this number for the name in AllocGRES
_NOT_COUNTS = {"gpumem", "gpuutil"}


class Tres(NamedTuple):
    cpus: int | None = None
    memory_bytes: int | None = None
    nodes: int | None = None
    shares: tuple[Share, ...] = ()
    billing: int | None = None
    energy_joules: int | None = None


class Request(NamedTuple):
    """What a job requests, such as `gres/gpu:a100:2`. It is used if the site's TRES do not count GPUs."""

    per_job: str | None = None
    per_node: str | None = None
    per_socket: str | None = None
    per_task: str | None = None
    nodes: int | None = None
    tasks: int | None = None

    @property
    def has_gpus(self) -> bool:
        texts = self.per_job, self.per_node, self.per_socket, self.per_task
        return any(texts) and any(_GPU_REQUEST.search(text) for text in texts if text)


NO_REQUEST = Request()


@lru_cache(maxsize=4096)
def tres(value: str | None) -> Tres | None:
    """Reads `cpu=4,mem=8G,gres/gpu=2,gres/gpu:a100=2`, where the untyped GPU count includes the typed GPUs."""
    if not (value := values.text(value)):
        return None
    amounts = {name: amount for name, _, amount in (item.partition("=") for item in value.split(","))}
    counts: dict[str, dict[str, int]] = {}
    for key, amount in amounts.items():
        name, _, kind = key.removeprefix("gres/").partition(":")
        if key.startswith("gres/") and name not in _NOT_COUNTS:
            quantity = values.optional(values.size, amount)
            if quantity is None and name == "gpu":
                raise ValueError(f"cannot read the number of GPUs in {f'{key}={amount}'[:60]!r}")
            counts.setdefault(name, {})[kind] = quantity or 0
    shares = []
    for name, kinds in counts.items():
        kinds[""] = kinds.get("", 0) - sum(quantity for kind, quantity in kinds.items() if kind)
        shares += [Share(name, kind or None, quantity) for kind, quantity in sorted(kinds.items()) if quantity > 0]
    memory = values.optional(values.size, amounts.get("mem"), 1 << 20) or None
    cpus, nodes, billing = (values.optional(values.count, amounts.get(name)) for name in ("cpu", "node", "billing"))
    return Tres(cpus, memory, nodes, _checked(shares), billing, values.energy(amounts.get("energy")))


@lru_cache(maxsize=4096)
def gres(value: str | None) -> tuple[Share, ...]:
    """Reads `gpu:a100:2(IDX:0-1),gg:g0(CNT:1)`, `gpu(IDX:5)`, `gpu:8(S:0-1)` and the like."""
    shares = []
    for label, detail in _ITEM.findall((values.text(value) or "").replace(":(null)", "")):
        name, *rest = label.replace(":no_consume", "").split(":")
        name = "gpu" if name == _GPU_PLUGIN_ID else name
        stated = values.size(rest.pop()) if rest and _COUNT.fullmatch(rest[-1]) and "CNT" not in detail else None
        kind, _, listed = detail.partition(":")
        has_indices = kind == "IDX" and _INDICES.fullmatch(listed)
        indices = tuple(map(int, host_lists.numbers(listed, MAX_DEVICES))) if has_indices else None
        if kind == "IDX" and listed in ("", "N/A"):
            stated = stated or 0  # a type that the node has and the job does not
        elif kind == "CNT":
            stated = values.size(listed)
            rest = rest[:1] if rest and rest[0] != listed else []
        quantity = stated if stated is not None else len(indices) if indices else 1
        if quantity:
            shares.append(Share(name, rest[0] if rest else None, quantity, indices=indices))
    return _checked(shares)


@lru_cache(maxsize=4096)
def requested_gpus(request: Request) -> tuple[Share, ...]:
    """Returns no shares if no GPUs are requested, or if their number cannot be worked out."""
    ways = (request.per_job, 1), (request.per_node, request.nodes), (request.per_task, request.tasks)
    for text, times in ways:
        asked = gres(_GRES_PREFIX.sub("", text or "").replace("=", ":")) if "gpu" in (text or "") else ()
        if times and (total := [replace(each, quantity=each.quantity * times) for each in asked if each.name == "gpu"]):
            return _checked(total)
    return ()


def gpus(shares: Iterable[Share]) -> int:
    return sum(share.quantity for share in shares if share.name == "gpu")


def per_node(rows: Iterable[tuple[Iterable[str], str]]) -> Allocation | None:
    """Builds an allocation from pairs of a host list and the job's GRES on each of those hosts."""
    found = (replace(share, node=host) for hosts, given in rows if given for host in hosts for share in gres(given))
    shares = _checked(list(islice(found, MAX_JOB_DEVICES + 1)))
    return Allocation(Detail.PER_NODE, shares) if shares else None


def totals(shares: tuple[Share, ...], nodes: tuple[str, ...] | None) -> Allocation | None:
    """Builds an allocation from totals. They can be assigned to a node only if the job has just one."""
    if not shares:
        return None
    if nodes and len(nodes) == 1:
        shares = tuple(replace(share, node=nodes[0]) for share in shares)
    typed = any(share.type for share in shares)
    return Allocation(Detail.TYPED_TOTAL if typed else Detail.TOTAL, shares)


def _checked(shares: list[Share]) -> tuple[Share, ...]:
    if max(bounded(gpus(shares)), len(shares)) > MAX_JOB_DEVICES:
        raise ValueError(f"past the limit of {MAX_JOB_DEVICES:,} devices for one job")
    return tuple(shares)
