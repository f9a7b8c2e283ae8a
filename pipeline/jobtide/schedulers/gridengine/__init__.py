"""Grid Engine: Sun's, Son of Grid Engine, and their relatives."""

import re

from jobtide.model.ids import IdSyntax
from jobtide.schedulers.dialect import Dialect, Flags

_RANGE = re.compile(r"(\d+)\.(\d{1,6})-(\d{1,6}):([1-9]\d{0,5})")  # as `qsub -terse` prints an array


class GridEngineIds(IdSyntax):
    def tasks(self, display_id: str) -> set[str]:
        if found := _RANGE.fullmatch(display_id):
            first, last, step = map(int, found.groups()[1:])
            return {f"{found[1]}.{task}" for task in range(first, last + 1, step)}
        return {display_id} if re.fullmatch(r"\d+\.\d+", display_id) else set()

    def fallback_id(self, typed: str) -> str | None:
        return found[1] if (found := _RANGE.fullmatch(typed)) else None


_FLAGS = Flags("-pe NAME {}", "-pe NAME {}", None, "-l h_rt={0}:{1:02d}:00")
DIALECT = Dialect(GridEngineIds(), has_slots_per_partition=True, names_every_node=False, flags=_FLAGS)
