"""The `imports`, `undo` and `rezone` commands."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, Output, OutputOption, existing_lake, settings_to_write
from jobtide.cli.output import confirm, print_figures, print_notes, print_rows, progress_bar
from jobtide.wording import some

if TYPE_CHECKING:
    from jobtide.ingest.revision import Revision

COLUMNS = ["id", "imported_at", "files", "cluster", "zone", "events"]
Yes = Annotated[bool, typer.Option("--yes", help="Do not show what would change and ask first.")]
_ADJUSTED = "The next statement adjusts any closed month that it changed."


def imports(lake: LakeOption = None, config: OptionalConfig = None, output: OutputOption = Output.table) -> None:
    """List each `ingest` that the lake has had."""
    from jobtide.lake.imports import Intake

    rows = Intake.load(existing_lake(lake, config)).rows()
    print_rows(
        COLUMNS, [row | {"files": some(row["files"])} for row in rows] if output is Output.table else rows, output
    )


def undo(
    import_id: Annotated[str, typer.Argument(metavar="ID", help="The import, as `imports` lists it.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    yes: Yes = False,
) -> None:
    """Take an import back, as if it had never run."""
    from jobtide.ingest.undo import Undo

    existing_lake(lake, config)
    with Undo(import_id.strip().lower(), settings_to_write(config, lake)) as work:
        _prepare(work)
        print_notes(work.notes())
        _apply(work, None if yes else f"Without the import of {some(work.record.files)}")
    typer.echo(f"The import {work.record.id} is undone. {_ADJUSTED}")


def rezone(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="The source's name in the config.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    yes: Yes = False,
) -> None:
    """Read all that a source has delivered again, in the zone that the config now gives it.

    Stop the source's connect role and correct its `tz` first. It then works as `undo` does. The source's GPU samples,
    log lines and faults keep their times.
    """
    from jobtide.ingest.rezone import Rezone

    existing_lake(lake, config)
    with Rezone(source.strip(), settings_to_write(config, lake)) as work:
        _prepare(work)
        _apply(work, None if yes else f"With {source} in {work.zone}")
    typer.echo(f"The source {source} is now read in {work.zone}. {_ADJUSTED}")


def _prepare(work: "Revision") -> None:
    with progress_bar() as progress:
        work.prepare(partial(progress.track, description="replaying"))


def _apply(work: "Revision", question: str | None) -> None:
    if question:
        typer.echo(f"{question}, the lake changes by:")
        print_figures(["of", "change"], work.totals(), Output.table)
        confirm()
    work.apply()
