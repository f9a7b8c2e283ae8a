"""The `forget` command."""

from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, config_of, existing_lake
from jobtide.cli.output import confirm, printable, progress_bar


def forget(
    user: Annotated[str, typer.Argument(metavar="USER", help="The login, as the scheduler prints it.")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not show the plan and ask first.")] = False,
) -> None:
    """Erase a person from the lake. Their jobs stay, under a random pseudonym."""
    from jobtide.operations.forget import Erasure

    folder = existing_lake(lake, config)
    settings = config_of(folder, config)
    if settings.iceberg:
        settings.iceberg.check_installed()
    erasure = Erasure(user.strip(), settings)
    if not yes:
        typer.echo("\n".join(map(printable, erasure.plan())))
        confirm()
    with progress_bar() as progress:
        task = progress.add_task("erasing", total=len(folder.all_files()))
        pseudonym = erasure.run(lambda _: progress.advance(task))
    typer.echo(f"The user is forgotten, and their jobs are now those of {pseudonym}.")
    if yes:
        typer.echo("\n".join(map(printable, erasure.leftovers())))
