"""What an audit knows besides the lake: what the config allows, and what the schedulers have answered."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jobtide.schedulers.accounting import Booked


class Oversubscription(NamedTuple):
    """How many jobs may hold one CPU or one GPU at a time. None stands for every cluster or partition."""

    cluster: str | None
    partition: str | None
    cpus: float = 1
    gpus: float = 1


class Listed(NamedTuple):
    """A job that the scheduler listed as running. Times are Unix seconds."""

    cluster: str
    job_id: str
    began: int
    listed_at: int


class Book(NamedTuple):
    """The span in which a cluster's endings are compared with its accounting. See `Accounting` for the rest."""

    cluster: str
    since: int
    until: int
    known_until: int  # later endings may not have reached the lake yet
    booked_until: int  # later endings may not have reached accounting yet
    tolerance: int
    counts_suspension: bool
    lists_requeues: bool


@dataclass
class Evidence:
    oversubscription: list[Oversubscription] = field(default_factory=list)
    listed: list[Listed] = field(default_factory=list)
    books: list[Book] = field(default_factory=list)
    booked: dict[str, list[Booked]] = field(default_factory=dict)  # by cluster
    unanswered: list[str] = field(default_factory=list)  # what could not be asked, and why
