"""Detects the jobs that a source has stopped listing."""

from collections.abc import Iterable
from itertools import filterfalse

import msgspec

from jobtide.changes.context import Context
from jobtide.changes.tracked import Tracked
from jobtide.model.observations import JobListing

PAUSE = 600  # seconds between two listings


class Miss(msgspec.Struct, array_like=True):
    last_seen_at: float
    first_missed_at: float


class Queue(msgspec.Struct):
    """The newest complete listing of one source."""

    scheduler: str | None = None
    at: float = 0
    count: int = 0  # the number of complete listings so far
    fingerprints: dict[str, int] = {}  # 0 forces the record to be parsed again
    missed: dict[str, Miss] = {}
    late: "Queue | None" = None  # listings older than the newest, which say nothing about later jobs
    heard_at: float = 0  # the time of the newest listing, complete or not
    told_at: float = 0  # how far its events and rows show it to have got
    disputed: set[str] = set()  # the jobs that it lists as running, although they have ended

    def __post_init__(self) -> None:
        self.fingerprints = Tracked(self.fingerprints)

    def last_seen(self, job_id: str) -> float | None:
        return (
            self.at if job_id in self.fingerprints else miss.last_seen_at if (miss := self.missed.get(job_id)) else None
        )

    def lapsed(self, listing: JobListing, context: Context) -> list[str]:
        """Returns the jobs that a listing omits after a pause. They have not vanished yet, but may be long gone."""
        has_paused = context.observed_at > max(self.heard_at, self.at) + PAUSE
        if context.dated:
            self.heard_at = max(self.heard_at, context.observed_at)
        if not has_paused:
            return []
        omitted = sorted(filterfalse(listing.fingerprints.__contains__, self._candidates(listing)))
        self.fingerprints |= dict.fromkeys(omitted, 0)
        return omitted

    def _candidates(self, listing: JobListing) -> Iterable[str]:
        return self.fingerprints if listing.stale is None else listing.stale

    def update(self, listing: JobListing, context: Context) -> dict[str, Miss]:
        """Returns the jobs missing from two complete listings in a row. They are kept until `forget` is called."""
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
        for job_id in sorted(filterfalse(listing.fingerprints.__contains__, self._candidates(listing))):
            del self.fingerprints[job_id]
            self.missed[job_id] = Miss(self.at, at)
        self.fingerprints |= listing.fingerprints
        self.at, self.count = at, self.count + 1
        return twice

    def expanded(self, listing: JobListing) -> JobListing:
        """Returns the listing with all its jobs, if it only holds its differences from this one."""
        if listing.stale is None:
            return listing
        kept = {job_id: fingerprint for job_id, fingerprint in self.fingerprints.items() if job_id not in listing.stale}
        return JobListing(kept | listing.fingerprints, listing.whole)

    def adopt_late(self) -> dict[str, Miss]:
        """Merges in the jobs of late listings. Returns those that two newer listings have already omitted."""
        earlier, self.late = self.late, None
        if earlier is None:
            return {}
        gone = earlier.missed | {job_id: Miss(earlier.at, self.at) for job_id in earlier.fingerprints}
        gone = {job_id: gone[job_id] for job_id in sorted(gone) if self.last_seen(job_id) is None}
        self.missed |= gone
        return gone if self.count > 1 else {}

    def forget(self, job_id: str) -> None:
        del self.missed[job_id]
