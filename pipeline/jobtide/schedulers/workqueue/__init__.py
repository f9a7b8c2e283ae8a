"""Work Queue and TaskVine, from CCTools."""

from jobtide.schedulers.dialect import Dialect, views_beside

DIALECT = Dialect(subject="managers", views=views_beside(__file__), other_names=("taskvine",))
