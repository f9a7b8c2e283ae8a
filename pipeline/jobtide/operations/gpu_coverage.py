"""Compares the GPUs that have samples with the GPUs that the scheduler lists, for `jobtide check`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from jobtide.lake.gpu_map import Mapped, entries_for
from jobtide.model.samples import GpuSeries, short_host
from jobtide.wording import counted, ranges, some

NAMED = 20  # nodes


def coverage(
    cluster: str, nodes: Mapping[str, int], found: Iterable[GpuSeries], maps: Sequence[Mapped]
) -> tuple[bool, str]:
    """`nodes` has each node's number of GPUs. Returns whether all of them have samples, and a sentence."""
    by_host = defaultdict[str, list[GpuSeries]](list)
    for series in found:
        if series.gpu_index is not None and any(value is not None for value in series.util_percent):
            by_host[series.node].append(series)
    if not (total := sum(nodes.values())):
        sampled = len({(host, each.gpu_index) for host, own in by_host.items() for each in own})
        gpus = counted(sampled, "GPU")
        return True, f"{gpus} sampled; no source lists the GPU nodes of {cluster} to compare them with"
    twins = [host for host, own in sorted(by_host.items()) if _has_twins(own)]
    lacking, missing = list[str](), 0
    for node, count in sorted(nodes.items()):
        own = entries_for(maps, cluster, node)
        host = next((row.host for row in own if row.host), short_host(node))
        devices = next((row.devices for row in own if row.devices), ["index"])
        if absent := set(range(count)) - {position(each, devices) for each in by_host.pop(host, ())}:
            lacking.append(node if len(absent) == count else f"{node} [{ranges(list(absent))}]")
            missing += len(absent)
    parts = [f"{total - missing} of {counted(total, 'GPU')} have samples"]
    if lacking:
        parts.append(f"these have none: {some(lacking, NAMED)}")
    if lacking and by_host:
        hosts = some(sorted(by_host))
        parts.append(f"these hosts have samples and match no node, which host in [[gpu_map]] mends: {hosts}")
    if twins:
        parts.append(f"several machines have these names, so choose one with `labels`: {some(twins)}")
    return not (lacking or twins), "; ".join(parts)


def _has_twins(found: list[GpuSeries]) -> bool:
    cards = {(each.gpu_index, each.mig_instance, each.gpu_uuid.lower()[-12:]) for each in found if each.gpu_uuid}
    return len(cards) > len({card[:2] for card in cards})


def position(series: GpuSeries, devices: Sequence[str]) -> int | None:
    """As the macro `gpu_position`."""
    if devices[0] in ("index", "minor"):
        number = series.gpu_index if devices[0] == "index" else series.minor_number
        return number if series.mig_instance is None else None
    name = ":".join(str(part) for part in (series.gpu_index, series.mig_instance) if part is not None)
    return devices.index(name) if name in devices else None
