"""Parses `pbsnodes -a` as text and, from OpenPBS, as JSON."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from jobtide.model.observations import NodeListing, NodeReport, Observation, Rejected
from jobtide.parsing import documents
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.schedulers.pbs import values
from jobtide.schedulers.pbs.values import Attributes

Record = tuple[int, str, Attributes]  # the line number, the node's name and its attributes
_ATTRIBUTE = re.compile(r"\s*([\w.]+)\s=\s?(.*)")
_CORES = ("np", "resources_available.ncpus", "pcpus", "ncpus f/t", "ncpus")
_GPUS = ("gpus", "resources_available.ngpus", "ngpus f/t", "ngpus")
_DOWN, _DRAIN = {"down", "stale", "unresolvable"}, {"offline", "maintenance"}
_ASLEEP = {"sleep", "standby", "suspend", "hibernate", "shutdown"}


class Reply(msgspec.Struct):
    nodes: dict[str, dict[str, object]]
    timestamp: int | None = None


def parse_text(snapshot: Snapshot) -> Iterator[Observation]:
    records: list[Record] = []
    for number, line in enumerate(snapshot.text.split("\n")):
        if not (match := _ATTRIBUTE.match(line)):
            records += [(number, line.strip(), {})] if len(line.split()) == 1 else []
        elif records:
            records[-1][2].setdefault(match[1].lower(), match[2].strip())
    if not records and not snapshot.resumed:
        raise ValueError("no node record: expected the output of `pbsnodes -a`")
    yield from _reports((record for record in records if record[2]), snapshot.as_of)


def parse_json(snapshot: Snapshot) -> Iterator[Observation]:
    reply: Reply = documents.decode(snapshot.text, Reply)
    at = snapshot.at or values.moment(reply.timestamp) or snapshot.captured_at
    yield from _reports(((0, name, values.flatten(record)) for name, record in reply.nodes.items()), at)


def _reports(records: Iterable[Record], at: float) -> Iterator[Observation]:
    names, whole = set[str](), True
    for line, name, attributes in records:
        names.add(name)
        try:
            yield from _report(name, attributes, at)
        except PARSE_ERRORS as error:
            whole = False
            yield Rejected(str(error), line, name)
    yield NodeListing(names, whole and bool(names))


def _report(name: str, node: Attributes, at: float) -> Iterator[NodeReport]:
    # The summary of `pbsnodes -aSj` gives free and total amounts, as in 12/16.
    cores, gpus_text = (
        next(filter(None, map(node.get, names)), "").rpartition("/")[2] or None for names in (_CORES, _GPUS)
    )
    if "state" not in node or (cores is None and "resources_available.host" not in node):
        raise ValueError("the node record is cut short")
    words = set(node["state"].lower().split(","))
    off = not _ASLEEP.isdisjoint({*words, node.get("power_state", "").lower()})
    down, drain = bool(words & _DOWN) and not off, bool(words & _DRAIN)
    # A server that has just started shows every node as down until that node reports to it.
    # A summary shows <various> for a host whose vnodes differ.
    if words.isdisjoint(("state-unknown", "<various>")):
        gpus = values.count(gpus_text)
        reason = (node.get("note") or node.get("comment") or "").removeprefix("--") or None
        cpus, planned = values.count(cores), "maintenance" in words
        yield NodeReport(name, at, True, down, drain, off, node["state"], reason, None, cpus, gpus, planned=planned)


def _is_complete(data: bytes) -> bool:
    return b" state = " in re.split(rb"\n[^\S\n]*+\n(?=\S)", data[-65536:])[-1]


TEXT_FORMAT = Format(
    "pbsnodes",
    "pbs",
    re.compile(rb"^\S{1,255}\s+(?:Mom = \S+\s|state = [\w,-]+\s+(?:power_state|np) = )", re.MULTILINE),
    parse_text,
    Framing.LISTING,
    is_complete=_is_complete,
)
_JSON_SIGNATURE = re.compile(
    rb'"nodes"\s*:\s*\{\s*"[^"\n]+"\s*:\s*\{(?s:(?!"nodes").)*?"(?:Mom|ntype|ncpus f/t|nmics)"\s*:'
)
JSON_FORMAT = Format("pbsnodes-json", "pbs", _JSON_SIGNATURE, parse_json, Framing.JSON)
