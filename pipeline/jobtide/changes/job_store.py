"""Stores a cluster's attempts by job id. Listed and recent jobs are in memory, and all others on the shelf."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from itertools import filterfalse
from math import inf

import msgspec
import zstandard
from msgspec import Raw

from jobtide.changes.attempt import Attempt
from jobtide.changes.context import Context
from jobtide.changes.shelf import Shelf, Stored
from jobtide.changes.tracked import Tracked
from jobtide.model.forgotten import Forgotten
from jobtide.model.states import FINAL

CACHE = 10_000  # jobs that stay in memory although no poll lists them
REACH = 50  # attempts on each side of a report's time that it is compared with
WIDE = 8192  # a job of more bytes than this is compressed; it is then mostly node names
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Raw] | str).decode
_decode_attempt = msgspec.msgpack.Decoder(Attempt).decode


@dataclass(slots=True)
class Job:
    """The attempts under one job id, in order. Of very many, those far from the time in question stay encoded."""

    job_id: str
    attempts: list[Attempt] = field(default_factory=list)
    earlier: list[Raw] = field(default_factory=list)
    later: list[Raw] = field(default_factory=list)

    def add(self, attempt: Attempt) -> None:
        """A run that is known only by its start comes before a rerun that was submitted in that second."""
        self.attempts.append(attempt)
        self.attempts.sort(key=lambda each: (each.began_at or 0, each.submitted_at is not None))

    def reaches(self, at: float) -> bool:
        """Returns whether an attempt that began at that time would be among the decoded ones."""
        is_before = self.earlier and at < (self.attempts[0].began_at or 0)
        return not (is_before or (self.later and at > (self.attempts[-1].began_at or 0)))


class JobStore(msgspec.Struct):
    jobs: dict[str, Stored] = {}

    def __post_init__(self) -> None:
        self.jobs = Tracked(self.jobs)

    def load(self, job_id: str, context: Context, around: float | None = None) -> Job:
        """A display id leads to the job with the raw id. Without a time, all attempts are decoded."""
        found = self._unpacked(job_id, context)
        if isinstance(found, str):
            job_id, found = found, self._unpacked(found, context)
        if not found or isinstance(found, str):
            return Job(job_id)
        first, last = 0, len(found)
        if last > 2 * REACH and around is not None:
            middle = bisect_right(found, around, key=lambda packed: _decode_attempt(packed).began_at or 0)
            first, last = max(middle - REACH, 0), middle + REACH
        return Job(job_id, list(map(_decode_attempt, found[first:last])), found[:first], found[last:])

    def known(self, ids: Set[str], context: Context) -> set[str]:
        keys = {f"{context.cluster}/{each}": each for each in ids}
        return {keys[key] for key in context.shelf.known(list(keys))} | (self.jobs.keys() & ids)

    def save(self, job: Job, at: float) -> None:
        is_over = not job.later and job.attempts[-1].state in FINAL
        ended_at = max(attempt.seen_at for attempt in job.attempts) if is_over else inf
        self.jobs[job.job_id] = Stored(ended_at, at, _packed([*job.earlier, *job.attempts, *job.later]))

    def link(self, display_id: str, job: Job, at: float, context: Context) -> list[Attempt]:
        """Makes the display id lead to the job. Returns the attempts that were known only by that id."""
        found = self._unpacked(display_id, context)
        if found != job.job_id:
            self.jobs[display_id] = Stored(at, context.observed_at, _packed(job.job_id))
        return [] if isinstance(found, str) else list(map(_decode_attempt, found))

    def text(self, key: str, context: Context) -> str:
        found = self._unpacked(key, context)
        return found if isinstance(found, str) else ""

    def keep_text(self, key: str, text: str, at: float, context: Context) -> None:
        """Stores ids under a key that no job has. They expire like a job that ended at that time."""
        self.jobs[key] = Stored(at, context.observed_at, _packed(text))

    def overwrite(self, entries: Mapping[str, Stored | None]) -> None:
        """An id that is no longer known gets an entry without attempts, which hides and then replaces the shelf's."""
        self.jobs |= {job_id: stored or Stored(0, 0, _packed([])) for job_id, stored in entries.items()}

    def is_crowded(self, listed: int) -> bool:
        return len(self.jobs) > listed + listed // 10 + CACHE

    def shelve(self, is_listed: Callable[[str], bool], cluster: str, shelf: Shelf) -> None:
        unlisted = {job_id: self.jobs[job_id] for job_id in sorted(filterfalse(is_listed, self.jobs))}
        shelf.put(
            (f"{cluster}/{job_id}", each.ended_at, each.changed_at, each.packed) for job_id, each in unlisted.items()
        )
        for job_id in unlisted:
            del self.jobs[job_id]

    def forget(self, forgotten: Forgotten) -> None:
        for job_id, stored in list(self.jobs.items()):
            self.jobs[job_id] = Stored(stored.ended_at, stored.changed_at, without(forgotten, stored.packed))

    def _unpacked(self, job_id: str, context: Context) -> list[Raw] | str:
        stored = self.jobs.get(job_id) or context.shelf.get(f"{context.cluster}/{job_id}")
        return _unpacked(stored.packed) if stored else []


def without(forgotten: Forgotten, packed: bytes) -> bytes:
    if isinstance(found := _unpacked(packed), str):
        return packed
    attempts = list(map(_decode_attempt, found))
    for attempt in attempts:
        attempt.forget(forgotten)
    return _packed(attempts)


def _packed(value: object) -> bytes:
    packed = _encode(value)
    # The copy drops unused capacity.
    return bytes(memoryview(zstandard.compress(packed, 1) if len(packed) > WIDE else packed))


def _unpacked(packed: bytes) -> list[Raw] | str:
    found: list[Raw] | str = _decode(zstandard.decompress(packed) if packed[:4] == zstandard.FRAME_HEADER else packed)
    return found
