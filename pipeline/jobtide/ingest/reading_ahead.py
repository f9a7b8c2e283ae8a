"""Parses the snapshots of an `ingest` in a second process, while the first compares and stores the earlier ones.

A listing is parsed against the one before it, which the second process can only predict. So each result says what it
was parsed against, and is used only if that is right. Otherwise the first process parses the snapshot itself.
"""

import fcntl
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import islice
from subprocess import DEVNULL, PIPE
from typing import IO, Any

import msgspec

from jobtide.changes.context import Context
from jobtide.changes.listings import Queue
from jobtide.core import snapshots
from jobtide.core.snapshots import Reading
from jobtide.ingest.stored import Entry
from jobtide.model.observations import JobListing, JobReport, Observation
from jobtide.schedulers.registry import FORMATS
from jobtide.service.tuning import expect_snapshots, tune
from jobtide_connectors.capture import MIB, Capture
from jobtide_connectors.errors import JobtideError

WORTH_IT = 2 * MIB  # bytes of input, below which a second process would only have started when the work is done
AT_ONCE = 200  # observations that are sent together
_decode_reports = msgspec.msgpack.Decoder(list[JobReport]).decode
Listed = Mapping[str, int]


class ReadingAhead(ExitStack):
    """Without its process, as for small input, it parses each snapshot when asked."""

    def __init__(self, spill: int, entries: list[Entry]) -> None:
        super().__init__()
        self._spill, self._entries = spill, entries
        self._process: subprocess.Popen[bytes] | None = None
        self._places: dict[str, int] = {}  # by digest
        self._reached = -1

    def expect(self, size: int) -> None:
        """Starts the process if there is that much input. Called early, it is ready once `entries` are sorted."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if self._process or size < WORTH_IT or cores < 2:
            return
        command = [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve({self._spill})"]
        process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, pass_fds=[self._spill])
        self._process = self.enter_context(process)
        self.callback(process.kill)
        assert process.stdin and process.stdout
        self._requests, self._results = process.stdin, process.stdout
        with suppress(AttributeError, OSError):  # how far it may run ahead
            fcntl.fcntl(self._results, fcntl.F_SETPIPE_SZ, MIB)

    def begin(self, is_known: Callable[[str], bool], listed: Callable[[str, str], Listed]) -> None:
        """Takes a test for input that the lake has already, and a function for the last listing of a source."""
        if not self._process:
            return
        entries = [entry for entry in self._entries if not is_known(entry.digest)]
        self._places = {entry.digest: place for place, entry in reversed(list(enumerate(entries)))}
        listings = {source: dict(listed(*source)) for source in {entry.source for entry in entries}}
        with suppress(BrokenPipeError), self._requests:
            pickle.dump((entries, listings), self._requests)

    def read(self, capture: Capture, listed: Listed) -> Reading:
        if (place := self._places.pop(capture.digest or "", -1)) > self._reached:
            with suppress(EOFError, pickle.UnpicklingError):
                while not (isinstance(head := pickle.load(self._results), tuple) and head[0] >= place):
                    pass  # what is left of the results that were not used
                self._reached, basis, name, at = head
                if (self._reached, basis) == (place, _basis(capture, listed)):
                    return Reading(FORMATS.get(name), at, self._observations())
        return snapshots.read(capture, listed)

    def _observations(self) -> Iterator[Observation]:
        try:
            while some := pickle.load(self._results):
                yield from _decode_reports(some) if isinstance(some, bytes) else some
        except (EOFError, pickle.UnpicklingError):
            raise JobtideError("the process that parses ahead has died: run ingest again") from None


def _basis(capture: Capture, listed: Listed) -> object:
    """Returns what a reading depends on besides the snapshot. A fingerprint is a hash of a record with its job's id."""
    unhashed = sorted(job_id for job_id, each in listed.items() if not each) if 0 in listed.values() else []
    return capture.redated_at, capture.captured_at, len(listed), sum(listed.values()), unhashed


def serve(spill: int) -> None:
    """The second process. For each snapshot it writes a tuple, then lists of observations, then an empty list."""
    tune()
    entries, listings = pickle.load(sys.stdin.buffer)
    expect_snapshots(max((entry.extent.size for entry in entries if entry.extent), default=0))
    queues = {source: Queue(fingerprints=listed) for source, listed in listings.items()}
    for place, entry in enumerate(entries):
        _send(place, entry.load(spill), queues[entry.source], sys.stdout.buffer)


def _send(place: int, capture: Capture, queue: Queue, out: IO[Any]) -> None:
    reading = None
    with suppress(ValueError):  # the first process finds the same fault, and reports it
        reading = snapshots.read(capture, queue.fingerprints) if capture.kind == "snapshot" else None
    if reading is None:
        pickle.dump((place, None, None, None), out)
        out.flush()
        return
    fmt, at, observations = reading
    pickle.dump((place, _basis(capture, queue.fingerprints), fmt and fmt.name, at), out)
    listings = []
    while some := list(islice(observations, AT_ONCE)):
        listings += [each for each in some if isinstance(each, JobListing)]
        # Most are reports, which this is several times as quick for.
        pickle.dump(msgspec.msgpack.encode(some) if set(map(type, some)) == {JobReport} else some, out)
    pickle.dump([], out)
    out.flush()
    context = Context("", "", None, at or 0, 0, dated=at is not None, partial=capture.scope == "partial")
    for listing in listings:
        queue.update(listing, context)
        queue.missed.clear()
