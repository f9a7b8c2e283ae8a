"""Takes forgotten people out of the credits and fees. No amount changes."""

import pyarrow as pa

from jobtide.lake import commits, parquet
from jobtide.lake.layout import ENTRIES, Lake
from jobtide.model.forgotten import Forgotten


def erase(lake: Lake, people: Forgotten) -> None:
    def without(rows: pa.Table) -> pa.Table:
        erased = [
            row | {name: people.in_text(row[name]) for name in ("user_name", "reason")} for row in rows.to_pylist()
        ]
        return pa.Table.from_pylist(erased, rows.schema)

    with lake.locked("entries"), commits.changing(lake, ENTRIES) as draft_of:
        for path in (lake.root / name for name in commits.listing(lake, [ENTRIES])):
            parquet.rewrite(path, draft_of(path), without)
