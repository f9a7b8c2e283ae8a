"""Sorting what a node's GPUs did into lanes, one for each device."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from jobtide.analysis.asking import Row
from jobtide.web.window import Window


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
    """Bars for jobs too many to draw: in each slice, a device that was held half the time shows its main outcome."""
    held: dict[tuple[int | None, int], list[tuple[float, str]]] = defaultdict(list)
    for cell in cells:
        held[cell["gpu_index"], cell["slice"]].append((cell["held"], cell["outcome"]))
    strips: dict[tuple[int | None, int], dict[int, str]] = defaultdict(dict)
    for (index, place), shares in held.items():
        count = int(sum(amount for amount, _ in shares) + 0.5)
        for layer in range(count if index is None else min(count, 1)):
            amount, outcome = most = max(shares)
            shares[shares.index(most)] = amount - 1, outcome
            strips[index, layer][place] = outcome
    bars = []
    for (index, _), strip in strips.items():
        for shown, run in groupby(range(slices), strip.get):
            if shown and (places := list(run)):
                began, ended = window.moment(places[0] / slices), window.moment((places[-1] + 1) / slices)
                bars.append({"gpu_index": index, "outcome": shown, "allocated_at": began, "counted_until": ended})
    return sorted(bars, key=lambda bar: bar["allocated_at"])
