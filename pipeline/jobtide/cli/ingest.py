"""The `ingest` command, which loads saved files into a lake."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, Output, OutputOption, settings_to_write
from jobtide.cli.output import print_figures, print_notes, progress_bar
from jobtide.config.given import moment, typed
from jobtide.wording import counted
from jobtide_connectors.errors import JobtideError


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
    scope: Annotated[
        Literal["queue", "partial"] | None,
        typer.Option(
            help="queue: an undated file lists the whole queue. partial: snapshots list only some jobs or nodes."
        ),
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="The job that the profiles belong to.")] = None,
    node: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The node of samples or log lines, or a path such as {node}/smi.csv."),
    ] = None,
    gpu_resource: Annotated[
        str | None, typer.Option(metavar="NAME", help="Grid Engine's GPUs: NAME/slot, NAME/job or NAME/host.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Print the format, cluster, zone, period, jobs and hours that it would add; store nothing.",
        ),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Store jobs that look like others, or another zone.")] = False,
    output: OutputOption = Output.table,
) -> None:
    """Read saved snapshots and logs into the lake, or into the pipeline that runs on it.

    It reads files, folders, compressed files (.gz, .zst, .bz2, .xz) and standard input, which must not be compressed.
    It detects the format of each, and sorts snapshots by their capture time across all files. It keeps its state in the
    lake, so tomorrow's files continue from today's, and the same input again adds nothing. If it is interrupted, run it
    again.

    Input that cannot be read is reported with its file, line and cause, and recorded as `source.rejected`. The rest is
    still processed, and the exit status is 1.

    A running pipeline processes the input between its live polls. The command then returns when the input is in the
    lake, or on Kafka when the broker has it. Either way it first reads the input itself, and so reports the rejects.
    """
    from jobtide.config import values
    from jobtide.config.settings import column_names, format_name
    from jobtide.ingest.importing import Importing
    from jobtide.ingest.inputs import list_files
    from jobtide.lake.layout import Lake
    from jobtide_connectors.capture import Capture

    settings = settings_to_write(config, lake)
    zone, local = typed("--tz", values.zone_name, tz), values.local_zone()
    taken_at = typed("--captured-at", partial(moment, tz=zone or local), captured_at)
    template = Capture(
        kind="bytes", scope=scope, tz=zone, local_tz=local, captured_at=taken_at or 0, timed=bool(taken_at)
    )
    template.format = typed("--format", format_name, format)
    template.columns = typed("--columns", column_names, columns)
    template.job_id = (job or "").strip() or None
    template.gpu_resource = typed("--gpu-resource", values.resource_name, gpu_resource)
    template.node = (node or "").strip() or None
    if not (files := list_files(paths, settings.lake)):
        raise JobtideError(f"there are no files in {paths[0]}")
    if not dry_run:
        Lake(settings.lake).create(settings.lake_mode)
    with progress_bar() as progress, Importing(settings, progress, is_dry=dry_run, is_forced=force) as work:
        work.read(files, template, cluster)
        survey = work.check()
        about_samples = work.samples.finish()
        receiver = None if dry_run else work.deliver()
        about_others = list(filter(None, [about_samples, work.logs.finish()]))  # only now are the jobs' logins known
        summary = survey.summary() if survey and dry_run else []
    found, total = work.counters.found, len(work.sorter) + work.sorter.sample_snapshots
    if gaps := found["source.gap"]:
        print_notes([f"the polls have {counted(gaps, 'gap')}; `jobtide events --type source.gap` lists them"])
    print_notes(about_others)
    snapshots, rejects = counted(total, "snapshot"), counted(found["source.rejected"], "reject")
    if dry_run:
        from jobtide.ingest.survey import COLUMNS

        print_figures(COLUMNS, summary, output)
        typer.echo(f"{snapshots}, {rejects}; nothing is stored", err=True)
    elif receiver:
        typer.echo(f"{snapshots} handed to {receiver}, {rejects}", err=True)
    else:
        typer.echo(f"{snapshots}, {counted(work.counters.landed, 'event')}, {rejects}", err=True)
    has_only_failed = found["source.failed"] >= len(work.sorter) > 0 and not about_others
    raise typer.Exit(1 if found["source.rejected"] or has_only_failed else 0)
