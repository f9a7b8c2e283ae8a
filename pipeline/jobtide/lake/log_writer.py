"""Writes lines of logs to a lake, so that each has one row however often it is delivered.

As with GPU samples, there is no ledger: new lines are compared with the files of their period. A row's `imports` has
the ids of the imports that gave it, and is null once a live source has.
"""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jobtide.lake import commits, damage, log_files, manifest
from jobtide.lake.background import Background
from jobtide.lake.imports import undone_imports
from jobtide.lake.layout import Lake, name_in_lake
from jobtide.lake.sample_files import span_of
from jobtide.lake.writer import day_of
from jobtide.logs.columns import earlier_twins, keys_of, rows_where, with_columns
from jobtide.logs.reader import LINES
from jobtide.logs.repeats import SAME_LINE

BUFFERED = 200_000  # lines that are held in memory, and the most in one file
MOST_IMPORTS = 8  # of one line. Later ones count as live, because cron may ingest a growing log without end
DAY = 86_400_000_000
STORED = LINES.append(pa.field("imports", pa.string()))
_KEY = ("cluster", *SAME_LINE, "repeat")
Hide = Callable[[pa.Array], pa.Array]  # takes people out of messages, and changes nothing the second time
Draft = Callable[[Path], Path]


class LogWriter:
    """Lines wait in files in `folder` until they are committed."""

    def __init__(self, folder: Path, import_id: str | None = None) -> None:
        self._folder, self._import_id, self._writes = folder, import_id, Background(1)
        self._buffer, self._origins = list[pa.RecordBatch](), set[object]()

    def add(self, lines: pa.RecordBatch, origin: object) -> None:
        """Lines of the same origin are known to be distinct."""
        self._buffer.append(lines)
        self._origins.add(origin)
        if sum(map(len, self._buffer)) >= BUFFERED or sum(each.nbytes for each in self._buffer) > BUFFERED * 300:
            self._stage()

    def staged(self) -> list[Path]:
        """No lines may be added after this."""
        self._stage()
        self._writes.wait()
        self._writes.close()
        return sorted(self._folder.glob("*/*.parquet"), key=span_of)

    def commit(self, lake: Lake, hider: Callable[[], Hide | None]) -> int:
        """Returns how many lines were new. `hider` is called under the lock that an erasure takes too."""
        landed, staged = 0, self.staged()
        if not staged:
            return 0
        with lake.locked("logs"), commits.changing(lake, "logs") as draft_of:
            hide = hider()
            is_undone = self._import_id in undone_imports(lake)  # a topic still has its lines
            for path in () if is_undone else staged:
                landed += self._land(lake, path, hide, draft_of)
        shutil.rmtree(self._folder)
        return landed

    def _stage(self) -> None:
        if any(map(len, self._buffer)):
            self._writes.add(self._write_by_day, self._buffer, len(self._origins) > 1)
        self._buffer, self._origins = [], set()

    def _write_by_day(self, batches: list[pa.RecordBatch], may_repeat: bool) -> None:
        lines = pa.concat_batches(batches)
        lines = rows_where(lines, pc.equal(earlier_twins(lines, _KEY), 0)) if may_repeat else lines
        lines = with_columns(lines, imports=pa.repeat(pa.scalar(self._import_id, pa.string()), len(lines)))
        days = pc.divide(_times(lines), DAY)
        for day in pc.unique(days).to_pylist():
            own = rows_where(lines, pc.equal(days, day))
            (folder := self._folder / f"day={day_of(day)}").mkdir(parents=True, exist_ok=True)
            write(folder / _name(own), own)

    def _land(self, lake: Lake, staged: Path, hide: Hide | None, draft_of: Draft) -> int:
        day, (first, last) = lake.log_lines / staged.parent.name, span_of(staged)
        target = draft_of(day / staged.name)
        files = {path.name: path for folder in (day, target.parent) for path in folder.glob("lines-*.parquet")}
        near = [path for path in files.values() if span_of(path)[0] <= last and first <= span_of(path)[1]]
        moments = pq.read_table(staged, columns=["node", "logged_at"], partitioning=None) if near else None
        near = [path for path in near if _may_share_lines(lake, path, moments)]
        if not (near or hide):
            shutil.move(staged, target)
            return int(pq.read_metadata(target).num_rows)
        lines = hidden(read(staged), hide)
        for path in near:
            lines = self._without_known(lines, path, hide, draft_of(day / path.name))
        if len(lines):
            write(target, lines)
        return len(lines)

    def _without_known(self, lines: pa.RecordBatch, path: Path, hide: Hide | None, draft: Path) -> pa.RecordBatch:
        """Also notes in the file that this import, or a live source, has given its lines too."""
        stored = read(path)
        may_be_known = pc.is_in(stored["logged_at"], lines["logged_at"])
        old, new = keys_of(hidden(stored.filter(may_be_known), hide), _KEY), keys_of(lines, _KEY)
        is_known, imports = pc.replace_with_mask(may_be_known, may_be_known, pc.is_in(old, new)), stored["imports"]
        joined = pc.binary_join_element_wise(imports, pa.scalar(self._import_id, pa.string()), " ")
        joined = pc.if_else(pc.less(pc.count_substring(joined, " "), MOST_IMPORTS), joined, None)
        lacks_it = pc.invert(pc.match_substring(imports, self._import_id)) if self._import_id else pc.is_valid(imports)
        if (changes := pc.and_(is_known, lacks_it).fill_null(False)).true_count:
            write(draft, with_columns(stored, imports=pc.if_else(changes, joined, imports)))
        return rows_where(lines, pc.invert(pc.is_in(new, old)))


