"""Slurm: its commands, slurmrestd and its logs."""

from jobtide.schedulers.dialect import Dialect, Flags
from jobtide.schedulers.slurm.ids import SlurmIds

_FLAGS = Flags("-c {}", "{} CPUs in all (-n times -c)", "--mem={}", "-t {0}:{1:02d}:00")
DIALECT = Dialect(SlurmIds(), flags=_FLAGS, meters_nodes=True)
