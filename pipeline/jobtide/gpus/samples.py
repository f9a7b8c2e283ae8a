"""Writes GPU samples to a lake, so that each GPU and moment has one row however often it is delivered.

There is no ledger: new samples are compared with the files of their period. A sample that the lake has may still add
values, such as memory to utilization, and its file is then replaced. So any process may write samples, and whatever
was in doubt at a crash is simply delivered again.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jobtide.gpus import deliveries
from jobtide.gpus.sample_buffer import SampleBuffer
from jobtide.lake import catalog, commits, damage, manifest, sample_files
from jobtide.lake.imports import undone_imports
from jobtide.lake.layout import Lake, name_in_lake
from jobtide.lake.sql import path_literal, quoted
from jobtide.model.samples import GpuSeries

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BUFFERED = 1_000_000  # samples that are held in memory, and the most in one file
SMALL = 300_000  # a file with fewer samples is merged with others
_ORDER = f"ORDER BY {', '.join(sample_files.KEY)}"
_SAME = " AND ".join(f"old.{name} IS NOT DISTINCT FROM new.{name}" for name in sample_files.KEY)
# Two cards may have the same index, as on two machines with one name. Both are kept, so that the views can tell.
_SAME += " AND coalesce(gpu_serial(old.gpu_uuid) = gpu_serial(new.gpu_uuid), old.gpu_index IS NOT NULL)"
_NEW_KEY = ", ".join(f"new.{name}" for name in sample_files.KEY)
_DAYS = """
SELECT sampled_on, epoch_ms(min(sampled_at)), epoch_ms(max(sampled_at)), min(node), max(node) FROM incoming GROUP BY ALL
"""


class SampleWriter:
    def __init__(self, lake: Lake) -> None:
        self._lake, self._landed = lake, 0
        self._buffers = defaultdict[str | None, SampleBuffer](SampleBuffer)  # by import

    def add(self, cluster: str, series: GpuSeries, import_id: str | None = None) -> None:
        self._buffers[import_id].add(cluster, series)
        self._write_if_over(BUFFERED)

    def end_batch(self) -> None:
        """Marks a good place to end a file. Files that end where the input's files do overlap less."""
        self._write_if_over(SMALL)

    def flush(self) -> int:
        """Stores everything that was added since the last call, and returns how many of those samples were new."""
        self._write_if_over(1)
        landed, self._landed = self._landed, 0
        return landed

    def _write_if_over(self, count: int) -> None:
        if sum(map(len, self._buffers.values())) >= count:
            for import_id, buffer in self._buffers.items():
                self._write_buffer(buffer, import_id)
            self._buffers.clear()

    def _write_buffer(self, buffer: SampleBuffer, import_id: str | None) -> None:
        self._lake.create()
        with self._lake.locked("samples"), _scratch_database(self._lake) as database:
            if import_id and import_id in undone_imports(self._lake):  # a topic still has its samples
                return
            buffer.store(database, import_id)
            for day, *extent in database.execute(_DAYS).fetchall():
                database.execute(f"CREATE OR REPLACE VIEW new AS FROM incoming WHERE sampled_on = '{day}'")
                self._land(database, self._lake.samples / f"day={day}", *extent)

    def _land(self, database: "DuckDBPyConnection", day: Path, first: int, last: int, low: str, high: str) -> None:
        import duckdb

        def overlapping() -> list[Path]:
            spans = {path: sample_files.span_of(path) for path in day.glob("samples-*.parquet")}
            return [path for path, (since, until) in spans.items() if since <= last and first <= until]

        nodes = f"node BETWEEN {quoted(low)} AND {quoted(high)}"
        try:
            query = self._add_to_known(database, overlapping(), nodes)
        except duckdb.Error:
            entries = manifest.read(self._lake)
            for path in overlapping():
                damage.set_aside_if_damaged(self._lake, path, entries.get(name_in_lake(path)))
            query = self._add_to_known(database, overlapping(), nodes)
        with commits.changing(self._lake, "samples") as draft_of:
            draft = draft_of(day / sample_files.new_name(first, last))
            if not (count := _write(database, query, draft)):
                draft.unlink()
        self._landed += count

    def _add_to_known(self, database: "DuckDBPyConnection", files: list[Path], nodes: str) -> str:
        """Adds the missing values to the samples that these files have. Returns a query for the other samples."""
        if not files:
            return "FROM new"
        database.execute(f"""
            CREATE OR REPLACE TABLE known AS
            SELECT old.filename, {deliveries.CHANGES} AS changes, new.gpu_uuid, {_NEW_KEY}
            FROM (FROM {_read(files, with_filename=True)} WHERE {nodes}) old JOIN new ON {_SAME}""")
        for (name,) in database.execute("SELECT DISTINCT filename FROM known WHERE changes").fetchall():
            filled = f"SELECT {deliveries.MERGED} FROM {_read([Path(name)])} old LEFT JOIN new ON {_SAME}"
            with commits.changing(self._lake, "samples") as draft_of:
                _write(database, f"FROM ({filled}) {_ORDER}", draft_of(Path(name)))
        return f"FROM new ANTI JOIN known old ON {_SAME}"


