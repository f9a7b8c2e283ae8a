"""Work Queue and TaskVine, from CCTools."""

from jobtide.schedulers.dialect import Dialect

DIALECT = Dialect(subject="managers", other_names=("taskvine",))
