"""The warnings that go with a report, on the command line and on the page."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from jobtide.analysis import capacity, efficiency, energy
from jobtide.analysis.report import Report, Request
from jobtide.billing import billing_notes
from jobtide.billing.closing import rates_in_force
from jobtide.gpus import gpu_notes
from jobtide.lake import manifest, statements
from jobtide.lake.layout import Lake
from jobtide.queries import caveats
from jobtide.queries.periods import month_span
from jobtide.queries.scope import Fetch, Row, Scope, Sql
from jobtide.wording import counted, some, stamp

_SUBJECTS = {  # a table of what a report is about, with the columns for each row's beginning and end
    "jobs": ("job_spans", "queued_at", "counted_until"),
    "nodes": ("node_capacity", "began_at", "counted_until"),
    "faults": ("faults", "began_at", "last_at"),
    "quotas": ("quota_spans", "began_at", "counted_until"),
    "managers": ("manager_events", "occurred_at", "occurred_at"),
    "profiles": ("profile_events", "occurred_at", "occurred_at"),
}
_COUNTED = dict.fromkeys(("gpu-hours", "gpu-efficiency"), "held a GPU") | {"nodes": "was down or drained"}
_COUNTED |= dict.fromkeys(("cpu-hours", "efficiency", "energy", "charges"), "ran") | {"pending": "was seen to wait"}
_COUNTED |= {"utilization": "shows the nodes' capacity", "idle-gpus": "shows the nodes' GPUs", "failures": "ended"}
_KNOWN = """
SELECT
    min($first) AS first, max($last) AS last, countif($first < $until AND $last >= $since) AS within,
    countif($first < $until AND $last >= $since AND $fits) AS chosen
FROM $table WHERE $cluster
"""
# A saved poll that shows no change leaves no trace, whereas a live source has heartbeats.
_PRESUMED_UP = """
SELECT cluster, heard_at, greatest(known_until, logged_until) AS counted_until
FROM coverage
JOIN nodes_heard USING (cluster)
LEFT JOIN (SELECT cluster, max(last_at) AS logged_until FROM fault_events GROUP BY 1) USING (cluster)
SEMI JOIN node_capacity USING (cluster)
WHERE $cluster AND counted_until > heard_at + INTERVAL 1 DAY AND meets(heard_at, counted_until, $since, $until)
ORDER BY 1
"""


def row_notes(chosen: Report, request: Request, rows: list[Row], lake: Lake) -> Iterator[str]:
    """The warnings that depend on the result. They follow the general ones."""
    if chosen.name == "gpu-efficiency":
        yield from _sample_notes(request, rows, lake)
    elif chosen.name == "efficiency":
        yield from efficiency.notes(rows, request.columns)
    elif chosen.name == "energy":
        yield from energy.notes(rows, request.energy)
    elif chosen.is_priced:
        yield from _price_notes(chosen, request, rows, lake)
    if chosen.name == "budgets":
        yield from billing_notes.budget_notes(request.fetch, request.budgets, request.tariff.aliases)


def general_notes(chosen: Report, request: Request, accounts: Sequence[str]) -> Iterator[str]:
    """`accounts` are those that the user named. A warning may come twice."""
    fetch, scope = request.fetch, request.scope
    if chosen.name == "budgets":
        yield from ["a budget counts the jobs of all partitions, so that filter is not used"] * bool(scope.partitions)
        accounts = [*accounts, *(budget.account for budget in request.budgets)]
        first = min((budget.since for budget in request.budgets if budget.since), default=None)
        scope = replace(scope, cluster=None, since=None if first and scope.until and first >= scope.until else first)
    if chosen.about == "faults":
        yield from _log_notes(chosen, request)
    elif chosen.about not in ("profiles", "quotas"):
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
        yield from capacity.notes(fetch, scope, request.capacity, request.columns)
    for quantity in chosen.needs:
        yield from caveats.uncounted_notes(fetch, scope, quantity)


def why_empty(chosen: Report, request: Request) -> Iterator[str]:
    """Names the first of these that is missing: any data, data of the period, and jobs that fit the filters."""
    scope, (table, first, last) = request.scope, _SUBJECTS[chosen.about]
    is_filtered = chosen.about in ("jobs", "quotas") and bool(scope.accounts or scope.users or scope.partitions)
    names = {"table": Sql(table), "first": Sql(first), "last": Sql(last)}
    [known] = request.fetch(scope.fill(_KNOWN, fits=Sql(scope.fill("$jobs" if is_filtered else "true")), **names))
    if chosen.name == "budgets":
        yield from ["there are no rows, as no budget is chosen and in force"] * bool(request.budgets)
    elif known["first"] is None:
        what = "limits or shares, which the Slurm preset reads" if chosen.about == "quotas" else chosen.about
        yield f"there are no rows, as {f'the cluster {scope.cluster}' if scope.cluster else 'the lake'} has no {what}"
    elif not known["within"]:
        span = f"from {stamp(known['first'])} to {stamp(known['last'])}"
        yield f"there are no rows, as the period has none of the lake's {chosen.about}, which are {span}"
    elif not known["chosen"]:
        within = counted(known["within"], "attempt" if chosen.about == "jobs" else "sample")
        yield f"there are no rows, as the filters choose none of the period's {within}"
    else:
        which = "chosen" if is_filtered else "in the period"
        yield f"there are no rows, as nothing {which} {_COUNTED.get(chosen.name, 'counts for this report')}"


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
        for row in fetch(scope.fill(_PRESUMED_UP)):
            yield (
                f"the nodes of {row['cluster']} count in their last known state from {stamp(row['heard_at'])}"
                f" to {stamp(row['counted_until'])}, although they may not have been watched"
            )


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
