"""`jobtide check`: tries every source, the broker and the lake once."""

import asyncio
import getpass
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal, NamedTuple

from jobtide.core.processor import Processor
from jobtide.lake.layout import Lake
from jobtide.registry import PRESETS
from jobtide.runtime.alerting.delivery import open_channels
from jobtide.runtime.alerting.settings import Route
from jobtide.runtime.config import Config, Kafka, Source
from jobtide.runtime.connect import connector_for, template_for
from jobtide_connectors.command import run_command
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.spool import Spool


class Finding(NamedTuple):
    subject: str
    status: Literal["ok", "problem"]
    detail: str


async def check(config: Config) -> AsyncIterator[Finding]:
    yield _check_lake(config)
    if config.kafka:
        yield await _check_broker(config.kafka)
        if config.kafka.schema_registry:
            yield await _check_registry(config.kafka)
    for route in config.route:
        yield _check_route(route)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Spool(Path(folder) / "spool.sqlite", config.spool_size)
        for source in config.sources:
            yield await _check_source(source, config, scratch)
    for source in config.source:
        # Any source that polls Slurm, say, is subject to Slurm's settings.
        for preset in PRESETS.values():
            if source.preset == preset.name or Path((source.command or [""])[0]).name in preset.programs:
                output = await settings_of(preset.settings_command, source.env, config.folder)
                if output and preset.further_settings_command:
                    output += await settings_of(preset.further_settings_command, source.env, config.folder)
                for problem in preset.review(output, source.interval, getpass.getuser()) if output else ():
                    yield Finding(f"source {source.name}", "problem", problem)


async def settings_of(command: tuple[str, ...], env: dict[str, str], folder: Path) -> str:
    """Empty where the scheduler does not answer."""
    try:
        return (await asyncio.wait_for(run_command(command, env, folder, {}), 15)).decode(errors="replace")
    except (JobtideError, TimeoutError):
        return ""


def _check_lake(config: Config) -> Finding:
    lake = Lake(config.lake)
    try:
        config.pseudonym_key  # noqa: B018 - reading it is the check
        busy = lake.is_locked("writer")
        tempfile.TemporaryFile(dir=lake.state).close()
    except (JobtideError, OSError, sqlite3.Error) as error:
        return Finding("lake", "problem", f"cannot write to {lake.root}: {error}")
    return Finding("lake", "ok", f"{lake.root} is writable" + (", and a jobtide is writing to it" if busy else ""))


async def _check_broker(kafka: Kafka) -> Finding:
    from jobtide.runtime.topics import reaching
    from jobtide_connectors.broker import started

    try:
        broker = kafka.broker()
        async with reaching(broker), asyncio.timeout(20), started(broker.admin()) as admin:
            there = broker.raw_topic in await admin.list_topics()
    except JobtideError as error:
        return Finding("kafka", "problem", f"{error}. Check bootstrap, and the TLS and SASL settings")
    return Finding("kafka", "ok", f"{broker.bootstrap} answers; the topics {'exist' if there else 'will be created'}")


async def _check_registry(kafka: Kafka) -> Finding:
    from jobtide.runtime.publishing import ask_registry

    try:
        await ask_registry(kafka.broker(), "subjects")
    except (JobtideError, ConnectionError) as error:
        return Finding("schema registry", "problem", str(error))
    return Finding("schema registry", "ok", f"{kafka.schema_registry} answers")


def _check_route(route: Route) -> Finding:
    try:
        open_channels([route])
    except JobtideError as error:
        return Finding(f"route {route.name}", "problem", str(error))
    return Finding(f"route {route.name}", "ok", f"its {route.kind} URL is well formed; `alerts send` tries it")


async def _check_source(source: Source, config: Config, scratch: Spool) -> Finding:
    subject, began = f"source {source.name}", time.monotonic()
    polls = PRESETS[source.preset].polls if source.preset else ()
    hint = "".join(f"; {poll.hint}" for poll in polls if source.name.endswith(f".{poll.name}"))
    try:
        data = await connector_for(source, config, scratch).probe()
    except JobtideError as error:
        return Finding(subject, "problem", f"{error}{hint}")
    took, now, polled = time.monotonic() - began, time.time(), bool(source.command or source.url)
    capture = template_for(source).but(captured_at=now, read_at=now, timed=polled, data=data)
    processor = Processor()
    events = processor.handle(capture.but(kind="snapshot" if polled else "bytes"))
    events += processor.handle(capture.but(kind="idle", data=b""))
    if trouble := next((event for event in events if event["type"] in ("source.rejected", "source.failed")), None):
        return Finding(subject, "problem", f"{trouble['reason']}{hint}")
    if polled and took > source.interval:
        return Finding(subject, "problem", f"a poll takes {took:.1f} s, longer than its interval: raise every")
    seen = Counter(event["type"].partition(".")[0] for event in events if event["type"].endswith(".seen"))
    found = "".join(f", {count} {family}{'s' * (count > 1)}" for family, count in seen.items())
    return Finding(subject, "ok", f"{len(data):,} bytes in {took:.2f} s{found}")
