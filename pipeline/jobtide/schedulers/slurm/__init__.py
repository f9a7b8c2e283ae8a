"""Slurm: its commands, slurmrestd and its logs."""

from jobtide.schedulers.dialect import Dialect, Flags
from jobtide.schedulers.slurm.ids import SlurmIds

DIALECT = Dialect(SlurmIds(), flags=Flags("-c {}", "--mem={}", "-t {0}:{1:02d}:00"), meters_nodes=True)
