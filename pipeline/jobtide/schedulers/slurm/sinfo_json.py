"""Parses `sinfo --json` from 23.02 on. It has one entry for each group of like nodes in each partition."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from jobtide.model.observations import NodeReport, Observation, Rejected
from jobtide.parsing import documents
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.schedulers.slurm import reply, values
from jobtide.schedulers.slurm.node import add_capacity, node_report
from jobtide.schedulers.slurm.reply import Number, Reply


class State(Struct):
    state: str | list[str]


class Members(Struct):
    nodes: list[str]


class Range(Struct):
    minimum: Number = None
    maximum: Number = None

    @property
    def common(self) -> int | None:
        return reply.amount(self.minimum) if self.minimum == self.maximum else None


class Gres(Struct):
    total: str | None = None


class Reason(Struct):
    description: str | None = None
    time: Number = None


class Group(Struct):
    node: State
    nodes: Members
    cpus: Range = field(default_factory=Range)
    memory: Range = field(default_factory=Range)
    gres: Gres = field(default_factory=Gres)
    reason: Reason = field(default_factory=Reason)


class Document(Struct):
    sinfo: list[msgspec.Raw]


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    """sinfo leaves out hidden partitions, so it yields no listing, and leaves each node's partitions unknown."""
    if failure := Reply.of(snapshot.text).failure():
        yield failure
        return
    document: Document = documents.decode(snapshot.text, Document)
    reports: dict[str, NodeReport] = {}
    for number, raw in enumerate(document.sinfo, 1):
        try:
            group: Group = documents.decode(bytes(raw).decode(), Group)
            state, reason_at = reply.words(group.node.state), values.optional(reply.moment, group.reason.time)
            if report := node_report("", snapshot.as_of, state, group.reason.description, reason_at):
                add_capacity(report, group.cpus.common, group.memory.common, group.gres.total)
                reports |= {name: replace(report, node=name) for name in group.nodes.nodes}
        except PARSE_ERRORS as error:
            yield Rejected(f"group {number} of the list: {error}")
    yield from reports.values()


_SIGNATURE = re.compile(rb'"(?:openapi|data_parser)\\?/(?s:.){0,4096}?"sinfo"\s*:\s*\[|"sinfo"\s*:\s*\[')
FORMAT = Format("sinfo-json", "slurm", _SIGNATURE, parse, Framing.JSON)
