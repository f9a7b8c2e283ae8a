"""Opening files that may be compressed."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import zstandard

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)


class _ZstdReader(io.RawIOBase):
    """Unlike zstandard's own reader, raises EOFError when the file stops inside a frame."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._frame = zstandard.ZstdDecompressor().decompressobj()
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending:
            # Read in small steps, because one kilobyte can expand to 32 MiB.
            packed = self._frame.unused_data or self._file.read(1024)
            if not packed:
                if self._frame.eof:
                    return 0
                raise EOFError("compressed file ended before the end of its frame")
            if self._frame.eof:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            self._pending = memoryview(self._frame.decompress(packed))
        size = min(len(buffer), len(self._pending))
        buffer[:size], self._pending = self._pending[:size], self._pending[size:]
        return size


_READERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: io.BufferedReader(_ZstdReader(file)),
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def decompressed(file: Any, path: Path) -> io.BufferedReader:
    reader: io.BufferedReader = _READERS[path.suffix.lower()](file) if is_compressed(path) else file
    return reader
