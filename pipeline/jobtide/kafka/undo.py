"""Tells the workers to take an import back."""

from collections.abc import Iterable

from jobtide.config.kafka import Kafka
from jobtide.kafka import topics
from jobtide.lake.writer import LakeWriter
from jobtide_connectors import bookmarks
from jobtide_connectors.broker import started
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.publish import publish
from jobtide_connectors.wire import Sender, pack

_BUSY = "input is still on its way to the lake: stop the connect roles, let the others finish, and run undo again"


async def amend_workers(kafka: Kafka, writer: LakeWriter, captures: Iterable[Capture]) -> None:
    """The amendments follow from the lake's archive, so no other message may lie between that and them."""
    broker, sender = kafka.broker(), Sender()
    async with (
        topics.reaching(broker),
        started(broker.consumer()) as consumer,
        started(broker.admin()) as admin,
        started(broker.producer()) as producer,
    ):
        raw = await broker.partitions(broker.raw_topic)
        ends = await consumer.end_offsets(raw)
        processed = await topics.committed(admin, topics.group(broker, "process"), raw)
        saved = writer.saved(await topics.offsets_name(broker))
        landed = bookmarks.offsets(bookmarks.unpack(saved, await broker.partitions(*topics.sink_topics(broker))))
        for done in (processed, landed):
            if any((await topics.backlog(consumer, done)).values()):
                raise JobtideError(_BUSY)
        expected = sum(ends.values())
        for capture in captures:
            message = sender.number(pack(capture))
            await publish(producer, broker.raw_topic, [message])
            expected += len(list(message.chunks()))
        if sum((await consumer.end_offsets(raw)).values()) != expected:
            raise JobtideError(_BUSY)
