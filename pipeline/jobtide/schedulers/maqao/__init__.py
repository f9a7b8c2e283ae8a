"""MAQAO ONE View: the threads of one profiled run, and how long each worked."""

from jobtide.schedulers.dialect import Dialect, views_beside

DIALECT = Dialect(subject="profiles", views=views_beside(__file__))
