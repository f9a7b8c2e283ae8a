"""The process, sink and alert roles with no Kafka: from the spool into the lake."""

from collections import deque
from functools import partial

from jobtide.config.settings import Config
from jobtide.lake.writer import LakeWriter
from jobtide.runtime.alerting.alerter import PROMPT, Alerter
from jobtide.runtime.alerting.embedded import AlertingPipeline
from jobtide.runtime.pipeline import Pipeline
from jobtide.service.counters import Counters
from jobtide.service.housekeeping import Housekeeping
from jobtide.service.lifecycle import Shutdown, Timer, to_completion
from jobtide_connectors import clock
from jobtide_connectors.spool import Spool
from jobtide_connectors.wire import Message


async def process(
    config: Config, spool: Spool, writer: LakeWriter, alerter: Alerter | None, counters: Counters, shutdown: Shutdown
) -> None:
    """Messages leave the spool only after the lake has committed. After a crash, the state detects duplicates."""
    pipeline: Pipeline
    if alerter:
        pipeline = await to_completion(AlertingPipeline, writer, config, counters, alerter)
    else:
        pipeline = await to_completion(Pipeline, writer, config, counters)
    flush, prompt = Timer(config.flush), Timer(PROMPT, due=True)
    upkeep = Housekeeping(config, pipeline.tend_tables, partial(to_completion, pipeline.commit))
    row, backfilled, waiting = 0, False, deque[tuple[int, Message]]()
    while True:
        await upkeep.keep_up()  # before any input, because a round begins with a commit
        stopping, looked_at = bool(shutdown), clock.now()
        if not waiting:
            waiting += await to_completion(spool.peek, row)
            counters.lag["process"] = max(spool.rows().stop - 1 - row, 0)
        # One message at a time, so that a backlog delays neither a flush nor a signal.
        if busy := bool(waiting):
            row, message = waiting.popleft()
            await to_completion(pipeline.feed, message)
            backfilled |= "digest" in message.headers
        done = (stopping and not busy) or shutdown.is_overdue
        # Commit early if an ingest is waiting for its input to be stored, or connectors need room in the spool.
        is_urgent = not busy and (backfilled or spool.size() > spool.limit // 2)
        if isinstance(pipeline, AlertingPipeline):
            if done and not shutdown.deadline:
                await to_completion(pipeline.commit)  # budgets and idle GPUs are measured in the lake
            if not busy:
                await to_completion(pipeline.alerter.advance, looked_at, last=done and not shutdown.deadline)
            is_urgent |= pipeline.alerter.has_new_alerts and prompt.is_due()
        if done or is_urgent or flush.is_due():
            await to_completion(pipeline.commit)
            await to_completion(spool.release, row)
            flush.restart()
            backfilled = False
        if done:
            return await upkeep.close(shutdown)
        if not busy:
            await shutdown.sleep(0.05)
