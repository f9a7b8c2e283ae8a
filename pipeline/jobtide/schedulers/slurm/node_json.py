"""Nodes as JSON, from `scontrol`, `sinfo` up to 22.05, and slurmrestd."""

from collections.abc import Iterator

from msgspec.structs import replace

from jobtide.model.observations import NodeListing, Observation, Rejected
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.schedulers.slurm import reply, tolerant, values
from jobtide.schedulers.slurm.node import add_capacity, node_report, partitions
from jobtide.schedulers.slurm.reply import Number, Reply

# If these fields cannot be read, the facts are unknown rather than empty.
_FACTS = {"gres": ("gpus", "gpu_types", "gpu_type_counts"), "partitions": ("partitions",)}


class Node(tolerant.Record):
    name: str = ""
    state: str | list[str] = ""
    state_flags: list[str] = []
    reason: str | None = None
    reason_changed_at: Number = None
    cpus: Number = None
    gres: str | None = None
    real_memory: Number = None
    partitions: str | list[str] | None = None


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    document = Reply.of(snapshot.text)
    if failure := document.failure():
        yield failure
        return
    if document.nodes is None:
        raise ValueError("the JSON has no list of nodes")
    at = snapshot.at or document.updated_at or snapshot.captured_at
    names, whole = set[str](), True
    for number, raw in enumerate(document.nodes, 1):
        node, lost = tolerant.decode(raw, Node)
        try:
            if not node.name:
                whole = False
                raise ValueError("it has no name")
            names.add(node.name)
            lost.insist_on("state", "state_flags")
            state = reply.words([reply.words(node.state), *node.state_flags])
            reason_at = values.optional(reply.moment, node.reason_changed_at)
            if report := node_report(node.name, at, state, node.reason, reason_at):
                add_capacity(report, reply.amount(node.cpus), reply.amount(node.real_memory), node.gres)
                report.partitions = partitions(node.partitions or [])
                yield replace(report, **{fact: None for path in lost for fact in _FACTS.get(path, ())})
        except PARSE_ERRORS as error:
            yield Rejected(f"node {number} of the list: {error}", text=node.name[:200])
    yield NodeListing(names, whole and bool(names))


_KEYS = "boot_time|gres|real_memory|reason_changed_at|state_flags|slurmd_version"
FORMAT = Format("slurm-nodes-json", "slurm", reply.signature("nodes", _KEYS), parse, Framing.JSON)
