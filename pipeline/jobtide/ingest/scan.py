"""Reads the files given to `ingest`, and puts their snapshots in order of capture."""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_128

from jobtide.core import masking, snapshots, time_outliers
from jobtide.ingest.clusters import ClustersByFile
from jobtide.ingest.logs import LogLoader
from jobtide.ingest.parquet import as_table, is_parquet
from jobtide.ingest.samples import SampleLoader
from jobtide.ingest.stored import Entry, Extent, digest_of, newest_time, with_only_covers
from jobtide.ingest.zones import ClusterZones
from jobtide.logs.formats import FINDINGS, SYSLOG, for_core
from jobtide.model.faults import Settled
from jobtide.parsing.framing import Framer
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import MIB, Capture, Kind
from jobtide_connectors.files import READ_ERRORS, decompressed, is_compressed
from jobtide_connectors.wire import pack

STDIN = Path("-")
LARGE = 2 * MIB  # above this size, reading a snapshot twice is faster than compressing it
Progress = Callable[[int], None]


class Sorter:
    """Sorts snapshots on disk, so memory does not grow. Small ones go to a temporary file; large ones are re-read."""

    def __init__(
        self,
        template: Capture,
        folder: Path,
        files: ClustersByFile,
        samples: SampleLoader,
        logs: LogLoader,
        zones: ClusterZones,
    ) -> None:
        self._zones, self._logs = zones, logs
        self._template, self._files, self._samples = template, files, samples
        self._spill = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - see `close`
        self.spill = self._spill.fileno()
        self.entries: list[Entry] = []
        self._digest = xxh3_128(b"done")
        self._series: dict[str, time_outliers.Series] = {}
        self._extents: dict[tuple[str, int, int], Extent | None] = {}  # of held-back snapshots, by file, line and size
        self._origins: list[str] = []  # of each entry, until they are sorted
        self._with_samples = set[str]()  # files
        self._last_log: Capture | None = None
        self.sample_snapshots = 0  # the input's snapshots that have no entry, less the entries that are none of them
        self.size = self.largest = 0  # the bytes of all snapshots that need parsing, and of the largest

    def __len__(self) -> int:
        return len(self.entries)

    def add(self, path: Path, progress: Progress) -> None:
        for capture, extent in _snapshots(path, self._template, progress):
            capture = self._zones.follow(capture)
            if capture.kind == "snapshot" and snapshots.is_telemetry(capture):
                self._load_samples(capture)
            elif capture.kind == "snapshot" and capture.format == SYSLOG:
                self._last_log = capture.replace(data=b"")
                self._keep_from_log(self._logs.load(masking.without_secrets(capture)))
            elif capture.stamp and capture.scope != "partial":
                self._extents[capture.origin, capture.line, len(capture.data)] = extent
                self._keep_admitted(time_outliers.admit(self._series, capture.replace(more_to_come=True)))
            else:
                self._keep(capture, extent)
        self._keep_from_log(self._logs.end_of_log())

    def _keep_from_log(self, captures: Iterable[Capture]) -> None:
        for capture in captures:
            self._keep(capture, None, SYSLOG if capture.format == FINDINGS.name else None)

    def _load_samples(self, capture: Capture) -> None:
        """They are not archived. An empty snapshot is, so that the lake knows the import's files and zone."""
        problems = self._samples.load(capture)
        if capture.origin in self._with_samples or any(each.kind == "failed" for each in problems):
            self.sample_snapshots += 1
        else:
            self._with_samples.add(capture.origin)
            stand_in = {"stamp": None, "timed": False, "scope": None, "resumed": True, "job_id": capture.import_id}
            self._keep(capture.replace(data=b"", **stand_in), None)  # the id keeps it from being taken for a repeat
        for problem in problems:
            self._keep(problem, None)
        if cards := self._samples.take_cards():
            self._keep(for_core(cards, capture), None, capture.format)
            self.sample_snapshots -= 1  # it is no snapshot of the user's

    def finish(self) -> None:
        """Call this after all files have been added."""
        for series in self._series.values():
            self._keep_admitted(series.finish())
        self._files.finish()
        self._spill.flush()
        # Dating means parsing, so it is skipped for a single file that has no capture times.
        if len(set(self._origins)) > 1 or any(entry.at for entry in self.entries):
            self._date()
            self.entries.sort()
        if self._last_log:  # the id keeps it from being taken for a repeat
            self._keep_from_log([for_core([Settled()], self._last_log.replace(job_id=self._template.import_id))])
            self.sample_snapshots -= 1
            self._spill.flush()

    def _date(self) -> None:
        """Snapshots without a capture time keep their order within their file."""
        latest = defaultdict[str, float](float)
        for index, (entry, origin) in enumerate(zip(self.entries, self._origins, strict=True)):
            if not (at := entry.at):
                capture, before = entry.load(self.spill), latest[origin]
                at = max(before, newest_time(capture) or before or capture.captured_at)
                self.entries[index] = entry._replace(at=at)
            latest[origin] = at

    def _keep_admitted(self, captures: Iterator[Capture]) -> None:
        for capture in captures:
            extent = self._extents.pop((capture.origin, capture.line, len(capture.data)), None)
            self._keep(capture.replace(more_to_come=False), extent)

    def _keep(self, capture: Capture, extent: Extent | None, source: str | None = None) -> None:
        if capture.format != FINDINGS.name:
            self.size, self.largest = self.size + len(capture.data), max(self.largest, len(capture.data))
        capture.source = source or capture.format or "ingest"
        capture.digest = digest = digest_of(capture)  # of the bytes as they were read, before they are masked
        self._digest.update(digest.encode())
        if not extent:  # a large one is masked when it is read again
            capture = masking.without_secrets(capture)
        packed = msgspec.msgpack.encode(pack(with_only_covers(capture) if extent else capture))
        named = self._files.add(capture)
        place = self._spill.tell(), self._spill.write(packed)
        self.entries.append(
            Entry(_capture_time(capture) or 0, *place, extent, named, digest, (capture.cluster, capture.source))
        )
        self._origins.append(capture.origin)

    def __iter__(self) -> Iterator[Capture]:
        for entry in self.entries:
            capture = entry.load(self.spill)
            for part in self._files.split(capture, entry.clusters):
                yield part if part is capture else part.replace(digest=digest_of(part))
        now = time.time()
        yield self._template.replace(kind="done", captured_at=now, read_at=now, digest=self._digest.hexdigest())

    def close(self) -> None:
        self._spill.close()


