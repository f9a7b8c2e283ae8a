"""Grid Engine: Sun's, Son of Grid Engine, and their relatives."""

from jobtide.schedulers.dialect import Dialect, Flags

_FLAGS = Flags("-pe NAME {}", "-pe NAME {}", None, "-l h_rt={0}:{1:02d}:00")
DIALECT = Dialect(has_slots_per_partition=True, names_every_node=False, flags=_FLAGS)
