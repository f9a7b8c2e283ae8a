"""Follows the files that match a pattern, through growth, rotation and compression.

It polls and does not use inotify, so it behaves the same on NFS and Lustre.
"""

import asyncio
import logging
import os
import time
import uuid
from collections import defaultdict
from io import BufferedReader
from pathlib import Path

import msgspec

from jobtide_connectors import clock
from jobtide_connectors.capture import MIB, Capture, Kind
from jobtide_connectors.connector import made_now
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.files import READ_ERRORS, decompressed, is_compressed
from jobtide_connectors.listing import Files, Listing
from jobtide_connectors.masking import Mask, agree, unmasked
from jobtide_connectors.rotation import (
    EDGE,
    Candidates,
    Followed,
    Signature,
    Stream,
    has_only_grown,
    originals,
    unrotated,
)
from jobtide_connectors.spool import Outlet

QUIET = 2.0  # seconds without a write after which a file counts as idle
COMPRESSION_TIME = 60.0  # a compressed file that is incomplete for longer is damaged, not still being written
REMEMBERED = 30 * 86400  # a stream whose file is gone may still come back as a compressed copy
BLOCK = 4 * MIB
MAX_RESTARTS = 5  # of a scan in a row; after that, files are read in whatever order they were listed
log = logging.getLogger("jobtide")


class _Rotated(Exception):
    """A rotation happened after the listing. A file that was not listed may hold older lines, which must come first."""