def take_back(lake: Lake, import_id: str) -> None:
    """Removes what only this import gave. The caller holds the lock "samples"."""
    with _scratch_database(lake) as database, commits.changing(lake, "samples") as draft_of:
        for path in _holding(lake, database, import_id):
            draft = draft_of(path.with_name(sample_files.new_name(*map(int, sample_files.span_of(path)))))
            if not _write(database, f"FROM ({deliveries.without(import_id, _read([path]))}) {_ORDER}", draft):
                draft.unlink()
            draft_of(path).touch()


def count_only_from(lake: Lake, import_id: str) -> int:
    """Returns how many samples `take_back` would remove."""
    with lake.locked("samples"), _scratch_database(lake) as database:
        stored = _read(_holding(lake, database, import_id))
        query = f"SELECT (SELECT count(*) FROM {stored}) - count(*) FROM ({deliveries.without(import_id, stored)})"
        return int(database.execute(query).fetchall()[0][0])


def _holding(lake: Lake, database: "DuckDBPyConnection", import_id: str) -> list[Path]:
    files = [lake.root / name for name in commits.listing(lake, [lake.samples.name])]
    query = f"SELECT DISTINCT filename FROM {_read(files, with_filename=True)} WHERE {deliveries.is_from(import_id)}"
    return [Path(name) for (name,) in database.execute(query).fetchall()]


def merge_small_files(lake: Lake) -> None:
    """Each merge is small, because no samples can be written while it runs."""
    for day in lake.samples.glob("day=*/"):
        while _merge_some(lake, day):
            pass


def _merge_some(lake: Lake, day: Path) -> bool:
    """Joins small files, up to the size of a full one. Returns whether there were any."""
    with lake.locked("samples"), commits.changing(lake, "samples") as draft_of:
        entries, chosen, total = manifest.of_month(lake, day.name.removeprefix("day=")), list[Path](), 0
        for path in sorted(day.glob("samples-*.parquet"), key=sample_files.span_of):
            size = (entry.rows or 0) if (entry := entries.get(name_in_lake(path))) else SMALL
            if size < SMALL and total < BUFFERED and damage.is_intact(lake, path, entries):
                chosen.append(path)
                total += size
        if len(chosen) < 2:
            return False
        with _scratch_database(lake) as database:
            extent = f"SELECT epoch_ms(min(sampled_at)), epoch_ms(max(sampled_at)) FROM {_read(chosen)}"
            name = sample_files.new_name(*database.execute(extent).fetchall()[0])
            _write(database, f"FROM {_read(chosen)} {_ORDER}", draft_of(day / name))
        for path in chosen:
            draft_of(path).touch()
    return True


@contextmanager
def _scratch_database(lake: Lake) -> Iterator["DuckDBPyConnection"]:
    """The caller holds the lock "samples"."""
    from jobtide.lake.reader import new_database

    with new_database(threads="1", memory_limit="450MB", temp_directory=str(lake.scratch("samples"))) as database:
        yield database.execute(catalog.VIEWS["gpu_serial"].statement("gpu_serial"))


def _read(files: list[Path], *, with_filename: bool = False) -> str:
    listed = f"[{', '.join(map(path_literal, files))}]" if files else None
    return f"({catalog.with_columns(sample_files.STORED, listed, with_filename=with_filename)})"


def _write(database: "DuckDBPyConnection", query: str, path: Path) -> int:
    """Version 2 of Parquet stores the differences between times, and between the readings of a counter."""
    options = "FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, USE_TMP_FILE false"
    [(count,)] = database.execute(f"COPY ({query}) TO {quoted(str(path.absolute()))} ({options})").fetchall()
    return int(count)
