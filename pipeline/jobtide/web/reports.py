"""The screens of reports. They run the same queries as `jobtide report`, and show the same warnings."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from jobtide.analysis.question import Question
from jobtide.analysis.report import HEADLINES, REPORTS, Report, Request, find_report
from jobtide.billing.budgets import Budget
from jobtide.lake.reader import Answer
from jobtide.queries.periods import UNITS
from jobtide.queries.scope import Row, Scope, Sql
from jobtide.web import allowed
from jobtide.web.tables import Table
from jobtide.web.visit import NotFound, Visit
from jobtide_connectors.errors import UsageError

MOST = 20_000  # rows that can be paged through; a download has all
_TITLES = {
    "gpu-efficiency": "GPU efficiency",
    "gpu-hours": "GPU-hours",
    "cpu-hours": "CPU-hours",
    "idle-gpus": "Idle GPUs",
}
TITLES = {name: _TITLES.get(name, name.capitalize()) for name in REPORTS}
WITH_OWN_SCREEN = {name: name for name in ("charges", "budgets", "utilization")}
WITH_OWN_SCREEN |= {"waste": "efficiency", "efficiency": "gpu-efficiency", "energy": "energy"}
# What the lake or the config must have for a report to be offered. The others need jobs.
_NEEDS = {"gpu-hours": "gpus", "idle-gpus": "gpus", "gpu-efficiency": "samples", "efficiency": "usage"}
_NEEDS |= {"limits": "quotas", "shares": "quotas", "utilization": "capacity", "reliability": "hardware"}
_NEEDS |= {"churn": "managers"} | {name: name for name in ("energy", "budgets", "nodes", "faults", "profiles")}
_NO_ROWS = "there are no rows"


def report(visit: Visit) -> dict[str, Any]:
    chosen = _chosen(visit)
    has_tree = visit.path == "charges" and (visit.viewer.sees_all or visit.viewer.accounts)
    usual = "tree" if has_tree else "user,name" if visit.path == "waste" else next(iter(chosen.groupings))
    by = visit.filters.get("by", usual).lower()
    table, notes = table_of(visit, chosen, by)
    _lead_with(table, [*chosen.columns(by), *HEADLINES[chosen.name]])
    if visit.path == "budgets" and by == "account":
        _arrange_in_tree(visit, table)
    if "advice" in table.shown:  # the notes sum up the back-test, and the download has all columns
        table.shown = [name for name in table.shown if not name.startswith(("suggested_", "backtest_"))]
        _lead_with(table, [*chosen.columns(by), "advice"])
    return {
        "offered": [name for name in REPORTS if name in (*_offered(visit), chosen.name)],
        "notes": [note for note in notes if not note.startswith(_NO_ROWS)],
        "why_empty": next((note for note in notes if note.startswith(_NO_ROWS)), None),
        "report": chosen,
        "by": by,
        "table": table,
        "command": _command(visit, chosen, by),
    }


def _offered(visit: Visit) -> list[str]:
    return [name for name in REPORTS if _NEEDS.get(name, "jobs") in visit.snapshot.contents]


def _chosen(visit: Visit) -> Report:
    usual = next(iter(_offered(visit) or REPORTS))
    return find_report(WITH_OWN_SCREEN.get(visit.path) or visit.filters.get("name", usual))


def breakdown(visit: Visit, row: Row, column: str) -> str | None:
    """Returns the link from a report's user to their jobs, or from its account to its users."""
    if visit.path not in ("report", *WITH_OWN_SCREEN) or row.keys() & {"display_id", *UNITS}:
        return None
    kind, scope = column.removesuffix("_name"), visit.scope
    if "budget" in row:
        until = min(filter(None, (row["until"], scope.until)), default=None)
        times = {key: at and visit.stamp(at) for key, at in (("since", row["since"]), ("until", until))}
        whose = {"account": row["account"], "user": row.get("user_name"), "cluster": row["cluster"]}
        return visit.link("charges", by="job" if kind == "user" else "user", last="all", **whose, **times)
    own = {kind: row[column]} | {key: row[key] for key in ("cluster", "account", "partition") if row.get(key)}
    if (finer := "job" if kind == "user" else "user") in _chosen(visit).groupings:
        return visit.link(None, by=finer, **own)
    return visit.link("jobs", last=visit.filters.get("last", visit.screen.period), **own)


def _lead_with(table: Table, first: list[str]) -> None:
    """A phone shows only the first few columns."""
    table.shown = list(dict.fromkeys([*(name for name in first if name in table.shown), *table.shown]))


def _arrange_in_tree(visit: Visit, budgets: Table) -> None:
    """Shows each budget at its account's place in the tree."""
    assert isinstance(budgets.source, list)
    for row in budgets.source:
        clusters = [row["cluster"]] if row["cluster"] else [each["cluster"] for each in visit.chosen]
        lineages = (visit.snapshot.tree.lineage(each, row["account"]) for each in clusters)
        row["tree"] = "/".join(reversed(max(lineages, key=len, default=[row["account"]])))
    budgets.source.sort(key=lambda row: (row["tree"].split("/"), row.get("user_name") or ""))
    budgets.shown = ["tree", *(name for name in budgets.shown if name != "account")]
    _lead_with(budgets, ["tree", "user_name", "used_percent", "runs_out_on", "remaining", "used", "budget", "unit"])


