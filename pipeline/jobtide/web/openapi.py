"""The parameters and the limits of the answers in JSON, and their OpenAPI document."""

from importlib.metadata import version
from typing import Any

from jobtide.analysis.report import REPORTS
from jobtide.web.jobs import OUTCOMES, SORTS, WHICH

USUAL_LIMIT, LIMIT = 1000, 10_000  # rows in one reply
MOST_ROWS = 200_000  # of a report
PATIENCE = 30  # seconds for one request
AT_ONCE = 4  # requests; further ones wait
PATHS = {"report": "api/reports/{name}", "jobs": "api/jobs", "job": "api/jobs/{name}"}

_MEANINGS = {
    "since": "From this time, such as 2026-11, 2026-11-03T09:00 or 2h ago.",
    "until": "Before this time.",
    "period": "In place of since and until: such as March 2025, 2025-Q1 or last month.",
    "tz": "The zone of the given times, and of days and months; else UTC. Times in rows are always in UTC.",
    "cluster": "Only this cluster.",
    "account": "Only these accounts, and those below them, with commas.",
    "user": "Only these users, with commas.",
    "partition": "Only these partitions, with commas.",
    "by": "The columns to group by, with commas. Each report has its own.",
    "compare": "Add the main figures of the period before.",
    "q": "An id, user, account, partition, state or node, or a part of a name.",
    "name": "A part of the job's name.",
    "node": "Only the jobs on these nodes.",
    "outcome": f"Only the attempts with these outcomes, with commas: waiting, {', '.join(OUTCOMES)}.",
    "which": "Only the attempts that were queued, ran or ended in the period.",
    "sort": "The order. A minus puts the largest first.",
    "after": "The place in the list, as `next` gives it.",
    "offset": "The rows to skip.",
    "limit": "The most rows in the reply.",
}
_SCHEMAS: dict[str, dict[str, Any]] = {
    "compare": {"type": "boolean", "default": False},
    "which": {"type": "string", "enum": list(WHICH)},
    "sort": {"type": "string", "enum": [sign + name for name in SORTS for sign in ("", "-")], "default": "-queued"},
    "offset": {"type": "integer", "minimum": 0, "maximum": MOST_ROWS, "default": 0},
    "limit": {"type": "integer", "minimum": 1, "maximum": LIMIT, "default": USUAL_LIMIT},
}
_OF_JOBS = ("since", "until", "period", "tz", "cluster", "account", "user", "partition")
PARAMETERS = {
    "report": (*_OF_JOBS, "by", "compare", "offset", "limit"),
    "jobs": (*_OF_JOBS, "q", "name", "node", "outcome", "which", "sort", "after", "limit"),
    "job": ("cluster", "offset", "limit"),
}
_SUMMARIES = {
    "report": "A report, as `jobtide report` gives it",
    "jobs": "The attempts of jobs that waited or ran in the period",
    "job": "The story of a job, a task or an array, as `jobtide job` gives it",
}
_IN_PATH = {
    "report": {"type": "string", "enum": list(REPORTS)},
    "job": {"type": "string", "minLength": 1, "examples": ["7"]},
}
_ROWS = {
    "rows": {"type": "array", "items": {"type": "object"}},
    "notes": {"type": "array", "items": {"type": "string"}, "description": "What is missing from the figures."},
    "next": {"type": ["string", "null"], "description": "The query for the next rows, or null after the last."},
}


def document() -> dict[str, Any]:
    return {
        "openapi": "3.1.0",
        "info": {"title": "jobtide", "version": version("jobtide")},
        "servers": [{"url": ".."}],  # so that it holds under a path prefix
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}],
        "paths": {f"/{path}": {"get": _operation(kind)} for kind, path in PATHS.items()},
    }


def _operation(kind: str) -> dict[str, Any]:
    text, error = {"type": "string", "minLength": 1}, {"error": {"type": "string"}}
    in_path = [{"name": "name", "in": "path", "required": True, "schema": _IN_PATH[kind]}] if kind in _IN_PATH else []
    in_query = (
        {"name": name, "in": "query", "description": _MEANINGS[name], "schema": _SCHEMAS.get(name, text)}
        for name in PARAMETERS[kind]
    )
    responses = {
        "200": _json("The rows.", _ROWS),
        "400": _json("A parameter cannot be used, or the answer would cost too much.", error),
        "401": {"description": "The token is missing or wrong."},
        "403": {"description": "The request has not come through the site's login proxy."},
        "404": _json("There is no such report, or no such job that you may see.", error),
        "503": {"description": "The lake cannot be read."},
    }
    return {
        "operationId": kind,
        "summary": _SUMMARIES[kind],
        "parameters": [*in_path, *in_query],
        "responses": responses,
    }


def _json(description: str, properties: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"description": description, "content": {"application/json": {"schema": schema}}}
