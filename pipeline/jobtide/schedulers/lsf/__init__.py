"""IBM Spectrum LSF."""

from jobtide.schedulers.dialect import Dialect, Flags

DIALECT = Dialect(shares_gpus=True, flags=Flags("-n {}", "-n {}", "-R 'rusage[mem={}B]'", "-W {0}:{1:02d}"))
