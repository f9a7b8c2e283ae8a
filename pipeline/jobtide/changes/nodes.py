"""Tracks nodes. A short history of each node's states prevents a log and polls from reporting one change twice."""

from bisect import bisect_right
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.events import BACKFILL_AGE
from jobtide.model.observations import NodeListing, NodeReport

HISTORY = 50  # changes kept per node
SLOW_POLL = 15  # seconds by which a poll's content may be newer than its timestamp
KEPT_UNLISTED = 30 * 86400  # seconds after which a node that is no longer listed is forgotten
_FLAGS = ("down", "drain", "off", "maintenance")
_CAPACITY = ("cpus", "gpus", "memory_bytes", "gpu_types", "partitions", "gpu_type_counts")
Columns = dict[str, Any]


class Change(msgspec.Struct, array_like=True):
    at: float
    down: bool = False
    drain: bool = False
    off: bool = False
    exact: bool = False  # `at` is the scheduler's own time, not that of a poll
    sighted: bool = False  # a poll found the node in this state, and the time of the change is unknown
    maintenance: bool = False

    @property
    def state(self) -> str:
        return "DOWN" if self.down else "DRAIN" if self.drain or self.maintenance else "OFF" if self.off else "UP"


class Node(msgspec.Struct, array_like=True):
    history: list[Change] = []
    polled: bool = False
    next_reason: str | None = None  # a log gives it on the line before the state
    # As last published:
    cpus: int | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    gpu_types: tuple[str, ...] | None = None
    partitions: tuple[str, ...] | None = None
    reason: str | None = None
    planned: bool = False
    unlisted: bool = False
    published_at: float = 0  # 0 in state from a release that stored only `cpus` and `gpus`
    listed_by: str | None = None  # the source that polled it last
    gpu_type_counts: tuple[int, ...] | None = None
    is_unconfirmed: bool = False  # its outage was ingested or read late, so it may have raised no alert


class Nodes(Tracker):
    key: ClassVar = "nodes"
    follows: ClassVar = (NodeReport, NodeListing)
    growing: ClassVar = {"nodes": Node}

    nodes: dict[str, Node] = {}
    polled_at: float = 0
    listed_at: dict[str, float] = {}  # the time of each source's newest complete listing
    missed_at: dict[str, float] = {}  # the nodes that one listing has omitted

    def observe(self, observation: NodeReport | NodeListing, context: Context) -> None:
        if isinstance(observation, NodeListing):
            self._listing(observation, context)
            return
        known = self.nodes.get(observation.node)
        node = replace(known, history=list(known.history)) if known else Node()
        is_newest = observation.as_of >= self.polled_at - SLOW_POLL
        _report(node, observation, context, is_newest)
        if observation.polled and is_newest:
            self.polled_at, node.listed_by = max(self.polled_at, observation.as_of), context.source
        if node != known:
            self.nodes[observation.node] = node

    def _listing(self, listing: NodeListing, context: Context) -> None:
        """A node missing from two complete listings in a row has been deleted, or powered down and hidden."""
        at, last = context.observed_at, self.listed_at.get(context.source, 0)
        if not context.dated or at < last:
            return
        for name in self.missed_at.keys() & listing.names:
            del self.missed_at[name]
        if context.partial or not listing.whole or at == last:
            return
        self.listed_at[context.source] = at
        for name in sorted(self.nodes.keys() - listing.names):
            node = self.nodes[name]
            if node.unlisted and at - node.published_at > KEPT_UNLISTED:
                del self.nodes[name]
            elif node.unlisted or not node.polled or node.listed_by not in (context.source, None):
                continue
            elif not node.history[-1].at < self.missed_at.get(name, at) < at:
                self.missed_at[name] = at
            else:
                _unlist(name, node, self.missed_at.pop(name), context)
                self.nodes[name] = node


def _report(node: Node, report: NodeReport, context: Context, is_newest: bool) -> None:
    flags = {name: value for name in _FLAGS if (value := getattr(report, name)) is not None}
    if not flags:
        node.next_reason = report.reason
        return
    index = bisect_right(node.history, report.as_of, key=lambda change: change.at)
    last = node.history[index - 1] if index else None
    change = replace(last or Change(0), at=report.as_of, **flags)
    following = node.history[index] if index < len(node.history) else None
    change.sighted, change.exact = report.polled and last is None, not report.polled
    kind = "node.seen" if change.sighted and not node.polled else "node.state_changed"
    columns = _columns(node, report, change)
    node.polled, node.next_reason = node.polled or report.polled, None
    if last and last.state == change.state:
        node.history[index - 1] = replace(last, **flags)
        if is_newest and not following:
            _update(node, report, columns, context)
        return
    if _is_stale(report, last) or (last is None and len(node.history) == HISTORY):
        return
    if report.reason_at and change.state != "UP" and report.reason_at > (last.at if last else 0):
        change.at, change.exact = min(report.reason_at, report.as_of + SLOW_POLL), True
    # The next change may be this same one, reported by a source that noticed it later.
    is_next = following and following.state == change.state
    if following and is_next and not (following.exact and following.at > change.at + SLOW_POLL):
        node.history[index] = replace(change, exact=change.exact and following.exact)
        if not (following.sighted and last):
            return
    else:
        node.history.insert(index, change)
        del node.history[:-HISTORY]
    if not following:
        columns["changed"] = ["planned"] if node.planned != columns["planned"] else None
        _remember(node, columns, change.at)
        is_late = kind != "node.seen" and context.read_at - change.at > BACKFILL_AGE
        node.is_unconfirmed = change.state in ("DOWN", "DRAIN") and (is_late or not context.is_live)
    _emit_change(kind, columns | {"from_state": last.state if last else None}, change.at, context)


