"""Follows the files that match a pattern, through growth, rotation and compression.

It polls and does not use inotify, so it behaves the same on NFS and Lustre.
"""

import asyncio
import glob
import logging
import os
import stat
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

import msgspec

from jobtide_connectors.capture import MIB, Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.files import READ_ERRORS, decompressed, is_compressed
from jobtide_connectors.rotation import Signature, Stream, has_only_grown, is_rotation, unrotated
from jobtide_connectors.spool import Spool

QUIET = 2.0  # seconds without a write after which a file counts as idle
COMPRESSION_TIME = 60.0  # a compressed file that stays cut for longer is damaged, not still being written
REMEMBERED = 30 * 86400  # a stream that no file holds may yet come back as a compressed copy
BLOCK = 4 * MIB
log = logging.getLogger("jobtide")


class Followed(msgspec.Struct):
    """A file as it was when last read to its end."""

    signature: Signature
    stream: str | None  # None where the file is passed over


class Tail:
    def __init__(self, template: Capture, spool: Spool, pattern: str, every: float) -> None:
        self._template, self._spool, self._pattern, self._every = template, spool, pattern, every
        self._files: dict[str, Followed] = {}
        self._streams: dict[str, Stream] = {}
        self._families: defaultdict[str, list[str]] = defaultdict(list)  # streams by unrotated name
        self._has_scanned = False
        self._failures: dict[str, Signature] = {}
        for name, value in spool.positions(template.source).items():
            kind, _, key = name.partition(":")
            if kind == "file":
                self._files[key] = msgspec.msgpack.decode(value, type=Followed)
            elif kind == "stream":
                self._add(key, msgspec.msgpack.decode(value, type=Stream))

    async def step(self, *, last: bool) -> float:
        began = time.monotonic()
        files = await asyncio.to_thread(self._list)
        listing_took = time.monotonic() - began
        if not (files or self._has_scanned):
            log.warning("source %s: no file matches %s yet", self._template.source, self._pattern)
        self._has_scanned = True
        if not await asyncio.to_thread(self._scan, files, last):
            return 0
        return max(self._every, 5 * listing_took)

    async def probe(self) -> bytes:
        if not (files := self._list()):
            raise JobtideError(f"no file matches {self._pattern}")
        newest = Path(next(reversed(files)))
        try:
            with newest.open("rb") as file:
                return decompressed(file, newest).read(MIB)
        except READ_ERRORS as error:
            raise JobtideError(f"cannot read {newest}: {error}") from error

    def _list(self) -> dict[str, Signature]:
        """Matching files, and those that followed files were rotated to, oldest first."""
        paths = set(glob.glob(self._pattern, recursive=True))  # noqa: PTH207 - Path.glob takes no absolute pattern
        matched = set(paths)
        for folder in {Path(path).parent for path in self._files}:
            with suppress(OSError):
                paths.update(path for path in map(str, folder.iterdir()) if unrotated(path) in self._families)
        newest = max((file.signature.modified_ns for file in self._files.values()), default=0)
        inodes = {file.signature.inode for file in self._files.values()}
        files = {}
        for path in paths:
            with suppress(OSError):
                status = Path(path).stat()
                recent = status.st_mtime_ns >= newest or status.st_ino in inodes or path in self._files
                if stat.S_ISREG(status.st_mode) and (path in matched or recent):
                    files[path] = Signature.of(status)
        # Of equal age, the copy goes before the file that was emptied for it.
        return dict(sorted(files.items(), key=lambda item: (item[1].modified_ns, unrotated(item[0]), -len(item[0]))))

    def _scan(self, files: dict[str, Signature], last: bool) -> bool:
        """Read what is new. False means that the spool filled up first; the files can wait."""
        for path, signature in files.items():
            if path not in self._files or self._files[path].signature != signature:
                if self._spool.is_full():
                    return False
                try:
                    self._read(path)
                except FileNotFoundError:
                    continue  # renamed since the listing: the next scan finds it
                except READ_ERRORS as error:
                    self._report(path, signature, error, last)
            if (file := self._files.get(path)) and file.signature == signature and file.stream:
                stream = self._streams[file.stream]
                if not stream.idle and (last or abs(time.time() - signature.modified_ns / 1e9) > QUIET):
                    stream.idle = True
                    self._save(file.stream, self._capture("idle", file.stream, path, signature))
        self._forget(files)
        return not self._spool.is_full()

    def _read(self, path: str) -> None:
        # One open file throughout: a rotation in mid-read must not swap it.
        with Path(path).open("rb") as file:
            signature = Signature.of(os.fstat(file.fileno()))
            key, content = self._identify(path, signature, file)
            while key and (data := content.read(BLOCK)):
                capture = self._capture("bytes", key, path, signature).but(data=data)
                self._streams[key].advance(data)
                self._streams[key].lost_at = None
                self._save(key, capture)
                if self._spool.is_full():
                    signature = msgspec.structs.replace(signature, size=0)  # unfinished
                    break
        self._files[path] = Followed(signature, key)
        self._spool.put([], self._template.source, {f"file:{path}": msgspec.msgpack.encode(self._files[path])})

    def _identify(self, path: str, signature: Signature, file: BufferedReader) -> tuple[str | None, BufferedReader]:
        """The stream that the file continues or begins, and its content from the first unread byte."""

        def from_start() -> BufferedReader:
            file.seek(0)
            return decompressed(file, Path(path))

        before = self._files.get(path)
        if before and before.stream and has_only_grown(Path(path), before.signature, signature):
            content = from_start()
            if self._streams[before.stream].is_start_of(content, appended=True):
                return before.stream, content
        head = from_start().read(4096)
        if not head:
            return None, file
        same_inode = [f.stream for f in self._files.values() if f.stream and f.signature.inode == signature.inode]
        kin = [key for key in self._families[unrotated(path)] if not self._is_other_day(path, key)]
        related = sorted({*same_inode, *kin}, key=lambda key: -self._streams[key].offset)
        alike = [key for key in related if self._streams[key].head[: len(head)] == head[: self._streams[key].offset]]
        for key in alike:
            content = from_start()
            if self._streams[key].is_start_of(content, appended=False):
                return key, content
        if any(self._is_short_copy(path, self._streams[key], from_start()) for key in alike):
            return None, file
        key = uuid.uuid4().hex
        self._add(key, Stream(path))
        return key, from_start()

    def _is_other_day(self, path: str, key: str) -> bool:
        """`day-0301` and `day-0302` are named like rotated copies, but the first stays as it is."""
        name = self._streams[key].name
        if is_rotation(path, name) or (file := self._files.get(name)) is None or file.stream != key:
            return False
        with suppress(OSError):
            return Signature.of(Path(name).stat()) == file.signature
        return False

    @staticmethod
    def _is_short_copy(path: str, stream: Stream, content: BufferedReader) -> bool:
        """A rotated copy that is still being made, or was made before the last lines that were read."""
        if path == stream.name or stream.name != unrotated(path):
            return False
        return sum(map(len, iter(lambda: content.read(MIB), b""))) < stream.offset

    def _report(self, path: str, signature: Signature, error: Exception, last: bool) -> None:
        being_written = is_compressed(Path(path)) and time.time() - signature.modified_ns / 1e9 < COMPRESSION_TIME
        if self._failures.get(path) != signature and (last or not being_written):
            self._failures[path] = signature
            note = f"cannot be read: {getattr(error, 'strerror', None) or error}"
            self._spool.put([self._template.but(kind="rejected", origin=path, note=note, **_times(signature))])

    def _forget(self, present: dict[str, Signature]) -> None:
        for path in self._files.keys() - present.keys():
            del self._files[path]
            self._spool.put([], self._template.source, {f"file:{path}": None})
        held, now = {file.stream for file in self._files.values()}, time.time()
        for key, stream in [item for item in self._streams.items() if item[0] not in held]:
            if stream.lost_at is None:
                stream.lost_at = now
                self._save(key)
            elif not stream.idle and now - stream.lost_at > QUIET:
                stream.idle = True
                self._save(key, self._template.but(kind="idle", stream=key, origin=stream.name, **_times()))
            elif now - stream.lost_at > REMEMBERED or self._families[unrotated(stream.name)][-20:].count(key) == 0:
                end = self._template.but(kind="end", stream=key, origin=stream.name, **_times())
                self._spool.put([end], self._template.source, {f"stream:{key}": None})
                self._families[unrotated(self._streams.pop(key).name)].remove(key)

    def _add(self, key: str, stream: Stream) -> None:
        self._streams[key] = stream
        self._families[unrotated(stream.name)].append(key)

    def _capture(self, kind: str, key: str, path: str, signature: Signature) -> Capture:
        return self._template.but(kind=kind, stream=key, origin=path, line=self._streams[key].line, **_times(signature))

    def _save(self, key: str, *captures: Capture) -> None:
        self._spool.put(captures, self._template.source, {f"stream:{key}": msgspec.msgpack.encode(self._streams[key])})


def _times(signature: Signature | None = None) -> dict[str, float]:
    now = time.time()
    return {"captured_at": signature.modified_ns / 1e9 if signature else now, "read_at": now}
