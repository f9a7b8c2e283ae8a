"""Parses `qconf -sc`, which says whether a request counts for each slot, for each host or once for the job."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.schedulers.gridengine import requests
from jobtide.schedulers.gridengine.drafts import Consumables

_UNITS = {"yes": "slot", "y": "slot", "job": "job", "j": "job", "host": "host", "h": "host", "no": None, "n": None}
_ROW = r"^ *([^\s#]\S*)[ \t]+\S+[ \t]+[A-Z]+[ \t]+(?:[<>=!]=?|EXCL)[ \t]+(?:YES|NO|FORCED|[YNF])[ \t]+(\w+)[ \t]"


def units(text: str) -> dict[str, str | None]:
    """Leaves out the resources that bear neither on GPUs nor on memory, and ways of counting that are not known."""
    rows = [(name.lower(), way.lower()) for name, way in re.findall(_ROW, text, re.MULTILINE | re.IGNORECASE)]
    wanted = [(name, way) for name, way in rows if requests.is_like_gpu(name) or name in requests.MEMORY_NAMES]
    return {name: _UNITS[way] for name, way in wanted if way in _UNITS}


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    if not re.search(_ROW, snapshot.text, re.MULTILINE | re.IGNORECASE):
        raise ValueError("it lists no resource: is it cut short?")
    yield Consumables(units(snapshot.text))


FORMAT = Format(
    "qconf-sc",
    "gridengine",
    re.compile(rb"^#name[ \t]+shortcut[ \t]+type[ \t]|" + _ROW.encode(), re.MULTILINE),
    parse,
    Framing.LISTING,
)
