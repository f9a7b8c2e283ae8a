"""Keeps `jobtide run` from storing jobs that the lake has already, under another cluster's name or in another zone."""

import tempfile
from pathlib import Path

from rich.progress import Progress

from jobtide.config.settings import Config, Source
from jobtide.ingest.importing import Importing
from jobtide.lake.imports import Intake, clusters_in
from jobtide.lake.layout import EXPIRED_USE, Lake
from jobtide.runtime.connect import template_for
from jobtide.runtime.gate import has_given_jobs
from jobtide.service.counters import Counters
from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import UsageError

ENOUGH = 1 << 17  # bytes of a log, which tell of some hundred jobs


def check_is_new(config: Config, source: Source, first_jobs: list[Capture], files: list[Path]) -> bool:
    """Compares a source's first snapshots with jobs, and its files, with the lake. Raises UsageError for twins.

    Returns whether that was enough. A poll shows all its jobs at once, while a log's first lines may say little.
    """
    lake, template = Lake(config.lake), template_for(source).replace(kind="bytes", captured_at=clock.now())
    if not lake.names(["job_events", EXPIRED_USE]) or _is_usual(lake, source, template.tz or template.local_tz):
        return True
    with tempfile.TemporaryDirectory(dir=lake.state) as folder:
        first, held = first_jobs[0], Path(folder) / "first jobs"
        held.write_bytes(b"".join(_as_saved(each) for each in first_jobs if each.format == first.format))
        # What is held back is compared by itself, as its file may have been rotated or removed since.
        twins = _twins(config, [held], template.replace(timed=first.timed, format=first.format))
    present = [file for file in files if file.exists()]
    if not twins and present:
        twins = _twins(config, present, template)
    if twins:
        raise UsageError(
            f"it would be billed twice: {twins}. Give the source that cluster and its zone. If the lake's are wrong,"
            f" undo the import (see `jobtide imports`), or run `jobtide rezone {source.name.partition('.')[0]}` if"
            f" this source gave them. If they are other jobs, store them with `jobtide ingest --force --cluster"
            f" {source.cluster}` first"
        )
    size = max(sum(len(each.data) for each in first_jobs), sum(file.stat().st_size for file in present))
    return not (source.tail or source.topic) or size >= ENOUGH


def _twins(config: Config, files: list[Path], template: Capture) -> str | None:
    with Importing(config, Progress(disable=True), is_dry=True, is_forced=False) as work:
        work.counters = Counters(is_quiet=True)
        work.read(files, template, template.cluster)
        return work.survey().twins()


def _is_usual(lake: Lake, source: Source, zone: str) -> bool:
    """Returns whether the source joins the lake's only cluster in its only zone, and so can have no twins."""
    intake = Intake.load(lake)
    zones = [each for of_source in intake.zones_of(source.cluster).values() for each in of_source]
    if clusters_in(lake, intake) != {source.cluster} or {(z.name, z.is_unused) for z in zones} != {(zone, False)}:
        return False
    # The lake has only a source's latest zone. One that gave jobs before is here because its zone has changed.
    return not has_given_jobs(lake, source)


def _as_saved(snapshot: Capture) -> bytes:
    above = [snapshot.stamp and f"captured {snapshot.stamp}", snapshot.heading]
    return "".join(f"{line}\n" for line in above if line).encode() + snapshot.data
