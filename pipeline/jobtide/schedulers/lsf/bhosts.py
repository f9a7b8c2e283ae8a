"""Parses `bhosts -json`."""

import re
from collections.abc import Iterator

from jobtide.model.observations import NodeListing, NodeReport, Observation, Rejected
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.schedulers.lsf.replies import records_of

FIELDS = "host_name status max ngpus"
_DOWN, _DRAINED, _OFF = (
    ("unavail", "unreach", "closed_lim", "unlicensed"),
    ("closed_adm", "closed_lock"),
    ("closed_power",),
)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    """Most kinds of `closed` mean only that the host is full or busy."""
    names, is_whole = set[str](), True
    for record in records_of(snapshot):
        name, status = record.get("HOST_NAME"), record.get("STATUS", "")
        if not (name and status):
            is_whole = False
            yield Rejected("the record lacks HOST_NAME or STATUS")
            continue
        cpus, gpus = (
            int(text) if (text := record.get(key, "")).isdecimal() and len(text) < 10 else None
            for key in ("MAX", "NGPUS")
        )
        down, drain, off = (status.lower() in kinds for kinds in (_DOWN, _DRAINED, _OFF))
        names.add(name)
        yield NodeReport(
            name,
            snapshot.at or snapshot.captured_at,
            True,
            down,
            drain,
            off,
            status,
            status,
            cpus=cpus,
            gpus=gpus,
            planned=off,
        )
    yield NodeListing(names, is_whole)


FORMAT = Format("bhosts-json", "lsf", re.compile(rb'"COMMAND": ?"bhosts"'), parse, Framing.JSON)
