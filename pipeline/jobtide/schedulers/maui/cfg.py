"""Parses maui.cfg or moab.cfg."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.schedulers.maui.settings import Copy, joined

_PARAMETER = re.compile(r"([A-Z][A-Z0-9_]{2,}(?:\[[^\]\s]*\])?)(?:\s*=\s*|\s+|\Z)(.*)")
_INCLUDE = re.compile(r"^[ \t]*#INCLUDE\b", re.MULTILINE)
_PRIVATE = re.compile(r"(?:(?<=KEY=)|(?<=PASSWORD=))\S+|[^\s=,@]{1,64}@[^\s,]+")


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    values: dict[str, str] = {}
    text = _INCLUDE.sub("INCLUDE", snapshot.text)
    for line in re.sub(r"\\[ \t]*\n", " ", re.sub(r"#.*", "", text)).split("\n"):
        if match := _PARAMETER.fullmatch(line.strip()):
            name, value = match[1], _PRIVATE.sub("***", " ".join(match[2].split()))
            values[name] = joined(name, values.get(name), value)
    if not values and not snapshot.resumed:
        raise ValueError("no parameter such as RMPOLLINTERVAL 00:00:30")
    yield Copy("parameter", values, snapshot.as_of, appended=snapshot.resumed)


_SIGNATURE = re.compile(
    rb"^[ \t]*"
    rb"(?:(?:SERVERHOST|SERVERMODE|RMPOLLINTERVAL|BACKFILLPOLICY|QUEUETIMEWEIGHT|ADMIN1)[ \t]+\S"
    rb"|(?:RM|SCHED|USER|GROUP|CLASS|QOS|ACCOUNT|NODE|SR)CFG\[[^\]\s]+\][ \t]+\w+=)",
    re.MULTILINE,
)
FORMAT = Format("maui-cfg", "maui", _SIGNATURE, parse, Framing.LISTING, is_complete=bool, dated_by_file=True)
