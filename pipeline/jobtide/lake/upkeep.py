"""Merging the small files of past days, and removing days past their retention. Only the lake's writer may."""

import ctypes
import shutil
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from jobtide.lake import parquet
from jobtide.lake.layout import Lake, sync
from jobtide.lake.schemas import SCHEMAS

GRACE = 600  # seconds that a replaced folder is kept, for readers who are listing it
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def tidy(lake: Lake, keep_raw: float | None, keep_events: float | None) -> None:
    trash = lake.state / "trash"
    trash.mkdir(exist_ok=True)
    for old in trash.iterdir():
        if abs(time.time() - int(old.name.partition("-")[0])) > GRACE:
            shutil.rmtree(old)
    for table, keep in ((lake.raw, keep_raw), *((lake.table(family), keep_events) for family in SCHEMAS)):
        for day in _days_before(table, keep) if keep else ():
            day.rename(_new_name(trash))
    crowded = [(family, day) for family in SCHEMAS for day in _days_before(lake.table(family), 0) if _parts(day)[1:]]
    if crowded and _can_exchange(trash):
        for family, day in crowded:
            _merge(family, day, _new_name(trash))


def _merge(family: str, day: Path, draft: Path) -> None:
    """Until the exchange the merged folder is mere trash, and after it the old one is: no crash can double a row."""
    draft.mkdir()
    merged = draft / f"merged-{uuid.uuid4().hex}.parquet"
    parquet.concatenate(merged, family, _parts(day))
    shutil.copymode(day, draft)
    sync(merged)
    sync(draft)
    exchange(draft, day)
    sync(day.parent)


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
    limit = (datetime.now(UTC) - timedelta(seconds=seconds_ago)).date()
    return sorted(day for day in table.glob("day=*") if day.name < f"day={limit}")


def _parts(day: Path) -> list[Path]:
    return sorted(day.glob("*.parquet"))


def _new_name(trash: Path) -> Path:
    return trash / f"{time.time():.0f}-{uuid.uuid4().hex}"
