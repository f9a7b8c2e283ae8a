"""The `report` command."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jobtide.analysis import billing_notes, gpu_notes
from jobtide.analysis.accounts import Tree
from jobtide.analysis.charges import same_prices
from jobtide.analysis.periods import month_span
from jobtide.analysis.report import REPORTS, Report, Request, find_report
from jobtide.analysis.scope import Row, Scope
from jobtide.cli.options import (
    Accounts,
    Cluster,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Since,
    Until,
    config_of,
    lake_of,
    names,
    stored_names,
    typed,
    typed_time,
)
from jobtide.cli.output import aligned, print_notes, print_rows
from jobtide.wording import Money, some

if TYPE_CHECKING:
    from jobtide.lake.layout import Lake

_MONEY = ("charge", "idle_cost")
_GROUPINGS = "; ".join(f"{name}: {', '.join(report.groupings)}" for name, report in REPORTS.items())


def report(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help=", ".join(REPORTS) + ".", autocompletion=lambda: list(REPORTS))
    ],
    since: Since = None,
    until: Until = None,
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
    from jobtide.config.values import zone_name
    from jobtide.lake.reader import Reader

    chosen = find_report(name)
    columns, accounts = chosen.columns(",".join(by) if by else None), names(account)
    scope = Scope(typed_time("--since", since, tz), typed_time("--until", until, tz), cluster)
    users = stored_names(names(user), lake, config)
    scope = replace(scope, users=users, partitions=names(partition), tz=typed("--tz", zone_name, tz) or "UTC")
    reader = Reader(folder := lake_of(lake, config))
    request, keep_events = Request(reader.fetch, scope, columns), None
    if chosen.is_priced or accounts or "tree" in columns:
        settings = config_of(folder, config)
        keep_events = settings.keep_events
        reader.use_gpu_map(settings.mapped_gpus)
        tree = Tree.load(reader.fetch, settings.accounts)
        scope = replace(scope, accounts=tree.below(accounts))
        request = Request(reader.fetch, scope, columns, tree, settings.tariff, settings.budgets)
    if sql:
        print(chosen.sql(request), end="")
        return
    columns, found = reader.query(chosen.sql(request))
    rows = [row | {name: Money(row[name]) for name in _MONEY if isinstance(row.get(name), Decimal)} for row in found]
    columns, gpu_problems = [name for name in columns if name != "notes"], [row.pop("notes", None) for row in rows]
    print_rows(columns, aligned(rows) if output is Output.table else rows, output)
    print_notes(dict.fromkeys(_notes(chosen, request, accounts)))
    if chosen.name == "gpu-efficiency":
        print_notes(_sample_notes(request, gpu_problems, folder))
        print_notes(gpu_notes.coverage_notes(reader.fetch, rows, settings.mapped_gpus) if folder.has_samples() else ())
    elif chosen.is_priced:
        print_notes(_price_notes(chosen, request, rows, folder))
    if chosen.name == "budgets":
        print_notes(billing_notes.budget_notes(reader.fetch, request.budgets, keep_events, datetime.now(UTC)))


def _notes(chosen: Report, request: Request, accounts: list[str]) -> Iterator[str]:
    from jobtide.analysis import caveats

    fetch, scope = request.fetch, request.scope
    if chosen.name == "budgets":
        accounts = [*accounts, *(budget.account for budget in request.budgets)]
        first = min((budget.since for budget in request.budgets if budget.since), default=None)
        scope = replace(scope, since=None if first and scope.until and first >= scope.until else first)
    if chosen.about != "profiles":
        subject = "managers" if chosen.about == "managers" else "jobs"
        yield from caveats.gap_notes(fetch, scope, "the period includes", subject)
        yield from caveats.reach_notes(fetch, scope, of_jobs=chosen.about == "jobs")
    if chosen.about == "managers" and (scope.accounts or scope.partitions):
        yield "managers have no account or partition, so none is selected"
    else:
        yield from caveats.account_notes(fetch, request.tree, accounts)
    yield from caveats.name_notes(fetch, scope)
    yield from billing_notes.tree_notes(request.tree)
    if "tree" in request.columns and not request.tree.accounts:
        yield "no tree of accounts is known, so each account stands alone"
    if chosen.counts_tasks:
        yield from caveats.array_notes(fetch, scope)
    if chosen.name == "utilization":
        yield from caveats.capacity_notes(fetch, scope)
    for quantity in chosen.needs:
        yield from caveats.uncounted_notes(fetch, scope, quantity)


def _sample_notes(request: Request, problems: list[Any], lake: "Lake") -> Iterator[str]:
    from jobtide.lake import manifest

    yield from filter(None, [manifest.sample_warning(lake)])
    if lake.has_samples():
        yield from gpu_notes.report_notes(
            (each for of_row in problems for each in of_row or ()), has_rates=bool(request.tariff.rates)
        )
    else:
        yield "the lake has no GPU samples: add a source with `prometheus`, or ingest saved ones"


def _price_notes(chosen: Report, request: Request, rows: list[Row], lake: "Lake") -> Iterator[str]:
    from jobtide.analysis.closing import rates_in_force
    from jobtide.lake import statements

    scope, tariff = request.scope, request.tariff
    if not (request.budgets if chosen.name == "budgets" else tariff.rates):
        yield f"there is no [[{'budget' if chosen.name == 'budgets' else 'rate'}]]; name the config with --config"
    for column in ("unpriced_attempts", "uncounted_attempts"):
        if any(row.get(column) for row in rows):
            yield f"some attempts are not priced in full, as no rate fits them or a quantity is unknown: see {column}"
    yield from billing_notes.hidden_rates(tariff.rates)
    damaged = dict(statements.faults(lake))
    closed = [statements.read(lake, month) for month in statements.months(lake) if month not in damaged]
    changed = [
        month
        for month, rates in rates_in_force(closed).items()
        for first, last in [month_span(month, closed[0].tz)]
        if first < (scope.until or last)
        and (scope.since or first) < last
        and not same_prices(rates, tariff.within(first, last))
    ]
    if changed and tariff.rates:
        yield f"this report uses the config's rates, and the statements for {some(sorted(changed))} have other rates"
