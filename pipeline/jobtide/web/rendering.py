"""Renders pages as HTML. Every value is escaped."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import jinja2

from jobtide import wording
from jobtide.web import lists
from jobtide.web.gpus import gpus
from jobtide.web.overview import overview
from jobtide.web.visit import NotFound, Visit
from jobtide.wording import stamp
from jobtide_connectors.errors import UsageError

# All paths have the same depth, so that relative links also work behind a proxy that adds a prefix.
PAGES: dict[str, Callable[[Visit], dict[str, Any]]] = {
    "": overview,
    "gpus": gpus,
    "jobs": lists.jobs,
    "job": lists.job,
    "workers": lists.workers,
    "profiles": lists.profiles,
    "profile": lists.profile,
}


def render(visit: Visit) -> tuple[int, str]:
    """Returns the HTTP status and the HTML."""
    page = PAGES[visit.path]
    try:
        return 200, _TEMPLATES.get_template(f"{page.__name__}.html").render(page(visit), visit=visit)
    except (UsageError, NotFound) as error:
        status = 404 if isinstance(error, NotFound) else 400
        return status, _TEMPLATES.get_template("problem.html").render(visit=visit, problem=str(error))


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if moment else ""


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def _data(value: object) -> str:
    """Encodes data as JSON for a chart. Times are in UTC with no zone suffix, as Plotly expects."""
    return json.dumps(value, default=lambda moment: moment.astimezone(UTC).isoformat(" ", "milliseconds")[:-6])


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jobtide.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["OUTCOMES"] = lists.OUTCOMES
_TEMPLATES.filters |= {"when": _when, "number": _number, "data": _data, "stamp": stamp}
_TEMPLATES.filters |= {each.__name__: each for each in (wording.duration, wording.size, wording.some, wording.counted)}
