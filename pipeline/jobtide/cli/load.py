"""The `replay` and `reconcile` commands, which load the archive or accounting data into a lake."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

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
    config_to_read_by,
    moment,
    typed,
    typed_time,
)
from jobtide.cli.output import print_notes, print_rows, progress_bar
from jobtide.wording import counted
from jobtide_connectors.errors import JobtideError, UsageError


def replay(
    target: Annotated[Path, typer.Argument(metavar="NEW_LAKE", help="A new or empty folder.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Rebuild a lake, or a period, from its raw archive."""
    from jobtide.config.settings import load_config
    from jobtide.gpus import samples
    from jobtide.ingest.replay import replay
    from jobtide.lake import archive, billing_tables, forgotten, gpu_map, statements
    from jobtide.lake.layout import Lake

    settings = load_config(config_to_read_by(config, lake), lake)
    span = typed("--since", moment, since) or float("-inf"), typed("--until", moment, until) or float("inf")
    Lake(settings.lake).check_version()
    if target.exists() and any(target.iterdir()):
        raise UsageError(f"{target} is not empty: replay writes a new lake")
    if not (config or settings.pseudonym_key):
        forgotten.check_has_no_key(Lake(settings.lake))
    problems: list[str] = []
    if not (files := archive.with_damaged(Lake(settings.lake), problems.append)):
        raise JobtideError(f"the lake {settings.lake} has no raw archive that you can read")
    Lake(target).create()
    forgotten.write(Lake(target), forgotten.read(Lake(settings.lake)))
    samples.copy(Lake(settings.lake), Lake(target), *span)
    gpu_map.copy(Lake(settings.lake), Lake(target))
    problems += billing_tables.copy(Lake(settings.lake), Lake(target))
    with progress_bar() as progress:
        messages = archive.read_on(progress.track(files, description="replaying"), problems.append)
        landed = replay(messages, Lake(target), span, settings.pseudonym_key)
    if not (since or until):
        problems += statements.copy(Lake(settings.lake), Lake(target))
    print_notes(f"{problem}; the new lake lacks what could not be read" for problem in problems)
    typer.echo(f"{counted(landed, 'event')} in {target}", err=True)
    raise typer.Exit(1 if problems else 0)


def reconcile(
    since: Annotated[str, typer.Option(metavar="TIME", help="From this time (UTC by default), or e.g. 2d ago.")],
    until: Until = None,
    cluster: Cluster = None,
    tz: Zone = None,
    config: ConfigOption = DEFAULT_CONFIG,
    lake: LakeOption = None,
    output: OutputOption = Output.table,
) -> None:
    """Compare a period with accounting again. The differences are stored and printed."""
    from jobtide.config.settings import load_config
    from jobtide.ingest.reconcile import COLUMNS, Reconciliation
    from jobtide_connectors.poll import Span

    now = datetime.now(UTC)
    first, last = typed_time("--since", since, tz), min(typed_time("--until", until, tz) or now, now)
    assert first
    if first >= last:
        raise UsageError("--since must be before --until, and in the past")
    work = Reconciliation(load_config(config, lake), cluster)
    receiver = work.run(Span(int(first.timestamp()), int(last.timestamp())))
    if work.changes or output is not Output.table:
        print_rows(COLUMNS, work.changes.values(), output)
    corrected = len({key for key, _ in work.changes})
    counts = f"{counted(len(work.compared), 'attempt')} in accounting, {corrected} corrected"
    typer.echo(counts + (f" through {receiver}" if receiver else ""), err=True)
    raise typer.Exit(1 if work.counters.found["source.rejected"] else 0)
