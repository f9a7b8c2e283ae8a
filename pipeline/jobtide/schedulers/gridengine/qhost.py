"""Parses `qhost -xml -q`."""

import re
from collections.abc import Iterator

from jobtide.model.observations import NodeListing, Observation, Rejected
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.schedulers.gridengine import documents, values


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    names, is_whole = set[str](), True
    hosts = [host for host in documents.root(snapshot, "qhost").iter("host") if host.get("name", "global") != "global"]
    if hosts and all(host.find("queue") is None for host in hosts):
        raise ValueError("a host's state is that of its queues: run qhost with -q")
    for host in hosts:
        queues = {
            each.get("name", ""): {value.get("name"): value.text or "" for value in each} for each in host.iter("queue")
        }
        try:
            states = {
                name: (own.get("state_string", ""), values.count(own.get("slots", "0"))) for name, own in queues.items()
            }
            if states:  # without a queue, it runs no jobs
                report = documents.node_report(host.get("name", ""), states, snapshot)
                report.memory_bytes = values.size(host.findtext("hostvalue[@name='mem_total']"))
                names.add(report.node)
                yield report
        except PARSE_ERRORS as error:
            is_whole = False
            yield Rejected(str(error), text=f"host {host.get('name')}")
    yield NodeListing(names, is_whole)


FORMAT = Format(
    "qhost-xml", "gridengine", re.compile(rb"<qhost[ >]"), parse, Framing.LISTING, documents.ends_with("qhost")
)
