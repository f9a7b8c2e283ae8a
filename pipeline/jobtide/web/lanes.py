"""Sorting what a node's GPUs did into lanes, one for each device."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from jobtide.analysis.scope import Row
from jobtide.web.window import Window

_WHOLE = 1000  # parts of a GPU held for one slice
_SHADES = 4


@dataclass
class Lane:
    index: int | None  # None where no source told which device it was
    bars: list[Row] = field(default_factory=list)


def lanes(node: Row, bars: list[Row]) -> list[Lane]:
    """Bars come in the order of their starts. One with no index takes the first spare lane that is free."""
    numbered: dict[int, list[Row]] = defaultdict(list)
    spare: list[Lane] = []
    for bar in bars:
        if bar["gpu_index"] is not None:
            numbered[bar["gpu_index"]].append(bar)
        elif free := next((lane for lane in spare if lane.bars[-1]["counted_until"] <= bar["allocated_at"]), None):
            free.bars.append(bar)
        else:
            spare.append(Lane(None, [bar]))
    if spare and not numbered:
        return spare + [Lane(None) for _ in range((node["gpus"] or 0) - len(spare))]
    return [Lane(index, numbered[index]) for index in devices(node)] + spare


def devices(node: Row) -> list[int]:
    return sorted({*node["indices"], *range(node["gpus"] or 0)})


def blended(cells: list[Row], window: Window, slices: int) -> list[Row]:
    """Bars for jobs too many to draw: in each slice, a device's main outcome, and paler the less it was held."""
    held: dict[tuple[int | None, int], Counter[str]] = defaultdict(Counter)
    for cell in cells:
        held[cell["gpu_index"], cell["slice"]][cell["outcome"]] = round(cell["held"] * _WHOLE)
    strips: dict[tuple[int | None, int], dict[int, tuple[str, float]]] = defaultdict(dict)
    for (index, place), shares in held.items():
        total = shares.total() if index is None else min(shares.total(), _WHOLE)
        for layer, left in enumerate(range(total, 0, -_WHOLE)):
            [(outcome, _)] = shares.most_common(1)
            shares[outcome] -= _WHOLE
            strips[index, layer][place] = outcome, math.ceil(min(left / _WHOLE, 1) * _SHADES) / _SHADES
    bars = []
    for (index, _), strip in strips.items():
        for look, run in groupby(range(slices), strip.get):
            if look and (places := list(run)):
                began, ended = window.moment(places[0] / slices), window.moment((places[-1] + 1) / slices)
                bar = {"gpu_index": index, "allocated_at": began, "counted_until": ended}
                bars.append(bar | {"outcome": look[0], "strength": look[1]})
    return sorted(bars, key=lambda bar: bar["allocated_at"])
