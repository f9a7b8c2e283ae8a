"""Reads from `nvidia-smi -q` where each GPU is plugged in. It gives no samples."""

import re
from collections.abc import Iterator

from jobtide.model.faults import cards
from jobtide.model.observations import Observation
from jobtide.model.samples import TELEMETRY, short_host
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.telemetry.nodes import node_of

_GPU = re.compile(r"^GPU ([0-9A-Fa-f]{4,8}:\w\w:\w\w\.\d)[ \t]*$", re.MULTILINE)
_SIGNATURE = re.compile(rb"^=+NVSMI LOG=+", re.MULTILINE)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    top, *rest = _GPU.split(snapshot.text)
    sections, node = dict(zip(rest[::2], rest[1::2], strict=True)), short_host(node_of(snapshot, None))
    if not sections or _value(r"Attached GPUs +: (\d+)", top) != str(len(sections)):
        raise ValueError("it does not list each GPU once, so their indices are unknown: run `nvidia-smi -q` without -i")
    for index, (address, section) in enumerate(sections.items()):
        minor, uuid = _value(r"Minor Number +: (\d{1,4})", section), _value(r"GPU UUID +: (GPU-\S+)", section)
        if not re.search(r"MIG Mode\s+Current +: Enabled", section):
            yield from cards(node, snapshot.as_of, address, uuid, index, int(minor) if minor else None)


def _value(pattern: str, text: str) -> str | None:
    return found[1] if (found := re.search(pattern, text)) else None


FORMAT = Format("nvidia-smi-q", TELEMETRY, _SIGNATURE, parse, Framing.LISTING)
