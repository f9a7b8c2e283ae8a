"""The `replay` and `reconcile` commands, which load the archive or accounting data into a lake."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from jobtide.cli.options import (
    Cluster,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Since,
    Until,
    Zone,
    required_settings,
    settings_of,
)
from jobtide.cli.output import print_notes, print_rows, progress_bar
from jobtide.config.given import moment, typed, typed_time
from jobtide.wording import counted
from jobtide_connectors.errors import JobtideError, UsageError


def replay(
    target: Annotated[Path, typer.Argument(metavar="NEW_LAKE", help="A new or empty folder.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    since: Since = None,
    until: Until = None,
    rekey: Annotated[
        bool, typer.Option("--rekey", help="Use the config's pseudonym key, or none, though the lake has another.")
    ] = False,
) -> None:
    """Rebuild a lake, or a period, from its raw archive.

    It uses the current parsers, and gives the same event ids. `--since` and `--until` select events by `occurred_at`,
    and such a partial replay writes only those events, and the jobs that they show. A full replay also writes the
    archive and the state, and copies the statements.

    Alerts are not rebuilt. If `keep_raw` has removed the first days, jobs that were already active where the archive
    begins appear with a `job.seen`.
    """
    from jobtide.erasure import entry_erasure, log_erasure
    from jobtide.ingest.replay import replay
    from jobtide.lake import (
        archive,
        billing_tables,
        forgotten,
        gpu_map,
        log_writer,
        modes,
        rules,
        sample_files,
        statements,
    )
    from jobtide.lake.layout import Lake

    settings = settings_of(config, lake)
    span = typed("--since", moment, since) or float("-inf"), typed("--until", moment, until) or float("inf")
    Lake(settings.lake).check_version()
    if target.is_file() or not modes.is_empty(target):
        raise UsageError(f"{target} is not empty: replay writes a new lake")
    key = settings.pseudonym_key
    if not rekey:
        rules.check(Lake(settings.lake), key)
    problems: list[str] = []
    if not (files := archive.with_damaged(Lake(settings.lake), problems.append)):
        raise JobtideError(f"the lake {settings.lake} has no raw archive that you can read")
    modes.make_folder(target, like=settings.lake)
    Lake(target).create()
    rules.record(Lake(target), key)
    forgotten.write(Lake(target), forgotten.read(Lake(settings.lake)))
    sample_files.copy(Lake(settings.lake), Lake(target), *span)
    log_writer.copy_edges(Lake(settings.lake), Lake(target))
    gpu_map.copy(Lake(settings.lake), Lake(target))
    problems += billing_tables.copy(Lake(settings.lake), Lake(target))
    with progress_bar() as progress:
        messages = archive.read_on(progress.track(files, description="replaying"), problems.append)
        landed = replay(messages, Lake(target), span, key)
    if rekey:
        renamed = log_erasure.new_names(Lake(settings.lake), Lake(target))
        log_erasure.apply_key(Lake(target), key, renamed)
        entry_erasure.apply_key(Lake(target), key, renamed)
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
    config: OptionalConfig = None,
    lake: LakeOption = None,
    output: OutputOption = Output.table,
) -> None:
    """Compare a period with accounting again. The differences are stored and printed.

    It works for the Slurm preset and for any source that uses `{since}`, also while the pipeline is running. On Kafka,
    run it on the host that has the sink's lake.

    A value that accounting does not have leaves the lake unchanged. Usage figures can only increase, and a name is only
    filled in, never replaced. It also fills in columns that an earlier release did not store.
    """
    from jobtide.ingest.reconcile import COLUMNS, Reconciliation
    from jobtide.lake import rules
    from jobtide.lake.layout import Lake
    from jobtide_connectors.poll import Span

    now = datetime.now(UTC)
    first, last = typed_time("--since", since, tz), min(typed_time("--until", until, tz) or now, now)
    assert first
    if first >= last:
        raise UsageError("--since must be before --until, and in the past")
    work = Reconciliation(settings := required_settings(config, lake), cluster)
    (folder := Lake(settings.lake)).create(settings.lake_mode)
    rules.record(folder, settings.pseudonym_key)
    receiver = work.run(Span(int(first.timestamp()), int(last.timestamp())))
    if work.changes or output is not Output.table:
        print_rows(COLUMNS, work.changes.values(), output)
    corrected = len({key for key, _ in work.changes})
    counts = f"{counted(len(work.compared), 'attempt')} in accounting, {corrected} corrected"
    typer.echo(counts + (f" through {receiver}" if receiver else ""), err=True)
    raise typer.Exit(1 if work.counters.found["source.rejected"] else 0)