def _is_stale(report: NodeReport, last: Change | None) -> bool:
    """A poll that began in the second of a change may still show the state before it."""
    return report.polled and last is not None and last.exact and report.as_of < last.at + 1


def _columns(node: Node, report: NodeReport, change: Change) -> Columns:
    """Builds the event's columns. A log gives neither capacity nor `planned`, so they come from the last poll."""
    is_out = change.state != "UP"
    reason = report.reason or (None if report.polled else node.next_reason)
    stated = {name: getattr(report, name) for name in _CAPACITY if report.polled}
    stated = {name: value for name, value in stated.items() if value is not None or not report.is_partial}
    return {name: stated.get(name, getattr(node, name)) for name in _CAPACITY} | {
        "node": report.node,
        "to_state": change.state,
        "native_state": report.native_state,
        "reason": reason if is_out else None,
        "planned": is_out and (report.planned if report.polled else change.maintenance or node.planned),
    }


def _update(node: Node, report: NodeReport, columns: Columns, context: Context) -> None:
    """Emits `node.updated` if other columns have changed while the state has not, or a live poll confirms an outage."""
    if report.as_of < node.published_at + report.polled:
        return
    if not report.polled:
        columns["reason"] = columns["reason"] or node.reason
    changed = [name for name in ("reason", "planned", *_CAPACITY) if columns[name] != getattr(node, name)]
    if node.is_unconfirmed and report.polled and context.is_live:
        changed, node.is_unconfirmed = [*changed, "source"], False
    if not (changed or node.unlisted):
        return
    at, stated = report.as_of, report.reason_at or 0
    if changed == ["reason"] and node.published_at < stated <= at + SLOW_POLL:
        at = stated
    # Values that an earlier release did not store are not new, and must not trigger an alert.
    late = {} if node.published_at else {"backfill": True}
    _remember(node, columns, at)
    what = f"still {columns['to_state']}" if changed == ["source"] else ", ".join(changed) or "listed again"
    _emit_update(
        columns | {"changed": changed} | late, at, f"{what}: {node.reason}" if "reason" in changed else what, context
    )


def _unlist(name: str, node: Node, at: float, context: Context) -> None:
    last, columns = node.history[-1], {each: getattr(node, each) for each in _CAPACITY}
    columns |= {"node": name, "to_state": "OFF", "reason": "no longer listed", "planned": False, "inferred": True}
    _remember(node, columns, at)
    node.is_unconfirmed = False
    if last.state == "OFF":
        _emit_update(columns | {"changed": ["reason"]}, at, columns["reason"], context)
    else:
        node.history = [*node.history[1 - HISTORY :], Change(at, off=True)]
        _emit_change("node.state_changed", columns | {"from_state": last.state}, at, context)


def _remember(node: Node, columns: Columns, at: float) -> None:
    for name in ("reason", "planned", *_CAPACITY):
        setattr(node, name, columns[name])
    node.published_at, node.unlisted = at, "inferred" in columns


def _emit_change(kind: str, columns: Columns, at: float, context: Context) -> None:
    name, old, new, reason = (columns[each] for each in ("node", "from_state", "to_state", "reason"))
    summary = f"node {name} " + (f"{old} -> " if old else "seen " if kind == "node.seen" else "-> ") + new
    summary += " (planned)" * columns["planned"] + (f": {reason}" if reason else "")
    context.emit(
        kind, (context.cluster, "node", name, new, int(at)), f"{context.cluster}/{name}", int(at), summary, columns
    )


def _emit_update(columns: Columns, at: float, what: str, context: Context) -> None:
    # A column that was added later must not change the id of an update that was already possible without it.
    changed = [each for each in columns["changed"] if each != "gpu_type_counts"] or columns["changed"]
    name, content = columns["node"], msgspec.json.encode([columns.get(each) for each in changed]).decode()
    parts = (context.cluster, "node", name, "updated", int(at), content)
    context.emit("node.updated", parts, f"{context.cluster}/{name}", int(at), f"node {name} updated: {what}", columns)
