"""The metrics and labels of GPU exporters, and how the metrics of one GPU become one series."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan
from typing import NamedTuple

from jobtide.model.faults import cards
from jobtide.model.observations import Notice, Observation
from jobtide.model.samples import LARGEST, MEASURES, GpuSeries, Values, short_host
from jobtide.parsing.format import Snapshot
from jobtide.parsing.limits import MAX_TIME
from jobtide.telemetry.nodes import node_of

UTIL, MEMORY, POWER, ENERGY, SM_ACTIVE = MEASURES
MIB = 1 << 20


class Metric(NamedTuple):
    exporter: str
    measure: str | None  # None if it only names a GPU's index
    factor: float = 1


_AMD = {
    "gpu_gfx_activity": (UTIL, 1),
    "gpu_used_vram": (MEMORY, MIB),
    "gpu_power_usage": (POWER, 1),
    "gpu_package_power": (POWER, 1),
    "gpu_energy_consumed": (ENERGY, 1e-6),
}
_BY_EXPORTER: dict[str, Mapping[str, tuple[str | None, float]]] = {
    "dcgm-exporter": {
        "DCGM_FI_DEV_GPU_UTIL": (UTIL, 1),
        "DCGM_FI_DEV_GPU_UTIL_RATIO": (UTIL, 100),
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE": (UTIL, 100),  # the only one under MIG
        "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": (UTIL, 100),
        "DCGM_FI_PROF_SM_ACTIVE": (SM_ACTIVE, 100),
        "DCGM_FI_DEV_FB_USED": (MEMORY, MIB),
        "DCGM_FI_DEV_FB_USED_BYTES": (MEMORY, 1),
        "DCGM_FI_DEV_POWER_USAGE": (POWER, 1),
        "DCGM_FI_DEV_BOARD_POWER_WATTS": (POWER, 1),
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": (ENERGY, 1e-3),
        "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL": (ENERGY, 1),
    },
    "nvidia_gpu_exporter": {
        "nvidia_smi_utilization_gpu_ratio": (UTIL, 100),
        "nvidia_smi_memory_used_bytes": (MEMORY, 1),
        "nvidia_smi_power_draw_watts": (POWER, 1),
        "nvidia_smi_energy_joules_total": (ENERGY, 1),
        "nvidia_smi_index": (None, 1),
        "nvidia_smi_gpu_info": (None, 1),
        "nvidia_smi_mig_mode_current": (None, 1),
    },
    "the jobstats exporter": {
        "nvidia_gpu_duty_cycle": (UTIL, 1),
        "nvidia_gpu_memory_used_bytes": (MEMORY, 1),
        "nvidia_gpu_power_usage_milliwatts": (POWER, 1e-3),
    },
    "AMD's exporter": _AMD | {f"amd_{name}": each for name, each in _AMD.items()},
}
# If two metrics give the same measure at the same moment, the earlier one here is used.
METRICS = {name: Metric(exporter, *each) for exporter, own in _BY_EXPORTER.items() for name, each in own.items()}
_RANKED = {name.lower(): (rank, metric) for rank, (name, metric) in enumerate(METRICS.items())}
_HOST_LABELS = ("hostname", "node", "nodename", "host", "instance")
_NOT_A_NODE = re.compile(r"[0-9a-f]{12}|localhost(\.localdomain)?|.*dcgm-exporter.*")  # names of containers
NO_INDEX = "GPUs with no index cannot be matched to jobs: include the index, or the metric nvidia_smi_index"
_SAME_NAME = "samples are left out, as several hosts have this name apart from their domain or port: select one"

Points = tuple[Sequence[float], Sequence[float]]  # Unix seconds, and the values


class Labelled(NamedTuple):
    """One time series of an exporter. Its points are decoded late, so that only one GPU's are in memory at a time."""

    name: str
    labels: Mapping[str, str]
    points: Callable[[], Points]


class _Key(NamedTuple):
    host: str
    gpu_index: int | None
    uuid: str | None
    mig_instance: int | None


@dataclass
class _Gpu:
    index: int | None
    is_slice: bool
    is_mig: bool = False
    minor_number: int | None = None
    pci_address: str | None = None
    metrics: list[tuple[int, Metric, Labelled]] = field(default_factory=list)


def is_read(name: str) -> bool:
    return name.lower() in _RANKED


