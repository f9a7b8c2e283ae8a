"""Grid Engine: Sun's, Son of Grid Engine, and their relatives."""

import re

from jobtide.model.ids import IdSyntax
from jobtide.schedulers.dialect import Dialect, Flags


class GridEngineIds(IdSyntax):
    def fallback_id(self, typed: str) -> str | None:
        """`qsub -terse` prints an array with all its tasks."""
        return found[1] if (found := re.fullmatch(r"(\d+)\.\d+-\d+:\d+", typed)) else None


_FLAGS = Flags("-pe NAME {}", "-pe NAME {}", None, "-l h_rt={0}:{1:02d}:00")
DIALECT = Dialect(GridEngineIds(), has_slots_per_partition=True, names_every_node=False, flags=_FLAGS)
