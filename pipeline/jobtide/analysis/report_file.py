"""A report as one HTML file, with its charts. It has no script, and loads nothing."""

from collections.abc import Iterator
from pathlib import Path

import jinja2

from jobtide.analysis.question import Question
from jobtide.analysis.report import HEADLINES
from jobtide.analysis.result import Result, for_people
from jobtide.queries.cells import as_text
from jobtide.queries.scope import Row
from jobtide.wording import stamp

BARS = 120  # ten years of months


def html(question: Question, result: Result) -> Iterator[str]:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text())
    keys = [name for name in question.request.columns if name in result.columns]
    charts = {name: bars for name in HEADLINES[question.report.name] if (bars := _bars(result.rows[:BARS], keys, name))}
    return template.generate(
        name=question.report.name,
        scope=question.request.scope,
        accounts=question.accounts,
        keys=keys,
        result=result,
        charts=charts,
        for_people=for_people,
        stamp=stamp,
    )


def _bars(rows: list[Row], keys: list[str], figure: str) -> list[Row]:
    """A row has a second bar if it is compared with the period before."""
    bars = [
        {"label": " ".join(as_text(row[key]) for key in keys), "is_previous": name != figure, "value": row[name]}
        for row in rows
        for name in (figure, f"previous_{figure}")
        if row.get(name) is not None
    ]
    longest = max((bar["value"] for bar in bars), default=0)
    return [bar | {"percent": 100 * float(max(bar["value"], 0) / (longest or 1))} for bar in bars]