def by_gpu(found: Iterable[Labelled], snapshot: Snapshot) -> Iterator[Observation]:
    """Other labels are ignored, so the copies of a series for each job or pod become one."""
    gpus: dict[_Key, _Gpu] = {}
    by_labels: dict[tuple[tuple[str, str], ...], _Gpu] = {}  # the metrics of a GPU mostly have the same labels
    for each in found:
        if not (gpu := by_labels.get(labels := tuple(each.labels.items()))):
            gpu = by_labels[labels] = _find(gpus, {name.lower(): value for name, value in labels if value}, snapshot)
        rank, metric = _RANKED[each.name.lower()]
        if metric.measure is None:
            _describe(gpu, each)
        elif not gpu.is_slice or metric.measure not in (POWER, ENERGY):  # a slice repeats the whole card's power
            gpu.metrics.append((rank, metric, each))
    ambiguous = _ambiguous(gpus)
    yield from (Notice(_SAME_NAME, node) for node in sorted(ambiguous))
    for key, gpu in gpus.items():
        if (node := short_host(key.host)) not in ambiguous and gpu.metrics:
            if gpu.index is None:
                yield Notice(NO_INDEX, node)
            series = GpuSeries(
                node, gpu.index, key.uuid, gpu.minor_number, key.mig_instance, gpu.is_slice or gpu.is_mig
            )
            if _fill(series, gpu):
                yield series
                if not series.is_mig:  # the scheduler numbers the slices, and not the cards
                    names = gpu.pci_address, key.uuid, gpu.index, gpu.minor_number
                    yield from cards(node, series.time or 0, *names, is_sampled=True)


def cleaned(values: Sequence[float], measure: str, factor: float) -> Values:
    largest = LARGEST[measure] / factor
    if values and min(values) >= 0 and max(values) <= largest and not isnan(sum(values)):
        return list(values) if factor == 1 else [value * factor for value in values]
    # A utilization is worked out from counters, and so may overshoot. A code for "unknown" is far larger.
    credible = 2 * largest if measure in (UTIL, SM_ACTIVE) else largest
    return [min(value, largest) * factor if 0 <= value <= credible else None for value in values]


def _find(gpus: dict[_Key, _Gpu], labels: Mapping[str, str], snapshot: Snapshot) -> _Gpu:
    minor = _number(labels, "minor_number", "dcgm_fi_dev_minor_number")
    index, instance = _number(labels, "gpu", "ordinal", "gpu_id"), _number(labels, "gpu_i_id")
    uuid = labels.get("uuid") or labels.get("gpu_uuid") or labels.get("serial_number")
    key = _Key(node_of(snapshot, _host(labels)), minor if index is None else index, uuid, instance)
    gpu = gpus.setdefault(key, _Gpu(key.gpu_index, instance is not None))
    gpu.minor_number = gpu.minor_number if minor is None else minor
    gpu.pci_address = labels.get("pci_bus_id") or labels.get("pcie_bus_id") or gpu.pci_address
    return gpu


def _describe(gpu: _Gpu, metric: Labelled) -> None:
    name, values = metric.name.lower(), [value for value in metric.points()[1] if 0 <= value < 10_000]
    if name == "nvidia_smi_mig_mode_current":
        gpu.is_mig = any(values)
    elif name == "nvidia_smi_index" and values:
        gpu.index = int(values[-1])
    elif gpu.index is None:
        gpu.index = _number(metric.labels, "index")


def _fill(series: GpuSeries, gpu: _Gpu) -> bool:
    """Adds the values to the series, and returns whether there are any."""
    columns = []
    for _, metric, each in sorted(gpu.metrics, key=lambda item: item[0]):
        times, values = each.points()
        assert metric.measure
        columns.append((metric.measure, times, cleaned(values, metric.measure, metric.factor)))
    moments = columns[0][1]
    if any(times != moments for _, times, _ in columns):
        moments = sorted({at for _, times, _ in columns for at in times})
    for measure, times, known in columns:
        if times != moments:
            known = list(map(dict(zip(times, known, strict=True)).get, moments))
        if better := getattr(series, measure):
            known = [second if first is None else first for first, second in zip(better, known, strict=True)]
        setattr(series, measure, known)
    if moments and (isnan(sum(moments)) or not 0 <= min(moments) <= max(moments) < MAX_TIME):
        raise ValueError("a sample's time is out of range")
    series.sampled_at = [int(at * 1000 + 0.5) for at in moments]
    return bool(moments)


def _ambiguous(gpus: Mapping[_Key, _Gpu]) -> set[str]:
    """Returns the short names that stand for different machines, such as gpu01 in two clusters."""
    first: dict[tuple[str, int | None, int | None], _Key] = {}
    return {
        short_host(key.host)
        for key, gpu in gpus.items()
        if (other := first.setdefault((short_host(key.host), gpu.index, key.mig_instance), key)).host != key.host
        and (other.uuid != key.uuid or (key.uuid is None and "." in key.host and "." in other.host))
    }


def _host(labels: Mapping[str, str]) -> str | None:
    names = [labels[label].lower() for label in _HOST_LABELS if label in labels]
    return min(names, key=lambda name: bool(_NOT_A_NODE.fullmatch(name)), default=None)


def _number(labels: Mapping[str, str], *names: str) -> int | None:
    texts = (labels.get(name, "") for name in names)
    return next((int(text) for text in texts if text.isdecimal() and len(text) < 5), None)
