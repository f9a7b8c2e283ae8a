"""Builds the listing of a poll, and skips the records that have not changed since the last one."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from xxhash import xxh3_64_intdigest

from jobtide.model.observations import JobListing, JobReport, Observation, Rejected
from jobtide.parsing.format import PARSE_ERRORS, Snapshot

T = TypeVar("T")


def listing(
    records: Iterable[tuple[bytes, T]], read: Callable[[T, Snapshot], Iterable[Observation]], snapshot: Snapshot
) -> Iterator[Observation]:
    """Each record comes with its relevant parts, which are hashed, and is about one job. The listing comes last."""
    listed, is_whole = dict[str, int](), True
    for relevant, record in records:
        fingerprint = xxh3_64_intdigest(relevant)
        if fingerprint and (job_id := snapshot.known.get(fingerprint)):
            listed[job_id] = fingerprint
            continue
        try:
            found = list(read(record, snapshot))
        except PARSE_ERRORS as error:
            found, is_whole = [Rejected(str(error))], False
        listed |= {each.job_id: fingerprint for each in found if isinstance(each, JobReport)}
        yield from found
    yield JobListing(listed, is_whole)
