"""Follows node states. A short history per node lets a log and polls tell the same change only once."""

from bisect import bisect_right
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from jobtide.changes.events import Context
from jobtide.changes.tracker import Tracker
from jobtide.reading.observations import NodeReport

HISTORY = 50  # changes kept per node
SLOW_POLL = 15  # seconds by which a poll's content may be newer than its stamp


class Change(msgspec.Struct, array_like=True):
    at: float
    down: bool = False
    drain: bool = False
    off: bool = False
    exact: bool = False  # `at` is the scheduler's own time, not that of a poll
    sighted: bool = False  # a poll found the node so; when it became so is unknown

    @property
    def state(self) -> str:
        return "DOWN" if self.down else "DRAIN" if self.drain else "OFF" if self.off else "UP"


class Node(msgspec.Struct, array_like=True):
    history: list[Change] = []
    polled: bool = False
    reason: str | None = None  # a log gives it on the line before the state
    cpus: int | None = None
    gpus: int | None = None


class Nodes(Tracker):
    key: ClassVar = "nodes"
    follows: ClassVar = (NodeReport,)

    nodes: dict[str, Node] = {}

    def observe(self, report: NodeReport, context: Context) -> None:
        node = self.nodes.setdefault(report.node, Node())
        flags = {name: value for name in ("down", "drain", "off") if (value := getattr(report, name)) is not None}
        if not flags:
            node.reason = report.reason
            return
        place = bisect_right(node.history, report.as_of, key=lambda change: change.at)
        last = node.history[place - 1] if place else None
        change = replace(last or Change(0), at=report.as_of, **flags)
        following = node.history[place] if place < len(node.history) else None
        change.sighted, change.exact = report.polled and last is None, not report.polled
        first_sight = change.sighted and not node.polled
        if report.polled:
            node.polled, node.cpus, node.gpus = True, report.cpus, report.gpus
        reason, node.reason = report.reason or (None if report.polled else node.reason), None
        if last and last.state == change.state:
            node.history[place - 1] = replace(last, **flags)
            return
        if _is_stale(report, last) or (last is None and len(node.history) == HISTORY):
            return
        if report.reason_at and change.state != "UP" and report.reason_at > (last.at if last else 0):
            change.at, change.exact = min(report.reason_at, report.as_of + SLOW_POLL), True
        # The next change may be this one, as told by a source that noticed it later.
        is_next = following and following.state == change.state
        if following and is_next and not (following.exact and following.at > change.at + SLOW_POLL):
            node.history[place] = replace(change, exact=change.exact and following.exact)
            if not (following.sighted and last):
                return
        else:
            node.history.insert(place, change)
            del node.history[:-HISTORY]
        _emit(report, node, last, change, reason if change.state != "UP" else None, first_sight, context)


def _is_stale(report: NodeReport, last: Change | None) -> bool:
    """A poll that began in the second of a change may still show the state before it."""
    return report.polled and last is not None and last.exact and report.as_of < last.at + 1


def _emit(
    report: NodeReport,
    node: Node,
    last: Change | None,
    new: Change,
    reason: str | None,
    first_sight: bool,
    context: Context,
) -> None:
    old = last.state if last else None
    summary = f"node {report.node} " + (f"{old} -> " if old else "seen " if first_sight else "-> ") + new.state
    columns = {"node": report.node, "from_state": old, "to_state": new.state, "native_state": report.native_state}
    context.emit(
        "node.seen" if first_sight else "node.state_changed",
        (context.cluster, "node", report.node, new.state, int(new.at)),
        f"{context.cluster}/{report.node}",
        int(new.at),
        f"{summary}: {reason}" if reason else summary,
        columns | {"reason": reason, "cpus": node.cpus, "gpus": node.gpus},
    )
