"""`jobtide alerts`."""

from math import inf
from typing import Annotated

import typer

from jobtide.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Since,
    Until,
    config_or_default,
    lake_of,
    moment,
    typed,
)
from jobtide.cli.output import print_rows
from jobtide_connectors.errors import UsageError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Test the alert rules and routes.")


@app.command()
def test(
    config: OptionalConfig = None,
    lake: LakeOption = None,
    since: Since = None,
    until: Until = None,
    output: OutputOption = Output.table,
) -> None:
    """Try the rules on the lake's history. Prints the alerts that would have fired, and sends and stores nothing."""
    from jobtide.config.settings import load_config
    from jobtide.operations.backtest import COLUMNS, backtest

    settings = load_config(config_or_default(config, lake), lake)
    span = typed("--since", moment, since) or -inf, typed("--until", moment, until) or inf
    print_rows(COLUMNS, backtest(lake_of(settings.lake, None), settings, *span), output)


@app.command()
def send(
    route: Annotated[str, typer.Argument(help="The name of a [[route]].")], config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Send one test notification, to check that a route works."""
    import asyncio

    from jobtide.config.settings import load_config
    from jobtide.runtime.alerting.delivery import open_channels, send_trial

    routes = {each.name: each for each in load_config(config).route}
    if route.lower() not in routes:
        raise UsageError(f"{config} has no route {route!r}, only: {', '.join(routes) or 'none'}")
    asyncio.run(send_trial(*open_channels([routes[route.lower()]])))
    typer.echo(f"Route {route} accepted the test notification.", err=True)
