"""Commands that fill a lake from what was saved, or from accounting."""

import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from jobtide.cli.options import (
    DEFAULT_CONFIG,
    Cluster,
    ConfigOption,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Since,
    Until,
    Zone,
    moment,
    typed,
    typed_time,
)
from jobtide.cli.output import print_notes, print_rows
from jobtide.cli.tuning import expect_snapshots
from jobtide.reading.wording import counted
from jobtide_connectors.errors import JobtideError, UsageError

if TYPE_CHECKING:
    from rich.progress import Progress


def ingest(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, folders, .gz or .zst files, or -.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose jobs these are: the config's only cluster, or default.")
    ] = None,
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="The zone of times that name none.")] = None,
    format: Annotated[str | None, typer.Option(metavar="NAME", help="Skip detection.")] = None,
    captured_at: Annotated[str | None, typer.Option(metavar="TIME", help="When a bare snapshot was taken.")] = None,
    scope: Annotated[Literal["queue", "partial"] | None, typer.Option(help="Whether snapshots list all jobs.")] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="The job that the profiles were taken of.")] = None,
) -> None:
    """Read saved snapshots and logs into the lake, or with --config into the pipeline that runs on it."""
    from jobtide.lake.layout import Lake
    from jobtide.runtime import values
    from jobtide.runtime.config import load_config
    from jobtide.runtime.ingest import deliver
    from jobtide.runtime.inputs import list_files
    from jobtide.runtime.scan import Sorter
    from jobtide.runtime.tally import Tally
    from jobtide_connectors.capture import Capture

    settings, tally = load_config(config, lake), Tally()
    zone, local = typed("--tz", values.zone_name, tz), values.local_zone()
    taken_at = typed("--captured-at", partial(moment, tz=zone or local), captured_at)
    clusters = sorted({source.cluster for source in settings.source}) or ["default"]
    if not cluster and len(clusters) > 1:
        raise UsageError(f"the config has several clusters ({', '.join(clusters)}): choose one with --cluster")
    template = Capture(kind="bytes", cluster=cluster or clusters[0], scope=scope, tz=zone, local_tz=local)
    template = template.but(
        format=typed("--format", values.format_name, format), captured_at=taken_at or 0, timed=bool(taken_at)
    )
    template.job_id = (job or "").strip() or None
    if not (files := list_files(paths, settings.lake)):
        raise JobtideError(f"there are no files in {paths[0]}")
    Lake(settings.lake).create()
    sorter = Sorter(template, Lake(settings.lake).state)
    with _progress() as progress:
        reading = progress.add_task(
            "reading", total=sum(file.stat().st_size for file in files if file.is_file()) or None
        )
        for file in files:
            sorter.add(file, partial(progress.advance, reading))
            expect_snapshots(sorter.largest)
        sorter.finish()
        captures = progress.track(iter(sorter), total=len(sorter), description="comparing")
        receiver = deliver(captures, settings, tally, may_hand_over=config is not None)
    rejects, failed = tally.found["source.rejected"], tally.found["source.failed"]
    if receiver:
        rejects = len(sorter.unreadable)
        for problem in sorter.unreadable:
            tally.notice(f"rejected: {problem}")
        typer.echo(f"{counted(len(sorter), 'snapshot')} handed to {receiver}; `jobtide status` shows rejects", err=True)
    else:
        counts = counted(len(sorter), "snapshot"), counted(tally.landed, "event"), counted(rejects, "reject")
        typer.echo(", ".join(counts), err=True)
    raise typer.Exit(1 if rejects or failed >= len(sorter) > 0 else 0)


def replay(
    target: Annotated[Path, typer.Argument(metavar="NEW_LAKE", help="A new or empty folder.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Rebuild a lake, or a span of it, from its raw archive."""
    from jobtide.lake import archive
    from jobtide.lake.layout import Lake
    from jobtide.runtime.config import load_config
    from jobtide.runtime.replay import replay

    settings = load_config(config, lake)
    span = typed("--since", moment, since) or float("-inf"), typed("--until", moment, until) or float("inf")
    Lake(settings.lake).check_version()
    if target.exists() and any(target.iterdir()):
        raise UsageError(f"{target} is not empty: replay writes a new lake")
    troubles: list[str] = []
    if not (files := archive.with_damaged(Lake(settings.lake), troubles.append)):
        raise JobtideError(f"the lake {settings.lake} has no raw archive that you can read")
    with _progress() as progress:
        messages = archive.read_on(progress.track(files, description="replaying"), troubles.append)
        landed = replay(messages, Lake(target), span, settings.pseudonym_key)
    print_notes(f"{trouble}; the new lake lacks what could not be read" for trouble in troubles)
    typer.echo(f"{counted(landed, 'event')} in {target}", err=True)
    raise typer.Exit(1 if troubles else 0)


def reconcile(
    since: Annotated[str, typer.Option(metavar="TIME", help="From this time (UTC unless it says), or e.g. 2d ago.")],
    until: Until = None,
    cluster: Cluster = None,
    tz: Zone = None,
    config: ConfigOption = DEFAULT_CONFIG,
    lake: LakeOption = None,
    output: OutputOption = Output.table,
) -> None:
    """Ask accounting again for the jobs that ended in a period, land what differs, and print what changed."""
    from jobtide.runtime.config import load_config
    from jobtide.runtime.reconcile import COLUMNS, Reconciliation
    from jobtide_connectors.dialogue import Span

    now = datetime.now(UTC)
    first, last = typed_time("--since", since, tz), min(typed_time("--until", until, tz) or now, now)
    assert first
    if first >= last:
        raise UsageError("--since must be before --until, and in the past")
    work = Reconciliation(load_config(config, lake), cluster)
    receiver = work.run(Span(int(first.timestamp()), int(last.timestamp())))
    if work.changes or output is not Output.table:
        print_rows(COLUMNS, work.changes.values(), output)
    counts = (
        f"{counted(len(work.compared), 'attempt')} in accounting, {len({key for key, _ in work.changes})} corrected"
    )
    typer.echo(counts + (f" through {receiver}" if receiver else ""), err=True)
    raise typer.Exit(1 if work.tally.found["source.rejected"] else 0)


def _progress() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
