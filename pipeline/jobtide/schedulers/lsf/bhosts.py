"""Parses `bhosts -json`."""

import re
from collections.abc import Iterator

from jobtide.model.observations import NodeListing, NodeReport, Observation, Rejected
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.schedulers.lsf.replies import records_of

FIELDS = "host_name status max ngpus"
_DOWN = ("unavail", "unreach", "closed_lim", "unlicensed")
_DRAINED = ("closed_adm", "closed_lock")


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    """Most kinds of `closed` mean only that the host is full or busy."""
    names, is_whole = set[str](), True
    for record in records_of(snapshot):
        name, status = record.get("HOST_NAME"), record.get("STATUS", "")
        if not (name and status):
            is_whole = False
            yield Rejected("the record lacks HOST_NAME or STATUS")
            continue
        report = NodeReport(name, snapshot.as_of, polled=True, native_state=status, reason=status)
        report.down, report.drain = status.lower() in _DOWN, status.lower() in _DRAINED
        report.off = report.planned = status.lower() == "closed_power"
        report.cpus, report.gpus = _count(record.get("MAX", "")), _count(record.get("NGPUS", ""))
        names.add(name)
        yield report
    yield NodeListing(names, is_whole)


def _count(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


FORMAT = Format("bhosts-json", "lsf", re.compile(rb'"COMMAND": ?"bhosts"'), parse, Framing.JSON)
