"""How an audit asks a scheduler for its own accounting. The parsers that fill the lake do not read the answer."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from jobtide_connectors.poll import Poll, Run, Span


class Booked(NamedTuple):
    """A run that has ended. Times are Unix seconds, and None means that accounting does not say."""

    job_id: str
    account: str | None  # empty if the job has none
    began: int
    ended: int
    seconds: int | None
    cpus: int | None
    gpus: int | None


@dataclass(frozen=True)
class Accounting:
    poll: Callable[[Run], Poll]  # asks for the runs that ended in a span
    read: Callable[[str, Span], Iterable[Booked]]  # raises ValueError; it is given the whole span that is compared
    needs: str | None = None  # the preset's source that a site without accounting skips
    # Given the time, says since when records are kept. Without it, nothing before the first record is compared.
    kept_since: Callable[[Run, float], Awaitable[float]] | None = None
    tolerance: int = 0  # seconds by which its run time may differ from that of the scheduler's other records
    counts_suspension: bool = False
    lists_requeues: bool = True  # it has each run that was followed by another, as soon as that run has ended
