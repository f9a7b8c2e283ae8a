"""IBM Spectrum LSF."""

from jobtide.schedulers.dialect import Dialect

DIALECT = Dialect(shares_gpus=True)
