"""Gives indices to the GPUs of an attempt from what its nodes have said. It never changes how many are billed."""

from math import inf

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.model.observations import Allocation, Detail, Placement, Rank

MOST_WAITING = 100_000  # jobs whose placements are kept until their attempts are known
KEPT_FOR = 86400  # seconds
CLOCK_SLACK = 60  # seconds by which a node's word may lie outside the run
Waiting = dict[str, list[Placement]]  # by job id, the oldest first


def keep(waiting: Waiting, placement: Placement) -> None:
    waiting.setdefault(placement.job_id, []).append(placement)
    while len(waiting) > MOST_WAITING or next(iter(waiting.values()))[-1].at < placement.at - KEPT_FOR:
        del waiting[next(iter(waiting))]


def apply(waiting: Waiting, job_id: str, attempts: list[Attempt]) -> list[Attempt]:
    """Uses up the placements of each attempt whose GPUs are now all known. Returns the attempts that have changed."""
    changed, left = [], waiting[job_id]
    for attempt in attempts:
        own = [each for each in left if _is_of(attempt, each)]
        if own and _place(attempt, own):
            changed.append(attempt)
        if attempt.allocation and attempt.allocation.detail == Detail.PER_NODE and attempt.state != "RESIZING":
            left = [each for each in left if each not in own]
    if left:
        waiting[job_id] = left
    else:
        del waiting[job_id]
    return changed


def _is_of(attempt: Attempt, placement: Placement) -> bool:
    facts = attempt.facts
    if not facts.started_at or facts.restarts not in (None, placement.restarts):
        return False
    # Without a count of restarts, only the time tells one run from the next.
    slack = 1 if facts.restarts is None else CLOCK_SLACK
    is_during = facts.started_at - slack <= placement.at <= (facts.ended_at or inf) + slack
    return is_during and placement.node in (facts.nodes or ())


def _place(attempt: Attempt, placements: list[Placement]) -> bool:
    totals = attempt.allocation
    if not totals or totals.detail == Detail.PER_NODE:
        return False
    gpus = [share for share in totals.shares if share.name == "gpu"]
    indices = {each.node: each.indices for each in placements}
    # A node does not say which of its GPUs has which type.
    if len(gpus) != 1 or sum(map(len, indices.values())) != totals.gpus:
        return False
    placed = [replace(gpus[0], quantity=len(own), node=node, indices=own) for node, own in sorted(indices.items())]
    attempt.allocation = Allocation(Detail.PER_NODE, (*placed, *(each for each in totals.shares if each.name != "gpu")))
    attempt.allocation_grade = Detail.PER_NODE, True, Rank.LOG, placements[-1].at
    return True
