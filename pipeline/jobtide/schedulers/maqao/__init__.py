"""MAQAO ONE View: the threads of one profiled run, and how long each worked."""

from jobtide.schedulers.dialect import Dialect

DIALECT = Dialect(subject="profiles")
