"""The GPUs and the memory in a resource requirement, such as `select[ngpus>0] rusage[ngpus_physical=2:mem=8000]`."""

import re
from collections import Counter
from collections.abc import Iterator

from jobtide.model.observations import Share
from jobtide.parsing.limits import bounded

Slots = Counter[str]  # by host, in the order in which LSF lists them
_TERM = re.compile(r"(?:(\d{1,9}) *\* *)?\{([^{}]*)\}")
_RESERVED = re.compile(r"rusage\[([^\]]*)\]")
_AMOUNT = r"\d{1,12}(?:\.\d*)?(?:[KMGT]B?)?"
_ITEM = re.compile(rf"(\w+) *= *(?:({_AMOUNT})|\(([^()]*)\))(?:/(task|host|job))?", re.I)


def gpus(request: str, slots: Slots) -> list[Share] | None:
    """Returns None if the GPUs are reserved under another name, which does not say how many devices they are."""
    held = Counter[str | None]()
    for term, own in _terms(request, slots):
        reserved = _reserved(term)
        if "ngpus_physical" in reserved:
            text, unit = reserved["ngpus_physical"]
            held += _by_host(int(_largest(text, 1)), unit, own)
        elif any("gpu" in name for name in reserved):
            return None
    return [Share("gpu", None, bounded(count), host) for host, count in held.items()]


def memory(request: str, slots: Slots) -> int | None:
    """LSF's default unit is MB."""
    total = 0
    for term, own in _terms(request, slots):
        if found := _reserved(term).get("mem"):
            total += _by_host(int(_largest(found[0], 1 << 20)), found[1], own).total()
    return bounded(total) or None


def memory_before_start(request: str, tasks: int | None) -> int | None:
    """The number of hosts is still open, so this is known only if it does not depend on that."""
    if not tasks:
        return None
    on_one = memory(request, Slots({"": tasks}))
    if tasks == 1 or ("hosts=1" in request and "{" not in request):
        return on_one
    return on_one if on_one == memory(request, Slots({"": 1, "other": tasks - 1})) and "{" not in request else None


def _terms(request: str, slots: Slots) -> Iterator[tuple[str, Slots]]:
    """Each term of `1*{...} + 4*{...}` is about so many of the slots, in order. The last takes the rest."""
    *terms, (_, last) = _TERM.findall(request) or [("", request)]
    left = slots.copy()
    for count, term in terms:
        own, wanted = Slots(), int(count or 1)
        for host, free in left.items():
            own[host] = min(free, wanted)
            wanted -= own[host]
        left -= own
        yield term, +own
    yield last, left


def _reserved(term: str) -> dict[str, tuple[str, str]]:
    items = _ITEM.findall(":".join(_RESERVED.findall(term)))
    return {name.lower(): (amount or phases, unit.lower()) for name, amount, phases, unit in reversed(items)}


def _largest(amounts: str, unit: int) -> float:
    """A reservation may have several phases, as in `mem=(4000 2000)`."""
    found = re.findall(r"(\d{1,12}(?:\.\d*)?)([KMGT]?)", amounts.upper())
    sizes = [float(number) * (1 << 10 * " KMGT".index(suffix) if suffix else unit) for number, suffix in found]
    return max(sizes, default=0)


def _by_host(amount: int, unit: str, slots: Slots) -> Counter[str | None]:
    """An amount is for each host, unless it says otherwise."""
    if unit == "job":
        return Counter({next(iter(slots)) if len(slots) == 1 else None: amount})
    return Counter({host: amount * count if unit == "task" else amount for host, count in slots.items()})
