"""Has other processes read the snapshots of an `ingest`, while this one compares and stores the earlier ones.

A listing is parsed against the one before it, which a helper can only predict. So each result says what it was parsed
against, and is used only if that is right. Otherwise this process parses the snapshot itself.
"""

import fcntl
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from subprocess import DEVNULL, PIPE
from typing import IO

import msgspec

from jobtide.core import snapshots
from jobtide.core.snapshots import Reading
from jobtide.ingest import helper
from jobtide.ingest.helper import Head, Listed
from jobtide.ingest.stored import Entry
from jobtide.lake.writer import LakeWriter
from jobtide.model.observations import JobReport, Observation
from jobtide.runtime.pipeline import Pipeline
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import MIB, Capture
from jobtide_connectors.errors import JobtideError

WORTH_IT = 2 * MIB  # bytes of input for each helper; with less, it would only have started when the work is done
MAX_HELPERS = 6  # more would only wait for this process
_decode_reports = msgspec.msgpack.Decoder(list[JobReport | None]).decode


class ReadingAhead(ExitStack):
    """Without helpers, as for small input, it parses each snapshot when asked."""

    def __init__(self, spill: int, entries: list[Entry]) -> None:
        super().__init__()
        self._spill, self._entries = spill, entries
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._places: dict[str, tuple[int, IO[bytes]]] = {}  # by digest, with the output of the helper that has it
        self._reached = -1

    def expect(self, size: int) -> None:
        """Starts the helpers for that much input. Called early, they are ready once `entries` are sorted."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        command = [sys.executable, "-P", "-c", f"from {helper.__name__} import serve; serve({self._spill})"]
        while (
            cores > 1 and len(self._helpers) < min(cores, MAX_HELPERS) and size >= WORTH_IT * (len(self._helpers) + 1)
        ):
            process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, pass_fds=[self._spill])
            self._helpers.append(self.enter_context(process))
            self.callback(process.kill)
            assert process.stdout
            with suppress(AttributeError, OSError):  # a larger pipe takes fewer reads
                fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, MIB)

    def begin(self, pipeline: Pipeline, writer: LakeWriter, pseudonym_key: bytes | None) -> None:
        """The helpers take the parts of logs in turn. The first takes all polls, as each needs the one before it."""
        self._pipeline = pipeline
        new = {
            entry.digest: entry for entry in reversed(self._entries) if self._helpers and not writer.knows(entry.digest)
        }
        entries = [entry for entry in self._entries if new.get(entry.digest) is entry]
        for number, process in enumerate(self._helpers):
            assert process.stdin and process.stdout
            own = {
                place: entry
                for place, entry in enumerate(entries)
                if number == (place % len(self._helpers) if entry.is_log else 0)
            }
            self._places |= {entry.digest: (place, process.stdout) for place, entry in own.items()}
            listings = {source: dict(pipeline.listed(*source)) for source in {entry.source for entry in own.values()}}
            with suppress(BrokenPipeError), process.stdin:
                pickle.dump(helper.Task(own, listings, pseudonym_key, writer.forgotten), process.stdin)

    def read(self, capture: Capture, listed: Listed) -> Reading:
        place, results = self._places.pop(capture.digest or "", (-1, None))
        if results and place > self._reached:
            self._reached = place
            with suppress(EOFError, pickle.UnpicklingError):
                while not (isinstance(head := pickle.load(results), Head) and head.place == place):
                    pass  # what is left of the results that were not used
                if head.basis == helper.basis(capture, listed):
                    return Reading(FORMATS.get(head.format), head.at, self._observations(results))
        return snapshots.read(capture, listed)

    def _observations(self, results: IO[bytes]) -> Iterator[Observation]:
        try:
            while batch := pickle.load(results):
                if batch.merged:
                    batch.merged.land = partial(self._pipeline.land_jobs, batch.events, batch.rows)
                    yield batch.merged
                others = iter(batch.others)
                yield from (report or next(others) for report in _decode_reports(batch.reports))
        except (EOFError, pickle.UnpicklingError):
            raise JobtideError("a process that parses ahead has died: run ingest again") from None
