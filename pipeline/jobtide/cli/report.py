"""The `report` command."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated

import typer

from jobtide.analysis.efficiency import BACKTEST
from jobtide.analysis.report import REPORTS, Request, find_report, with_money
from jobtide.cli.options import (
    Accounts,
    Cluster,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Period,
    Since,
    Until,
    basics,
    config_file_of,
    lake_of,
    names,
    stored_names,
    typed_period,
    typed_zone,
)
from jobtide.cli.output import print_figures, print_notes
from jobtide.queries.accounts import Tree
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
    sql: Annotated[bool, typer.Option("--sql", help="Print the query instead of running it.")] = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Report on a period. Choose hours, GPU efficiency, charges, budgets, utilization, waiting, failures and more."""
    from jobtide.analysis.report_notes import general_notes, row_notes, why_empty
    from jobtide.lake.reader import Reader

    chosen = find_report(name)
    columns, accounts = chosen.columns(",".join(by) if by else None), names(account)
    scope = Scope(*typed_period(period, since, until, tz), cluster)
    users = stored_names(names(user), lake, config)
    scope = replace(scope, users=users, partitions=names(partition), tz=typed_zone(tz))
    reader = Reader(folder := lake_of(lake, config))
    request = Request(reader.fetch, scope, columns)
    if chosen.is_priced or accounts or "tree" in columns:
        settings = basics(config_file_of(folder, config)).model_copy(update={"lake": folder.root})
        reader.use_gpu_map(settings.mapped_gpus)
        tree = Tree.load(reader.fetch, settings.accounts)
        request = settings.request(reader.fetch, replace(scope, accounts=tree.below(accounts)), columns, tree)
    if sql:
        print(chosen.sql(request), end="")
        return
    with ThreadPoolExecutor(1) as pool:  # DuckDB plans a query on one core, so the warnings can use another
        general = pool.submit(list, general_notes(chosen, replace(request, fetch=reader.session().fetch), accounts))
        columns, found = reader.query(chosen.sql(request))
    rows = [with_money(row) for row in found]
    hidden = ("notes", *BACKTEST) if output is Output.table else ("notes",)  # a note adds those up
    print_figures([name for name in columns if name not in hidden], rows, output, request.tariff.currency)
    print_notes(dict.fromkeys(general.result()))
    print_notes(row_notes(chosen, request, rows, folder))
    print_notes(() if rows else why_empty(chosen, request))
