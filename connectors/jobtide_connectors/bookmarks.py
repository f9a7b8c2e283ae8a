"""Positions in Kafka partitions that are kept outside Kafka, and so can outlive their topic."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

log = logging.getLogger("jobtide")


class Bookmark(msgspec.Struct, frozen=True, array_like=True):
    offset: int = 0  # the next offset to read
    stamp: int | None = None  # the timestamp of the previous record, which differs if the topic was recreated

    @classmethod
    def after(cls, record: Any) -> "Bookmark":
        return cls(record.offset + 1, record.timestamp)


Bookmarks = dict[TopicPartition, Bookmark]


class TopicRemade(ConnectionError):
    """A partition has become shorter. Its reader must call `resume` again, as it does after an outage."""


async def resume(consumer: AIOKafkaConsumer, saved: Bookmarks) -> Bookmarks:
    """Assigns the partitions and seeks each to its bookmark, or to its start if the topic was recreated."""
    consumer.assign(partitions := list(saved))
    starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
    to_check = {
        partition: bookmark
        for partition, bookmark in saved.items()
        if starts[partition] < bookmark.offset <= ends[partition] and bookmark.stamp
    }
    found = await _read_again(consumer, to_check)
    current = dict(saved)
    for partition, bookmark in saved.items():
        if bookmark.offset > ends[partition] or found.get(partition, bookmark) != bookmark:
            log.warning("%s was deleted and made again: reading it from its start", name_of(partition))
            current[partition] = Bookmark()
        consumer.seek(partition, max(current[partition].offset, starts[partition]))
    return current


async def _read_again(consumer: AIOKafkaConsumer, current: Bookmarks) -> Bookmarks:
    """Rebuilds each bookmark from the record that now precedes it, unless compaction has removed that record."""
    found, waiting = {}, set(current)
    for partition in waiting:
        consumer.seek(partition, current[partition].offset - 1)
    async with asyncio.timeout(60):
        while waiting:
            for partition, records in (await consumer.getmany(*waiting, timeout_ms=200)).items():
                if records[0].offset == current[partition].offset - 1:
                    found[partition] = Bookmark.after(records[0])
            waiting = {each for each in waiting if await consumer.position(each) < current[each].offset}
    return found


def offsets(current: Bookmarks) -> dict[TopicPartition, int]:
    return {partition: bookmark.offset for partition, bookmark in current.items()}


def check_ends(positions: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int]) -> None:
    for partition, position in positions.items():
        if ends[partition] < position:
            raise TopicRemade(f"{name_of(partition)} has become shorter")


def pack(current: Bookmarks, saved: bytes | None = None) -> bytes:
    """Encodes the bookmarks, and keeps the entries of `saved` that belong to other partitions."""
    return msgspec.json.encode(_by_name(saved) | {name_of(partition): each for partition, each in current.items()})


def unpack(saved: bytes | None, partitions: list[TopicPartition]) -> Bookmarks:
    known = _by_name(saved)
    return {partition: known.get(name_of(partition), Bookmark()) for partition in partitions}


def name_of(partition: TopicPartition) -> str:
    return f"{partition.topic}/{partition.partition}"


def _by_name(saved: bytes | None) -> dict[str, Bookmark]:
    return msgspec.json.decode(saved or b"{}", type=dict[str, Bookmark])
