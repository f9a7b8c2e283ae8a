"""The messages that take the rows of `jobs` from a worker to the sink, and a lake's rows back to a new state."""

import asyncio
from collections.abc import Iterator

import msgspec
import zstandard
from msgspec.structs import replace

from jobtide.lake import job_history
from jobtide.lake.layout import Lake
from jobtide.model.rows import Row
from jobtide_connectors import clock
from jobtide_connectors.broker import Broker, started
from jobtide_connectors.capture import Capture
from jobtide_connectors.publish import publish
from jobtide_connectors.wire import CHUNK, Sender, pack

LARGEST = 1 << 30  # bytes of a message, decompressed


class Rows(msgspec.Struct):
    rows: list[Row] = []
    recall: str | None = None  # a cluster that is new to the worker's state: the sink sends it the lake's rows
    is_upgrade: bool = False  # until now, an older release has given that cluster's events, and no rows
    key_fingerprint: str | None = None  # of the worker's pseudonym key


def encoded(message: Rows) -> Iterator[bytes]:
    """Divides a message that is too large for the broker. Only a single row is cut into numbered pieces."""
    rows, packed = message.rows, zstandard.compress(msgspec.msgpack.encode(message), 1)
    if len(packed) > CHUNK and len(rows) > 1:
        yield from encoded(replace(message, rows=rows[: len(rows) // 2]))
        yield from encoded(replace(message, rows=rows[len(rows) // 2 :]))
        return
    starts = range(0, len(packed), CHUNK)
    for number, start in enumerate(starts):
        yield msgspec.msgpack.encode((number, len(starts), packed[start : start + CHUNK]))


def decoded(value: bytes, pieces: list[bytes]) -> Rows | None:
    """Adds a piece, and returns the message once it is whole. Raises ValueError for one that no worker sent."""
    number, count, piece = msgspec.msgpack.decode(value, type=tuple[int, int, bytes])
    pieces[number:] = [piece]  # a worker that died in the middle of a message sends it again
    if number + 1 < min(count, LARGEST // CHUNK):
        return None
    try:
        if zstandard.frame_content_size(packed := b"".join(pieces)) > LARGEST:
            raise ValueError("too large")
        return msgspec.msgpack.decode(zstandard.decompress(packed), type=Rows)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error


async def recall(broker: Broker, lake: Lake, cluster: str) -> bool:
    """Sends the cluster's rows to its worker, by way of the raw topic. Returns whether there were any."""
    if not lake.names(["jobs"]):
        return False
    found, sender, has_sent = job_history.by_job(lake, cluster), Sender(), False
    async with started(broker.producer()) as producer:
        while rows := await asyncio.to_thread(next, found, None):
            capture = Capture(kind="recall", cluster=cluster, read_at=clock.now(), data=msgspec.msgpack.encode(rows))
            await publish(producer, broker.raw_topic, [sender.number(pack(capture))])
            has_sent = True
    return has_sent
