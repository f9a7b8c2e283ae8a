"""Slurm's job ids. The waiting tasks of an array are one row, with an id such as `7_[3,5-9:2%2]`."""

import re
from collections.abc import Mapping
from math import inf

from jobtide.model.ids import IdSyntax

_COMPLETE_RANGE = re.compile(r"\d+_\[[\d,:-]+(?:%\d+)?\]")
_TASK = re.compile(r"(\d+)_(\d{1,9})")
_STEP = re.compile(r"(\d+(?:[_+]\d+)?)\.(?:batch|extern|interactive|\d+(?:\+\d+)?)")
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")
_MOST_TASKS = 4_000_001  # Slurm allows no more


def waiting_tasks(display_id: str) -> list[range]:
    """Returns the pending tasks in an array's id, as far as a truncated id shows them. Other ids have none."""
    spans = _SPAN.findall(display_id.partition("_[")[2].partition("%")[0])
    return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans]


class SlurmIds(IdSyntax):
    def task_count(self, display_id: str) -> int | None:
        if not self.is_task_range(display_id):
            return 1
        return sum(map(len, waiting_tasks(display_id))) if _COMPLETE_RANGE.fullmatch(display_id) else None

    def is_task_range(self, display_id: str) -> bool:
        return "_[" in display_id

    def tasks(self, display_id: str) -> set[str]:
        if self.is_task_range(display_id) and (self.task_count(display_id) or inf) <= _MOST_TASKS:
            array_id = display_id.partition("_")[0]
            return {f"{array_id}_{index}" for span in waiting_tasks(display_id) for index in span}
        return {display_id} if _TASK.fullmatch(display_id) else set()

    def is_whole_array(self, array_id: str, display_ids: Mapping[str, str]) -> bool:
        """The task that starts last keeps the array's own id, and those before it must leave no gap."""
        indices = {int(task.partition("_")[2]) for each in display_ids.values() for task in self.tasks(each)}
        return array_id in display_ids and bool(indices) and len(indices - {0}) == max(indices)

    def fallback_id(self, typed: str) -> str | None:
        """A task that still waits is part of its array's row."""
        return typed.partition("_")[0] if _TASK.fullmatch(typed) or _COMPLETE_RANGE.fullmatch(typed) else None

    def job_of_step(self, typed: str) -> str | None:
        return found[1] if (found := _STEP.fullmatch(typed)) else None

    def may_include(self, display_id: str, typed: str) -> bool:
        if _COMPLETE_RANGE.fullmatch(typed):
            return display_id.partition("_")[0].isdecimal()  # another scheduler's array may have the same number
        task = _TASK.fullmatch(typed)
        return not task or any(int(task[2]) in span for span in waiting_tasks(display_id))
