"""Builds the listing of a poll, and skips the records that have not changed since the last one."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from jobtide.model.observations import JobListing, JobReport, Observation, Rejected
from jobtide.parsing.format import PARSE_ERRORS, Snapshot

T = TypeVar("T")


def listing(
    records: Iterable[tuple[int, T]], read: Callable[[T], Iterable[Observation]], snapshot: Snapshot
) -> Iterator[Observation]:
    """Each record comes with a hash of its relevant parts, and is about one job. The listing comes last."""
    listed, is_whole = dict[str, int](), True
    for fingerprint, record in records:
        if fingerprint and (job_id := snapshot.known.get(fingerprint)):
            listed[job_id] = fingerprint
            continue
        try:
            found = list(read(record))
        except PARSE_ERRORS as error:
            found, is_whole = [Rejected(str(error))], False
        listed |= {each.job_id: fingerprint for each in found if isinstance(each, JobReport)}
        yield from found
    yield JobListing(listed, is_whole)
