"""Parses `scontrol show node`, with or without `-d` and `-o`."""

import re
from collections.abc import Iterator

from jobtide.model.observations import NodeListing, NodeReport, Observation, Rejected
from jobtide.parsing.format import Format, Framing, Snapshot, or_rejected
from jobtide.parsing.limits import MAX_RECORD
from jobtide.schedulers.slurm import values
from jobtide.schedulers.slurm.node import add_capacity, node_report, partitions

_START = re.compile(r"^(?=[ \t]*NodeName=)", re.MULTILINE)
_OPENING = rf"NodeName=\S++{values.ADDED_KEYS} CoresPerSocket=\d+{values.ADDED_KEYS}\W+CPUAlloc="
_KEY = re.compile(r"(?<!\S)(NodeName|State|CPUTot|Gres|RealMemory|Partitions)=(\S*)")
_REASON = re.compile(r"\sReason=([^\n]{0,2048}?)(?: \[[^\s@\]]*@([^\]]*)\]|[ \t]*(?:\n|\Z))")


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    top, *records = _START.split(snapshot.text)
    if not records and not snapshot.resumed:
        yield Rejected("no node record", text=top)
    line, whole = top.count("\n"), "CurrentWatts=" not in top
    for record in records:
        whole &= "CurrentWatts=" in record
        yield from or_rejected(_read, record, snapshot, line=line, text=record[:200])
        line += record.count("\n")
    if records:
        yield NodeListing({record.split(maxsplit=1)[0].removeprefix("NodeName=") for record in records}, whole)


def _read(record: str, snapshot: Snapshot) -> Iterator[NodeReport]:
    if len(record) > MAX_RECORD:
        raise ValueError("the node record is longer than the limit of 1 MiB")
    keys = dict(reversed(_KEY.findall(record)))
    if "State" not in keys or "CurrentWatts=" not in record:
        raise ValueError("the node record is cut short")
    reason = _REASON.search(record, record.index("CurrentWatts="))
    reason_at = values.optional(snapshot.clock.latest, reason[2], snapshot.at) if reason and reason[2] else None
    at = snapshot.at if snapshot.at is not None else snapshot.captured_at
    if report := node_report(keys["NodeName"], at, keys["State"], reason and reason[1], reason_at):
        cpus, memory = (values.optional(values.count, keys.get(key)) for key in ("CPUTot", "RealMemory"))
        add_capacity(report, cpus, memory, keys.get("Gres"))
        report.partitions = partitions(keys.get("Partitions", ""))
        yield report


def _is_complete(data: bytes) -> bool:
    last = data[max(data.rfind(b"NodeName="), 0) :]
    unexplained = re.search(rb"State=\S*(DOWN|DRAIN)", last) and b"Reason=" not in last
    return b"CurrentWatts=" in last and (last.rstrip(b" ").endswith(b"\n\n") or not unexplained)


_SIGNATURE = re.compile(rb"^[ \t]*" + _OPENING.encode(), re.MULTILINE)
FORMAT = Format("slurm-nodes", "slurm", _SIGNATURE, parse, Framing.LISTING, is_complete=_is_complete)
