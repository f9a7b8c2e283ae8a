"""A helper process of `ingest`. It parses the snapshots that it is given, and merges the jobs of logs apart.

For each snapshot it writes a `Head`, then each `Batch`, then None.
"""

import pickle
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from jobtide.changes import apart
from jobtide.changes.context import Context
from jobtide.changes.listings import Queue
from jobtide.core import snapshots
from jobtide.core.privacy import pseudonymise
from jobtide.ingest.stored import Entry
from jobtide.lake.background import Background
from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import JobListing, JobReport, Observation
from jobtide.service.tuning import expect_snapshots, tune
from jobtide_connectors.capture import Capture

BATCH = 4000  # reports; each further node of a job counts as one more
UNREAD = 12  # results by which it may run ahead
Listed = Mapping[str, int]


class Task(NamedTuple):
    entries: dict[int, Entry]  # by their place among all the snapshots
    listings: dict[tuple[str, str], dict[str, int]]  # the last listing of each source
    pseudonym_key: bytes | None
    forgotten: Forgotten


class Head(NamedTuple):
    place: int
    basis: object = None  # None if the snapshot was not read
    format: str = ""
    at: float | None = None


class Batch(msgspec.Struct):
    reports: bytes  # as MessagePack, which is several times as quick; a null stands for the next of `others`
    others: list[Observation]
    merged: apart.MergedApart | None = None
    events: Any = None  # of the merged jobs, as Arrow tables by their folder in the lake
    rows: Any = None  # likewise, as one table


def basis(capture: Capture, listed: Listed) -> object:
    """Returns what a reading depends on besides the snapshot. A fingerprint is a hash of a record with its job's id."""
    unhashed = sorted(job_id for job_id, each in listed.items() if not each) if 0 in listed.values() else []
    return capture.redated_at, capture.captured_at, len(listed), sum(listed.values()), unhashed


def serve(spill: int) -> None:
    tune()
    task: Task = pickle.load(sys.stdin.buffer)
    expect_snapshots(max((entry.extent.size for entry in task.entries.values() if entry.extent), default=0))
    queues = {source: Queue(fingerprints=listed) for source, listed in task.listings.items()}
    sending = Background(UNREAD)
    for place, entry in task.entries.items():
        for result in _results(place, entry.load(spill), queues[entry.source], task):
            sending.add(_send, pickle.dumps(result, pickle.HIGHEST_PROTOCOL))
    sending.wait()


def _send(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _results(place: int, capture: Capture, queue: Queue, task: Task) -> Iterator[Head | Batch | None]:
    try:
        reading = snapshots.read(capture, queue.fingerprints) if capture.kind == "snapshot" else None
    except ValueError:  # the main process finds the same fault, and reports it
        reading = None
    if reading is None:
        yield Head(place)
        return
    yield Head(place, basis(capture, queue.fingerprints), reading.fmt.name if reading.fmt else "", reading.at)
    context, listings = snapshots.context_of(capture), list[JobListing]()
    reading.describe(capture, context)
    for some in _batches(reading.observations):
        reports = [each if type(each) is JobReport else None for each in some]
        batch = Batch(msgspec.msgpack.encode(reports), [each for each in some if type(each) is not JobReport])
        listings += [each for each in batch.others if isinstance(each, JobListing)]
        # A scheduler's own kind of report is completed from the state, so its job cannot be merged apart.
        drafted = {each.job_id for each in batch.others if isinstance(each, JobReport)}
        if task.entries[place].is_log and (drafted or any(reports)):
            _merge(batch, [each for each in reports if each and each.job_id not in drafted], context, task)
        yield batch
    yield None
    for listing in listings:
        queue.update(listing, context)
        queue.missed.clear()


def _batches(observations: Iterator[Observation]) -> Iterator[list[Observation]]:
    some, weight = list[Observation](), 0
    for each in observations:
        some.append(each)
        weight += len(each.facts.nodes or ()) or 1 if isinstance(each, JobReport) else 1
        if weight >= BATCH:
            yield some
            some, weight = [], 0
    yield some


def _merge(batch: Batch, reports: list[JobReport], context: Context, task: Task) -> None:
    from jobtide.lake import job_files, writer  # Arrow is not needed for polls

    forgotten = task.forgotten
    batch.merged, events, rows = apart.merge(
        [each.without(forgotten) for each in reports] if forgotten else reports, context
    )
    for found in (events, rows):
        pseudonymise(found, task.pseudonym_key)
        found[:] = map(forgotten.in_event, found) if forgotten else found
    batch.events, batch.rows = writer.by_folder(events), job_files.tabulated(rows)
