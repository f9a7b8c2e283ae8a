"""The snapshots that `ingest` has put in order. Small ones wait in a temporary file, and large ones in their own."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128

from jobtide.core import snapshots
from jobtide.core.masking import covered, covers_of
from jobtide.parsing.format import Framing
from jobtide.parsing.secrets import Cover
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import Capture
from jobtide_connectors.wire import Message, unpack

SAMPLE = 1 << 15  # bytes of an undated snapshot that are parsed to date it


class Extent(NamedTuple):
    """The position of a snapshot's bytes in its file."""

    path: Path
    offset: int
    size: int


class Entry(NamedTuple):
    at: float
    offset: int  # in the temporary file
    size: int
    extent: Extent | None
    clusters: frozenset[str]  # that its records name
    digest: str
    source: tuple[str, str]  # with its cluster

    @property
    def is_log(self) -> bool:
        """Returns whether it can be parsed without the snapshots before it."""
        return self.source[1] in FORMATS and FORMATS[self.source[1]].framing is Framing.LOG

    def load(self, spill: int) -> Capture:
        """`spill` is the descriptor of the temporary file."""
        capture = unpack(msgspec.msgpack.decode(os.pread(spill, self.size, self.offset), type=Message))
        return _read_again(capture, self.extent) if self.extent else capture


def with_only_covers(capture: Capture) -> Capture:
    """Returns what waits of a large snapshot. Each process that reads it again can then mask it without a search."""
    return capture.replace(data=msgspec.msgpack.encode(covers_of(capture)))


def _read_again(capture: Capture, extent: Extent) -> Capture:
    covers = msgspec.msgpack.decode(capture.data, type=list[Cover])
    with suppress(OSError), extent.path.open("rb") as file:
        file.seek(extent.offset)
        reread = capture.replace(data=file.read(extent.size))
        if digest_of(reread) == capture.digest:
            return reread.replace(data=covered(reread.data, covers))
    return capture.replace(kind="rejected", data=b"", note="the file changed while it was being read: ingest it again")


def digest_of(capture: Capture) -> str:
    fmt = FORMATS.get(capture.format or "")
    dated = capture.timed or bool(fmt and fmt.dated_by_file)
    when = capture.stamp or (capture.line, dated and capture.captured_at)
    digest = xxh3_128(repr((capture.cluster, capture.format, when, capture.job_id)).encode())
    if capture.columns or capture.shared_with is not None:
        digest.update(repr((capture.columns, capture.shared_with is None)).encode())
    digest.update((capture.gpu_resource or "").encode())
    digest.update(capture.data)
    return digest.hexdigest()


def newest_time(capture: Capture) -> float | None:
    """Returns the newest time that the start of the snapshot mentions. A JSON document can only be read whole."""
    with suppress(ValueError):
        fmt = snapshots.format_of(capture)
        sample = capture if fmt and fmt.framing is Framing.JSON else capture.replace(data=capture.data[:SAMPLE])
        observations = snapshots.observe(snapshots.snapshot_of(sample, {}), fmt)
        return max(filter(None, (seen.time for seen in observations)), default=None)
    return None
