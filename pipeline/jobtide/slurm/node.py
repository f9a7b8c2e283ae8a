"""What Slurm's node states mean."""

import re

from jobtide.reading.observations import NodeReport
from jobtide.slurm import resources, values

_DOWN = {"DOWN", "ERROR"}
_DRAIN = {"DRAIN", "DRAINING", "DRAINED", "FAIL", "FAILING", "INVALID_REG"}
_OFF = {"POWERED_DOWN", "POWERING_DOWN", "POWER", "FUTURE"}


def node_report(
    name: str, state: str, reason: str | None, reason_at: int | None, cpus: int | None, gres: str | None, at: float
) -> NodeReport | None:
    """None for a node that the controller has not heard from since it started."""
    words = set(re.findall(r"[A-Z_]+", state))
    down, drain, off = bool(words & _DOWN), bool(words & _DRAIN), bool(words & _OFF) or "~" in state
    if not words or ("UNKNOWN" in words and not (down or drain or off)):
        return None
    gpus = resources.gpus(resources.gres(gres))
    return NodeReport(name, at, True, down, drain, off, state, values.text(reason), reason_at, cpus, gpus)