class Tail:
    def __init__(
        self,
        template: Capture,
        spool: Outlet,
        pattern: str,
        every: float,
        mask: Mask = unmasked,
        first_listing: Path | None = None,
    ) -> None:
        """`first_listing` is a file outside the spool. With it, a start after the spool was lost is not a first one."""
        self._template, self._spool, self._pattern, self._every = template, spool, pattern, every
        self._mask, self._first_listing = mask, first_listing
        self._listing = Listing.read(first_listing, pattern) if first_listing else Listing(pattern)
        self._restarts = 0
        self._refusals: dict[str, str] = {}  # by path: why its bytes wait, which is reported once it is idle
        self._candidates: Candidates | None = None  # built once per scan, when first needed
        self._present: Files = {}
        self._files: dict[str, Followed] = {}
        self._streams: dict[str, Stream] = {}
        self._families: defaultdict[str, list[str]] = defaultdict(list)  # streams by unrotated name
        self._has_scanned = False
        self._more_announced = False  # the last idle capture had `more_to_come` set
        self._failures: dict[str, Signature] = {}
        for name, value in spool.positions(template.source).items():
            kind, _, key = name.partition(":")
            if kind == "file":
                self._files[key] = msgspec.msgpack.decode(value, type=Followed)
            elif kind == "stream":
                self._add(key, msgspec.msgpack.decode(value, type=Stream))
            elif kind == "listing" and (saved := msgspec.msgpack.decode(value, type=Listing)).pattern == pattern:
                self._listing = saved

    async def step(self, *, last: bool) -> float:
        began = time.monotonic()
        self._present, self._candidates = await asyncio.to_thread(self._list), None
        listing_took = time.monotonic() - began
        if not self._has_scanned:
            if self._first_listing:
                self._listing.write(self._first_listing)
            self._spool.put([], self._template.source, {"listing": msgspec.msgpack.encode(self._listing)})
            if not self._present:
                log.warning("source %s: no file matches %s yet", self._template.source, self._pattern)
        self._has_scanned = True
        if not await asyncio.to_thread(self._scan, last):
            return 0
        return max(self._every, 5 * listing_took)

    def files(self) -> list[Path]:
        """Returns the files of the last step, oldest first."""
        return list(map(Path, self._present))

    def newest(self) -> Path:
        if not (files := self._list()):
            raise JobtideError(f"no file matches {self._pattern}")
        return Path(next(reversed(files)))

    async def probe(self) -> bytes:
        newest = self.newest()
        try:
            with newest.open("rb") as file:
                return decompressed(file, newest).read(MIB)
        except READ_ERRORS as error:
            raise JobtideError(f"cannot read {newest}: {error}") from error

    def _list(self) -> Files:
        return self._listing.take({path: file.signature for path, file in self._files.items()})

    def _scan(self, last: bool) -> bool:
        """Reads the new data. Returns False if there is more, because the spool filled up or files have moved."""
        unread = {
            path for path, now in self._present.items() if not (file := self._files.get(path)) or file.signature != now
        }
        for path, signature in self._present.items():
            if path in unread:
                unread.remove(path)
                if self._spool.is_full():
                    return False
                try:
                    if not self._read(path):
                        return False  # even if the spool has room again, as this file's rest must come next
                except (FileNotFoundError, _Rotated):
                    self._restarts += 1
                    if self._restarts <= MAX_RESTARTS:
                        return False
                except READ_ERRORS as error:
                    self._report(path, signature, error, last)
            if (file := self._files.get(path)) and file.signature == signature and file.stream:
                stream = self._streams[file.stream]
                is_quiet = last or abs(clock.now() - signature.modified_at) > QUIET
                if is_quiet and (note := self._refusals.pop(path, None)):
                    self._spool.put([self._capture("rejected", file.stream, path, signature).replace(note=note)])
                if not stream.idle and is_quiet:
                    stream.idle = True
                    idle = self._capture("idle", file.stream, path, signature).replace(more_to_come=bool(unread))
                    self._save(file.stream, idle)
                    self._more_announced = idle.more_to_come
        if self._more_announced:
            self._more_announced = False
            self._spool.put([made_now(self._template, "idle")])
        self._restarts = 0
        self._forget()
        return not self._spool.is_full()

    def _read(self, path: str) -> bool:
        """Returns False if the spool filled up before the file's end."""
        # The file is opened only once, so that a rotation during the read cannot swap it.
        with Path(path).open("rb") as file:
            signature = Signature.of(os.fstat(file.fileno()))
            key, content = self._identify(path, signature, file)
            waiting, is_finished = b"", True
            while key and (block := content.read(BLOCK)):
                data = waiting + block
                if content is file and not self._streams[key].is_continued_by(data, file.fileno()):
                    raise _Rotated
                waiting = self._pass_on(self._capture("bytes", key, path, signature).replace(data=data))
                if self._spool.is_full():
                    signature, is_finished = msgspec.structs.replace(signature, size=0), False
                    break
        self._files[path] = Followed(signature, key)
        # A file that was refused is read again at the next start, which may give its format.
        saved = None if self._refusals.get(path) else msgspec.msgpack.encode(self._files[path])
        self._spool.put([], self._template.source, {f"file:{path}": saved})
        return is_finished

    def _pass_on(self, capture: Capture) -> bytes:
        """Returns the last bytes if they cannot be masked yet. They count as unread, so they are stored nowhere."""
        stream, data = self._streams[capture.stream], capture.data
        if stream.memo is None:
            stream.memo = self._mask(capture.replace(data=stream.head + b"\n" + stream.tail)).memo
        masked = self._mask(capture.replace(offset=stream.offset), stream.memo, may_wait=len(data) < 2 * BLOCK)
        self._refusals[capture.origin] = masked.refusal
        size = len(masked.capture.data)
        if size:
            stream.advance(data[:size], masked.capture.data)
            stream.memo = masked.memo
        self._save(capture.stream, *([masked.capture] if size else []))
        return data[size:]

    def _identify(self, path: str, signature: Signature, file: BufferedReader) -> tuple[str | None, BufferedReader]:
        """Returns the stream that the file continues or begins, and its content from the first unread byte."""

        def from_start() -> BufferedReader:
            file.seek(0)
            return decompressed(file, Path(path))

        before = self._files.get(path)
        if before and before.stream and has_only_grown(Path(path), before.signature, signature):
            content = from_start()
            if self._streams[before.stream].is_start_of(content, appended=True):
                return before.stream, content
        if self._has_moved(path, signature):
            raise _Rotated
        if not (head := from_start().read(EDGE)):
            return None, file
        self._candidates = self._candidates or Candidates(self._streams, self._files, self._present)
        related = ((key, self._streams[key]) for key in self._candidates.of(path, signature.inode))
        alike = [(key, each) for key, each in related if agree(each.head, head) and (each.offset or each.name == path)]
        for key, stream in sorted(alike, key=lambda item: (-item[1].offset, item[0])):
            if stream.is_start_of(content := from_start(), appended=False):
                if path in originals(stream.name):  # it was first read from a copy that was still being made
                    stream.name = path
                    self._save(key)
                return key, content
        if any(self._is_short_copy(path, signature, stream, from_start()) for _, stream in alike):
            return None, file
        if Signature.of(os.fstat(file.fileno())).size < signature.size:
            raise _Rotated
        self._close_predecessors(path)
        self._add(key := uuid.uuid4().hex, Stream(path, memo=b""))
        self._candidates.add(key, path)
        return key, from_start()

    def _close_predecessors(self, path: str) -> None:
        """Marks this path's earlier streams idle, so that their last record comes before the new file's first."""
        assert self._candidates
        for key in sorted(self._candidates.before(path) | self._rotated_before(path)):
            if not self._streams[key].idle:
                self._mark_idle(key, more_to_come=True)

    def _mark_idle(self, key: str, *, more_to_come: bool = False) -> None:
        stream = self._streams[key]
        stream.idle = True
        self._save(key, made_now(self._template, "idle", stream=key, origin=stream.name, more_to_come=more_to_come))

    def _rotated_before(self, path: str) -> set[str]:
        """For a copy that was rotated before it was ever read, returns the streams of the copies read so far."""
        names = {name for name in originals(path) if name in self._present}
        copies = self._files.items() if names else ()
        return {file.stream for other, file in copies if file.stream and not names.isdisjoint(originals(other))}

    def _has_moved(self, path: str, now: Signature) -> bool:
        """Returns whether the path holds other content than when it was listed. A new file may simply have grown."""
        listed, before = self._present[path], self._files.get(path)
        is_other = now.inode != listed.inode or now.size < listed.size
        was_emptied = before is not None and before.stream is not None and before.signature.inode == now.inode
        return self._restarts < MAX_RESTARTS and (is_other or (was_emptied and now != listed and not self._restarts))

    @staticmethod
    def _is_short_copy(path: str, signature: Signature, stream: Stream, content: BufferedReader) -> bool:
        """Detects a rotated copy that is still being written, or was made before the last lines that were read."""
        if stream.name not in originals(path):
            return False
        if not is_compressed(Path(path)):
            return signature.size < stream.offset  # the size before the comparison; it may be complete by now
        return sum(map(len, iter(lambda: content.read(MIB), b""))) < stream.offset

    def _report(self, path: str, signature: Signature, error: Exception, last: bool) -> None:
        being_written = is_compressed(Path(path)) and clock.now() - signature.modified_at < COMPRESSION_TIME
        if self._failures.get(path) != signature and (last or not being_written):
            self._failures[path] = signature
            note = f"cannot be read: {getattr(error, 'strerror', None) or error}"
            rejected = made_now(self._template, "rejected", origin=path, note=note, captured_at=signature.modified_at)
            self._spool.put([rejected])

    def _forget(self) -> None:
        if gone := self._files.keys() - self._present.keys():
            self._refusals = {path: note for path, note in self._refusals.items() if path not in gone}
            self._files = {path: file for path, file in self._files.items() if path not in gone}
            self._spool.put([], self._template.source, {f"file:{path}": None for path in gone})
        held, now = {file.stream for file in self._files.values()}, clock.now()
        for key, stream in list(self._streams.items()):
            if key in held:
                stream.lost_at = None
            elif stream.lost_at is None:
                stream.lost_at = now
                self._save(key)
            elif not stream.idle and now - stream.lost_at > QUIET:
                self._mark_idle(key)
            elif now - stream.lost_at > (
                REMEMBERED if key in self._families[unrotated(stream.name)][-20:] else COMPRESSION_TIME
            ):
                end = made_now(self._template, "end", stream=key, origin=stream.name)
                self._spool.put([end], self._template.source, {f"stream:{key}": None})
                self._families[unrotated(self._streams.pop(key).name)].remove(key)

    def _add(self, key: str, stream: Stream) -> None:
        self._streams[key] = stream
        self._families[unrotated(stream.name)].append(key)

    def _capture(self, kind: Kind, key: str, path: str, signature: Signature) -> Capture:
        line = self._streams[key].line
        return made_now(self._template, kind, stream=key, origin=path, line=line, captured_at=signature.modified_at)

    def _save(self, key: str, *captures: Capture) -> None:
        self._spool.put(captures, self._template.source, {f"stream:{key}": msgspec.msgpack.encode(self._streams[key])})