def read(path: Path) -> pa.RecordBatch:
    table = pq.ParquetFile(path).read()
    return pa.record_batch([column.combine_chunks() for column in table.select(STORED.names).columns], STORED)


def write(path: Path | pa.NativeFile, lines: pa.RecordBatch) -> None:
    """Most messages differ, so a dictionary of them would only take time."""
    options = {
        "write_statistics": ["cluster", "node", "logged_at"],
        "column_encoding": {"logged_at": "DELTA_BINARY_PACKED"},
    }
    repeating = ["cluster", "node", "program", "severity", "repeat", "imports"]
    pq.write_table(pa.table(lines), path, compression="zstd", use_dictionary=repeating, **options)


def copy_edges(lake: Lake, target: Lake) -> None:
    if lake.log_edges.exists():
        shutil.copytree(lake.log_edges, target.log_edges, dirs_exist_ok=True)


def take_back(lake: Lake, import_id: str) -> None:
    """Removes the lines that only this import gave. The caller holds the lock "logs"."""
    with commits.changing(lake, "logs") as draft_of:
        for path, _ in _holding(lake, import_id):
            lines = read(path)
            others = pc.ascii_trim(pc.replace_substring_regex(lines["imports"], f"{import_id} ?", ""), " ")
            lines = with_columns(lines, imports=others).filter(pc.not_equal(others, "").fill_null(True))
            if len(lines):
                write(draft_of(path), lines)
            else:
                draft_of(path).touch()


def count_only_from(lake: Lake, import_id: str) -> int:
    with lake.locked("logs"):
        return sum(pc.equal(imports, import_id).true_count for _, imports in _holding(lake, import_id))


def merge_small_files(lake: Lake) -> None:
    for day in lake.log_lines.glob("day=*/"):
        while _merge_some(lake, day):
            pass


def _merge_some(lake: Lake, day: Path) -> bool:
    with lake.locked("logs"), commits.changing(lake, "logs") as draft_of:
        entries, chosen, total = manifest.of_month(lake, day.name.removeprefix("day=")), list[Path](), 0
        for path in sorted(day.glob("lines-*.parquet"), key=span_of):
            size = (entry.rows or 0) if (entry := entries.get(name_in_lake(path))) else BUFFERED
            if size < BUFFERED // 4 and total + size <= BUFFERED and damage.is_intact(lake, path, entries):
                chosen.append(path)
                total += size
        if len(chosen) < 2:
            return False
        lines = pa.concat_batches(list(map(read, chosen)))
        write(draft_of(day / _name(lines)), lines)
        for path in chosen:
            draft_of(path).touch()
    return True


def _holding(lake: Lake, import_id: str) -> Iterator[tuple[Path, pa.Array]]:
    for path in (lake.root / name for name in commits.listing(lake, [log_files.TABLE])):
        imports = pq.ParquetFile(path).read(["imports"])["imports"].combine_chunks()
        if pc.match_substring(imports, import_id).true_count:
            yield path, imports


def _may_share_lines(lake: Lake, path: Path, moments: pa.Table) -> bool:
    """Files of the same period often have other nodes, or meet only at their edges."""
    try:
        stored = pq.ParquetFile(path).read(moments.column_names)
    except (OSError, ValueError):
        damage.set_aside_if_damaged(lake, path, manifest.entries_of(lake, [name_in_lake(path)]).get(name_in_lake(path)))
        if path.exists():
            raise
        return False
    first, last = pc.min_max(moments["logged_at"]).values()
    stored = stored.filter((pc.field("logged_at") >= first) & (pc.field("logged_at") <= last))
    same_time = stored.filter(pc.is_in(stored["logged_at"], moments["logged_at"])) if len(stored) else stored
    return len(same_time) > 0 and len(moments.join(same_time, moments.column_names, join_type="left semi")) > 0


def hidden(lines: pa.RecordBatch, hide: Hide | None) -> pa.RecordBatch:
    """`logger` gives its user's login as the program."""
    if not (hide and len(lines)):
        return lines
    return with_columns(lines, message=hide(lines["message"]), program=hide(lines["program"]))


def _times(lines: pa.RecordBatch) -> pa.Array:
    return lines["logged_at"].cast(pa.int64())


def _name(lines: pa.RecordBatch) -> str:
    return log_files.new_name(*(each.as_py() // 1000 for each in pc.min_max(_times(lines)).values()))
