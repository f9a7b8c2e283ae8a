"""Keeps `jobtide run` from storing jobs that the lake has already, under another cluster's name or in another zone."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

from rich.progress import Progress

from jobtide.config.settings import Config, Source
from jobtide.ingest.importing import Importing
from jobtide.runtime.connect import connectors, template_for
from jobtide.service.counters import Counters
from jobtide_connectors import clock
from jobtide_connectors.errors import JobtideError, UsageError
from jobtide_connectors.spool import Spool


def check_are_new(config: Config, names: set[str]) -> None:
    """Compares a sample of each of these sources with the lake. Raises UsageError if any job is there."""
    with tempfile.TemporaryDirectory() as folder:
        for source, data in asyncio.run(_samples(config, names, Path(folder))):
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


async def _samples(config: Config, names: set[str], folder: Path) -> list[tuple[Source, bytes]]:
    found = []
    for source, connector in connectors(config, Spool(folder / "spool.sqlite", config.spool_size), Counters()):
        if source.name in names and not source.prometheus:
            with suppress(JobtideError):  # the pipeline reports it
                found.append((source, await connector.probe()))
    return found
