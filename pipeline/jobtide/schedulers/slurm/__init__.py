"""Slurm: its commands, slurmrestd and its logs."""

from jobtide.schedulers.dialect import Dialect
from jobtide.schedulers.slurm.ids import SlurmIds

DIALECT = Dialect(SlurmIds())
