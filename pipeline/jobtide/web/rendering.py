"""Renders screens as HTML, and their lists as CSV. Every value is escaped."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import jinja2

from jobtide import wording
from jobtide.analysis.timeline import exit_status
from jobtide.lake.reader import Answer
from jobtide.model.faults import sentence
from jobtide.queries.cells import csv_cell
from jobtide.web import (
    alerts,
    formatting,
    gpus,
    job,
    jobs,
    nodes,
    overview,
    profiles,
    recency,
    reliability,
    reports,
    workers,
)
from jobtide.web.tables import Table
from jobtide.web.visit import NotFound, Visit
from jobtide_connectors.errors import UsageError

# The function that gathers what each screen shows. Its template has the same name.
_GATHERERS: dict[str, Callable[[Visit], dict[str, Any]]] = {
    "": overview.overview,
    "queue": jobs.queue,
    "jobs": jobs.jobs,
    "job": job.job,
    "gpus": gpus.gpus,
    "nodes": nodes.nodes,
    "node": nodes.node,
    "reliability": reliability.reliability,
    "alerts": alerts.alerts,
    **dict.fromkeys(("report", *reports.WITH_OWN_SCREEN), reports.report),
    "workers": workers.workers,
    "profiles": profiles.profiles,
    "profile": profiles.profile,
}


def gather(visit: Visit) -> dict[str, Any]:
    found = _GATHERERS[visit.path](visit)
    notes = list(chain(recency.notes(visit), visit.notes(), found.get("notes", ())))
    if not visit.viewer.sees_all:
        notes = [formatting.without_commands(note) for note in notes]
    return found | {"notes": [formatting.with_times_in(note, visit.zone) for note in dict.fromkeys(notes)]}


def render(visit: Visit) -> tuple[int, str]:
    """Returns the HTTP status and the HTML."""
    try:
        template = _TEMPLATES.get_template(f"{_GATHERERS[visit.path].__name__}.html")
        return 200, template.render(gather(visit), visit=visit)
    except (UsageError, NotFound) as error:
        return problem(visit, error)


def problem(visit: Visit, error: Exception) -> tuple[int, str]:
    html = _TEMPLATES.get_template("problem.html").render(visit=visit, problem=str(error), notes=())
    return 404 if isinstance(error, NotFound) else 400, html


def download(visit: Visit) -> tuple[str, Iterator[bytes]]:
    """Returns the name of the list that `csv` asks for, and all its rows, some at a time."""
    tables = {each.name: each for each in _GATHERERS[visit.path](visit).values() if isinstance(each, Table)}
    name = visit.choice("csv", list(tables)) or ""
    return name, _csv(tables[name].everything())


def _csv(answer: Answer) -> Iterator[bytes]:
    lines = chain([answer.columns], ([csv_cell(row[name]) for name in answer.columns] for row in answer.rows))
    while some := list(islice(lines, 2000)):
        csv.writer(text := io.StringIO()).writerows(some)
        yield text.getvalue().encode(errors="replace")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jobtide.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"OUTCOMES": jobs.OUTCOMES, "REPORTS": reports.TITLES, "breakdown": reports.breakdown}
_TEMPLATES.filters |= {
    each.__name__: each
    for each in (
        *(formatting.when, formatting.number, formatting.shown, formatting.heading, formatting.chart_data),
        *(formatting.with_code, formatting.with_times_in, recency.age, exit_status),
        *(wording.duration, wording.size, wording.some, wording.counted, sentence),
    )
}
_TEMPLATES.tests["quantity"] = formatting.is_number
for _macros in ("parts", "tables"):
    _TEMPLATES.globals[_macros] = _TEMPLATES.get_template(f"{_macros}.html").module
