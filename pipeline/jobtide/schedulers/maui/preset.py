"""How to watch a live Maui or Moab."""

import re
from collections.abc import Iterator

from jobtide.schedulers.preset import Advice, Preset, PresetSource


def _suggest(output: str) -> Advice:
    """Suggests polling once per scheduling pass, because the output of showq changes only then."""
    found = re.search(r"^RMPOLLINTERVAL\S*\s+(\d+):(\d\d):(\d\d)", output, re.MULTILINE)
    seconds = int(found[1]) * 3600 + int(found[2]) * 60 + int(found[3]) if found else None
    return Advice(every=min(max(seconds or 60, 30), 300))


def _review(output: str, every: float, login: str) -> Iterator[str]:
    if re.search(r"^SERVERMODE\s+SIMULATION", output, re.MULTILINE):
        yield "SERVERMODE is SIMULATION, so showq lists made-up jobs, on a clock of its own"


PRESET = Preset(
    "maui",
    (
        PresetSource(
            "queue", "showq", "it needs a running Maui or Moab server", command=("showq",), env={"LC_ALL": "C"}
        ),
    ),
    ("showconfig", "showq"),
    ("showconfig",),
    _suggest,
    _review,
)
