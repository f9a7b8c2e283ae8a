"""A worker's shelf: a temporary file, and a changelog from which the next worker fills its own.

The changelog only grows. A worker writes a *run* of numbered records, and each checkpoint says how many records of
which runs belong to it. So records that a dead or frozen worker wrote after its last checkpoint count for nothing,
and no transaction is needed. Only erasure and retention write the shelf anew, and then delete all older records.
"""

import asyncio
import sqlite3
import tempfile
import uuid
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from aiokafka import AIOKafkaProducer, TopicPartition

from jobtide.changes.shelf import Shelved
from jobtide.kafka.topics import shelf_topic
from jobtide.lake.shelf import PAGE, TABLE, DiskShelf
from jobtide_connectors.broker import Broker, started
from jobtide_connectors.capture import MIB
from jobtide_connectors.wire import CHUNK

Runs = dict[str, int]  # how many records each has
_MORE, _LAST = b"+", b"."  # the first byte of a record says whether it completes a page


class LoggedShelf(DiskShelf):
    def __init__(self, folder: Path, broker: Broker, partition: int, producer: AIOKafkaProducer) -> None:
        with tempfile.NamedTemporaryFile(dir=folder) as file:  # it stays open, and goes with the process
            super().__init__(database := sqlite3.connect(file.name, check_same_thread=False))
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {TABLE}; BEGIN")
        self._broker, self._producer, self._place = broker, producer, TopicPartition(shelf_topic(broker), partition)
        self.runs: Runs = {}
        self.is_rewritten = False  # so the next checkpoint must be written even if no message has come
        self._run = uuid.uuid4().hex
        self._unsent: list[bytes] = []
        self._keys: list[bytes] = []  # of all records in the changelog
        self._outdated: list[bytes] = []

    def put(self, entries: Iterable[Shelved]) -> None:
        rest = iter(entries)
        while page := list(islice(rest, PAGE)):
            super().put(page)
            self._unsent += _records(page)

    def rewrite(self, change: Callable[[bytes], bytes]) -> None:
        super().rewrite(change)
        self.is_rewritten = True

    def expire(self, ended_before: float, changed_before: float) -> int:
        count = super().expire(ended_before, changed_before)
        self.is_rewritten |= bool(count)
        return count

    async def restore(self, runs: Runs) -> bool:
        """Returns whether the changelog had all the records."""
        found, parts = Runs(), list[bytes]()

        def take(records: list[Any]) -> None:
            for record in (each for each in records if each.key and each.value):
                self._keys.append(record.key)
                run, _, number = record.key.decode(errors="replace").partition("/")
                if number == str(found.get(run, 0)) and int(number) < runs.get(run, 0):
                    found[run] = int(number) + 1
                    parts.append(record.value[1:])
                    if record.value.startswith(_LAST):
                        DiskShelf.put(self, msgspec.msgpack.decode(zstandard.decompress(b"".join(parts))))
                        parts.clear()

        async with started(self._broker.consumer(fetch=8 * MIB)) as consumer:
            consumer.assign([self._place])
            await consumer.seek_to_beginning()
            end = (await consumer.end_offsets([self._place]))[self._place]
            while await consumer.position(self._place) < end:
                await asyncio.to_thread(take, (await consumer.getmany(timeout_ms=1000)).get(self._place, []))
        self.runs, self.is_rewritten = found, found != runs
        return found == runs

    async def send(self) -> None:
        """Returns once the broker has all that was put on the shelf."""
        unsent, self._unsent, first = self._unsent, [], self.runs.get(self._run, 0)
        if unsent:
            keys = [f"{self._run}/{first + number}".encode() for number in range(len(unsent))]
            await self._write(zip(keys, unsent, strict=True))
            self._keys += keys
            self.runs[self._run] = first + len(unsent)

    async def prepare_checkpoint(self) -> None:
        if self.is_rewritten:
            self._outdated, self._keys = self._outdated + self._keys, []
            self.runs, self._run, self._unsent, pages = {}, uuid.uuid4().hex, [], self.pages()
            while page := await asyncio.to_thread(next, pages, None):
                self._unsent += _records(page)
                await self.send()
            self.is_rewritten = False
        await self.send()

    async def delete_outdated(self) -> None:
        """Call this once no checkpoint needs them."""
        await self._write((key, None) for key in self._outdated)
        self._outdated = []

    async def _write(self, records: Iterable[tuple[bytes, bytes | None]]) -> None:
        topic, partition = self._place
        await asyncio.gather(*[await self._producer.send(topic, value, key, partition) for key, value in records])


def _records(page: list[Shelved]) -> list[bytes]:
    packed = zstandard.compress(msgspec.msgpack.encode(page), 1)
    starts = range(0, len(packed), CHUNK)
    return [(_LAST if start == starts[-1] else _MORE) + packed[start : start + CHUNK] for start in starts]
