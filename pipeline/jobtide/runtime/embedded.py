"""The process, sink and alert roles with no Kafka: from the spool into the lake."""

from collections import deque

from jobtide.lake.writer import LakeWriter
from jobtide.runtime.alerting.alerter import PROMPT, Alerter
from jobtide.runtime.alerting.embedded import AlertingPipeline
from jobtide.runtime.config import Config
from jobtide.runtime.housekeeping import Housekeeping
from jobtide.runtime.lifecycle import Finish, Timer, to_completion
from jobtide.runtime.pipeline import Pipeline
from jobtide.runtime.tally import Tally
from jobtide_connectors import clock
from jobtide_connectors.spool import Spool
from jobtide_connectors.wire import Message


async def process(
    config: Config, spool: Spool, writer: LakeWriter, alerter: Alerter | None, tally: Tally, finish: Finish
) -> None:
    """Messages leave the spool only once the lake has committed; after a crash, the state says which are repeats."""
    pipeline: Pipeline
    if alerter:
        pipeline = await to_completion(AlertingPipeline, writer, config, tally, alerter)
    else:
        pipeline = Pipeline(writer, config, tally)
    flush, upkeep, prompt = Timer(config.flush), Housekeeping(config), Timer(PROMPT, due=True)
    row, backfilled, waiting = 0, False, deque[tuple[int, Message]]()
    while True:
        finishing, looked_at = bool(finish), clock.now()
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
        if isinstance(pipeline, AlertingPipeline):
            if not busy:
                await to_completion(pipeline.alerter.advance, looked_at, last=done and not finish.deadline)
            awaited |= pipeline.alerter.has_news and prompt.is_due()
        if done or awaited or flush.is_due():
            await to_completion(pipeline.commit)
            await to_completion(spool.release, row)
            backfilled = False
        if done:
            return await upkeep.close(finish)
        upkeep.keep_up()
        if not busy:
            await finish.sleep(0.05)
