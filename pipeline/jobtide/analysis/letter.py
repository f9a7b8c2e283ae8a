"""A report as a few lines of plain text, for mail."""

from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo

from jobtide.analysis.report import HEADLINES
from jobtide.analysis.result import Result, for_people

ROWS, WIDTH = 10, 40  # the most rows of a table, and characters of a cell
_PARTS = {  # by report: its title, and its figures
    "charges": ("Use and cost", "cpu_hours gpu_hours charge"),
    "budgets": ("Budgets", "user_name since budget unit used used_percent runs_out_on"),
    "efficiency": ("The most wasteful jobs", "cpu_efficiency wasted_cpu_hours wasted_gpu_hours wasted_cost"),
}
_HEADINGS = {"user_name": "user", "display_id": "job", "used_percent": "share used"}


def section(name: str, keys: Sequence[str], result: Result, zone: tzinfo) -> Iterator[str]:
    title, figures = _PARTS.get(name, (name.replace("-", " ").capitalize(), " ".join(HEADLINES[name])))
    wanted = [key for key in dict.fromkeys((*keys, *figures.split())) if key != "job_id"]
    columns = [column for column in wanted if any(row.get(column) is not None for row in result.rows)]
    if set(columns) <= set(keys):  # no figure is known
        return
    yield title + (f" ({result.currency})" if result.currency else "")
    headings = [
        _HEADINGS.get(each, each).replace("_", " ").replace("cpu", "CPU").replace("gpu", "GPU") for each in columns
    ]
    table = [headings, *([_cell(row[column], column, zone) for column in columns] for row in result.rows[:ROWS])]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    yield from ("  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    if len(result) > ROWS:
        yield f"  and {len(result) - ROWS:,} more"
    if "charge" in columns:
        yield f"  Total: {sum(row['charge'] or 0 for row in result.rows):f}"
    yield ""


def _cell(value: object, column: str, zone: tzinfo) -> str:
    """A job's name must not begin a line of its own."""
    if isinstance(value, datetime):
        return f"{value.astimezone(zone):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    return "".join(each if each.isprintable() else " " for each in for_people(value, column)[:WIDTH])
