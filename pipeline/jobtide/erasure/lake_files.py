"""Takes forgotten people out of a lake's files. It is a step of upkeep, and goes on from where it was interrupted.

Tables are rewritten once, as the writer keeps the people out of later events. The raw archive is cleaned as it grows,
because later polls may still list their jobs.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jobtide.erasure import entry_erasure, log_erasure, row_erasure, statement_erasure
from jobtide.erasure.archive_erasure import ArchiveEraser, Position
from jobtide.erasure.row_erasure import JobNames
from jobtide.lake import commits, damage, forgotten, manifest, parquet, statements
from jobtide.lake.layout import Busy, Lake
from jobtide.model.forgotten import Forgotten
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.errors import JobtideError

SAVE_EVERY = 30  # seconds


class Progress(msgspec.Struct):
    people: int = 0  # how many of the forgotten people the tables are free of
    archive: Position = msgspec.field(default_factory=Position)


def erase(lake: Lake, on_file: Callable[[Path], object] = lambda path: None) -> None:
    """The caller holds the upkeep lock."""
    if not (people := forgotten.read(lake)):
        return
    progress, saved_at = _progress(lake), time.monotonic()
    if progress.people < len(people):
        if forgotten.erased_from(lake.ledger) < len(people):
            raise JobtideError(
                "the lake's writer does not know yet that a user is forgotten: run `jobtide forget` again"
            )
        _erase_from_tables(lake, people, on_file)
        log_erasure.erase(lake, people, on_file)
        entry_erasure.erase(lake, people)
        statement_erasure.erase(lake, people)
        forgotten.note_erased(lake)
        _save(lake, progress := Progress(len(people)))
    else:
        statement_erasure.erase(lake, people)  # one may have come back from a backup
    for path in ArchiveEraser(lake, people, progress.archive).run():
        on_file(path)
        if time.monotonic() - saved_at > SAVE_EVERY:
            _save(lake, progress)
            saved_at = time.monotonic()
    _save(lake, progress)


def tables_are_clean(lake: Lake) -> bool:
    return _progress(lake).people >= len(forgotten.read(lake))


def cleaned_through(lake: Lake) -> int | None:
    """Returns the last commit whose raw file is clean, or None if nobody is forgotten."""
    return _progress(lake).archive.commit if lake.forgotten.exists() else None


def job_names(lake: Lake, people: Forgotten) -> JobNames:
    def tables() -> Iterator[pa.Table]:
        for path in lake.files("job"):
            with suppress(OSError, ValueError):  # it is damaged, or was merged just now
                yield pq.ParquetFile(path).read(row_erasure.OF_JOB_NAMES)

    return row_erasure.job_names(tables(), people)


def _erase_from_tables(lake: Lake, people: Forgotten, on_file: Callable[[Path], object]) -> None:
    """Alerts come first, while the names of the jobs are still known."""
    with commits.locked(lake):
        entries = manifest.read(lake)
    names = job_names(lake, people)
    for family in sorted(FAMILIES, key=lambda family: family != "alert"):
        for path in lake.files(family):
            if damage.is_intact(lake, path, entries) and _mentions(path, table := f"{family}_events", people):
                with commits.changing(lake, "upkeep") as draft_of:
                    parquet.rewrite(path, draft_of(path), lambda rows: row_erasure.without(rows, table, people, names))
            on_file(path)
    for leftover in ("upkeep drafts", "repair", "retention"):
        lake.scratch(leftover)
    with suppress(Busy), lake.lock("statement closer"):  # one that is running drops its own draft
        statements.drop_draft(lake)


def _mentions(path: Path, table: str, people: Forgotten) -> bool:
    file = pq.ParquetFile(path)
    columns = row_erasure.naming_columns(table, file.schema_arrow.names)
    return bool(columns and pc.any(row_erasure.mentioning(file.read(columns), table, people)).as_py())


def _progress(lake: Lake) -> Progress:
    with suppress(FileNotFoundError, ValueError):  # without it, everything is looked at again
        return msgspec.msgpack.decode((lake.state / "erasure").read_bytes(), type=Progress)
    return Progress()


def _save(lake: Lake, progress: Progress) -> None:
    lake.replace(lake.state / "erasure", msgspec.msgpack.encode(progress))
