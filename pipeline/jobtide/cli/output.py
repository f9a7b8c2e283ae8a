"""Prints rows. Text from users is escaped, so that neither a terminal nor a spreadsheet interprets it."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jobtide.cli.options import Output
from jobtide.queries.cells import as_json, as_text, csv_cell, with_unit
from jobtide.wording import Money
from jobtide_connectors.errors import JobtideError

if TYPE_CHECKING:
    from rich.progress import Progress

Row = dict[str, Any]
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def print_rows(columns: Sequence[str], rows: Iterable[Row], output: Output) -> None:
    if output is Output.jsonl:
        for row in rows:
            print(json.dumps(as_json(row)))
    elif output is Output.json:
        print("[", end="")
        for index, row in enumerate(rows):
            print(",\n" if index else "\n", json.dumps(as_json(row)), sep="", end="")
        print("\n]")
    elif output is Output.csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(map(csv_cell, columns))
        writer.writerows([csv_cell(row[name]) for name in columns] for row in rows)
    else:
        table = [[*map(printable, columns)], *([printable(as_text(row[name])) for name in columns] for row in rows)]
        widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
        for cells in table:
            padded = (cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=True))
            print("  ".join(padded).rstrip())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_figures(columns: Sequence[str], rows: Iterable[Row], output: Output, currency: str | None = None) -> None:
    """In a table, figures are right-aligned and have their units. The other forms keep the raw values."""
    rows = [{name: row[name] for name in columns} for row in rows]
    if output is Output.table:
        texts = dict(_for_people(name, [row[name] for row in rows], currency) for name in columns)
        columns, rows = (
            list(texts),
            [dict(zip(texts, cells, strict=True)) for cells in zip(*texts.values(), strict=True)],
        )
    print_rows(columns, rows, output)


def _for_people(name: str, values: list[Any], currency: str | None) -> tuple[str, list[Any]]:
    """Returns a column's heading and its cells. Plain numbers get the decimals that suit the whole column."""
    numbers = [value for value in values if type(value) in (int, float) and math.isfinite(value)]
    decimals = 0 if all(number == int(number) for number in numbers) else 4 if max(map(abs, numbers)) < 1 else 2

    def figure(value: Any) -> str | None:
        if isinstance(value, Money):
            return f"{value:f} {currency}" if currency else f"{value:f}"
        is_number = type(value) in (int, float) and math.isfinite(value)
        return with_unit(value, name) or f"{value:.{decimals}f}" if is_number else None

    heading = re.sub("_(bytes|joules|seconds)$", "", name) if with_unit(0, name) else name
    figures = list(map(figure, values))
    width = max(map(len, (heading, *filter(None, figures))))
    return heading, [text.rjust(width) if text else value for text, value in zip(figures, values, strict=True)]


def confirm() -> None:
    print("Go on? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        print()
        raise JobtideError("nothing is changed; --yes skips the question")


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"jobtide: {printable(note)}", file=sys.stderr)


def printable(text: str) -> str:
    return _CONTROL.sub(lambda control: repr(control[0])[1:-1], text)


def progress_bar() -> "Progress":
    """Returns a progress bar that is shown only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
