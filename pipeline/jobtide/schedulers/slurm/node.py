"""What Slurm's node states mean."""

import re

from jobtide.model.observations import NodeReport
from jobtide.schedulers.slurm import resources, values

_IN_SERVICE = {"IDLE", "ALLOCATED", "ALLOC", "MIXED", "MIX", "COMPLETING", "RESERVED", "PLANNED", "BLOCKED", "CLOUD"}
_DOWN = {"DOWN", "ERROR"}
_DRAIN = {"DRAIN", "DRAINING", "DRAINED", "FAIL", "FAILING", "INVALID_REG"}
_OFF = {"POWERED_DOWN", "POWERING_DOWN", "POWER", "FUTURE", "~"}
# Before 21.08, some flags are printed as symbols after the state.
_MAINTENANCE = {"MAINT", "MAINTENANCE", "$"}
_REBOOT_REQUESTED = {"REBOOT_REQUESTED", "@"}  # a node that goes down before its reboot is issued has failed
_PLANNED = {"REBOOT", "REBOOT_REQUESTED", "REBOOT_ISSUED", "POWER_DOWN", "POWERING_DOWN", *"@^!%", *_MAINTENANCE}


def node_report(name: str, at: float, state: str, reason: str | None, reason_at: int | None) -> NodeReport | None:
    """Returns None for a node that has not reported to the controller since the controller started."""
    words = set(re.findall(r"[A-Z_]+|[~$@^!%]", state))
    down, drain, off = bool(words & _DOWN), bool(words & _DRAIN), bool(words & _OFF)
    if not (down or drain or off or words & (_IN_SERVICE | _PLANNED | {"UNKNOWN"})):
        raise ValueError(f"unknown node state {state[:40]!r}")
    if "UNKNOWN" in words and not (down or drain or off):
        return None
    report = NodeReport(name, at, polled=True, down=down, drain=drain, off=off, native_state=state)
    report.reason, report.reason_at = values.text(reason), reason_at
    report.maintenance = bool(words & _MAINTENANCE)
    report.planned = bool(words & (_PLANNED - _REBOOT_REQUESTED if down else _PLANNED))
    return report


def add_capacity(report: NodeReport, cpus: int | None, memory_mebibytes: int | None, gres: str | None) -> None:
    report.cpus, report.memory_bytes = cpus, values.optional(values.size, str(memory_mebibytes), 1 << 20)
    shares = values.optional(resources.gres, gres)
    if shares is not None:
        types = tuple(sorted({share.type for share in shares if share.name == "gpu" and share.type}))
        counts = tuple(resources.gpus(share for share in shares if share.type == kind) for kind in types)
        report.gpus, report.gpu_types = resources.gpus(shares), types
        report.gpu_type_counts = counts if len(counts) > 1 else None


def partitions(names: str | list[str]) -> tuple[str, ...]:
    return tuple(sorted(filter(values.text, names.split(",") if isinstance(names, str) else names)))
