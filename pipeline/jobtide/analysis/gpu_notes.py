"""Says in sentences how a GPU was used, and why that is sometimes unknown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from jobtide.analysis.scope import Row
from jobtide.wording import duration, size, some

_WHY = {
    "mismatch": "the scheduler's GPU indices do not seem to match the exporter's",
    "MIG": "under MIG the scheduler's indices count slices",
    "shared": "several jobs held the GPU at once",
    "no index": "the scheduler did not say which GPUs were held",
    "no samples": "there are no samples",
}
_ADVICE = {
    "mismatch": ". A [[gpu_map]] settles it",
    "MIG": ". A [[gpu_map]] can list them",
    "no samples": ". `jobtide check` shows which GPUs have samples",
}
_OF_MAP = "despite its [[gpu_map]], there is lasting work on a free GPU beside a flat held one: check the map of {}"


def report_notes(problems: Iterable[list[str | None]], *, has_rates: bool) -> Iterator[str]:
    """Each problem is a reason and a node."""
    nodes = defaultdict[str, set[str]](set)
    for reason, node in problems:
        nodes[str(reason)].add(node or "nodes that are not named")
    named = {reason: some(sorted(names)) for reason, names in nodes.items()}
    for reason in (reason for reason in _WHY if reason in named):
        yield f"the use of GPUs on {named[reason]} is unknown where {_WHY[reason]}{_ADVICE.get(reason, '')}"
    if "map" in named:
        yield _OF_MAP.format(named["map"])
    if has_rates and "unpriced" in named:
        yield f"idle_cost leaves out idle hours on {named['unpriced']}, as no rate with a gpu_hour fits them"


def sentence(use: Row) -> str:
    """Describes one row of `gpu_use`."""
    name = (
        use["gpu_id"] or "a GPU" if use["gpu_index"] is None else f"GPU {use['gpu_index']}"
    ) + f" on {use['node']}" * bool(use["node"])
    why, memory, energy = _WHY.get(use["unknown_because"]), use["peak_memory_bytes"], use["energy_joules"]
    peak = [f"peak memory {size(memory)}"] if memory is not None else []
    if not use["sampled_hours"]:
        return "; ".join([f"the use of {name} is unknown, as {why}", *peak])
    sampled, idle = use["sampled_hours"] * 3600, use["idle_hours"] * 3600
    if round(idle) == round(sampled):
        parts = [f"{name} was idle for all of the {duration(sampled)} sampled"]
    else:
        pause = f"idle for {duration(idle)}" if idle else "never idle"
        mean = f"{use['mean_util_percent']:.0f}% used on average"
        parts = [f"{name} was {mean}, and {pause} in the {duration(sampled)} sampled"]
    if (unknown := (use["counted_until"] - use["allocated_at"]).total_seconds() - sampled) > max(sampled / 20, 1):
        parts.append(f"{duration(unknown)} is unknown" + f", as {why}" * bool(why))
    parts += peak + [f"energy {(energy or 0) / 3.6e6:.3g} kWh"] * (energy is not None)
    return "; ".join(parts + [_OF_MAP.format("this node")] * use["doubts_map"])
