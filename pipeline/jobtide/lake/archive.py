"""The raw archive: raw messages in the order received, each as a 4-byte length and MessagePack."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec

from jobtide.lake.layout import Lake
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.wire import Message


def append(file: IO[bytes], message: Message) -> None:
    packed = msgspec.msgpack.encode(message)
    file.write(len(packed).to_bytes(4) + packed)


def files(lake: Lake) -> list[Path]:
    """By commit number, which a clock stepped back cannot disturb."""
    return sorted(lake.raw.glob("day=*/*.raw"), key=lambda path: path.name)


def read(path: Path) -> Iterator[Message]:
    with path.open("rb") as file:
        while size := file.read(4):
            try:
                yield msgspec.msgpack.decode(file.read(int.from_bytes(size)), type=Message)
            except msgspec.DecodeError as error:
                raise JobtideError(f"the archive file {path} is damaged: {error}") from error
