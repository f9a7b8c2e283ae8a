"""The `ingest` command, which loads saved files into a lake."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from jobtide.cli.options import (
    LakeOption,
    OptionalConfig,
    moment,
    settings_to_write,
    typed,
)
from jobtide.cli.output import print_notes, progress_bar
from jobtide.service.tuning import expect_snapshots
from jobtide.wording import counted, some
from jobtide_connectors.errors import JobtideError, UsageError


def ingest(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, compressed files, folders, or -.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="The cluster to store it as, or to take from a file of several.")
    ] = None,
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="The time zone of times that have none.")] = None,
    format: Annotated[str | None, typer.Option(metavar="NAME", help="The input format; else it is detected.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="The columns of a table with no header.")] = None,
    captured_at: Annotated[str | None, typer.Option(metavar="TIME", help="When an undated snapshot was taken.")] = None,
    scope: Annotated[Literal["queue", "partial"] | None, typer.Option(help="Whether snapshots list all jobs.")] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="The job that the profiles belong to.")] = None,
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="The node of GPU samples, or a path such as {node}/smi.csv.")
    ] = None,
    gpu_resource: Annotated[
        str | None, typer.Option(metavar="NAME", help="Grid Engine's resource for GPUs; NAME/job if not for each slot.")
    ] = None,
) -> None:
    """Read saved snapshots and logs into the lake. With --config, a running pipeline takes them."""
    from jobtide.config import values
    from jobtide.config.settings import column_names, format_name
    from jobtide.ingest.clusters import ClustersByFile
    from jobtide.ingest.delivery import deliver
    from jobtide.ingest.inputs import list_files
    from jobtide.ingest.reading_ahead import ReadingAhead
    from jobtide.ingest.samples import SampleLoader
    from jobtide.ingest.scan import Sorter
    from jobtide.lake.freshness import Freshness
    from jobtide.lake.layout import Lake
    from jobtide.service.counters import Counters
    from jobtide_connectors.capture import Capture

    settings, counters = settings_to_write(config, lake), Counters(unlogged=("source.gap", "source.recovered"))
    zone, local = typed("--tz", values.zone_name, tz), values.local_zone()
    taken_at = typed("--captured-at", partial(moment, tz=zone or local), captured_at)
    clusters = sorted({source.cluster for source in settings.source}) or ["default"]
    if not cluster and len(clusters) > 1:
        raise UsageError(f"the config has several clusters ({', '.join(clusters)}): choose one with --cluster")
    template = Capture(kind="bytes", cluster=cluster or clusters[0], scope=scope, tz=zone, local_tz=local)
    template = template.replace(
        format=typed("--format", format_name, format), captured_at=taken_at or 0, timed=bool(taken_at)
    )
    template.columns = typed("--columns", column_names, columns)
    template.job_id = (job or "").strip() or None
    template.gpu_resource = typed("--gpu-resource", values.resource_name, gpu_resource)
    template.node = (node or "").strip() or None
    if not (files := list_files(paths, settings.lake)):
        raise JobtideError(f"there are no files in {paths[0]}")
    Lake(settings.lake).create(settings.lake_mode)
    in_lake = Freshness.load(Lake(settings.lake)).delivered_at
    loader, divided = SampleLoader(settings, counters), ClustersByFile(cluster, in_lake)
    sorter = Sorter(template, Lake(settings.lake).state, divided, loader)
    size = sum(file.stat().st_size for file in files if file.is_file())
    with progress_bar() as progress, ReadingAhead(sorter.spill, sorter.entries) as ahead:
        ahead.expect(size)
        task = progress.add_task("reading", total=size or None)
        for file in files:
            sorter.add(file, partial(progress.advance, task))
            expect_snapshots(sorter.largest)
        sorter.finish()
        ahead.expect(sorter.size)  # only now is the size of compressed files and of standard input known
        about_samples = loader.finish()
        captures = progress.track(iter(sorter), total=len(sorter), description="comparing")
        receiver = deliver(captures, settings, counters, has_config=config is not None, ahead=ahead)
    rejects, failed = counters.found["source.rejected"], counters.found["source.failed"]
    if not cluster and template.cluster in in_lake and (new := divided.separate - in_lake.keys()):
        print_notes([f"the lake now has {some(sorted(new))}; a job that is also in {template.cluster} counts twice"])
    if gaps := counters.found["source.gap"]:
        print_notes([f"the polls have {counted(gaps, 'gap')}; `jobtide events --type source.gap` lists them"])
    total = len(sorter) + sorter.sample_snapshots
    print_notes(filter(None, [about_samples]))
    if receiver:
        rejects = len(sorter.unreadable)
        for problem in sorter.unreadable:
            counters.notice(f"rejected: {problem}")
        typer.echo(f"{counted(total, 'snapshot')} handed to {receiver}; `jobtide status` shows rejects", err=True)
    else:
        counts = counted(total, "snapshot"), counted(counters.landed, "event"), counted(rejects, "reject")
        typer.echo(", ".join(counts), err=True)
    raise typer.Exit(1 if rejects or (failed >= len(sorter) > 0 and not about_samples) else 0)
