"""Absence: which jobs a source has stopped listing."""

from itertools import filterfalse

import msgspec

from jobtide.changes.context import Context
from jobtide.changes.tracked import Tracked
from jobtide.model.observations import JobListing


class Miss(msgspec.Struct, array_like=True):
    last_seen_at: float
    first_missed_at: float


class Queue(msgspec.Struct):
    """One source's newest whole listing."""

    scheduler: str | None = None
    at: float = 0
    count: int = 0  # of whole listings so far
    fingerprints: dict[str, int] = msgspec.field(default={}, name="marks")  # with 0, the record is parsed again
    missed: dict[str, Miss] = {}
    late: "Queue | None" = None  # listings older than the newest: they say nothing of the jobs that came after them

    def __post_init__(self) -> None:
        self.fingerprints = Tracked(self.fingerprints)

    def last_seen(self, job_id: str) -> float | None:
        return (
            self.at if job_id in self.fingerprints else miss.last_seen_at if (miss := self.missed.get(job_id)) else None
        )

    def update(self, listing: JobListing, context: Context) -> dict[str, Miss]:
        """Returns the jobs that two whole listings in a row have omitted. They stay until they are `forgotten`."""
        at = context.observed_at
        if not context.dated or at < self.at:
            return {}
        for job_id in self.missed.keys() & listing.fingerprints.keys():
            del self.missed[job_id]
            self.fingerprints[job_id] = 0
        if context.partial:
            return {}
        if not listing.whole or at == self.at:
            self.fingerprints |= listing.fingerprints
            return {}
        twice = dict(self.missed)
        doubtful = self.fingerprints if listing.stale is None else listing.stale
        for job_id in sorted(filterfalse(listing.fingerprints.__contains__, doubtful)):
            del self.fingerprints[job_id]
            self.missed[job_id] = Miss(self.at, at)
        self.fingerprints |= listing.fingerprints
        self.at, self.count = at, self.count + 1
        return twice

    def expanded(self, listing: JobListing) -> JobListing:
        """With all its jobs, where it only tells how it differs from this one."""
        if listing.stale is None:
            return listing
        kept = {job_id: fingerprint for job_id, fingerprint in self.fingerprints.items() if job_id not in listing.stale}
        return JobListing(kept | listing.fingerprints, listing.whole)

    def adopt_late(self) -> dict[str, Miss]:
        """Take over the jobs of listings that came late. Returns those that two of ours have omitted already."""
        earlier, self.late = self.late, None
        if earlier is None:
            return {}
        gone = earlier.missed | {job_id: Miss(earlier.at, self.at) for job_id in earlier.fingerprints}
        gone = {job_id: gone[job_id] for job_id in sorted(gone) if self.last_seen(job_id) is None}
        self.missed |= gone
        return gone if self.count > 1 else {}

    def forget(self, job_id: str) -> None:
        del self.missed[job_id]
