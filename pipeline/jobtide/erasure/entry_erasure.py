"""Takes people's names out of the credits and fees, and out of the use that retention has recorded."""

from collections.abc import Callable

import pyarrow as pa

from jobtide.core.privacy import pseudonym
from jobtide.erasure.log_erasure import new_names
from jobtide.lake import commits, parquet
from jobtide.lake.layout import ENTRIES, EXPIRED_USE, Lake
from jobtide.model.forgotten import Forgotten, is_pseudonym


def erase(lake: Lake, people: Forgotten) -> None:
    _rewrite(lake, ENTRIES, ("user_name", "reason"), people.in_text)
    _rewrite(lake, EXPIRED_USE, ("user_name",), lambda name: people.name(name) or name)


def apply_key(lake: Lake, key: bytes | None, origin: Lake) -> None:
    """For use that was copied from a lake with another key, or none."""
    renamed = new_names(origin, lake) if lake.names([EXPIRED_USE]) else {}

    def rename(name: str) -> str:
        return renamed.get(name) or (pseudonym(name, key) if key and not is_pseudonym(name) else name)

    _rewrite(lake, EXPIRED_USE, ("user_name",), rename)


def _rewrite(lake: Lake, table: str, columns: tuple[str, ...], change: Callable[[str], str]) -> None:
    def changed(rows: pa.Table) -> pa.Table:
        for name in columns:
            texts = pa.array([text and change(text) for text in rows[name].to_pylist()], pa.string())
            rows = rows.set_column(rows.column_names.index(name), name, texts)
        return rows

    with lake.locked("entries"), commits.changing(lake, f"{table}-names") as draft_of:
        for path in (lake.root / name for name in commits.listing(lake, [table])):
            parquet.rewrite(path, draft_of(path), changed)
