"""The GPUs of a table's row: their count, or the column `gres` of a lake's own files, which says which they were."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from jobtide.model.observations import Allocation, Detail, JobReport, Share
from jobtide.parsing.limits import MAX_JOB_DEVICES


class Held(msgspec.Struct):
    name: str
    quantity: int
    type: str | None = None
    node: str | None = None
    indices: tuple[int, ...] | None = None
    ids: tuple[str, ...] | None = None
    released_at: datetime | None = None
    inferred: bool | None = None


def read(cell: str) -> list[Held] | None:
    """A column of that name from anywhere else is not read."""
    try:
        held = msgspec.json.decode(cell, type=list[Held])
    except msgspec.DecodeError:
        return None
    numbers = (number for each in held for number in (each.quantity, *(each.indices or ())))
    return held if all(0 <= number <= MAX_JOB_DEVICES for number in numbers) else None


def as_held(report: JobReport, held: list[Held] | None) -> list[JobReport]:
    """Gives the report its allocation. A job that released some of it early first gets a report for each change."""
    facts = report.facts
    if not held:
        node = facts.nodes[0] if facts.nodes and len(facts.nodes) == 1 else None
        report.allocation = _allocation([Held("gpu", facts.gpus, node=node)]) if facts.gpus else None
        return [report]
    last = max(map(_released_at, held))
    reports, since = [], facts.started_at or 0
    for until in sorted({_released_at(each) for each in held} - {last}):
        running = replace(report, state="RUNNING", as_of=since, facts=replace(facts, ended_at=None), usage=None)
        reports.append(replace(running, allocation=_allocation([each for each in held if _released_at(each) >= until])))
        since = int(until)
    allocation = _allocation([each for each in held if _released_at(each) == last])
    if reports:
        reports.append(replace(reports[-1], as_of=since, allocation=allocation))
    report.allocation = allocation
    return [*reports, report]


def _released_at(held: Held) -> float:
    return held.released_at.timestamp() if held.released_at and not held.inferred else float("inf")


def _allocation(held: list[Held]) -> Allocation:
    shares = tuple(Share(each.name, each.type, each.quantity, each.node, each.indices, each.ids) for each in held)
    if sum(share.quantity for share in shares) > MAX_JOB_DEVICES:
        raise ValueError(f"the job has more than the limit of {MAX_JOB_DEVICES:,} GPUs")
    if any(share.indices or share.ids for share in shares):
        return Allocation(Detail.PER_NODE, shares)
    return Allocation(Detail.TYPED_TOTAL if any(share.type for share in shares) else Detail.TOTAL, shares)
