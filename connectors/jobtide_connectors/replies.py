"""The limits on one reply of a command or a server."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from jobtide_connectors.capture import MAX_SNAPSHOT, MIB, TOO_LARGE
from jobtide_connectors.errors import NoAnswer, TooMuch


async def read_limited(read: Callable[[int], Awaitable[bytes]], only_lines_with: bytes = b"") -> bytes:
    reply, filtered = bytearray(), 0
    while block := await read(MIB):
        reply += block
        if only_lines_with and b"\n" in block:
            *lines, unfinished = reply[filtered:].split(b"\n")
            reply[filtered:] = b"".join(line + b"\n" for line in lines if only_lines_with in line) + unfinished
            filtered = len(reply) - len(unfinished)
        if len(reply) > MAX_SNAPSHOT:
            raise TooMuch(f"the reply is {TOO_LARGE}")
    return bytes(reply)


@asynccontextmanager
async def within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise NoAnswer(f"no answer within {seconds:g} s") from None
