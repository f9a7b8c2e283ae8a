"""The answer to a question: a table, and the warnings that go with it."""

from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

from jobtide.queries.cells import as_text, with_unit
from jobtide.queries.scope import Row

if TYPE_CHECKING:
    import duckdb
    import pandas
    import polars
    import pyarrow

SHOWN = 50  # rows in a notebook


@dataclass(repr=False)
class Result:
    """Read the `notes` before you rely on the figures: they say what is missing from them."""

    columns: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    currency: str | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return "\n".join([f"<Result: {len(self):,} rows of {', '.join(self.columns)}>", *self.notes])

    def fetchall(self) -> list[tuple[Any, ...]]:
        return [tuple(row[name] for name in self.columns) for row in self.rows]

    def arrow(self) -> "pyarrow.Table":
        """Money stays exact here, as in `rows`."""
        import pyarrow

        return pyarrow.table({name: [row[name] for row in self.rows] for name in self.columns})

    def df(self) -> "pandas.DataFrame":
        """Money becomes floats, so that it can be plotted."""
        return self._relation().df()

    def pl(self) -> "polars.DataFrame":
        return self._relation().pl()

    def _relation(self) -> "duckdb.DuckDBPyRelation":
        from jobtide.lake.reader import new_database

        return new_database().from_arrow(self.arrow())

    def _repr_html_(self) -> str:
        head = "".join(f"<th>{escape(name)}</th>" for name in self.columns)
        cells = (
            "".join(f"<td>{escape(for_people(row[name], name))}</td>" for name in self.columns)
            for row in self.rows[:SHOWN]
        )
        more = [f"the first {SHOWN} of {len(self):,} rows are shown"] * (len(self) > SHOWN)
        money = [f"amounts are in {self.currency}"] * bool(self.currency)
        notes = "".join(f"<li>{escape(note)}</li>" for note in (*more, *money, *self.notes))
        body = "".join(f"<tr>{each}</tr>" for each in cells)
        # Jupyter would take the text between two dollar signs for a formula.
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}<ul>{notes}</ul></div>'


def for_people(value: Any, column: str) -> str:
    if type(value) in (int, float) and (text := with_unit(value, column)):
        return text
    return f"{value:,.{2 if abs(value) >= 1 else 4}f}" if type(value) is float else as_text(value)
