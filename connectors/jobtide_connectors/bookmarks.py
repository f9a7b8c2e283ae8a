"""Positions in Kafka partitions that are kept outside Kafka, and so can outlive their topic."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

log = logging.getLogger("jobtide")


class Bookmark(msgspec.Struct, frozen=True, array_like=True):
    offset: int = 0  # the next to read
    stamp: int | None = None  # the time of the record before it, which a topic made anew will not share

    @classmethod
    def after(cls, record: Any) -> "Bookmark":
        return cls(record.offset + 1, record.timestamp)


Bookmarks = dict[TopicPartition, Bookmark]


class TopicRemade(ConnectionError):
    """A partition has become shorter. Its reader must resume, as after an outage."""


async def resume(consumer: AIOKafkaConsumer, saved: Bookmarks) -> Bookmarks:
    """Take the partitions, each from its bookmark, or from its start if the topic is no longer the same."""
    consumer.assign(places := list(saved))
    starts, ends = await consumer.beginning_offsets(places), await consumer.end_offsets(places)
    held = {place: mark for place, mark in saved.items() if starts[place] < mark.offset <= ends[place] and mark.stamp}
    found = await _read_again(consumer, held)
    marks = dict(saved)
    for place, mark in saved.items():
        if mark.offset > ends[place] or found.get(place, mark) != mark:
            log.warning("%s was deleted and made again: reading it from its start", name_of(place))
            marks[place] = Bookmark()
        consumer.seek(place, max(marks[place].offset, starts[place]))
    return marks


async def _read_again(consumer: AIOKafkaConsumer, marks: Bookmarks) -> Bookmarks:
    """Bookmarks after the records that now lie before these. Compaction may have left none."""
    found, waiting = {}, set(marks)
    for place in waiting:
        consumer.seek(place, marks[place].offset - 1)
    async with asyncio.timeout(60):
        while waiting:
            for place, records in (await consumer.getmany(*waiting, timeout_ms=200)).items():
                if records[0].offset == marks[place].offset - 1:
                    found[place] = Bookmark.after(records[0])
            waiting = {place for place in waiting if await consumer.position(place) < marks[place].offset}
    return found


def offsets(marks: Bookmarks) -> dict[TopicPartition, int]:
    return {place: mark.offset for place, mark in marks.items()}


def check_ends(positions: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int]) -> None:
    for place, position in positions.items():
        if ends[place] < position:
            raise TopicRemade(f"{name_of(place)} has become shorter")


def pack(marks: Bookmarks, saved: bytes | None = None) -> bytes:
    """With those of `saved` that are for other partitions."""
    return msgspec.json.encode(_by_name(saved) | {name_of(place): mark for place, mark in marks.items()})


def unpack(saved: bytes | None, places: list[TopicPartition]) -> Bookmarks:
    known = _by_name(saved)
    return {place: known.get(name_of(place), Bookmark()) for place in places}


def name_of(place: TopicPartition) -> str:
    return f"{place.topic}/{place.partition}"


def _by_name(saved: bytes | None) -> dict[str, Bookmark]:
    return msgspec.json.decode(saved or b"{}", type=dict[str, Bookmark])
