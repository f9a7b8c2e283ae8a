"""Writes GPU samples to a lake, so that each GPU and moment has one row however often it is delivered.

There is no ledger: new samples are compared with the files of their period. A sample that the lake has may still add
values, such as memory to utilization, and its file is then replaced. So any process may write samples, and whatever
was in doubt at a crash is simply delivered again.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jobtide.gpus.sample_buffer import SampleBuffer
from jobtide.lake import catalog, damage, manifest, sample_files
from jobtide.lake.layout import Lake, name_in_lake, sync
from jobtide.lake.manifest import Entry
from jobtide.lake.sql import path_literal, quoted
from jobtide.model.samples import MEASURES, GpuSeries

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BUFFERED = 1_000_000  # samples that are held in memory, and the most in one file
SMALL = 300_000  # a file with fewer samples is merged with others
_ADDABLE = ("gpu_uuid", "minor_number", *MEASURES)
_ORDER = f"ORDER BY {', '.join(sample_files.KEY)}"
_SAME = " AND ".join(f"old.{name} IS NOT DISTINCT FROM new.{name}" for name in sample_files.KEY)
# Two cards may have the same index, as on two machines with one name. Both are kept, so that the views can tell.
_SAME += " AND coalesce(gpu_serial(old.gpu_uuid) = gpu_serial(new.gpu_uuid), old.gpu_index IS NOT NULL)"
_ADDS = " OR ".join(f"(old.{name} IS NULL AND new.{name} IS NOT NULL)" for name in _ADDABLE)
_FILLED = ", ".join(f"coalesce(old.{name}, new.{name}) AS {name}" for name in _ADDABLE)
_DAYS = """
SELECT sampled_on, epoch_ms(min(sampled_at)), epoch_ms(max(sampled_at)), min(node), max(node) FROM incoming GROUP BY ALL
"""


class SampleWriter:
    def __init__(self, lake: Lake) -> None:
        self._lake, self._landed = lake, 0
        self._buffer = SampleBuffer()

    def add(self, cluster: str, series: GpuSeries) -> None:
        self._buffer.add(cluster, series)
        if len(self._buffer) >= BUFFERED:
            self._write_buffer()

    def end_batch(self) -> None:
        """Marks a good place to end a file. Files that end where the input's files do overlap less."""
        if len(self._buffer) >= SMALL:
            self._write_buffer()

    def flush(self) -> int:
        """Stores everything that was added since the last call, and returns how many of those samples were new."""
        if self._buffer:
            self._write_buffer()
        landed, self._landed = self._landed, 0
        return landed

    def _write_buffer(self) -> None:
        self._lake.create()
        with self._lake.locked("samples"), _scratch_database(self._lake) as database:
            self._buffer.store(database)
            for day, *extent in database.execute(_DAYS).fetchall():
                database.execute(f"CREATE OR REPLACE VIEW new AS FROM incoming WHERE sampled_on = '{day}'")
                self._land(database, self._lake.samples / f"day={day}", *extent)
        self._buffer = SampleBuffer()

    def _land(self, database: "DuckDBPyConnection", day: Path, first: int, last: int, low: str, high: str) -> None:
        import duckdb

        def overlapping() -> list[Path]:
            spans = {path: sample_files.span_of(path) for path in day.glob("*.parquet")}
            return [path for path, (since, until) in spans.items() if since <= last and first <= until]

        nodes = f"node BETWEEN {quoted(low)} AND {quoted(high)}"
        try:
            query = self._add_to_known(database, overlapping(), nodes)
        except duckdb.Error:
            entries = manifest.read(self._lake)
            for path in overlapping():
                damage.set_aside_if_damaged(self._lake, path, entries.get(name_in_lake(path)))
            query = self._add_to_known(database, overlapping(), nodes)
        if count := _write(database, query, draft := _scratch(self._lake) / "draft.parquet"):
            move_into_place(self._lake, draft, day / sample_files.new_name(first, last))
            self._landed += count

    def _add_to_known(self, database: "DuckDBPyConnection", files: list[Path], nodes: str) -> str:
        """Adds the missing values to the samples that these files have. Returns a query for the other samples."""
        if not files:
            return "FROM new"
        database.execute(f"""
            CREATE OR REPLACE TABLE known AS
            SELECT old.filename, {_ADDS} AS adds, new.gpu_uuid, {", ".join(f"new.{name}" for name in sample_files.KEY)}
            FROM (SELECT *, filename FROM {_read(files)} WHERE {nodes}) old JOIN new ON {_SAME}""")
        for (name,) in database.execute("SELECT DISTINCT filename FROM known WHERE adds").fetchall():
            filled = f"SELECT old.* REPLACE ({_FILLED}) FROM {_read([Path(name)])} old LEFT JOIN new ON {_SAME}"
            _write(database, f"FROM ({filled}) {_ORDER}", draft := _scratch(self._lake) / "draft.parquet")
            move_into_place(self._lake, draft, Path(name))
        return f"FROM new ANTI JOIN known old ON {_SAME}"


