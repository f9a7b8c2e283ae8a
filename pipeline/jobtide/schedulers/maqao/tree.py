"""A run's nodes, processes and threads, and the figures that follow from them."""

import re
from enum import IntEnum
from math import fsum
from statistics import median
from typing import Any

from msgspec import Struct

from jobtide.model.observations import Observation
from jobtide.parsing.limits import bounded


class Dating(IntEnum):
    """Says where a run's start time comes from. A higher value is closer to the real start."""

    NONE = 0
    WRAPPER = 1  # a wrapper script set the run up
    REPORT = 2  # MAQAO began
    THREAD = 3  # the first thread began


class Thread(Struct, array_like=True):
    id: int
    seconds: float
    useful_seconds: float | None = None  # without waiting in MPI, OpenMP and pthreads


class Process(Struct, array_like=True):
    id: int
    seconds: float = 0  # of its slowest thread
    thread_count: int | None = None  # as stated; a copy with collapsed rows shows fewer
    threads: list[Thread] = []


class Node(Struct, array_like=True):
    name: str
    seconds: float = 0
    process_count: int | None = None
    thread_count: int | None = None
    processes: list[Process] = []


class Profile(Observation):
    nodes: list[Node]
    cut: bool = False  # rows are known to be missing
    started_at: float | None = None
    dating: Dating = Dating.NONE
    program: str | None = None
    declared_processes: int | None = None

    @property
    def processes(self) -> list[tuple[Node, Process]]:
        return [(node, process) for node in self.nodes for process in node.processes]

    @property
    def threads(self) -> list[tuple[Node, Process, Thread]]:
        return [(node, process, thread) for node, process in self.processes for thread in process.threads]

    @property
    def max_seconds(self) -> float:
        return max(node.seconds for node in self.nodes)

    @property
    def is_partial(self) -> bool:
        collapsed = any(_lacks(node.processes, node.process_count) for node in self.nodes)
        return self.cut or collapsed or any(_lacks(each.threads, each.thread_count) for _, each in self.processes)


class Variables(Observation):
    """The start time and hosts of a run, as its report folder gives them."""

    started_at: int
    hosts: list[str]

    @property
    def time(self) -> float:
        return self.started_at


def number(text: str) -> float:
    """Reads a number, which a spreadsheet may have saved with a decimal comma."""
    if not re.fullmatch(r"\d+(?:[.,]\d*)?(?:e[+-]?\d+)?", text, re.I):
        raise ValueError(f"cannot read the number {text[:40]!r}")
    bounded(value := float(text.replace(",", ".")))
    return value


def columns(profile: Profile) -> dict[str, Any]:
    """Returns the event's columns. For a partial copy, the figures that need every thread are None."""
    processes, threads, partial = profile.processes, profile.threads, profile.is_partial
    seconds = [thread.seconds for _, _, thread in threads]
    useful = [thread.useful_seconds for _, _, thread in threads if thread.useful_seconds is not None]
    slowest = max(threads, key=lambda found: (found[2].seconds, -found[2].id), default=None)
    if slowest and partial and slowest[2].seconds < profile.max_seconds:
        slowest = None
    return {
        "program": profile.program,
        "partial": partial,
        "declared_processes": profile.declared_processes,
        "processes": bounded(sum(node.process_count or len(node.processes) for node in profile.nodes)),
        "threads": bounded(sum(node.thread_count or _thread_count(node) for node in profile.nodes)),
        "max_seconds": profile.max_seconds,
        "mean_seconds": None if partial else fsum(seconds) / len(seconds),
        "median_seconds": None if partial else median(seconds),
        "load_balance": None if partial else _balance(seconds),
        "useful_load_balance": None if partial else _balance(useful),
        "slowest_node": slowest and slowest[0].name,
        "slowest_process_id": slowest and slowest[1].id,
        "slowest_thread_id": slowest and slowest[2].id,
        "nodes": [node.name for node in profile.nodes],
        "node_seconds": [node.seconds for node in profile.nodes],
        "process_nodes": [node.name for node, _ in processes],
        "process_ids": [process.id for _, process in processes],
        "process_seconds": [process.seconds for _, process in processes],
        "thread_processes": [index for index, (_, process) in enumerate(processes, 1) for _ in process.threads],
        "thread_ids": [thread.id for _, _, thread in threads],
        "thread_seconds": seconds,
        "thread_useful_seconds": useful or None,
    }


def _lacks(shown: list[Any], stated: int | None) -> bool:
    return len(shown) < (stated or 1)


def _thread_count(node: Node) -> int:
    return sum(process.thread_count or len(process.threads) for process in node.processes)


def _balance(seconds: list[float]) -> float | None:
    return fsum(seconds) / len(seconds) / max(seconds) if any(seconds) else None
