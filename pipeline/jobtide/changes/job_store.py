"""Stores a cluster's attempts: those of all listed jobs, and the most recent of the others."""

from collections.abc import Callable
from itertools import filterfalse

import msgspec
import zstandard

from jobtide.changes.attempt import Attempt
from jobtide.changes.tracked import Tracked
from jobtide.model.ids import IdSyntax
from jobtide.model.observations import JobReport

HORIZON = 100_000  # job ids remembered beyond those that a poll lists
MAX_ATTEMPTS = 100  # of one job id
WIDE = 8192  # a job of more bytes than this is compressed; it is then mostly node names
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Attempt]).decode


class Stored(msgspec.Struct, array_like=True, gc=False):
    """A job's encoded attempts. They take a tenth of the memory, and the GC and checkpoints need not traverse them."""

    seen_at: float
    ranks: int  # a bit for each rank that has reported it
    attempts: bytes


class JobStore(msgspec.Struct):
    jobs: dict[str, Stored] = {}
    raw_ids: dict[str, str] = {}  # by display id
    forgotten: dict[int, tuple[float, float]] = {}  # the time range of the evicted jobs, by `Stored.ranks`

    def __post_init__(self) -> None:
        self.jobs, self.raw_ids = Tracked(self.jobs), Tracked(self.raw_ids)

    def load(self, job_id: str) -> list[Attempt]:
        if not (stored := self.jobs.get(job_id)):
            return []
        is_compressed = stored.attempts.startswith(zstandard.FRAME_HEADER)
        return _decode(zstandard.decompress(stored.attempts) if is_compressed else stored.attempts)

    def open(self, report: JobReport, ids: IdSyntax) -> tuple[str, list[Attempt]]:
        """Returns the id under which the job is stored, and its attempts, including those known only by display id."""
        job_id = self.raw_ids.get(report.job_id, report.job_id)
        attempts = self.load(job_id)
        if (shown := report.facts.display_id) and shown != report.job_id and not ids.is_task_range(shown):
            self.raw_ids |= {shown: job_id}
            if strays := self.load(shown):
                del self.jobs[shown]
                attempts = sorted(attempts + strays, key=lambda attempt: attempt.began_at or 0)
                self.save(job_id, attempts)
        return job_id, attempts

    def save(self, job_id: str, attempts: list[Attempt]) -> None:
        ranks = sum({1 << report.rank for attempt in attempts for report in attempt.reports})
        seen_at = max(attempt.seen_at for attempt in attempts)
        packed = _encode(attempts[-MAX_ATTEMPTS:])
        packed = zstandard.compress(packed, 1) if len(packed) > WIDE else packed
        self.jobs[job_id] = Stored(seen_at, ranks, bytes(memoryview(packed)))  # the copy drops unused capacity

    def may_have_forgotten(self, report: JobReport) -> bool:
        """Returns whether another kind of source may have reported this job before it was evicted."""
        # So may another part of a clipped record. Periods nearly always begin and end on a quarter of an hour.
        times = (report.facts.started_at, report.facts.ended_at) if report.may_be_clipped else ()
        return any(
            (ranks != 1 << report.rank or any(at and at % 900 == 0 for at in times))
            and (report.submitted_at or report.as_of) <= last
            and report.as_of >= first - 86400
            for ranks, (first, last) in self.forgotten.items()
        )

    def is_crowded(self, listed: int) -> bool:
        return len(self.jobs) > listed + HORIZON * 1.2

    def trim(self, is_listed: Callable[[str], bool]) -> None:
        unlisted = sorted((self.jobs[job_id].seen_at, job_id) for job_id in filterfalse(is_listed, self.jobs))
        for _, job_id in unlisted[:-HORIZON]:
            stored = self.jobs[job_id]
            del self.jobs[job_id]
            first, last = self.forgotten.get(stored.ranks, (stored.seen_at, stored.seen_at))
            self.forgotten[stored.ranks] = min(first, stored.seen_at), max(last, stored.seen_at)
        for shown in [shown for shown, job_id in self.raw_ids.items() if job_id not in self.jobs]:
            del self.raw_ids[shown]