def move_into_place(lake: Lake, draft: Path, target: Path) -> None:
    """Adds or replaces a file. The manifest is right wherever this is interrupted."""
    sync(draft)
    name, entry = name_in_lake(target), Entry.of(draft, 0)
    with lake.locked("days"):
        for folder in (lake.manifest, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        manifest.announce(lake, name, entry)
        draft.replace(target)
        for folder in (target.parent, lake.samples, lake.root):
            sync(folder)
        manifest.update(lake, {name: entry})


def copy(lake: Lake, target: Lake, since: float, until: float) -> None:
    """Copies the files that have samples from the period, which is in Unix seconds."""
    for path in lake.samples.glob("day=*/*.parquet"):
        first, last = sample_files.span_of(path)
        if first < until * 1000 and since * 1000 <= last:
            shutil.copyfile(path, draft := target.state / "samples.parquet")
            move_into_place(target, draft, target.root / name_in_lake(path))


def small_files(parts: list[Path]) -> dict[Path, int]:
    """Returns the files that are worth merging, with their numbers of samples."""
    return {path: rows for path in parts if (rows := manifest.rows_of(path) or 0) < SMALL}


def merge(lake: Lake, parts: list[Path], folder: Path) -> None:
    """Writes a day's samples into the folder. Small files are joined, up to the size of a full one."""
    small, chosen = small_files(parts), list[Path]()
    for path in sorted(small, key=sample_files.span_of):
        if sum(small[each] for each in chosen) < BUFFERED:
            chosen.append(path)
    for path in parts:
        if path not in chosen or len(chosen) == 1:
            (folder / path.name).hardlink_to(path)
    if len(chosen) > 1:
        with _scratch_database(lake) as database:
            [span] = database.execute(
                f"SELECT epoch_ms(min(sampled_at)), epoch_ms(max(sampled_at)) FROM {_read(chosen)}"
            ).fetchall()
            _write(database, f"FROM {_read(chosen)} {_ORDER}", folder / sample_files.new_name(*span))


def _scratch(lake: Lake) -> Path:
    return lake.state / "samples"


@contextmanager
def _scratch_database(lake: Lake) -> Iterator["DuckDBPyConnection"]:
    """The caller holds the lock "samples"."""
    from jobtide.lake.reader import new_database

    shutil.rmtree(folder := _scratch(lake), ignore_errors=True)
    folder.mkdir()
    with new_database(threads="1", memory_limit="450MB", temp_directory=str(folder / "spill")) as database:
        yield database.execute(catalog.VIEWS["gpu_serial"].statement("gpu_serial"))


def _read(files: list[Path]) -> str:
    return f"read_parquet([{', '.join(map(path_literal, files))}], hive_partitioning = false)"


def _write(database: "DuckDBPyConnection", query: str, path: Path) -> int:
    """Version 2 of Parquet stores the differences between times, and between the readings of a counter."""
    options = "FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, USE_TMP_FILE false"
    [(count,)] = database.execute(f"COPY ({query}) TO {quoted(str(path.absolute()))} ({options})").fetchall()
    return int(count)
