"""What Slurm's node states mean."""

import re
from typing import NamedTuple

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


class NodeFields(NamedTuple):
    name: str
    state: str
    reason: str | None
    reason_at: int | None
    cpus: int | None
    memory_mebibytes: int | None
    gres: str | None
    partitions: list[str]


def node_report(fields: NodeFields, at: float) -> NodeReport | None:
    """Returns None for a node that has not reported to the controller since the controller started."""
    words = set(re.findall(r"[A-Z_]+|[~$@^!%]", fields.state))
    down, drain, off = bool(words & _DOWN), bool(words & _DRAIN), bool(words & _OFF)
    if not (down or drain or off or words & (_IN_SERVICE | _PLANNED | {"UNKNOWN"})):
        raise ValueError(f"unknown node state {fields.state[:40]!r}")
    if "UNKNOWN" in words and not (down or drain or off):
        return None
    shares = values.optional(resources.gres, fields.gres)
    types = sorted({share.type for share in shares or () if share.name == "gpu" and share.type})
    counts = tuple(resources.gpus(share for share in shares or () if share.type == kind) for kind in types)
    return NodeReport(
        node=fields.name,
        as_of=at,
        polled=True,
        down=down,
        drain=drain,
        off=off,
        maintenance=bool(words & _MAINTENANCE),
        planned=bool(words & (_PLANNED - _REBOOT_REQUESTED if down else _PLANNED)),
        native_state=fields.state,
        reason=values.text(fields.reason),
        reason_at=fields.reason_at,
        cpus=fields.cpus,
        gpus=None if shares is None else resources.gpus(shares),
        gpu_types=None if shares is None else tuple(types),
        gpu_type_counts=counts if len(counts) > 1 else None,
        memory_bytes=values.optional(values.size, str(fields.memory_mebibytes), 1 << 20),
        partitions=tuple(sorted(filter(values.text, fields.partitions))),
    )