def _snapshots(path: Path, template: Capture, progress: Progress) -> Iterator[tuple[Capture, Extent | None]]:
    framer, now, fed, is_recognised = Framer(), time.time(), 0, False
    can_read_again = path != STDIN and path.is_file() and not is_compressed(path)
    capture = template.replace(origin=str(path), read_at=now, captured_at=template.captured_at or now)

    def feed(kind: Kind, data: bytes = b"") -> Iterator[tuple[Capture, Extent | None]]:
        nonlocal is_recognised
        for found in framer.feed(capture.replace(kind=kind, line=framer.line, data=data), FORMATS):
            if not (is_recognised and found.format) and (refused := masking.withheld(found)):
                yield refused, None
                continue
            is_recognised |= found.kind == "snapshot"
            extent = Extent(path, fed - len(framer.buffer) - len(found.data), len(found.data))
            yield found, extent if can_read_again and extent.size > LARGE else None

    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            if path != STDIN and path.is_file():
                capture.captured_at = template.captured_at or max(path.stat().st_mtime, 0)
            content, reported = decompressed(file, path), 0
            # Work in columns has a fixed cost for each piece.
            pieces: Iterator[bytes] = iter(lambda: content.read(MIB * (8 if framer.format == SYSLOG else 1)), b"")
            if is_parquet(content):
                pieces, can_read_again = as_table(content), False
            while not framer.is_hopeless and (data := next(pieces, b"")):
                fed += len(data)
                yield from feed("bytes", data)
                if file.seekable():
                    progress(file.tell() - reported)
                    reported = file.tell()
    except READ_ERRORS as error:
        note = f"cannot be read: {getattr(error, 'strerror', None) or error}"
        last_line = framer.line + framer.buffer.count(b"\n")
        yield from feed("idle")
        yield capture.replace(kind="rejected", line=framer.line if framer.buffer else last_line, note=note), None
    else:
        yield from feed("end")


def _capture_time(capture: Capture) -> float | None:
    with suppress(ValueError):
        return snapshots.snapshot_of(capture.replace(data=b""), {}).at
    return None
