"""The sizes above which input is rejected. The limit for a whole snapshot is defined in the connectors."""

from jobtide_connectors.capture import MIB

MAX_RECORD = MIB  # also of a line in a log
MAX_HOSTS = 100_000  # in one host list
MAX_DEVICES = 4096  # in one index list
MAX_JOB_DEVICES = 1_000_000  # held by one job
MAX_NUMBER = 1 << 62
MAX_TIME = 1 << 34  # the year 2514


def bounded(value: float) -> int:
    """Returns `value` as an integer that fits any event column."""
    if not 0 <= value < MAX_NUMBER:
        raise ValueError("a number is out of range")
    return int(value)
