"""Converts captures to raw messages, the single form in which they are spooled, published and archived."""

import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import zstandard

from jobtide_connectors.capture import MAX_SNAPSHOT, MIB, TOO_LARGE, Capture

CHUNK = 900_000  # fits, with headers, in a broker's default limit of 1 MB
PLAIN = 4096  # smaller payloads stay readable in any Kafka tool


class Message(msgspec.Struct, array_like=True):
    headers: dict[str, str]
    value: bytes

    @property
    def cluster(self) -> str:
        return self.headers.get("cluster", "default")

    def chunks(self) -> Iterator["Message"]:
        starts = range(0, len(self.value) or 1, CHUNK)
        for number, start in enumerate(starts):
            header = {"chunk": str(number), "chunks": str(len(starts))}
            yield Message(self.headers | header, self.value[start : start + CHUNK])


class SequenceHeader(msgspec.Struct):
    """A message's position in its sender's sequence. These numbers reveal duplicates and lost messages."""

    sender: str
    sequence: int
    chunk: int = 0
    chunks: int = 1

    @classmethod
    def of(cls, message: Message) -> "SequenceHeader":
        return msgspec.convert(message.headers, cls, strict=False)


class Sender:
    """Numbers messages per cluster. Each process is a new sender, so a restored backup cannot reuse a number."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex
        self._sent = Counter[str]()

    def number(self, message: Message) -> Message:
        self._sent[message.cluster] += 1
        header = {"sender": self._name, "sequence": str(self._sent[message.cluster])}
        return Message(message.headers | header, message.value)


def pack(capture: Capture, *, compress: bool = True) -> Message:
    fields = msgspec.to_builtins(capture.replace(data=b""))
    # File names need not be UTF-8; headers must be.
    headers = {name: str(value).encode(errors="replace").decode() for name, value in fields.items()}
    if len(capture.data) <= PLAIN or not compress:
        return Message(headers, capture.data)
    return Message(headers | {"encoding": "zstd"}, zstandard.compress(capture.data, 1))


def unpack(message: Message) -> Capture:
    """Raises ValueError for a message that `pack` did not make."""
    capture = msgspec.convert(message.headers, Capture, strict=False)
    capture.data = _decompress(message.value) if message.headers.get("encoding") == "zstd" else message.value
    return capture


def plain(message: Message) -> Message:
    """Returns the message uncompressed, or unchanged if it cannot be decompressed."""
    if message.headers.get("encoding") == "zstd":
        with suppress(ValueError):
            return Message(message.headers | {"encoding": "none"}, _decompress(message.value))
    return message


def _decompress(value: bytes) -> bytes:
    try:
        if zstandard.frame_content_size(value) > MAX_SNAPSHOT + MIB:
            raise ValueError(TOO_LARGE)
        return zstandard.decompress(value)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
