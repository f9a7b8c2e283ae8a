"""Says in sentences how a GPU was used, and why that is sometimes unknown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from jobtide.lake.gpu_map import Mapped
from jobtide.queries.scope import Fetch, Row
from jobtide.wording import duration, size, some

_WHY = {
    "mismatch": "the scheduler's GPU indices do not seem to match the exporter's",
    "different cards": "different cards were sampled under one name and index",
    "MIG": "the node has MIG slices, which the scheduler numbers in its own way",
    "shared": "several jobs held the GPU at once",
    "no index": "the scheduler did not say which GPUs were held",
    "no samples": "there are no usable samples of its utilization",
}
_ADVICE = {
    "mismatch": ". A [[gpu_map]] settles it",
    "different cards": ". Are the samples from two machines, or was a card lost or replaced?",
    "MIG": ". A [[gpu_map]] can list them",
    "no samples": ". Samples must be at most 15 minutes apart, and a [[gpu_map]] must list every GPU",
}
_NODES = """
SELECT cluster, short_host(node) AS node
FROM (SELECT cluster, node FROM gpu_allocations UNION SELECT cluster, node FROM node_events) WHERE node IS NOT NULL
"""
_OF_MAP = "in spite of [[gpu_map]], a free GPU was busy while a held one was idle: check the map of {}"


def report_notes(problems: Iterable[list[str | None]], *, has_rates: bool) -> Iterator[str]:
    """Each problem is a reason and a node."""
    nodes = defaultdict[str, set[str]](set)
    for reason, node in problems:
        nodes[str(reason)].add(node or "nodes that are not named")
    named = {reason: some(sorted(names)) for reason, names in nodes.items()}
    for reason in (reason for reason in _WHY if reason in named):
        why = _WHY[reason] + _ADVICE.get(reason, "")
        yield f"the use of GPUs on {named[reason]} is unknown for some or all of the time, as {why}"
    if "map" in named:
        yield _OF_MAP.format(named["map"])
    if has_rates and "unpriced" in named:
        yield f"idle_cost leaves out idle hours on {named['unpriced']}, as no rate with a gpu_hour fits them"


def coverage_notes(fetch: Fetch, rows: list[Row], maps: Sequence[Mapped]) -> Iterator[str]:
    """Explains unknown time: samples under a name that no job has, and maps that fit no node."""
    held, sampled = (sum(row[name] or 0 for row in rows) for name in ("gpu_hours", "sampled_hours"))
    if sampled >= 0.95 * held:
        return
    yield f"only {sampled / held:.0%} of the GPU-hours have usable samples; the rest are neither idle nor busy"
    nodes = {(row["cluster"], row["node"]) for row in fetch(_NODES)}
    known = {node for cluster, node in nodes} | {row.host for row in maps}
    hosts = map(dict.values, fetch("SELECT DISTINCT cluster, node FROM gpu_samples ORDER BY ALL"))
    clusters = {cluster for cluster, _ in nodes}
    if strangers := [f"{node} of {cluster}" for cluster, node in hosts if node not in known or cluster not in clusters]:
        yield f"samples of {some(strangers)} match no node: check --cluster, --node, or host in [[gpu_map]]"
    unused = (
        row for row in maps if not any(row.cluster in (None, at) and fnmatchcase(node, row.nodes) for at, node in nodes)
    )
    if names := [f"{row.nodes} of {row.cluster}" if row.cluster else row.nodes for row in unused]:
        yield f"[[gpu_map]] names nodes that the lake does not have: {some(names)}"


def sentence(use: Row) -> str:
    """Describes one row of `gpu_use`."""
    name = use["gpu_id"] or "a GPU" if use["gpu_index"] is None else f"GPU {use['gpu_index']}"
    name += f" on {use['node']}" if use["node"] else ""
    why = f", as {_WHY[use['unknown_because']]}" if use["unknown_because"] else ""
    memory, energy = use["peak_memory_bytes"], use["energy_joules"]
    peak = [f"peak memory {size(memory)}"] if memory is not None else []
    if not use["sampled_hours"]:
        return "; ".join([f"the use of {name} is unknown{why}", *peak])
    sampled, idle = use["sampled_hours"] * 3600, use["idle_hours"] * 3600
    if round(idle) == round(sampled):
        parts = [f"{name} was idle for all of the {duration(sampled)} sampled"]
    else:
        pause = f"idle for {duration(idle)}" if idle else "never idle"
        mean = f"{use['mean_util_percent']:.0f}% used on average"
        parts = [f"{name} was {mean}, and {pause} in the {duration(sampled)} sampled"]
    if (spinning := (use["spinning_hours"] or 0) * 3600) >= max(sampled / 20, 1):
        parts.append(f"for {duration(spinning)} it only looked busy, as when a collective hangs")
    if (unknown := (use["counted_until"] - use["allocated_at"]).total_seconds() - sampled) > max(sampled / 20, 1):
        parts.append(f"{duration(unknown)} is unknown{why}")
    parts += peak + [f"energy {(energy or 0) / 3.6e6:.3g} kWh"] * (energy is not None)
    return "; ".join(parts + [_OF_MAP.format("this node")] * use["doubts_map"])
