"""Grid Engine: Sun's, Son of Grid Engine, and their relatives."""

from jobtide.schedulers.dialect import Dialect

DIALECT = Dialect(has_slots_per_partition=True, names_every_node=False)
