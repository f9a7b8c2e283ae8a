"""Histories from anywhere: a table with the columns of `jobs`, and the Standard Workload Format."""

from jobtide.schedulers.dialect import Dialect

DIALECT = Dialect(other_names=("swf",))
