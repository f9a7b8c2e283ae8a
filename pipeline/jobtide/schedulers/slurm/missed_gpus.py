"""Works out the GPUs of a job that began and ended between two polls, as Slurm hides them once a job has ended.

The job had none of the GPUs that other jobs held meanwhile, and only those that a poll of the nodes showed in use. If
that leaves as many as it was given, they were its own. Otherwise they stay unknown.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from jobtide.model.states import FINAL, STARTED
from jobtide.schedulers.slurm import resources, values
from jobtide.schedulers.slurm.queue_table import Detail, Row
from jobtide_connectors.poll import Answer, Poll, Run, Span

SHOW_NODES = ("scontrol", "--local", "--all", "--details", "show", "node")
CLOCK_SLACK = 1  # seconds by which the controller's clock may differ from ours
_GPU_NODE = re.compile(r"^NodeName=(\S+) (?:.*\n   )+?Gres=(\S*gpu\S*)\n(?:   Gres\w+=.*\n)*?   GresUsed=(\S+)", re.M)
Types = dict[int, str | None]  # of a node's GPUs, by index


class Sighting(NamedTuple):
    asked_at: float
    answered_at: float
    used: dict[str, str]  # the GRES in use, by node


class Holder(NamedTuple):
    row: Row
    gpus: dict[str, Types]  # by node


class MissedGpus:
    def __init__(self) -> None:
        self._configured: dict[str, str] = {}  # the GRES of each node
        self._sightings = deque[Sighting](maxlen=3)
        self._holders: dict[str, Holder] = {}  # the listed jobs whose GPUs are known, by id
        self._types = defaultdict[str, Types](dict)  # by node, as far as jobs have shown them

    def see_nodes(self, output: str, asked_at: float, answered_at: float) -> None:
        nodes = _GPU_NODE.findall(output)
        configured = {node: gres for node, gres, _ in nodes}
        for node, _ in self._configured.items() - configured.items():
            self._types.pop(node, None)
        self._configured = configured
        self._sightings.append(Sighting(asked_at, answered_at, {node: used for node, _, used in nodes}))

    def see_devices(self, row: Row, detail: Detail) -> None:
        with suppress(ValueError):
            gpus = {node: _gpus_in(gres) for hosts, gres in detail.devices for node in values.hosts(hosts)}
            if any(gpus.values()):
                self._holders[row.job_id] = Holder(row, gpus)
            for node, types in gpus.items():
                self._types[node] |= types

    def see_queue(self, changed: list[Row], gone: Iterable[str]) -> list[Row]:
        """Takes the rows that are new, and the ids of those that they replace. Returns the jobs that were missed."""
        before = {job_id: self._holders.pop(job_id, None) for job_id in gone}
        missed = []
        for row in changed:
            holder = before.get(row.job_id)
            if holder and (holder.row.submit, holder.row.start) == (row.submit, row.start):
                if holder.row.nodes == row.nodes or row.state == "COMPLETING":
                    self._holders[row.job_id] = holder._replace(row=row._replace(nodes=holder.row.nodes))
            elif _has_ended(row) and "gres/gpu" in row.tres:
                missed.append(row)
        return missed

    def details(self, missed: list[Row]) -> dict[str, Detail]:
        holders_on = defaultdict[str, list[Holder]](list)
        for holder in self._holders.values() if missed else ():
            for node in holder.gpus:
                holders_on[node].append(holder)
        found = {}
        for row in missed:
            with suppress(ValueError):
                if devices := self._devices(row, holders_on):
                    found[row.job_id] = detail = Detail("", "", devices)
                    self.see_devices(row, detail)
        return found

    def _devices(self, row: Row, holders_on: dict[str, list[Holder]]) -> tuple[tuple[str, str], ...]:
        tres, nodes = resources.tres(row.tres), values.hosts(row.nodes)
        if not tres or tres.nodes != len(nodes) or any(share.name != "gpu" for share in tres.shares):
            return ()
        given_types = {share.type for share in tres.shares}
        gpus = {node: self._candidates(node, row, holders_on[node]) for node in nodes}
        if None not in given_types:
            gpus = {node: _among(types, given_types) for node, types in gpus.items()}
        if not all(gpus.values()) or sum(map(len, gpus.values())) != resources.gpus(tres.shares):
            return ()
        if len(given_types) > 1 and any(None in types.values() for types in gpus.values()):
            return ()
        return tuple((node, _as_gres(types)) for node, types in gpus.items())

    def _candidates(self, node: str, row: Row, holders: list[Holder]) -> Types:
        """Returns the GPUs of the node that the job may have had."""
        configured = self._configured.get(node, "")
        shares = [share for share in resources.gres(configured) if share.name == "gpu"]
        if "no_consume" in configured:
            return {}
        only_type = shares[0].type if len(shares) == 1 else None
        gpus = {index: self._types[node].get(index, only_type) for index in range(resources.gpus(shares))}
        start, end = int(row.start), int(row.end)
        for sighting in self._sightings:
            is_within = start + 1 + CLOCK_SLACK <= sighting.asked_at and sighting.answered_at + CLOCK_SLACK <= end
            if is_within and node in sighting.used:
                gpus = {index: kind for index, kind in _gpus_in(sighting.used[node]).items() if index in gpus}
        for holder in holders:
            if _ran_between(holder.row, start, end):
                gpus = {index: kind for index, kind in gpus.items() if index not in holder.gpus[node]}
        return gpus


class NodePoll(Poll):
    lag = 0.5  # so it sees jobs that the queue's polls miss

    def __init__(self, run: Run, missed: MissedGpus) -> None:
        self._run, self._missed = run, missed
        self._output, self._asked_at = b"", 0.0

    async def poll(self, now: float, span: Span) -> Answer:
        self._output, self._asked_at = await self._run(SHOW_NODES), now
        return Answer(self._output)

    def answered(self, at: float) -> None:
        self._missed.see_nodes(self._output.decode(errors="replace"), self._asked_at, at)


def _has_ended(row: Row) -> bool:
    """A job that is being requeued also shows COMPLETING, but with no run time, and forecasts as its times."""
    is_over = row.state in FINAL or (row.state == "COMPLETING" and row.restarts == "0")
    return is_over and row.start.isdecimal() and row.end.isdecimal()


def _ran_between(row: Row, start: int, end: int) -> bool:
    if _has_ended(row):
        return int(row.start) < end and start < int(row.end)
    return row.state in STARTED and row.start.isdecimal() and int(row.start) < end


def _gpus_in(gres: str) -> Types:
    return {index: each.type for each in resources.gres(gres) if each.name == "gpu" for index in each.indices or ()}


def _among(gpus: Types, types: set[str | None]) -> Types:
    """Keeps the GPUs that may be of these types. If the job has one type, a GPU that it had is of that type."""
    only_type = next(iter(types)) if len(types) == 1 else None
    return {index: kind or only_type for index, kind in gpus.items() if kind is None or kind in types}


def _as_gres(gpus: Types) -> str:
    def shares() -> Iterator[str]:
        for kind in dict.fromkeys(gpus.values()):
            indices = [str(index) for index in sorted(gpus) if gpus[index] == kind]
            yield f"gpu{f':{kind}' if kind else ''}:{len(indices)}(IDX:{','.join(indices)})"

    return ",".join(shares())
