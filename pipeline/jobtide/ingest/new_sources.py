"""Keeps `jobtide run` from storing jobs that the lake has already, under another cluster's name or in another zone."""

import asyncio
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from rich.progress import Progress

from jobtide.config.settings import Config, Source
from jobtide.config.values import local_zone
from jobtide.ingest.importing import Importing
from jobtide.lake.imports import Intake
from jobtide.lake.layout import Lake
from jobtide.runtime.connect import connectors, template_for
from jobtide.service.counters import Counters
from jobtide_connectors import clock
from jobtide_connectors.errors import JobtideError, UsageError
from jobtide_connectors.spool import Spool


def check_are_new(config: Config, names: set[str]) -> None:
    """Compares a sample of each of these sources with the lake. Raises UsageError if any job is there."""
    with tempfile.TemporaryDirectory() as folder:
        for source, data in asyncio.run(_samples(config, names, Path(folder))):
            if not data.strip():
                _check_zone_alone(source, Intake.load(Lake(config.lake)))
            (file := Path(folder) / source.name).write_bytes(data)
            template = template_for(source).replace(kind="bytes", captured_at=clock.now(), timed=not source.tail)
            with Importing(config, Progress(disable=True), is_dry=True, is_forced=False) as work:
                work.counters = Counters(is_quiet=True)
                work.read([file], template, source.cluster)
                if twins := work.survey().twins():
                    raise UsageError(
                        f"source {source.name} would be billed twice: {twins}. Give the source that cluster and its"
                        " zone. If the lake's are wrong, undo the import (see `jobtide imports`), or run"
                        f" `jobtide rezone {source.name.partition('.')[0]}` if this source gave them. If they are other"
                        f" jobs, store some with `jobtide ingest --force --cluster {source.cluster}` first"
                    )


def _check_zone_alone(source: Source, intake: Intake) -> None:
    """For a source that has no data yet. A preset knows which of its formats have local times."""
    zone = source.tz or local_zone()
    for each in intake.imports.values() if not source.preset else ():
        stated = {name: own.name for name, own in each.zones.get(source.cluster, {}).items() if own.is_stated}
        for name, other in stated.items():
            is_also_right = zone in (own.name for own in intake.zones_of(source.cluster)[name])
            if source.format in (None, name) and not is_also_right and _offsets(other) != _offsets(zone):
                raise UsageError(
                    f"source {source.name} has no data yet, and would be read in {zone}, whereas the import {each.id}"
                    f" had {name} in {other}. Correct its tz, or undo that import. If both are right, give the source"
                    " its `format`, or start it once it has data"
                )


def _offsets(zone: str) -> list[timedelta | None]:
    year = datetime.fromtimestamp(clock.now(), UTC).year
    return [ZoneInfo(zone).utcoffset(datetime(year, month, 1, tzinfo=UTC)) for month in (1, 7)]


async def _samples(config: Config, names: set[str], folder: Path) -> list[tuple[Source, bytes]]:
    found = []
    for source, connector in connectors(config, Spool(folder / "spool.sqlite", config.spool_size), Counters()):
        if source.name in names and not source.prometheus:
            data = b""
            with suppress(JobtideError):  # the pipeline reports it
                data = await connector.probe()
            found.append((source, data))
    return found
