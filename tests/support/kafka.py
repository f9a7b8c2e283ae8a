"""Reading a test's topics."""

import asyncio

from jobtide_connectors.broker import started

TAIL = '[[source]]\nname = "pages"\ntail = "spool/*"\ntz = "UTC"\n'


def using(client, action):
    async def use():
        async with started(client()) as opened:
            return await action(opened)

    return asyncio.run(use())


def records(broker, topic):
    async def read(consumer):
        consumer.assign(partitions := await broker.partitions(topic))
        ends, found = await consumer.end_offsets(partitions), []
        while any([await consumer.position(place) < end for place, end in ends.items()]):
            found += [record for batch in (await consumer.getmany(timeout_ms=200)).values() for record in batch]
        return found

    return using(broker.consumer, read)
