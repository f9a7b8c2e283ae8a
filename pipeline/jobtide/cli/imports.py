"""The `imports` and `undo` commands."""

from functools import partial
from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, Output, OutputOption, existing_lake, settings_to_write
from jobtide.cli.output import confirm, print_figures, print_notes, print_rows, progress_bar
from jobtide.wording import some

COLUMNS = ["id", "imported_at", "files", "cluster", "zone", "events"]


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
    yes: Annotated[bool, typer.Option("--yes", help="Do not show what would change and ask first.")] = False,
) -> None:
    """Take an import back, as if it had never run."""
    from jobtide.ingest.undo import Undo

    existing_lake(lake, config)
    with Undo(import_id.strip().lower(), settings_to_write(config, lake)) as work:
        with progress_bar() as progress:
            work.prepare(partial(progress.track, description="replaying"))
        print_notes(work.notes())
        if not yes:
            typer.echo(f"Without the import of {some(work.record.files)}, the lake changes by:")
            print_figures(["of", "change"], work.totals(), Output.table)
            confirm()
        work.apply()
    typer.echo(f"The import {work.record.id} is undone. The next statement adjusts any closed month that it changed.")
