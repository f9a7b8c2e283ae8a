"""Keeps the stored tables `jobs`, `gpu_allocations` and `job_sources` up to date. Only the lake's writer has one.

A month's attempts are divided into numbered parts of a bounded size, each with one file in `jobs` and one in
`gpu_allocations`. The ledger knows the part of each attempt, so a flush rewrites only the parts that it changes.
"""

import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jobtide.lake import damage, job_files, manifest, parquet
from jobtide.lake.background import Background
from jobtide.lake.layout import Lake, is_of_jobs, name_in_lake
from jobtide.model.rows import TABLES, Row
from jobtide.model.states import FINAL

# An attempt that has got another key keeps an entry without a part, so that a stale row cannot bring it back.
INDEX = "CREATE TABLE IF NOT EXISTS parts (run_key TEXT PRIMARY KEY, part INTEGER, version INTEGER) WITHOUT ROWID"
EXPIRED = 0  # the part of an attempt that retention has removed: a frozen worker may still send it as running
PART = 16 << 20  # bytes in memory, or about 30,000 attempts
GPU = 150  # bytes that each GPU adds, as a row of `gpu_allocations`
OPEN = "open"
_JOBS, _GPUS, _SOURCES = TABLES


class JobTables:
    def __init__(
        self, lake: Lake, ledger: sqlite3.Connection, draft_of: Callable[[str], Path], writes: Background
    ) -> None:
        self._lake, self._ledger, self._draft_of, self._writes = lake, ledger, draft_of, writes
        self._waiting: list[pa.Table] = []
        self._waiting_size = 0
        self._extents: list[pa.Table] = []
        self.reload()

    def reload(self) -> None:
        """Call this after each commit."""
        self._entries = {name: entry for name, entry in manifest.read(self._lake).items() if is_of_jobs(name)}
        # By table and part. A file that is lost stays here until `drop_lost`.
        self._files = {
            (name.partition("/")[0], int(number)): self._lake.root / name
            for name in self._entries
            if (number := Path(name).name.partition("-")[0]).isdecimal()
        }

    def add(self, rows: pa.Table) -> None:
        """Each row replaces the one that has its key, or one of its former keys, unless that one is newer."""
        self._waiting += [rows] if len(rows) else []
        self._waiting_size += _size(rows)
        if self._waiting_size > PART:
            self.stage()

    def add_extents(self, extents: pa.Table) -> None:
        """Takes rows of `job_sources`, which widen those that it has."""
        self._extents.append(extents)

    def stage(self) -> None:
        if self._waiting:
            rows, self._waiting, self._waiting_size = pa.concat_tables(self._waiting), [], 0
            self._replace(*self._newest(rows))
        if self._extents:
            extents = job_files.widest(pa.concat_tables([self._read(_SOURCES, 0), *self._extents]))
            if not self._is_lost(_SOURCES, 0):
                self._write(_SOURCES, 0, OPEN, extents)
            self._extents = []

    def parts(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yields the rows of `jobs`. Rows may be added meanwhile."""
        self.stage()
        return (self._read(_JOBS, part, columns) for table, part in sorted(self._files) if table == _JOBS)

    def expire(self, ended_before: float, changed_before: float, before_removal: Callable[[list[str]], None]) -> bool:
        """Removes the attempts that ended before the one time, or have ended and last changed before the other.

        `before_removal` gets their keys. If it raises, nothing is removed.
        """
        keys, earliest = list[str](), dict[str, int]()
        for part in self.parts(["cluster", "run_key", "state", "ended_at", "last_seen_at", "changed_at", "queued_at"]):
            ended_at = pc.coalesce(part["ended_at"], part["last_seen_at"])
            is_old = pc.or_(_before(ended_at, ended_before), _before(part["changed_at"], changed_before))
            is_expired = pc.and_(is_old, _has_ended(part))
            keys += part["run_key"].filter(is_expired).to_pylist()
            kept = part.filter(pc.invert(is_expired)).group_by("cluster").aggregate([("queued_at", "min")])
            for cluster, at in zip(kept["cluster"].to_pylist(), kept[1].cast(pa.int64()).to_pylist(), strict=True):
                earliest[cluster] = min(at, earliest.get(cluster, at))
        if keys:
            before_removal(keys)
            stale = {key: part for key, (part, _) in self._look_up(keys).items()}
            self._ledger.executemany(f"UPDATE parts SET part = {EXPIRED} WHERE run_key = ?", zip(keys))
            self._replace(job_files.tabulated([]), stale)
            sources = (row for row in self.sources() if row["cluster"] in earliest)
            self.replace_sources(
                [row | {"first_at": max(row["first_at"], earliest[row["cluster"]])} for row in sources]
            )
        return bool(keys)

    def remove(self, cluster: str, job_ids: list[str]) -> list[str]:
        """Removes all attempts of these jobs as if they had never been stored. Returns their keys."""
        keys, wanted = list[str](), pa.array(job_ids, pa.string())
        for part in self.parts(["cluster", "job_id", "run_key", "former_run_keys"]):
            rows = part.filter(pc.and_(pc.equal(part["cluster"], cluster), pc.is_in(part["job_id"], wanted)))
            keys += rows["run_key"].to_pylist() + pc.list_flatten(rows["former_run_keys"]).to_pylist()
        stale = {key: part for key, (part, _) in self._look_up(keys).items()}
        self._ledger.executemany("DELETE FROM parts WHERE run_key = ?", zip(keys))
        self._replace(job_files.tabulated([]), stale)
        return keys

    def sources(self) -> list[Row]:
        self.stage()
        return job_files.rows_of(self._read(_SOURCES, 0), _SOURCES)

    def replace_sources(self, rows: list[Row]) -> None:
        self._write(_SOURCES, 0, OPEN, job_files.tabulated(rows, _SOURCES))

    def index_anew(self) -> None:
        """For a ledger that does not match the files."""
        self._ledger.execute("DELETE FROM parts")
        for table, part in [each for each in self._files if each[0] == _JOBS]:
            rows = self._read(table, part, ["run_key", "former_run_keys", "version"])
            gone = [(key, None, row["version"]) for row in rows.to_pylist() for key in row["former_run_keys"] or ()]
            self._ledger.executemany("INSERT OR IGNORE INTO parts VALUES (?, ?, ?)", gone)
            self._index(part, rows)

    @property
    def has_lost_files(self) -> bool:
        return not all(path.exists() for path in self._files.values())

    def refill_gpus(self) -> bool:
        """Writes the files of GPUs that were lost along with the manifest. Returns whether there were any."""
        self.stage()
        alone = [part for table, part in self._files if table == _JOBS and (_GPUS, part) not in self._files]
        lacking = [part for part in alone if job_files.holds_gpus(self._read(_JOBS, part, ["gres"]))]
        for part in lacking:
            jobs = self._read(_JOBS, part)
            self._write(_GPUS, part, _month_of(self._files[_JOBS, part]), job_files.gpu_allocations(jobs))
        return bool(lacking)

    def widen(self) -> bool:
        """Rewrites the parts that lack a column, as plain readers need one schema. Returns whether there were any."""
        self.stage()
        narrow = {part for (table, part), path in self._files.items() if _lacks_columns(table, path)}
        for part in sorted(filter(self._is_whole, narrow)):
            if (_JOBS, part) in self._files and len(jobs := self._read(_JOBS, part)):
                jobs = job_files.with_signs_of_life(jobs)
                self._write_part(part, _month_of(self._files[_JOBS, part]), jobs, job_files.gpu_allocations(jobs))
        return bool(narrow)

    def drop_lost(self) -> None:
        """Gives up the parts that have lost a file. The rows that are left of them are stored again."""
        lost = [key for key, path in self._files.items() if not path.exists()]
        parts = {part for table, part in lost if table != _SOURCES}
        left = [self._read(_JOBS, part) for part in parts]
        self._ledger.executemany("DELETE FROM parts WHERE part = ?", zip(parts))
        for table, part in {*lost, *((table, part) for table in (_JOBS, _GPUS) for part in parts)}:
            self._write(table, part, OPEN, job_files.tabulated([], table))
        for rows in left:
            self.add(rows)

    def _newest(self, rows: pa.Table) -> tuple[pa.Table, dict[str, int | None]]:
        """Returns the rows to store, and the part of each stored row that they replace."""
        keys, versions, formers = (rows[name].to_pylist() for name in ("run_key", "version", "former_run_keys"))
        known = self._look_up([*keys, *(key for each in formers if each for key in each)])
        ended = set(rows["run_key"].filter(_has_ended(rows)).to_pylist()) if known else set()
        newest = {key: version for key, (part, version) in known.items() if not (part == EXPIRED and key in ended)}
        chosen: dict[str, int | None] = {}  # the number of a row, or None for a former key
        for number, (key, version, former) in enumerate(zip(keys, versions, formers, strict=True)):
            if version >= newest.get(key, 0):
                chosen[key], newest[key] = number, version
                for each in (each for each in former or () if version >= newest.get(each, 0)):
                    chosen[each], newest[each] = None, version
        gone = [(key, newest[key]) for key, number in chosen.items() if number is None]
        self._ledger.executemany("REPLACE INTO parts VALUES (?, NULL, ?)", gone)
        kept = pa.array(sorted(number for number in chosen.values() if number is not None), pa.int64())
        return rows.take(kept), {key: known[key][0] for key in chosen.keys() & known.keys()}

    def _replace(self, new: pa.Table, stale: dict[str, int | None]) -> None:
        leaving, arriving = defaultdict[int, list[str]](list), defaultdict[str, list[pa.Table]](list)
        for key, part in stale.items():
            if part is not None:
                leaving[part].append(key)
        days = new["ended_at"].cast(pa.timestamp("ms")).cast(pa.date32(), safe=False).cast(pa.string())
        months = pc.fill_null(pc.utf8_slice_codeunits(days, 0, len("YYYY-MM")), OPEN)  # strftime is slow
        for month in months.unique().to_pylist():
            arriving[month].append(new.filter(pc.equal(months, month)))
        month_of = {part: _month_of(path) for (table, part), path in self._files.items() if table != _SOURCES}
        last = {month_of[part]: part for part in sorted(month_of)}
        for part, keys in sorted(leaving.items()):
            if (month := month_of.get(part)) and not (part == last[month] and month in arriving):
                jobs, gpus = self._without(part, keys)
                if _size(jobs) < PART // 4 and part != last[month] and self._is_whole(part):
                    arriving[month].append(jobs)  # so that a month does not crumble into small files
                    jobs, gpus = jobs.slice(0, 0), gpus.slice(0, 0)
                self._write_part(part, month, jobs, gpus)
        for month, tables in sorted(arriving.items()):
            self._append(month, pa.concat_tables(tables), last.get(month), leaving)

    def _append(self, month: str, new: pa.Table, part: int | None, leaving: dict[int, list[str]]) -> None:
        """Fills the month's last part, and then new ones."""
        if part is not None:
            jobs, gpus = self._without(part, leaving.get(part, []))
            room = max(PART - _size(jobs), 0) if self._is_whole(part) else 0
            fitting = _first(new, room)
            if len(fitting) or part in leaving:
                gpus = pa.concat_tables([gpus, job_files.gpu_allocations(fitting)])
                self._write_part(part, month, pa.concat_tables([jobs, fitting]), gpus)
                self._index(part, fitting)
            new = new.slice(len(fitting))
        while len(new):
            part, jobs = max((part for _, part in self._files), default=0) + 1, _first(new, PART, at_least=1)
            new = new.slice(len(jobs))
            self._write_part(part, month, jobs, job_files.gpu_allocations(jobs))
            self._index(part, jobs)

    def _without(self, part: int, keys: list[str]) -> tuple[pa.Table, pa.Table]:
        jobs, gpus, leaving = self._read(_JOBS, part), self._read(_GPUS, part), pa.array(keys, pa.string())
        jobs, gpus = (rows.filter(pc.invert(pc.is_in(rows["run_key"], leaving))) for rows in (jobs, gpus))
        return jobs, gpus

    def _is_whole(self, part: int) -> bool:
        return not any(self._is_lost(table, part) for table in (_JOBS, _GPUS))

    def _is_lost(self, table: str, part: int) -> bool:
        return (table, part) in self._files and not self._files[table, part].exists()

    def _read(self, table: str, part: int, columns: list[str] | None = None) -> pa.Table:
        """A file is checked first, because its next version would hide any damage."""
        self._writes.wait()
        path, types = self._files.get((table, part)), job_files.schema(table)
        if path and path.exists() and path.is_relative_to(self._lake.root / table):
            damage.set_aside_if_damaged(self._lake, path, self._entries.get(name_in_lake(path)))
        rows = pq.ParquetFile(path).read(columns, use_threads=False) if path and path.exists() else types.empty_table()
        names = columns or types.names
        for name in set(names) - set(rows.column_names):
            rows = rows.append_column(name, pa.nulls(len(rows), types.field(name).type))
        return rows.select(names).cast(pa.schema(map(types.field, names)))

    def _write_part(self, part: int, month: str, jobs: pa.Table, gpus: pa.Table) -> None:
        """A lost file stays listed, so that readers are warned of it."""
        for table, rows in ((_JOBS, jobs), (_GPUS, gpus)):
            if not self._is_lost(table, part):
                self._write(table, part, month, rows)

    def _write(self, table: str, part: int, month: str, rows: pa.Table) -> None:
        if old := self._files.pop((table, part), None):
            if name_in_lake(old) in self._entries:
                self._draft_of(name_in_lake(old)).touch()
            else:
                self._writes.wait()
                old.unlink()
        if len(rows):
            self._files[table, part] = self._draft_of(
                f"{table}/month={month}/{part:06}-{uuid.uuid4().hex[:12]}.parquet"
            )
            self._files[table, part].touch()
            self._writes.add(parquet.write, self._files[table, part], rows)

    def _index(self, part: int, jobs: pa.Table) -> None:
        entries = sorted(zip(jobs["run_key"].to_pylist(), jobs["version"].to_pylist(), strict=True))
        self._ledger.executemany(f"REPLACE INTO parts VALUES (?, {part}, ?)", entries)

    def _look_up(self, keys: Iterable[str]) -> dict[str, tuple[int | None, int]]:
        query = "SELECT run_key, part, version FROM parts WHERE run_key IN (SELECT value FROM json_each(?))"
        found = self._ledger.execute(query, [msgspec.json.encode(list(keys)).decode()])
        return {key: (part, version) for key, part, version in found}


def _lacks_columns(table: str, path: Path) -> bool:
    with suppress(OSError, pa.ArrowException):  # damage is found when the file is read
        return not set(TABLES[table]) <= set(pq.read_schema(path).names)
    return False


def _month_of(path: Path) -> str:
    return path.parent.name.removeprefix("month=")


def _size(jobs: pa.Table) -> int:
    return int(jobs.nbytes + GPU * (pc.sum(jobs["gpus"]).as_py() or 0))


def _first(jobs: pa.Table, room: int, at_least: int = 0) -> pa.Table:
    """Returns as many rows as fit."""
    sizes = pc.add(pc.multiply(pc.fill_null(jobs["gpus"], 0), float(GPU)), jobs.nbytes / max(len(jobs), 1))
    return jobs.slice(0, max(pc.sum(pc.less_equal(pc.cumulative_sum(sizes), room)).as_py() or 0, at_least))


def _has_ended(jobs: pa.Table) -> pa.ChunkedArray:
    return pc.is_in(jobs["state"], pa.array(FINAL))


def _before(times: pa.ChunkedArray, seconds: float) -> pa.ChunkedArray:
    return pc.less(times.cast(pa.int64()), int(seconds * 1000))
