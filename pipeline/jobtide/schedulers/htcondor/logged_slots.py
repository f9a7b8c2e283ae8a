"""Reads what a run held from the event log: from the events of its start, or else from the table at its end."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from jobtide.model.observations import Allocation, Detail, Share
from jobtide.parsing.limits import bounded
from jobtide.schedulers.htcondor.ad import MIB, gpu_ids
from jobtide.schedulers.htcondor.claims import Size, times, total

_COLUMNS = re.compile(r"^[ \t]*Partitionable Resources[ \t]*:(.*)", re.MULTILINE)
_ROW = re.compile(r"^[ \t]*(Cpus|GPUs|Memory)(?: \(\w+\))?[ \t]*:(.*)", re.MULTILINE | re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,30}(?:\.\d*)?")


def number_in(pattern: str, text: str) -> int | None:
    return bounded(int(found[1][:30])) if (found := re.search(pattern, text, re.MULTILINE)) else None


def at_start(events: Sequence[str]) -> Size:
    """Takes one event for each slot. Older versions name only the host."""
    slots = list(map(_slot, events))
    nodes = tuple(dict.fromkeys(node for slot in slots for node in slot.nodes or ()))
    size = total(slots)._replace(nodes=nodes or None)
    counts, ids = Counter[tuple[str | None, str | None]](), defaultdict[object, list[str]](list)
    for share in (share for slot in slots if slot.allocation for share in slot.allocation.shares):
        counts[share.node, share.type] += share.quantity
        ids[share.node, share.type] += share.ids or ()
    shares = tuple(
        Share("gpu", model, count, node, ids=tuple(ids[node, model]) or None) for (node, model), count in counts.items()
    )
    return size._replace(allocation=_allocation(shares))


def at_end(text: str, nodes: Sequence[str]) -> Size:
    """`nodes` has a parallel job's events for its slots, because its table describes only one of them."""
    header = _COLUMNS.search(text)
    if not header:
        return Size()
    rows = {name.lower(): _cells(cells, header[1]) for name, cells in _ROW.findall(text)}
    cpus, memory, gpus = (_quantity(rows.get(name, {})) for name in ("cpus", "memory", "gpus"))
    size = Size(cpus, memory and bounded(memory * MIB), gpus or (0 if cpus else None))
    ids = gpu_ids(rows.get("gpus", {}).get("Assigned", "").replace('"', ""))
    if len(nodes) > 1:
        size, ids = times(size, len(nodes)), ()
    share = Share("gpu", None, size.gpus or 0, ids=ids if len(ids) == size.gpus else None)
    return size._replace(allocation=_allocation((share,) if size.gpus else ()))


def _allocation(shares: tuple[Share, ...]) -> Allocation | None:
    return Allocation(Detail.PER_NODE if shares[0].ids else Detail.TOTAL, shares) if shares else None


def _slot(text: str) -> Size:
    host = re.search(r"SlotName: \S*@([\w.-]+)", text) or re.search(r"[?&]alias=([\w.-]+)", text)
    node = host and host[1]
    memory, gpus, cpus = (number_in(rf"^[ \t]*{name} = (\d+)", text) for name in ("Memory", "G(?i:PU)s", "Cpus"))
    by_model = defaultdict[str | None, list[str]](list)
    available = re.search(r"^[ \t]*AvailableGPUs = \{([^}]*)\}", text, re.MULTILINE)
    for name in gpu_ids(available[1] if available and gpus else None):
        described = re.search(rf"^[ \t]*{re.escape(name)} = (.*)", text, re.MULTILINE)
        strings = {
            key.lower(): value for key, value in re.findall(r'\b(\w++) = "([^"]*)"', described[1] if described else "")
        }
        by_model[strings.get("devicename")].append(strings.get("id") or name.removeprefix("GPUs_").replace("_", "-"))
    shares = tuple(Share("gpu", model, len(ids), node, ids=tuple(ids)) for model, ids in by_model.items())
    allocation = _allocation(shares or (Share("gpu", None, gpus, node),)) if gpus else None
    nodes = (node,) if node else None
    return Size(cpus, memory and bounded(memory * MIB), gpus or (0 if cpus else None), nodes, allocation)


def _cells(row: str, header: str) -> dict[str, str]:
    """A number may be missing. The others are then told apart by the heading that they end under."""
    ends = {name[0]: name.end() for name in re.finditer(r"\w+", header) if name[0] != "Assigned"}
    numbers, rest = list[re.Match[str]](), ""
    for cell in re.finditer(r"\S+", row):
        if not _NUMBER.fullmatch(cell[0]) or len(numbers) == len(ends):
            rest = row[cell.start() :]
            break
        numbers.append(cell)
    if len(numbers) == len(ends):
        cells = {name: cell[0] for name, cell in zip(ends, numbers, strict=True)}
    else:
        cells = {min(ends, key=lambda name: abs(ends[name] - cell.end())): cell[0] for cell in numbers}
    return cells | {"Assigned": rest}


def _quantity(cells: dict[str, str]) -> int | None:
    text = cells.get("Allocated") or cells.get("Request")
    return bounded(int(float(text))) if text else None
