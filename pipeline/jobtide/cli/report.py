"""The `report` command."""

import sys
from typing import Annotated

import typer

from jobtide.analysis.efficiency import BACKTEST
from jobtide.analysis.report import REPORTS
from jobtide.cli.options import (
    Accounts,
    Cluster,
    Form,
    FormOption,
    LakeOption,
    OptionalConfig,
    Output,
    Period,
    Since,
    Until,
    lake_of,
)
from jobtide.cli.output import print_figures, print_notes
from jobtide.config.given import typed_period, typed_zone
from jobtide.queries.scope import Scope

_GROUPINGS = "; ".join(f"{name}: {', '.join(report.groupings)}" for name, report in REPORTS.items())


def report(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help=", ".join(REPORTS) + ".", autocompletion=lambda: list(REPORTS))
    ],
    since: Since = None,
    until: Until = None,
    period: Period = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help=f"Columns to group by. The first is the default. {_GROUPINGS}."),
    ] = None,
    cluster: Cluster = None,
    account: Accounts = None,
    user: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these users.")] = None,
    partition: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these partitions.")] = None,
    tz: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The zone of times, days and months; else UTC.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Add the main figures of the period before, and their change in percent.")
    ] = False,
    sql: Annotated[bool, typer.Option("--sql", help="Print the query for `jobtide sql`, and do not run it.")] = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: FormOption = Form.table,
) -> None:
    """Report on a period. Choose hours, GPU efficiency, charges, budgets, utilization, waiting, failures and more.

    Warnings go to stderr, and say why if there are no rows. One line counts the gaps in the period, when a source was
    not polled or was failing, unless they are under a ten-thousandth of it. Others say when the period extends beyond
    the lake's data, and how many attempts could not be counted.

    A table shows sizes, durations, shares and money with their units. CSV and JSON have the raw values, under the
    columns' full names. `--output html` writes one file with a chart of the main figures.
    """
    from jobtide.api import Source

    scope = Scope(*typed_period(period, since, until, tz), cluster, tz=typed_zone(tz))
    question = Source(lake_of(lake, config), config).question(name, by, scope, account, user, partition)
    if sql:
        print(question.sql, end="")
        return
    result = question.with_period_before() if compare else question.answer()
    if output in (Form.table, Form.html):  # a note adds those up
        result.columns = [name for name in result.columns if name not in BACKTEST]
    if output is Form.html:
        from jobtide.analysis.report_file import html

        sys.stdout.writelines(html(question, result))
    else:
        print_figures(result.columns, result.rows, Output(output), result.currency)
    print_notes(result.notes)
