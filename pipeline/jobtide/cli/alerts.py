"""`jobtide alerts`."""

from math import inf

import typer

from jobtide.cli.options import (
    DEFAULT_CONFIG,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Since,
    Until,
    lake_of,
    moment,
    typed,
)
from jobtide.cli.output import print_rows

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Try the alert rules.")


@app.command()
def test(
    config: OptionalConfig = None,
    lake: LakeOption = None,
    since: Since = None,
    until: Until = None,
    output: OutputOption = Output.table,
) -> None:
    """Print the alerts that the rules would have fired on the lake's history. Sends and stores nothing."""
    from jobtide.runtime.alerting.backtest import COLUMNS, backtest
    from jobtide.runtime.config import load_config

    settings = load_config(config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() and not lake else None), lake)
    span = typed("--since", moment, since) or -inf, typed("--until", moment, until) or inf
    rules = [rule.compiled() for rule in settings.rules]
    print_rows(COLUMNS, backtest(lake_of(settings.lake, None), rules, *span), output)
