"""Recognises a tailed file by its content, even after its name or inode has changed."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from io import BufferedReader
from pathlib import Path

import msgspec
import stringzilla

from jobtide_connectors.capture import MIB
from jobtide_connectors.files import is_compressed
from jobtide_connectors.masking import agree

EDGE = 4096
ALWAYS_VERIFIED = 4 * MIB
_ROTATION_SUFFIX = re.compile(r"([.\-_][\d.\-_]*\d|\.old)?(\.(gz|bz2|xz|zst))?")


class Signature(msgspec.Struct, frozen=True):
    """The file metadata that changes whenever the content may have changed."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, stat: os.stat_result) -> "Signature":
        return cls(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    @property
    def modified_at(self) -> float:
        return self.modified_ns / 1e9


class Stream(msgspec.Struct):
    """Records how much of one file has been read, with enough of that content to recognise the file again."""

    name: str  # the path under which it was first read
    offset: int = 0
    line: int = 1
    checksum: int = 0  # of all bytes before `offset`
    head: bytes = b""  # this and `tail` are masked, like the bytes that were passed on
    tail: bytes = b""
    idle: bool = False
    lost_at: float | None = None  # since when no file has contained this stream
    memo: bytes | None = None  # for the mask; None if an earlier release read the stream

    def advance(self, data: bytes, masked: bytes) -> None:
        self.offset += len(data)
        self.line += stringzilla.count(data, b"\n")
        self.checksum = zlib.crc32(data, self.checksum)
        self.head += masked[: EDGE - len(self.head)]
        self.tail = (self.tail + masked[-EDGE:])[-EDGE:]
        self.idle = False

    def is_start_of(self, content: BufferedReader, *, appended: bool) -> bool:
        """Returns whether `content` begins with all that was read. If so, it is left at the first new byte.

        For a large file that has only grown, only the head and tail are compared, to avoid a full read for each line.
        """
        if appended and self.offset > ALWAYS_VERIFIED:
            head = content.read(len(self.head))
            content.seek(self.offset - len(self.tail))
            tail = content.read(len(self.tail))
            return len(tail) == len(self.tail) and agree(self.head, head) and agree(self.tail, tail)
        checksum, left = 0, self.offset
        while left and (block := content.read(min(left, MIB))):
            checksum, left = zlib.crc32(block, checksum), left - len(block)
        return not left and checksum == self.checksum

    def is_continued_by(self, data: bytes, descriptor: int) -> bool:
        """Returns False if the file was truncated and written again while `data` was being read from it."""
        size = len(self.tail)
        seam = os.pread(descriptor, size + min(len(data), EDGE), self.offset - size)
        return seam[size:] == data[:EDGE] and agree(self.tail, seam)


class Followed(msgspec.Struct):
    """The state of a file when it was last read to its end."""

    signature: Signature
    stream: str | None  # None if the file is skipped


class Candidates:
    """An index of the streams that a file may continue or be a copy of.

    `day-0301` and `day-0302` are named like rotated copies, but the first one is neither moved nor changed.
    """

    def __init__(
        self, streams: Mapping[str, Stream], followed: Mapping[str, Followed], present: Mapping[str, Signature]
    ) -> None:
        self._keys = defaultdict[tuple[str, object], set[str]](set)
        for key, stream in streams.items():
            self.add(key, stream.name)
            file = followed.get(stream.name)
            if not (file and file.stream == key and file.signature == present.get(stream.name)):
                self._keys["moved or changed", unrotated(stream.name)].add(key)
        for file in followed.values():
            if file.stream:
                self._keys["inode", file.signature.inode].add(file.stream)

    def add(self, key: str, name: str) -> None:
        self._keys["named", name].add(key)
        for original in originals(name):
            self._keys["copy of", original].add(key)

    def before(self, path: str) -> set[str]:
        """Returns the streams that had this name, or that were first read from its rotated copies."""
        return self._keys.get(("named", path), set()) | self._keys.get(("copy of", path), set())

    def of(self, path: str, inode: int) -> set[str]:
        ways = [("inode", inode), ("moved or changed", unrotated(path)), ("copy of", path)]
        ways += [("named", name) for name in (path, *originals(path))]
        return set().union(*(self._keys.get(way, ()) for way in ways))


def has_only_grown(path: Path, before: Signature, now: Signature) -> bool:
    return before.inode == now.inode and before.size < now.size and not is_compressed(path)


@lru_cache(maxsize=1 << 17)
def originals(path: str) -> tuple[str, ...]:
    """Returns the names that `path` (say `ctl.log.1` or `ctl.log-20250301.gz`) may be a copy of, shortest first."""
    ends = range(max(len(path) - 32, 0), len(path))
    return tuple(path[:end] for end in ends if _ROTATION_SUFFIX.fullmatch(path, end))


def unrotated(path: str) -> str:
    """Returns the name that a file and all its rotated copies share."""
    return (*originals(path), path)[0]
