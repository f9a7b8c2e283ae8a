"""The raw archive: raw messages in the order received.

A file is one zstd stream of messages, each a 4-byte length, its headers as MessagePack, a length and its value.
Values are complete and uncompressed inside the stream. The compression window is large enough to hold the last poll.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
import zstandard

from jobtide.lake import manifest
from jobtide.lake.background import Background
from jobtide.lake.layout import Lake, commit_of
from jobtide_connectors.errors import Damaged
from jobtide_connectors.files import READ_ERRORS, decompressed
from jobtide_connectors.wire import CHUNK, Message, plain

_WINDOW_LOGS = range(25, 28)  # from 32 MiB, since a tailed poll arrives in pieces, up to zstd's default read limit
_ANY_CHUNK = {"chunk": "", "received_at": ""}


class ArchiveFile:
    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)
        self._file = path.open("wb")
        self._stream: BinaryIO | None = None
        self._window_log = 0
        self._chunks: list[Message] = []
        self._compressor = Background(1)

    def append(self, message: Message) -> None:
        """Consecutive chunks of a message are joined, and stored as one message."""
        if self._chunks and message.headers | _ANY_CHUNK != self._chunks[0].headers | _ANY_CHUNK:
            self._write_chunks()
        if message.headers.get("chunk", "0") != str(len(self._chunks)):
            self._write_chunks()
            self._write(message)
            return
        self._chunks.append(message)
        if message.headers.get("chunks", "1") == str(len(self._chunks)):
            headers = {key: value for key, value in self._chunks[0].headers.items() if key not in ("chunk", "chunks")}
            self._write(plain(Message(headers, b"".join(chunk.value for chunk in self._chunks))))
            self._chunks = []

    def close(self) -> None:
        self._write_chunks()
        self._compressor.wait()
        self._compressor.close()
        if self._stream:
            self._stream.close()
        self._file.close()

    def _write_chunks(self) -> None:
        for chunk in self._chunks:
            self._write(chunk)
        self._chunks = []

    def _write(self, message: Message) -> None:
        if len(message.value) > CHUNK:
            self._compressor.add(self._compress, message)
        else:
            self._compressor.wait()
            self._compress(message)

    def _compress(self, message: Message) -> None:
        wanted = min(max((len(message.value) * 5 // 4).bit_length(), _WINDOW_LOGS[0]), _WINDOW_LOGS[-1])
        if self._stream is None or wanted > self._window_log:
            if self._stream:
                self._stream.close()
            tuning = zstandard.ZstdCompressionParameters.from_level(1, window_log=wanted, hash_log=wanted - 7)
            self._stream = zstandard.ZstdCompressor(compression_params=tuning).stream_writer(self._file, closefd=False)
            self._window_log = wanted
        for part in (msgspec.msgpack.encode(message.headers), message.value):
            self._stream.write(len(part).to_bytes(4))
            self._stream.write(part)


def files(lake: Lake) -> list[Path]:
    """Returns the archive's files by commit number, which keeps its order even if the clock is set back."""
    return sorted(lake.raw.glob("day=*/*.zst"), key=lambda path: path.name)


def read(path: Path) -> Iterator[Message]:
    def part(content: io.BufferedReader) -> bytes:
        return content.read(int.from_bytes(content.read(4)))

    with path.open("rb") as file:
        content = decompressed(file, path)
        try:
            while content.peek(1):
                yield Message(msgspec.msgpack.decode(part(content), type=dict[str, str]), part(content))
        except (*READ_ERRORS, ValueError) as error:
            raise Damaged(f"the archive file {path} is damaged: {error}") from error


def with_damaged(lake: Lake, on_damage: Callable[[str], object], after: int = 0) -> list[Path]:
    """Returns the files of commits after `after`. Damaged files are included, because their start may be intact."""
    found = {path.name: path for path in (*lake.damaged.glob("raw/day=*/*.zst"), *files(lake)) if path.exists()}
    for name in manifest.lacking(lake, ["raw"]):
        if Path(name).name not in found:
            on_damage(f"the archive file {lake.root / name} is missing")
    return [path for _, path in sorted(found.items()) if commit_of(path) > after]


def read_on(paths: Iterable[Path], on_damage: Callable[[str], object]) -> Iterator[Message]:
    """Yields every readable message of these files, and reports each damaged file to `on_damage`."""
    for path in paths:
        try:
            yield from read(path)
        except Damaged as error:
            on_damage(str(error))
