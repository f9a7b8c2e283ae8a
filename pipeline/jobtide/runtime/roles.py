"""`jobtide run`: starts the chosen roles, and ends them in the order in which data flows."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from functools import partial

from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config
from jobtide.lake import forgotten, gpu_map, rules
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide.runtime import embedded
from jobtide.runtime.alerting.alerter import Alerter
from jobtide.runtime.alerting.delivery import deliver, open_channels
from jobtide.runtime.connect import connect
from jobtide.runtime.erasure import erase_from_ledger, reload_when_someone_is_forgotten
from jobtide.runtime.gate import Gates
from jobtide.runtime.handover import hand_over
from jobtide.runtime.log_delivery import forward_lines, land_lines
from jobtide.runtime.publishing import publish_on_schedule
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown, Signals
from jobtide_connectors.errors import UsageError
from jobtide_connectors.spool import Spool

Stage = Callable[[Shutdown], Awaitable[None]]
DRAIN = 5  # seconds that each stage keeps working after a signal
COMMIT_GRACE = 5  # further seconds that it gets to commit its work
LAST_WRITE = 60  # seconds for which a role that has failed waits for the one that writes the lake
log = logging.getLogger("jobtide")


def check_roles(config: Config, roles: Collection[str]) -> None:
    if set(roles) == {"connect"} and not config.source:
        raise UsageError("the config has no [[source]], so the connect role has nothing to do")
    if config.iceberg and "sink" in roles:
        config.iceberg.check_installed()
    if not config.kafka and ("process" in roles) != ("sink" in roles):
        raise UsageError("without [kafka], the roles process and sink run together")
    if not config.kafka and "alert" in roles and "sink" not in roles:
        raise UsageError("without [kafka], the role alert runs together with process and sink")


async def run(
    config: Config,
    roles: Collection[str],
    counters: Counters,
    gates: Gates,
    *,
    until_idle: bool,
    may_reload: Callable[[], bool],
) -> bool:
    """Returns True if it stopped in order to reload. That happens on SIGHUP, if `may_reload` returns True."""
    check_roles(config, roles)
    lake, stages, signals = Lake(config.lake), list[Stage](), Signals(may_reload)
    lake.create(config.lake_mode)
    if "process" in roles or config.has_key:
        rules.record(lake, config.pseudonym_key)
    channels = open_channels(config, config.route) if "alert" in roles else []
    async with AsyncExitStack() as stack:
        spool, erasures = None, forgotten.version(lake)
        has_connectors = "connect" in roles and bool(config.source)
        if has_connectors:
            stack.enter_context(lake.lock("connector"))
            spool = Spool(lake.spool, config.spool_size)
            stages.append(partial(connect, config, spool, counters, gates, until_idle=until_idle))
        with lake.locked("pause"):  # `undo` holds it while it is the writer
            writer = stack.enter_context(LakeWriter(lake)) if "sink" in roles else None
        if writer:
            erase_from_ledger(writer)
            gpu_map.store(lake, config.mapped_gpus)
        alerter = stack.enter_context(Alerter(config, counters, drains=until_idle)) if "alert" in roles else None
        if config.kafka and spool:
            hand_over(lake, spool)
        if config.kafka:
            stages += _kafka_stages(config, config.kafka, roles, spool, writer, alerter, counters, until_idle)
        elif writer:
            stack.enter_context(lake.lock("processor"))
            spool = spool or Spool(lake.spool, config.spool_size)
            stages.append(partial(land_lines, config, counters))
            stages.append(partial(embedded.process, config, spool, writer, alerter, counters))
        if spool and erasures:
            spool.overwrite_released()
        if not until_idle:
            signals.listen()
            stack.callback(asyncio.create_task(reload_when_someone_is_forgotten(lake, erasures)).cancel)
            if writer:
                stack.callback(asyncio.create_task(_make_way_for_undo(lake)).cancel)
        if config.metrics:
            from jobtide.runtime.cluster_metrics import ClusterFigures
            from jobtide.runtime.metrics import serve_metrics

            clusters = ClusterFigures(config) if writer else None
            await stack.enter_async_context(serve_metrics(config.metrics, counters, spool, clusters))
        log.info("running %s (%s)", ", ".join(roles), "on Kafka" if config.kafka else "without Kafka")
        writing = len(stages) - 1
        if alerter and channels:
            stages.append(partial(deliver, channels, alerter.outbox, counters))
        if writer and config.iceberg:
            stages.append(partial(publish_on_schedule, lake, config.iceberg, config.keep_jobs, counters))
        await _supervise(stages, writing, signals, until_idle=until_idle, first_ends_itself=has_connectors)
    has_more = until_idle and counters.has_recalled and "process" in roles  # its worker had ended by then
    return (signals.reloads or has_more) and not signals.ends


async def _make_way_for_undo(lake: Lake) -> None:
    while not lake.is_locked("pauser"):
        await asyncio.sleep(0.5)
    signal.raise_signal(signal.SIGHUP)


def _kafka_stages(
    config: Config,
    kafka: Kafka,
    roles: Collection[str],
    spool: Spool | None,
    writer: LakeWriter | None,
    alerter: Alerter | None,
    counters: Counters,
    until_idle: bool,
) -> list[Stage]:
    from jobtide.kafka.forwarding import forward, retry_on_broker_error
    from jobtide.kafka.publishing import register_schemas

    broker, stages = kafka.broker(), list[Stage]()

    async def publishing(stage: Stage, shutdown: Shutdown) -> None:
        await register_schemas(broker)
        await stage(shutdown)

    if spool:
        stages += [partial(forward, spool, broker, broker.raw_topic), partial(forward_lines, config, broker)]
    if "process" in roles:
        from jobtide.kafka.worker import process

        stages.append(partial(publishing, partial(process, config, kafka, broker, counters)))
    if alerter:
        from jobtide.runtime.alerting.on_kafka import watch

        alerting = partial(publishing, partial(watch, config, kafka, broker, alerter, counters))
        if not (writer and until_idle):
            stages.append(alerting)
    if writer:
        from jobtide.kafka.side_sinks import sink_lines, sink_samples
        from jobtide.kafka.sink import sink

        storing: Stage = partial(sink, config, kafka, broker, writer, counters)
        if alerter and until_idle:
            storing = partial(_store_then_alert, storing, alerting, alerter)
        stages += [*(partial(each, config, broker, counters) for each in (sink_samples, sink_lines)), storing]

    async def retrying(stage: Stage, shutdown: Shutdown) -> None:
        await retry_on_broker_error(partial(stage, shutdown), broker, kafka, shutdown, until_idle)

    return [partial(retrying, stage) for stage in stages]


async def _store_then_alert(storing: Stage, alerting: Stage, alerter: Alerter, shutdown: Shutdown) -> None:
    """Budgets and idle GPUs are measured in the lake, so a run that ends by itself fills the lake first."""
    await storing(shutdown)
    await alerting(shutdown)
    if alerter.has_published:
        await storing(shutdown)


async def _supervise(
    stages: list[Stage], writing: int, signals: Signals, *, until_idle: bool, first_ends_itself: bool
) -> None:
    """Stops the stages in order. `writing` is the index of the stage that may be writing to the lake."""
    loop = asyncio.get_running_loop()
    signals.listen()
    shutdowns = [Shutdown() for _ in stages]
    tasks = [asyncio.ensure_future(stage(shutdown)) for stage, shutdown in zip(stages, shutdowns, strict=True)]
    time_factor = 1.0
    for task, shutdown in zip(tasks, shutdowns, strict=True):
        is_connect = first_ends_itself and task is tasks[0]
        if until_idle and not is_connect:
            shutdown.set()
        while not task.done():
            if (signals.ends or signals.reloads) and not shutdown.deadline:
                shutdown.set(loop.time() + time_factor * DRAIN * (not is_connect))
            if shutdown.deadline and loop.time() > shutdown.deadline + time_factor * COMMIT_GRACE:
                # The stage is stuck on a scheduler, or on a broker that would block the next stages too.
                task.cancel()
                await asyncio.wait([task], timeout=COMMIT_GRACE * (task is tasks[writing]))
                time_factor = 1.0 if is_connect else 0.2
                break
            running = [each for each in tasks if not each.done()]
            ended, _ = await asyncio.wait(running, timeout=0.05, return_when="FIRST_COMPLETED")
            for each in ended:
                if not each.cancelled() and (error := each.exception()):
                    # The caller closes the lake next, which must not happen in the middle of a write.
                    tasks[writing].cancel()
                    await asyncio.wait([tasks[writing]], timeout=LAST_WRITE)
                    raise error
