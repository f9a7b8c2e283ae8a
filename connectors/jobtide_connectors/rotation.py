"""Recognising a tailed file by what it holds, whatever was done to its name or inode."""

import os
import re
import zlib
from functools import lru_cache
from io import BufferedReader
from pathlib import Path

import msgspec
import stringzilla

from jobtide_connectors.capture import MIB
from jobtide_connectors.files import is_compressed

EDGE = 4096
ALWAYS_VERIFIED = 4 * MIB
_ROTATION_SUFFIX = re.compile(r"([.\-_][\d.\-_]*\d|\.old)?(\.(gz|bz2|xz|zst))?")


class Signature(msgspec.Struct, frozen=True):
    """Differs whenever the file may have changed."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, stat: os.stat_result) -> "Signature":
        return cls(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


class Stream(msgspec.Struct):
    """How much of one file has been read, and enough of that to know it again."""

    name: str  # the path under which it was first read
    offset: int = 0
    line: int = 1
    checksum: int = 0  # of all bytes before `offset`
    head: bytes = b""
    tail: bytes = b""
    idle: bool = False
    lost_at: float | None = None  # since when no file has held it

    def advance(self, data: bytes) -> None:
        self.offset += len(data)
        self.line += stringzilla.count(data, b"\n")
        self.checksum = zlib.crc32(data, self.checksum)
        self.head += data[: EDGE - len(self.head)]
        self.tail = (self.tail + data[-EDGE:])[-EDGE:]
        self.idle = False

    def is_start_of(self, content: BufferedReader, *, appended: bool) -> bool:
        """Whether `content` begins with all that was read; if so it is left at the first new byte.

        A large file that has only grown is judged by the two edges, or each new line would cost a full read.
        """
        if appended and self.offset > ALWAYS_VERIFIED:
            head = content.read(len(self.head))
            content.seek(self.offset - len(self.tail))
            return head == self.head and content.read(len(self.tail)) == self.tail
        checksum, left = 0, self.offset
        while left and (block := content.read(min(left, MIB))):
            checksum, left = zlib.crc32(block, checksum), left - len(block)
        return not left and checksum == self.checksum


def has_only_grown(path: Path, before: Signature, now: Signature) -> bool:
    return before.inode == now.inode and before.size < now.size and not is_compressed(path)


def is_rotation(path: str, original: str) -> bool:
    """Whether `path` is `original`, or named as its rotated copy: `ctl.log.1`, `ctl.log-20250301.gz`."""
    return path.startswith(original) and _ROTATION_SUFFIX.fullmatch(path, len(original)) is not None


@lru_cache(maxsize=1 << 17)
def unrotated(path: str) -> str:
    """The name that a file and all its rotated copies share."""
    return next(path[:end] for end in range(max(len(path) - 32, 0), len(path) + 1) if is_rotation(path, path[:end]))
