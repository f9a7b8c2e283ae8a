"""The `verify` and `backup` commands."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, Output, OutputOption, existing_lake, settings_of
from jobtide.cli.output import print_notes, print_rows, progress_bar
from jobtide.lake.layout import Lake
from jobtide.wording import counted, size
from jobtide_connectors.errors import JobtideError


def verify(
    lake: LakeOption = None,
    config: OptionalConfig = None,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild lost files from the raw archive.")] = False,
    forget: Annotated[bool, typer.Option("--forget", help="Stop warning about files that stay lost.")] = False,
    output: OutputOption = Output.table,
) -> None:
    """Check every file of the lake. Names those that are missing, damaged or unknown.

    It exits with 1 if there are any. `--repair` replays the raw archive, so it takes as long as `replay`. It writes
    only the events that are in the ledger but missing from the tables. It cannot rebuild alerts, or events whose raw
    input `keep_raw` has removed: it then reports how much it recovered, and the warning remains. Jobs that were already
    active where the archive begins are restored as first seen at that time.

    Neither `--repair` nor `--forget` deletes a file, so empty `state/damaged/` yourself when you no longer need it.
    """
    from jobtide.lake import manifest
    from jobtide.lake.verification import Fault, faults
    from jobtide.operations import repair as repairing

    folder = existing_lake(lake, config)
    if (repair or forget) and folder.is_read_only():
        raise JobtideError(f"the lake {folder.root} is read-only: repair a copy that `jobtide backup` has made of it")
    with folder.locked("upkeep"), progress_bar() as progress:
        track = partial(progress.track, description="verifying")
        found = list(faults(folder, track))
        if found and repair:
            progress.add_task("repairing", total=None)
            repairing.repair(folder, found, settings_of(config, lake).pseudonym_key)
            found = list(faults(folder, track))
        if found and forget:
            repairing.forget(folder, found)
            found = list(faults(folder, track))
        files = counted(len(folder.all_files()), "file")
    if found or output is not Output.table:
        print_rows(Fault._fields, (fault._asdict() for fault in found), output)
    if manifest.identity(folder) is None:
        print_notes(["this lake has no manifest until jobtide next writes to it, so a missing file goes unnoticed"])
    advice = "restore them from a backup, or " + ("accept the loss with --forget" if repair else "use --repair")
    typer.echo(f"{files} read, " + (f"{counted(len(found), 'problem')}: {advice}" if found else "all intact"), err=True)
    raise typer.Exit(1 if found else 0)


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an earlier backup.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
) -> None:
    """Copy the lake, even while jobtide runs. The copy is itself a lake, and a later run adds only what is new.

    Each file is checked as it is copied. If one is missing, damaged or not listed in the manifest, it is named, the
    exit status is 1, and the backup keeps the copy that it already had. A backup of another lake, or one that is newer
    than the lake, is not overwritten.
    """
    from jobtide.lake.backup import back_up

    outcome = back_up(existing_lake(lake, config), Lake(target))
    print_notes(outcome.problems)
    typer.echo(f"{counted(outcome.files, 'new file')} ({size(outcome.size)}) copied to {target}", err=True)
    raise typer.Exit(1 if outcome.problems else 0)
