"""The process and sink roles with no Kafka: from the spool into the lake."""

from collections import deque

from jobtide.lake.writer import LakeWriter
from jobtide.runtime.config import Config
from jobtide.runtime.lifecycle import Finish, Timer, to_completion
from jobtide.runtime.pipeline import Pipeline
from jobtide.runtime.tally import Tally
from jobtide_connectors.spool import Spool
from jobtide_connectors.wire import Message

TIDY_EVERY = 3600  # seconds


async def process(config: Config, spool: Spool, writer: LakeWriter, tally: Tally, finish: Finish) -> None:
    """Messages leave the spool only once the lake has committed; after a crash, the state says which are repeats."""
    pipeline = Pipeline(writer, config, tally)
    flush, upkeep = Timer(config.flush), Timer(TIDY_EVERY, due=True)
    row, backfilled, waiting = 0, False, deque[tuple[int, Message]]()
    while True:
        finishing = bool(finish)
        if not waiting:
            waiting += await to_completion(spool.peek, row)
            tally.lag["process"] = max(spool.rows().stop - 1 - row, 0)
        # One message at a time, so that a backlog delays neither a flush nor a signal.
        if busy := bool(waiting):
            row, message = waiting.popleft()
            await to_completion(pipeline.feed, message)
            backfilled |= "digest" in message.headers
        done = (finishing and not busy) or finish.is_overdue
        # An ingest waits to hear that its input has landed, and connectors wait for room.
        awaited = not busy and (backfilled or spool.size() > spool.limit // 2)
        if done or awaited or flush.is_due():
            await to_completion(pipeline.commit)
            await to_completion(spool.release, row)
            backfilled = False
        if (done and not finish.is_overdue) or upkeep.is_due():
            await to_completion(pipeline.tidy)
        if done:
            return
        if not busy:
            await finish.sleep(0.05)
