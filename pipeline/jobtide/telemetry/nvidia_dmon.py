"""Parses `nvidia-smi dmon -o DT`, whose columns have other names and no commas."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation, Rejected
from jobtide.model.samples import TELEMETRY, GpuSeries
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.telemetry import nvidia_smi

# Its `sm` is the share of the time in which a kernel ran, and not the activity of the multiprocessors.
_NAMES = {"gpu": "index", "sm": "utilization.gpu", "fb": "memory.used", "pwr": "power.draw"}
_HEADER = r"^#[ \t]*(?:(?:date|time)[ \t]+){0,2}gpu(?:[ \t]+\w+){0,40}?[ \t]+(?:pwr|sm|fb)\b[\w \t]*+\r?$"
_IS_HEADER = re.compile(_HEADER, re.IGNORECASE)
_SIGNATURE = re.compile(_HEADER.encode(), re.IGNORECASE | re.MULTILINE)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    lines, gpus = snapshot.text.split("\n"), dict[tuple[object, ...], GpuSeries]()
    # The header is repeated, so a file that was cut or rotated has rows before its first one.
    if not (header := snapshot.heading or next(filter(_IS_HEADER.match, lines), None)):
        raise ValueError("the header of `nvidia-smi dmon` is missing")
    is_titled = bool(snapshot.heading)
    for number, line in enumerate(lines):
        if _IS_HEADER.match(line):
            header, is_titled = line, True
        elif line.lstrip()[:1].isdigit() or (is_titled and line.strip() and not line.startswith("#")):
            names = header.lower().removeprefix("#").split()
            if not {"date", "time"} <= set(names):
                raise ValueError("the samples have no date and time: run `nvidia-smi dmon` with -o DT")
            try:
                row = _row(names, line.split())
                yield from nvidia_smi.add(row, [*row, *_NAMES.values()], gpus, snapshot)
            except PARSE_ERRORS as error:
                yield Rejected(str(error), number, line)
    yield from gpus.values()


def _row(names: list[str], cells: list[str]) -> nvidia_smi.Row:
    if len(cells) != len(names):
        raise ValueError(f"the row has {len(cells)} cells, and the header has {len(names)}")
    row = dict(zip(names, cells, strict=True))
    known = {new: row[old] for old, new in _NAMES.items() if row.get(old, "-") != "-"}
    return known | {"timestamp": f"{row['date'][:4]}/{row['date'][4:6]}/{row['date'][6:]} {row['time']}"}


def _heading(data: bytes, heading: str) -> str | None:
    headers = _SIGNATURE.findall(data)
    return headers[-1].decode().strip() if headers else None


FORMAT = Format("nvidia-smi-dmon", TELEMETRY, _SIGNATURE, parse, Framing.LOG, heading=_heading)
