"""Takes forgotten people out of rows that are stored already, in the lake or in Iceberg."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from jobtide.model.events import Event
from jobtide.model.forgotten import PERSON_COLUMNS, TEXT_COLUMNS, Forgotten

JobNames = Mapping[tuple[str, str], set[str]]  # by cluster and display id
OF_JOB_NAMES = ("cluster", "display_id", "name", "user_name")


def naming_columns(table: str, columns: Iterable[str]) -> list[str]:
    """Returns those of the table's columns that may hold a login."""
    return [name for name in columns if name in (*PERSON_COLUMNS, *TEXT_COLUMNS.get(table.removesuffix("_events"), ()))]


def mentioning(rows: pa.Table, table: str, forgotten: Forgotten) -> pa.Array:
    """Returns for each row whether it may name a forgotten person."""
    found = pa.repeat(False, len(rows))
    for name in naming_columns(table, rows.column_names):
        hide = forgotten.canceller if name in PERSON_COLUMNS else forgotten.in_path
        values = [each for each in pc.unique(rows[name]).to_pylist() if each and (name == "text" or hide(each) != each)]
        found = pc.or_(found, pc.is_in(rows[name].combine_chunks(), pa.array(values, rows[name].type)))
    return found


def without(rows: pa.Table, table: str, forgotten: Forgotten, names: JobNames) -> pa.Table:
    if not pc.any(chosen := mentioning(rows, table, forgotten)).as_py():
        return rows
    changed = [in_row(row, forgotten, names) for row in _with_millis(rows.filter(chosen)).to_pylist()]
    for name in {*naming_columns(table, rows.column_names), "name"}.intersection(rows.column_names):
        field = rows.schema.field(name)
        values = pa.array([row[name] for row in changed], field.type)
        column = pc.replace_with_mask(rows[name].combine_chunks(), chosen, values)
        rows = rows.set_column(rows.schema.get_field_index(name), field, column)
    return rows


def in_row(row: Event, forgotten: Forgotten, names: JobNames) -> Event:
    hidden = forgotten.in_event(row)
    if "rule" in row and hidden != row:
        ids = {*(row.get("display_ids") or ()), *re.findall(r"\d[\w.+\[\]%-]*", row["summary"])}
        for name in sorted({name for each in ids for name in names.get((row["cluster"], each), ())}, key=len)[::-1]:
            hidden["summary"] = without_job_name(hidden["summary"], forgotten.in_text(name))
    return hidden


def without_job_name(text: str, name: str) -> str:
    """The built-in rules show a job's name in brackets."""
    if f" ({name})" in text:
        return text.replace(f" ({name})", "")
    return re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "…", text)


def job_names(job_events: Iterable[pa.Table], forgotten: Forgotten) -> JobNames:
    """Returns the names of the forgotten people's jobs, which alerts may quote."""
    found: dict[tuple[str, str], set[str]] = {}
    for rows in job_events:
        theirs = rows.filter(mentioning(rows, "job_events", forgotten)).drop_null()
        for row in theirs.group_by(list(OF_JOB_NAMES)).aggregate([]).to_pylist():
            found.setdefault((row["cluster"], row["display_id"]), set()).add(row["name"])
    return found


def _with_millis(rows: pa.Table) -> pa.Table:
    def number(column: Any) -> Any:
        return column.cast(pa.timestamp("ms", "UTC"), safe=False).cast(pa.int64())

    columns = (number(each) if pa.types.is_timestamp(each.type) else each for each in rows.columns)
    return pa.table(dict(zip(rows.column_names, columns, strict=True)))
