"""The warnings that go with a report, on the command line and on the page."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jobtide.analysis.report import Report, Request
from jobtide.billing import billing_notes
from jobtide.billing.closing import rates_in_force
from jobtide.gpus import gpu_notes
from jobtide.lake import manifest, statements
from jobtide.lake.layout import Lake
from jobtide.queries import caveats
from jobtide.queries.periods import month_span
from jobtide.queries.scope import Fetch, Row, Scope
from jobtide.wording import some


def row_notes(chosen: Report, request: Request, rows: list[Row], lake: Lake) -> Iterator[str]:
    """The warnings that depend on the result. They follow the general ones."""
    if chosen.name == "gpu-efficiency":
        yield from _sample_notes(request, rows, lake)
    elif chosen.is_priced:
        yield from _price_notes(chosen, request, rows, lake)
    if chosen.name == "budgets":
        yield from billing_notes.budget_notes(request.fetch, request.budgets)


def general_notes(chosen: Report, request: Request, accounts: Sequence[str]) -> Iterator[str]:
    """`accounts` are those that the user named. A warning may come twice."""
    fetch, scope = request.fetch, request.scope
    if chosen.name == "budgets":
        accounts = [*accounts, *(budget.account for budget in request.budgets)]
        first = min((budget.since for budget in request.budgets if budget.since), default=None)
        scope = replace(scope, cluster=None, since=None if first and scope.until and first >= scope.until else first)
    if chosen.about == "faults":
        yield from _log_notes(chosen, request)
    elif chosen.about != "profiles":
        subject = "managers" if chosen.about == "managers" else "jobs"
        yield from caveats.gap_notes(fetch, scope, "the period includes", subject)
        yield from caveats.reach_notes(
            fetch, scope, of_jobs=chosen.about == "jobs", with_expired=chosen.name == "budgets"
        )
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


def has_logs(fetch: Fetch, scope: Scope) -> bool:
    """Faults outlast `keep_logs`, and faults before and after the period show that it had logs too."""
    has_lines = "FROM log_lines WHERE $cluster AND logged_at >= $since AND logged_at < $until LIMIT 1"
    has_faults = "SELECT 1 FROM fault_events WHERE $cluster HAVING min(began_at) < $until AND max(last_at) >= $since"
    return bool(fetch(scope.fill(has_faults)) or fetch(scope.fill(has_lines)))


def _log_notes(chosen: Report, request: Request) -> Iterator[str]:
    fetch, scope = request.fetch, request.scope
    if not has_logs(fetch, scope):
        rest = "only NODE_FAIL and BOOT_FAIL show failures" if chosen.name == "reliability" else "it knows no faults"
        yield f"the lake has no nodes' logs of the period, so {rest}"
    if chosen.name == "reliability":
        yield from caveats.gap_notes(fetch, scope, "the period includes", "jobs")


def _sample_notes(request: Request, rows: list[Row], lake: Lake) -> Iterator[str]:
    yield from filter(None, [manifest.sample_warning(lake)])
    if lake.has_samples():
        yield from gpu_notes.report_notes(
            (each for row in rows for each in row["notes"] or ()), has_rates=bool(request.tariff.rates)
        )
        yield from gpu_notes.coverage_notes(request.fetch, rows, request.gpu_map)
    else:
        yield "the lake has no GPU samples: add a source with `prometheus`, or ingest saved ones"


def _price_notes(chosen: Report, request: Request, rows: list[Row], lake: Lake) -> Iterator[str]:
    scope, tariff = request.scope, request.tariff
    if not (request.budgets if chosen.name == "budgets" else tariff.rates):
        yield f"there is no [[{'budget' if chosen.name == 'budgets' else 'rate'}]]; name the config with --config"
    for column in ("unpriced_attempts", "uncounted_attempts"):
        if any(row.get(column) for row in rows):
            yield f"some attempts are not priced in full, as no rate fits them or a quantity is unknown: see {column}"
    yield from billing_notes.hidden_rates(tariff.rates)
    closed, _ = statements.survey(lake)
    changed = [
        month
        for month, rates in rates_in_force(closed).items()
        for first, last in [month_span(month, closed[0].tz)]
        if first < (scope.until or last)
        and (scope.since or first) < last
        and not tariff.prices_alike(rates, tariff.within(first, last))
    ]
    if changed and tariff.rates:
        yield f"this report uses the config's rates, and the statements for {some(sorted(changed))} have other rates"
