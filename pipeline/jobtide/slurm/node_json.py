"""Nodes as JSON, from `scontrol`, `sinfo` up to 22.05, and slurmrestd."""

import re
from collections.abc import Iterator

import msgspec

from jobtide.reading.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.reading.observations import NodeListing, Observation, Rejected
from jobtide.slurm import reply
from jobtide.slurm.node import NodeFields, node_report
from jobtide.slurm.reply import Number, Reply


class Node(msgspec.Struct):
    name: str
    state: str | list[str]
    state_flags: list[str] = []
    reason: str | None = None
    reason_changed_at: Number = None
    cpus: Number = None
    gres: str | None = None
    real_memory: Number = None
    partitions: list[str] | None = None


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    document = Reply.of(snapshot)
    if failure := document.failure():
        yield failure
        return
    if document.nodes is None:
        raise ValueError("the JSON has no list of nodes")
    at = snapshot.at or reply.moment(document.last_update) or snapshot.captured_at
    names, whole = set[str](), True
    for place, raw in enumerate(document.nodes, 1):
        node = None
        try:
            node = msgspec.json.decode(raw, type=Node)
            names.add(node.name)
            state = reply.words([reply.words(node.state), *node.state_flags])
            since, cpus = reply.moment(node.reason_changed_at), reply.amount(node.cpus)
            memory, partitions = reply.amount(node.real_memory), node.partitions or []
            fields = NodeFields(node.name, state, node.reason, since, cpus, memory, node.gres, partitions)
            if report := node_report(fields, at):
                yield report
        except PARSE_ERRORS as error:
            whole &= node is not None
            yield Rejected(f"node {place} of the list: {error}")
    yield NodeListing(names, whole and bool(names))


FORMAT = Format("slurm-nodes-json", "slurm", re.compile(rb'"nodes"\s*:\s*\['), parse, Framing.JSON)