def _request(visit: Visit, chosen: Report, by: str) -> Request:
    """The scope hides others' jobs here, and not the views: a GPU that someone else holds is not idle."""
    try:
        columns = chosen.columns(by)
    except UsageError as error:
        raise UsageError(str(error).removeprefix("--")) from None
    snapshot, scope = visit.snapshot, visit.scope
    request = snapshot.config.request(snapshot.session().fetch, scope, columns, snapshot.tree)
    return replace(request, budgets=_budgets(visit))


def _budgets(visit: Visit) -> list[Budget]:
    budgets = visit.snapshot.config.budgets
    if visit.viewer.sees_all:
        return budgets
    managed = {name for _, name in visit.snapshot.tree.below(visit.viewer.accounts)}
    own = (visit.viewer.name or "").lower()
    return [
        each
        for each in budgets
        if (each.user and each.user.lower() == own) or (each.account.lower() in managed and _sees_whole(visit, each))
    ]


def _sees_whole(visit: Visit, budget: Budget) -> bool:
    """On another cluster, the account may be in another part of the tree. The budget's use would then be too low."""
    scope = Scope(cluster=budget.cluster, accounts=visit.snapshot.tree.below([budget.account]))
    query = scope.fill("FROM jobs WHERE $jobs AND $visible IS NOT true LIMIT 1", visible=Sql(visit.visible))
    return not visit.snapshot.session().fetch(query)


def rows_of(visit: Visit, chosen: Report, by: str) -> tuple[Question, Callable[[], Answer]]:
    """Returns a function that runs the report, and gives what the viewer may see of it."""
    if not (visit.viewer.sees_all or chosen.name in allowed.REPORTS):
        raise NotFound(f"Only administrators may see the report {chosen.name}.")
    snapshot = visit.snapshot
    question = Question(chosen, _request(visit, chosen, by), snapshot.reader, snapshot.lake, visit.names("account"))
    managed = {name.lower() for name in visit.viewer.accounts if not visit.viewer.sees_all}
    withheld = () if visit.viewer.sees_all else allowed.REPORTS[chosen.name]

    def run() -> Answer:
        columns, rows = question.run()
        if "tree" in columns and managed:  # an account above the viewer's would show only their part of its total
            rows = (row for row in rows if managed.intersection((row["tree"] or "").lower().split("/")))
        rows = ({name: value for name, value in row.items() if name not in withheld} for row in rows)
        return Answer([name for name in columns if name not in withheld], rows)

    return question, run


def table_of(visit: Visit, chosen: Report, by: str) -> tuple[Table, list[str]]:
    """Runs a report, and returns its first rows, with its warnings."""
    question, run = rows_of(visit, chosen, by)
    (columns, found), request = run(), question.request
    rows = list(islice(found, MOST + 1))
    cut = f"only the first {MOST:,} rows are listed, and the other warnings are about those; the download has all"
    notes = [*[cut] * (len(rows) > MOST), *notes_of(visit, question, rows)]
    shown = [name for name in columns if name in request.columns or any(row[name] is not None for row in rows)]
    shown = [name for name in shown if name != "job_id" or "display_id" not in shown]
    table = Table(visit, chosen.name, rows[:MOST], shown or columns, is_main=True, keeps_cluster=True, download=run)
    return table, notes


def notes_of(visit: Visit, question: Question, rows: list[Row]) -> Iterator[str]:
    chosen, request = question.report, question.request
    if chosen.name == "utilization" and (request.scope.users or request.scope.accounts or request.scope.visible):
        yield "allocated hours and utilization count only the jobs that you see here; the other hours are the cluster's"
    if chosen.name == "reliability" and not visit.viewer.sees_all:
        yield "node-days and hardware failures are the cluster's; what they cost other people's jobs is not shown"
    if chosen.name == "budgets" and not (visit.viewer.sees_all or request.budgets):
        yield "you have no budget, and manage no account that has one"
        return
    if "tree" in request.columns and not visit.viewer.sees_all and visit.viewer.accounts:
        yield "only the accounts that you manage are listed; grouping by account also shows your own jobs elsewhere"
    for note in chain(question.general_notes(visit.fetch), question.row_notes(visit.fetch, rows)):
        if visit.viewer.sees_all or not re.match("the lake has no (user|partition)|no job has the account", note):
            yield note


def _command(visit: Visit, chosen: Report, by: str) -> str:
    scope = visit.scope
    times = {name: at and visit.stamp(at) for name, at in (("since", scope.since), ("until", scope.until))}
    filters = {name: visit.filters.get(name) for name in ("cluster", "user", "account", "partition", "tz")}
    config = visit.snapshot.config
    paths = {name: path and str(path.absolute()) for name, path in (("config", config.file), ("lake", config.lake))}
    options = times | {"by": by} | filters | paths
    words = (word for name, value in options.items() if value for word in (f"--{name}", value))
    return shlex.join(["jobtide", "report", chosen.name, *words])
