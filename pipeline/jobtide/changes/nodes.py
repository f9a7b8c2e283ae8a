"""Follows node states. A short history per node lets a log and polls tell the same change only once."""

from bisect import bisect_right
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from jobtide.changes.events import Context
from jobtide.changes.tracker import Tracker
from jobtide.reading.observations import NodeReport

HISTORY = 50  # changes kept per node
POLL_SLACK = 2  # seconds: a poll's stamp is cut to the second, and its content is a little newer


class Change(msgspec.Struct, array_like=True):
    at: float
    down: bool = False
    drain: bool = False
    off: bool = False

    @property
    def state(self) -> str:
        return "DOWN" if self.down else "DRAIN" if self.drain else "OFF" if self.off else "UP"


class Node(msgspec.Struct, array_like=True):
    history: list[Change] = []
    polled_at: float = 0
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
        is_news = _is_news(node, report, change, place)
        if report.polled:
            node.polled_at, node.cpus, node.gpus = max(node.polled_at, report.as_of), report.cpus, report.gpus
        reason, node.reason = report.reason or (None if report.polled else node.reason), None
        if not is_news:
            if last and last.state == change.state and place == len(node.history):
                node.history[-1] = replace(change, at=last.at)
            return
        if report.reason_at and change.state != "UP" and report.reason_at > (last.at if last else 0):
            change.at = min(report.reason_at, report.as_of + POLL_SLACK)
        node.history.insert(place, change)
        del node.history[:-HISTORY]
        _emit(report, node, last, change, reason if change.state != "UP" else None, context)


def _is_news(node: Node, report: NodeReport, change: Change, place: int) -> bool:
    last = node.history[place - 1] if place else None
    following = node.history[place] if place < len(node.history) else None
    if any(other and other.state == change.state for other in (last, following)):
        return False
    if last is None and len(node.history) == HISTORY:
        return False
    if not report.polled:
        return True
    if last is None:
        return not node.polled_at
    return (
        following is None
        and report.as_of > node.polled_at
        and (report.as_of > last.at + POLL_SLACK or last.at <= node.polled_at)
    )


def _emit(
    report: NodeReport, node: Node, last: Change | None, new: Change, reason: str | None, context: Context
) -> None:
    first_sight = last is None and report.polled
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
