"""Arranges a node's GPU allocations in lanes, one for each device."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from jobtide.queries.scope import Row
from jobtide.web.window import Window

_FULL = 1000  # the units that make up one GPU held for one full slice
_SHADES = 4


@dataclass
class Lane:
    index: int | str | None  # its number or its name; None if no source reported which device it was
    bars: list[Row] = field(default_factory=list)
    marks: list[Row] = field(default_factory=list)  # of its GPU's faults


def lanes(node: Row, bars: list[Row]) -> list[Lane]:
    """`bars` must be sorted by start. A bar with no GPU index goes into the first spare lane that is free."""
    numbered: dict[int | str, list[Row]] = defaultdict(list)
    spare: list[Lane] = []
    for bar in bars:
        if bar["device"] is not None:
            numbered[_device(bar["device"])].append(bar)
        elif free := next((lane for lane in spare if lane.bars[-1]["counted_until"] <= bar["allocated_at"]), None):
            free.bars.append(bar)
        else:
            spare.append(Lane(None, [bar]))
    if spare and not numbered:
        return spare + [Lane(None) for _ in range((node["gpus"] or 0) - len(spare))]
    return [Lane(index, [] if index is None else numbered[index]) for index in devices(node)] + spare


def place_marks(lanes: list[Lane], marks: list[Row]) -> list[Row]:
    """Puts each mark into the lane of its GPU. Returns those that have none, which belong to the whole node."""
    by_index, others = {lane.index: lane.marks for lane in lanes if lane.index is not None}, list[Row]()
    for mark in marks:
        by_index.get(mark["gpu_index"], others).append(mark)
    return others


def devices(node: Row) -> list[int | str | None]:
    """A GPU that is known by name has none until a job has held it."""
    if node["ids"]:
        return [*sorted(node["indices"]), *sorted(node["ids"]), *[None] * ((node["gpus"] or 0) - len(node["ids"]))]
    return [*sorted({*node["indices"], *range(node["gpus"] or 0)})]


def _device(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def blended(cells: list[Row], window: Window, slices: int) -> list[Row]:
    """Used when there are too many jobs to draw. Each slice shows a device's main outcome, paler if less busy."""
    held: dict[tuple[str | None, int], Counter[str]] = defaultdict(Counter)
    for cell in cells:
        held[cell["device"], cell["slice"]][cell["outcome"]] = round(cell["held"] * _FULL)
    strips: dict[tuple[str | None, int], dict[int, tuple[str, float]]] = defaultdict(dict)
    for (index, position), shares in held.items():
        total = shares.total() if index is None else min(shares.total(), _FULL)
        for layer, left in enumerate(range(total, 0, -_FULL)):
            [(outcome, _)] = shares.most_common(1)
            shares[outcome] -= _FULL
            strips[index, layer][position] = outcome, math.ceil(min(left / _FULL, 1) * _SHADES) / _SHADES
    bars = []
    for (index, _), strip in strips.items():
        for look, run in groupby(range(slices), strip.get):
            if look and (positions := list(run)):
                began, ended = window.moment(positions[0] / slices), window.moment((positions[-1] + 1) / slices)
                bar = {"device": index, "allocated_at": began, "counted_until": ended}
                bars.append(bar | {"outcome": look[0], "strength": look[1]})
    return sorted(bars, key=lambda bar: bar["allocated_at"])
