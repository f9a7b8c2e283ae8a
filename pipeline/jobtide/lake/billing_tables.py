"""The tables of credits and fees, and those that keep bills and budgets as they were when jobs are erased or expire.

Nothing can rebuild them, so rows are only ever added, and a replay copies them.
"""

import shutil
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from jobtide.lake import commits, manifest
from jobtide.lake.layout import ENTRIES, ERASED_MATCHES, EXPIRED_USE, Lake
from jobtide.lake.sql import path_literal
from jobtide_connectors import clock

COLUMNS = {
    # A row is a credit or a fee. `user_name` has entered it.
    ENTRIES: {
        **dict.fromkeys(("entry_id", "kind", "account"), "VARCHAR"),
        "amount": "DECIMAL(24, 6)",
        **dict.fromkeys(("currency", "reason", "user_name"), "VARCHAR"),
        "entered_at": "TIMESTAMPTZ",
    },
    # A row says that a forgotten person met a rate's test: by their login or, if it has a job, by that job's name.
    ERASED_MATCHES: {
        "test": "VARCHAR",  # a digest
        "pseudonym": "VARCHAR",
        "cluster": "VARCHAR",
        "job": "VARCHAR",  # for a task, the id of its array
        "other_runs": "VARCHAR[]",  # the keys of the attempts under that id whose name did not meet it
    },
    # A row is a stretch of an attempt that retention has removed.
    EXPIRED_USE: {
        "removal": "BIGINT",  # counts up. An attempt that is ingested again is removed again
        "key_digest": "VARCHAR",
        "start_digest": "VARCHAR",  # recognises an attempt whose key was provisional
        **dict.fromkeys(("cluster", "account"), "VARCHAR"),
        "user_name": "VARCHAR",  # only if a budget was theirs
        **dict.fromkeys(("began_at", "ended_at"), "TIMESTAMPTZ"),
        **dict.fromkeys(("cpu_hours", "gpu_hours", "billing_hours"), "DOUBLE"),
        "exact_charge": "DECIMAL(38, 0)",
        "unpriced": "BOOLEAN",
    },
}


def add(lake: Lake, table: str, fetch: Callable[[str], object], query: str) -> None:
    """Commits the rows of the query, if it has any. The caller's lock makes it the only one that adds to the table."""
    with commits.changing(lake, table) as draft_of:
        write(draft_of(lake.root / name_for_today(table, f"added-{uuid.uuid4().hex[:16]}")), table, fetch, query)


def name_for_today(table: str, stem: str) -> str:
    return f"{table}/day={datetime.fromtimestamp(clock.now(), UTC).date()}/{stem}.parquet"


def write(draft: Path, table: str, fetch: Callable[[str], object], query: str) -> None:
    typed = ", ".join(f"{name}::{kind} AS {name}" for name, kind in COLUMNS[table].items())
    fetch(f"COPY (SELECT {typed} FROM ({query})) TO {path_literal(draft)} (COMPRESSION zstd)")
    if not manifest.rows_of(draft):
        draft.unlink()


def copy(lake: Lake, target: Lake) -> list[str]:
    """Copies these tables and `undone`, which is as lasting. Returns a message for each file that the lake has lost."""
    lost = manifest.lacking(lake, tables := [*COLUMNS, "undone"])
    with commits.changing(target, "billing") as draft_of:
        for name in set(commits.listing(lake, tables)).difference(lost):
            shutil.copyfile(lake.root / name, draft_of(lake.root / name))
    return [f"{lake.root / name} is missing or damaged" for name in lost]
