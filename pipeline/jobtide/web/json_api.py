"""Answers in JSON, for programs. They are those of the page's screens, with its logins."""

import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from jobtide.analysis.comparison import compared
from jobtide.analysis.question import Question
from jobtide.analysis.report import HEADLINES, Report, find_report
from jobtide.analysis.result import Result
from jobtide.analysis.story import find_as_typed
from jobtide.analysis.timeline import told
from jobtide.config.given import typed_period
from jobtide.queries.cells import as_json
from jobtide.queries.scope import Row
from jobtide.web import jobs, reports
from jobtide.web.openapi import LIMIT, MOST_ROWS, PARAMETERS, PATIENCE, USUAL_LIMIT
from jobtide.web.snapshot import Snapshot
from jobtide.web.viewer import Viewer
from jobtide.web.visit import NotFound, Visit
from jobtide_connectors.errors import UsageError

Query = Mapping[str, str]


def respond(snapshot: Snapshot, kind: str, name: str, query: Query, viewer: Viewer) -> tuple[int, dict[str, Any]]:
    """Returns the HTTP status and the body. `kind` is a key of PARAMETERS."""
    (reader := snapshot.reader.session()).deadline = time.monotonic() + PATIENCE
    try:
        visit = _visit(replace(snapshot, reader=reader), kind, query, viewer)
        rows, notes, onward = _ANSWERS[kind](visit, name, query)
        notes = list(dict.fromkeys((*visit.notes(), *notes)))
    except (UsageError, NotFound) as error:
        return 404 if isinstance(error, NotFound) else 400, {"error": str(error).replace("--", "")}
    except TimeoutError:
        return 400, {"error": f"the answer takes more than {PATIENCE} s: choose a shorter period, or fewer jobs"}
    return 200, {"rows": as_json(rows), "notes": notes, "next": onward and f"?{urlencode({**query, **onward})}"}


def _visit(snapshot: Snapshot, kind: str, query: Query, viewer: Viewer) -> Visit:
    """A program would overlook a filter that is ignored, and get more than it has asked for."""
    for name, value in query.items():
        if name not in PARAMETERS[kind]:
            raise UsageError(f"there is no parameter {name[:40]!r}, only {', '.join(PARAMETERS[kind])}")
        if not all(part.strip() for part in value.split(",")) or "\0" in value:
            raise UsageError(f"{name}: a value is empty or cannot be read")
    filters = {name: value for name, value in query.items() if name not in ("period", "limit", "offset", "compare")}
    period = typed_period(*map(query.get, ("period", "since", "until", "tz")))
    filters |= {name: at.isoformat() for name, at in zip(("since", "until"), period, strict=True) if at}
    return Visit(snapshot, kind, filters | {"last": "all"}, viewer)


def _number(query: Query, name: str, usual: int, allowed: range) -> int:
    text = query.get(name, str(usual))
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) in allowed):
        raise UsageError(f"{name}: expected a number from {allowed[0]} to {allowed[-1]}")
    return int(text)


def _limit(query: Query) -> int:
    return _number(query, "limit", USUAL_LIMIT, range(1, LIMIT + 1))


def _page(rows: list[Row], query: Query) -> tuple[list[Row], Query | None]:
    end = (offset := _number(query, "offset", 0, range(MOST_ROWS + 1))) + _limit(query)
    return rows[offset:end], {"offset": str(end)} if end < len(rows) else None


def _report(visit: Visit, name: str, query: Query) -> tuple[list[Row], list[str], Query | None]:
    try:
        chosen = find_report(name)
    except UsageError as error:
        raise NotFound(error) from None
    if query.get("compare", "false") not in ("true", "false"):
        raise UsageError("compare: expected true or false")
    by = query.get("by", next(iter(chosen.groupings)))
    question, result = _result(visit, chosen, by)
    if query.get("compare") == "true":
        earlier = question.period_before()
        period = {name: getattr(earlier, name).isoformat() for name in ("since", "until")}
        _, before = _result(Visit(visit.snapshot, visit.path, {**visit.filters, **period}, visit.viewer), chosen, by)
        result = compared(result, before, question.request.columns, HEADLINES[chosen.name], earlier)
    shown, onward = _page(result.rows, query)
    return [{column: row[column] for column in result.columns} for row in shown], result.notes, onward


def _result(visit: Visit, chosen: Report, by: str) -> tuple[Question, Result]:
    question, run = reports.rows_of(visit, chosen, by)
    columns, found = run()
    if len(rows := list(islice(found, MOST_ROWS + 1))) > MOST_ROWS:
        raise UsageError(f"the report has more than {MOST_ROWS:,} rows: choose a shorter period, or another `by`")
    return question, Result(columns, rows, list(reports.notes_of(visit, question, rows)))


def _jobs(visit: Visit, _: str, query: Query) -> tuple[list[Row], list[str], Query | None]:
    found = jobs.jobs(visit)
    table: jobs.JobList = found["jobs"]
    table.most = _limit(query)
    rows = [{name: value for name, value in row.items() if not name.startswith("place_")} for row in table.rows]
    return rows, list(found["notes"]), {"after": table.encoded(table.rows[-1])} if table.next else None


def _job(visit: Visit, name: str, query: Query) -> tuple[list[Row], list[str], Query | None]:
    if "\0" in name or not (attempts := find_as_typed(visit.fetch, name, visit.scope.cluster)):
        raise NotFound(f"the lake has no job {name[:40]!r}{'' if visit.viewer.sees_all else ' that you may see'}")
    # What the samples say of a GPU depends on who else held one, so the story is gathered from all jobs.
    story = told(visit.snapshot.session().fetch, attempts, visit.snapshot.lake)
    rows, onward = _page(story.rows, query)
    return rows, story.notes, onward


_ANSWERS = {"report": _report, "jobs": _jobs, "job": _job}
