"""Parses `nvidia-smi --query-gpu=... --format=csv`, with any columns in any order."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from jobtide.model.faults import cards
from jobtide.model.observations import Notice, Observation, Rejected
from jobtide.model.samples import MEASURES, TELEMETRY, GpuSeries, short_host
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.telemetry.exporters import MEMORY, MIB, NO_INDEX, POWER, UTIL, cleaned
from jobtide.telemetry.nodes import node_of

_MEASURED = {  # by column: the measure, its unit, and that unit's factor
    "utilization.gpu": (UTIL, "%", 1),
    "memory.used": (MEMORY, "mib", MIB),
    "power.draw": (POWER, "w", 1),
    "power.draw.average": (POWER, "w", 1),
    "power.draw.instant": (POWER, "w", 1),
}
_HEADER = (
    r'^(?:[\w .,;|\t"%\[\]]{0,4000}[,;|\t])?[ "]*'
    r'(?:utilization\.gpu|memory\.used|power\.draw|pci\.bus_id)[\w .,;|\t"%\[\]]*+\r?$'
)
_IS_HEADER = re.compile(_HEADER, re.IGNORECASE)
_SIGNATURE = re.compile(_HEADER.encode(), re.IGNORECASE | re.MULTILINE)
_UNKNOWN = re.compile(r"(\[.*\]|N/A)?", re.IGNORECASE)
_TIME = re.compile(r"(\d{4})[/-](\d\d)[/-](\d\d)[ T](\d\d:\d\d)(:\d\d)?(?:[.,](\d{1,9}))?(Z|[+-]\d\d:?\d\d)?")
_REPEATED_HOUR = "samples from the hour that repeats when clocks go back are left out: run nvidia-smi with TZ=UTC"
Row = dict[str, str]


class _Table(NamedTuple):
    columns: list[str]
    separator: str

    @classmethod
    def of(cls, header: str) -> "_Table":
        separator = max(",;\t|", key=header.count)
        return cls([name.partition("[")[0].strip().lower() for name in _cells(header, separator)], separator)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    lines, gpus = snapshot.text.split("\n"), dict[tuple[object, ...], GpuSeries]()
    table = _Table.of(snapshot.heading) if snapshot.heading else None
    if table is None and snapshot.columns:
        separator = max(",;\t|", key=snapshot.text[:4096].count)
        table = _Table(snapshot.columns.lower().split(","), separator)
    for number, line in enumerate(lines):
        if _is_header(line):
            table = _Table.of(line)
        elif table and any(cells := _cells(line, table.separator)):
            try:
                if len(cells) < len(table.columns) or any(cells[len(table.columns) :]):
                    raise ValueError(f"the row has {len(cells)} cells, and the header has {len(table.columns)}")
                row = {
                    name: cell for name, cell in zip(table.columns, cells, strict=False) if not _UNKNOWN.fullmatch(cell)
                }
                yield from add(row, table.columns, gpus, snapshot)
            except PARSE_ERRORS as error:
                yield Rejected(str(error), number, line)
    if table is None:
        raise ValueError("nvidia-smi's header row is missing: name the columns with --columns, or leave out noheader")
    yield from gpus.values()


def add(
    row: Row, columns: list[str], gpus: dict[tuple[object, ...], GpuSeries], snapshot: Snapshot
) -> Iterator[Observation]:
    """Adds the sample to its GPU's series, and yields whatever else the row gives."""
    node = short_host(node_of(snapshot, row.get("hostname") or row.get("host") or row.get("node")))
    index, uuid = _index(row["index"]) if "index" in row else None, row.get("uuid") or row.get("gpu_uuid")
    if index is None and uuid is None:
        raise ValueError("the row does not say which GPU it is about: add index to --query-gpu")
    address, is_mig = (
        row.get("pci.bus_id") or row.get("gpu_bus_id"),
        row.get("mig.mode.current", "").lower() == "enabled",
    )
    if _MEASURED.keys().isdisjoint(columns):
        yield from cards(node, snapshot.as_of, address, uuid, index) * (not is_mig)
        return
    values = dict.fromkeys(MEASURES[:3]) | dict(_value(name, row[name]) for name in reversed(_MEASURED) if name in row)
    if (at := _time(row, columns, snapshot)) is None:
        yield Notice(_REPEATED_HOUR, node)
        return
    if (key := (node, index, uuid, is_mig)) not in gpus:
        gpus[key] = GpuSeries(node, index, uuid, is_mig=is_mig)
        yield from cards(node, at / 1000, address, uuid, index, is_sampled=True) * (not is_mig)
        yield from [Notice(NO_INDEX, node)] * (index is None)
    elif "timestamp" not in columns:
        raise ValueError("the GPU is listed again, with no time of its own: add timestamp to --query-gpu")
    gpus[key].sampled_at.append(at)
    for measure, value in values.items():
        getattr(gpus[key], measure).append(value)


def _index(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,4})([.,]0+)?", text)):
        raise ValueError(f"cannot read the index {text[:40]!r}")
    return int(found[1])


def _value(column: str, text: str) -> tuple[str, float | None]:
    measure, unit, factor = _MEASURED[column]
    number = text.lower().removesuffix(unit).strip()
    # Memory is in whole MiB, so a mark before three digits separates thousands.
    number = re.sub(r"[,. ](?=\d{3}$)", "", number) if measure == MEMORY else number.replace(",", ".")
    try:
        return measure, cleaned([float(number)], measure, factor)[0]
    except ValueError:
        raise ValueError(f"cannot read {column} {text[:40]!r}") from None


def _time(row: Row, columns: list[str], snapshot: Snapshot) -> int | None:
    """Returns milliseconds, or None if the local time is ambiguous."""
    if "timestamp" not in columns:
        if snapshot.at is None:
            raise ValueError("the samples have no time: add timestamp to --query-gpu, or give --captured-at")
        return round(snapshot.at * 1000)
    if not (found := _TIME.fullmatch(text := row.get("timestamp", ""))):
        raise ValueError(f"cannot read the time {text[:40]!r}: expected the year first, as in 2025/03/01 09:00:00.000")
    year, month, day, minute, second, fraction, offset = found.groups("")
    readings = snapshot.clock.readings(f"{year}-{month}-{day}T{minute}{second or ':00'}{offset}")
    return readings[0] * 1000 + int(fraction.ljust(3, "0")[:3]) if len(readings) == 1 else None


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error as error:
        raise ValueError(str(error)) from None


def _is_header(line: str) -> bool:
    return not line[:1].isdigit() and bool(_IS_HEADER.match(line))


def _heading(data: bytes, heading: str) -> str | None:
    headers = [found[0] for found in _SIGNATURE.finditer(data)]
    return headers[-1].decode().strip() if headers else None


def _check_columns(names: str) -> None:
    if _MEASURED.keys().isdisjoint(names.lower().split(",")):
        raise ValueError("the columns must include utilization.gpu, memory.used or power.draw")


FORMAT = Format("nvidia-smi", TELEMETRY, _SIGNATURE, parse, Framing.LOG, heading=_heading, check_columns=_check_columns)
