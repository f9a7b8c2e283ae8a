"""Merging the small files of a day, and removing days past their retention.

Only the process of the lake's writer may. It can go on writing meanwhile.
"""

import ctypes
import shutil
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from jobtide.lake import archive, parquet
from jobtide.lake.layout import Lake, sync
from jobtide.lake.schemas import SCHEMAS
from jobtide.lake.summarise import summarise

Joiner = Callable[[list[Path], Path], None]  # writes what the parts hold into a folder
GRACE = 600  # seconds that a replaced folder is kept, for readers who are listing it
CROWD = 30  # files that a table may have of today
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def tidy(lake: Lake, keep_raw: float | None, keep_events: float | None) -> None:
    with lake.turn("upkeep"):
        trash = lake.state / "trash"
        trash.mkdir(exist_ok=True)
        for old in trash.iterdir():
            if abs(time.time() - int(old.name.partition("-")[0])) > GRACE:
                shutil.rmtree(old)
        _expire(lake, keep_raw, keep_events, trash)
        _merge_crowded(lake, trash)
        summarise(lake, _new_name(trash))


def _expire(lake: Lake, keep_raw: float | None, keep_events: float | None, trash: Path) -> None:
    for table, keep in ((lake.raw, keep_raw), *((lake.table(family), keep_events) for family in SCHEMAS)):
        for day in _days_before(table, keep) if keep else ():
            with lake.turn("days"):
                day.rename(_new_name(trash))


def _merge_crowded(lake: Lake, trash: Path) -> None:
    joiners: dict[Path, Joiner] = {lake.table(family): partial(_join_events, family) for family in SCHEMAS}
    joiners[lake.raw] = _join_raw
    crowded = [day for table in joiners for day in table.glob("day=*") if _is_crowded(day)]
    if crowded and _can_exchange(trash):
        for day in crowded:
            _merge(lake, day, joiners[day.parent], _new_name(trash))


def _is_crowded(day: Path) -> bool:
    """A query pays for each file that it opens, so today's events cannot wait until tomorrow."""
    parts = _parts(day)
    return len(parts) > 1 if day.name < _name_of_day(0) else len(parts) > CROWD and parts[0].suffix == ".parquet"


def _merge(lake: Lake, day: Path, join: Joiner, draft: Path) -> None:
    """Until the exchange the merged folder is mere trash, and after it the old one is: no crash can double a row."""
    draft.mkdir()
    join(parts := _parts(day), draft)
    shutil.copymode(day, draft)
    for path in draft.iterdir():
        sync(path)
    with lake.turn("days"):
        for newcomer in set(_parts(day)) - set(parts):
            (draft / newcomer.name).hardlink_to(newcomer)
        sync(draft)
        exchange(draft, day)
        sync(day.parent)


def _join_events(family: str, parts: list[Path], folder: Path) -> None:
    parquet.concatenate(folder / f"merged-{uuid.uuid4().hex}.parquet", family, parts)


def _join_raw(parts: list[Path], folder: Path) -> None:
    """Each poll then follows the one before it in one stream, and shrinks to what is new in it.

    Only parts with no other day's between them are joined, as after a clock was stepped back: order must hold.
    """
    everything = archive.files(Lake(parts[0].parents[2]))
    for is_ours, run in groupby(everything, key=set(parts).__contains__):
        if is_ours and (files := list(run)):
            merged = archive.ArchiveFile(folder / f"{files[-1].name[:12]}-{uuid.uuid4().hex[:8]}.zst")
            for message in chain.from_iterable(map(archive.read, files)):
                merged.append(message)
            merged.close()


def exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step. False where the system cannot, as on NFS or outside Linux."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0


def _can_exchange(trash: Path) -> bool:
    one, other = _new_name(trash), _new_name(trash)
    one.mkdir()
    other.mkdir()
    return exchange(one, other)


def _days_before(table: Path, seconds_ago: float) -> list[Path]:
    return sorted(day for day in table.glob("day=*") if day.name < _name_of_day(seconds_ago))


def _name_of_day(seconds_ago: float) -> str:
    return f"day={(datetime.now(UTC) - timedelta(seconds=seconds_ago)).date()}"


def _parts(day: Path) -> list[Path]:
    return sorted(path for path in day.iterdir() if path.suffix in (".parquet", ".zst"))


def _new_name(trash: Path) -> Path:
    return trash / f"{time.time():.0f}-{uuid.uuid4().hex}"
