"""Takes people's names out of the credits and fees, and out of the use that retention has recorded."""

from collections.abc import Callable

import pyarrow as pa

from jobtide.core.privacy import pseudonym
from jobtide.lake import commits, parquet
from jobtide.lake.layout import ENTRIES, EXPIRED_USE, Lake
from jobtide.model.forgotten import Forgotten, is_pseudonym


def erase(lake: Lake, people: Forgotten) -> None:
    def scrubbed(rows: pa.Table) -> pa.Table:
        return _with_texts(_with_texts(rows, "user_name", people.in_text), "reason", people.in_text)

    def unnamed(rows: pa.Table) -> pa.Table:
        """The use of a login's next holder still counts for their budget."""
        pairs = zip(rows["user_name"].to_pylist(), rows["began_at"].to_pylist(), strict=True)
        names = [None if people.person(name, at.timestamp() if at else 0) else name for name, at in pairs]
        return _with_column(rows, "user_name", names)

    _rewrite(lake, ENTRIES, scrubbed)
    _rewrite(lake, EXPIRED_USE, unnamed)


def apply_key(lake: Lake, key: bytes | None, renamed: dict[str, str]) -> None:
    """For use that was copied from a lake with another key, or none. `renamed` has that lake's pseudonyms."""

    def rename(name: str) -> str:
        return renamed.get(name) or (pseudonym(name, key) if key and not is_pseudonym(name) else name)

    _rewrite(lake, EXPIRED_USE, lambda rows: _with_texts(rows, "user_name", rename))


def _with_texts(rows: pa.Table, column: str, change: Callable[[str], str]) -> pa.Table:
    return _with_column(rows, column, [text and change(text) for text in rows[column].to_pylist()])


def _with_column(rows: pa.Table, column: str, texts: list[str | None]) -> pa.Table:
    return rows.set_column(rows.column_names.index(column), column, pa.array(texts, pa.string()))


def _rewrite(lake: Lake, table: str, change: Callable[[pa.Table], pa.Table]) -> None:
    with lake.locked("entries"), commits.changing(lake, f"{table}-names") as draft_of:
        for path in (lake.root / name for name in commits.listing(lake, [table])):
            parquet.rewrite(path, draft_of(path), change)
