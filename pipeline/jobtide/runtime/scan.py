"""Reads the files given to `ingest`, and puts their snapshots in order of capture."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128

from jobtide.core import parsing
from jobtide.reading.format import Framing
from jobtide.reading.framing import Framer
from jobtide.registry import FORMATS, SIEVES
from jobtide_connectors.capture import MIB, Capture
from jobtide_connectors.files import READ_ERRORS, decompressed
from jobtide_connectors.wire import Message, pack

STDIN = Path("-")
SAMPLE = 1 << 15  # bytes of an undated snapshot that are parsed to date it
Progress = Callable[[int], None]


class Entry(NamedTuple):
    at: float
    offset: int
    size: int


def list_files(paths: Sequence[Path], lake: Path) -> list[Path]:
    """Folders are searched in depth, but for hidden files, the lake itself, and the trimmings of a report."""
    files = []
    for path in paths:
        inside = sorted(path.rglob("*")) if path.is_dir() else None
        files += [path] if inside is None else _inputs(inside, path, lake)
    return list(dict.fromkeys(files))


def _inputs(inside: list[Path], folder: Path, lake: Path) -> list[Path]:
    files = [file for file in inside if _is_input(file, folder, lake)]
    for sieve in SIEVES:
        files = sieve(files)
    return files


def _is_input(file: Path, folder: Path, lake: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.is_file() and not hidden and not file.resolve().is_relative_to(lake.resolve())


class Sorter:
    """Snapshots wait compressed in a temporary file, so memory does not grow with the input."""

    def __init__(self, template: Capture, folder: Path) -> None:
        self._template = template
        self._spill = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - closed once read out
        self._entries: list[Entry] = []
        self._digest = xxh3_128(b"done")
        self.unreadable: list[str] = []  # what is plainly no input, known before any of it is processed

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, path: Path, progress: Progress) -> None:
        latest = 0.0
        for capture in _snapshots(path, self._template, progress):
            stamped, own = _times(capture)
            # What carries no capture time stays in the order of its file.
            latest = stamped or max(latest, own or latest or capture.captured_at)
            if capture.kind == "rejected" or (capture.format is None and not capture.stamp):
                self.unreadable.append(
                    f"{path}:{capture.line}: {capture.note or 'not in any format that jobtide reads'}"
                )
            capture.source = capture.format or "ingest"
            capture.digest = _digest(capture)
            self._digest.update(capture.digest.encode())
            packed = msgspec.msgpack.encode(pack(capture))
            self._entries.append(Entry(latest, self._spill.tell(), self._spill.write(packed)))

    def __iter__(self) -> Iterator[Message]:
        with self._spill:
            for entry in sorted(self._entries):
                self._spill.seek(entry.offset)
                yield msgspec.msgpack.decode(self._spill.read(entry.size), type=Message)
        now = time.time()
        yield pack(self._template.but(kind="done", captured_at=now, read_at=now, digest=self._digest.hexdigest()))


def _snapshots(path: Path, template: Capture, progress: Progress) -> Iterator[Capture]:
    framer, now = Framer(), time.time()
    capture = template.but(origin=str(path), read_at=now, captured_at=template.captured_at or now)
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            if path != STDIN and path.is_file():
                capture.captured_at = template.captured_at or max(path.stat().st_mtime, 0)
            content, told = decompressed(file, path), 0
            while not framer.is_hopeless and (data := content.read(MIB)):
                yield from framer.feed(capture.but(kind="bytes", line=framer.line, data=data), FORMATS)
                if file.seekable():
                    progress(file.tell() - told)
                    told = file.tell()
    except READ_ERRORS as error:
        note = f"cannot be read: {getattr(error, 'strerror', None) or error}"
        yield from framer.feed(capture.but(kind="idle"), FORMATS)
        yield capture.but(kind="rejected", line=framer.line, note=note)
    else:
        yield from framer.feed(capture.but(kind="end"), FORMATS)


def _times(capture: Capture) -> tuple[float | None, float | None]:
    """The capture time, and else the newest time that the snapshot itself mentions."""
    with suppress(ValueError):
        snapshot = parsing.snapshot_of(capture.but(data=capture.data[:SAMPLE]), {})
        if snapshot.at is not None:
            return snapshot.at, None
        fmt = parsing.format_of(capture)
        if fmt and fmt.framing is Framing.JSON:
            snapshot = parsing.snapshot_of(capture, {})
        return None, max(filter(None, (seen.time for seen in parsing.observe(snapshot, fmt))), default=None)
    return None, None


def _digest(capture: Capture) -> str:
    fmt = FORMATS.get(capture.format or "")
    dated = capture.timed or bool(fmt and fmt.dated_by_file)
    when = capture.stamp or (capture.line, dated and capture.captured_at)
    digest = xxh3_128(repr((capture.cluster, capture.format, when, capture.job_id)).encode())
    digest.update(capture.data)
    return digest.hexdigest()
