"""Merges the small files of a day, and removes days past their retention.

Only the process that holds the lake's writer lock may run upkeep. It can keep writing in the meantime.
"""

import ctypes
import logging
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from msgspec.structs import replace

from jobtide.erasure import lake_files as erasure
from jobtide.erasure.job_retention import expire_jobs
from jobtide.gpus import samples
from jobtide.gpus.summarise_samples import summarise_samples
from jobtide.lake import archive, damage, manifest, parquet, rewriting, trash
from jobtide.lake.layout import Lake, commit_of, name_in_lake, sync
from jobtide.lake.manifest import Entries, Entry
from jobtide.lake.summarise import summarise
from jobtide.model.schemas import FAMILIES
from jobtide_connectors import clock

Joiner = Callable[[list[Path], Path], None]  # writes the merged content of the files into a folder
CROWD = 30  # today's files of a table are merged when there are more than this many
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
log = logging.getLogger("jobtide")


def run_upkeep(
    lake: Lake,
    keep_raw: float | None,
    keep_events: float | None,
    keep_samples: float | None = None,
    keep_jobs: float | None = None,
) -> None:
    with lake.locked("upkeep"):
        steps: dict[str, Callable[[], None]] = {
            "finish replacing files": partial(rewriting.finish, lake),
            "empty the trash": partial(trash.empty, lake),
            "look for damaged files": partial(damage.set_aside_suspects, lake),
            "remove old days": partial(_expire, lake, keep_raw, keep_events, keep_samples),
            "remove old jobs": lambda: expire_jobs(lake, keep_jobs) if keep_jobs else None,
            "erase forgotten people": partial(_erase, lake),
            "merge files": partial(_merge_crowded, lake),
            "write the summary": partial(summarise, lake),
            "merge GPU samples": partial(_merge_samples, lake),
            "summarise GPU samples": partial(summarise_samples, lake),
        }
        for what, step in steps.items():
            with _trying_to(what):
                step()


@contextmanager
def _trying_to(what: str) -> Iterator[None]:
    """Logs an error instead of raising it. Upkeep can wait for its next round, but capture must not stop."""
    try:
        yield
    except Exception as error:
        log.warning("upkeep could not %s, and will try again: %s", what, error)


def _expire(lake: Lake, keep_raw: float | None, keep_events: float | None, keep_samples: float | None) -> None:
    tables = {lake.raw: keep_raw, lake.samples: keep_samples} | {lake.table(family): keep_events for family in FAMILIES}
    for table, oldest in ((table, _name_of_day(keep)) for table, keep in tables.items() if keep):
        with lake.locked("samples") if table == lake.samples else nullcontext(), lake.locked("days"):
            expired = (name for name in manifest.read(lake) if f"{table.name}/" < name < f"{table.name}/{oldest}")
            manifest.update(lake, dict.fromkeys(expired))
            for day in [*table.glob("day=*"), *(lake.damaged / table.name).glob("day=*")]:
                if day.name < oldest:
                    day.rename(trash.new_name(lake))
    trash.empty(lake)


def _erase(lake: Lake) -> None:
    """While `jobtide forget` runs, it does this work itself, in a process of its own."""
    if lake.forgotten.exists() and not lake.is_locked("eraser"):
        erasure.erase(lake)


def _merge_crowded(lake: Lake) -> None:
    joiners: dict[Path, Joiner] = {lake.table(family): partial(_join_events, family) for family in FAMILIES}
    joiners[lake.raw] = _join_raw
    crowded = [day for table in joiners for day in table.glob("day=*/") if _is_crowded(day)]
    if not (crowded and _can_exchange(lake)):
        return
    with lake.locked("days"):  # so that either all or none of a commit's files are merged
        entries = manifest.read(lake)
    # A merged file must be either all clean or all unread, since the erasure goes on after the last file that it read.
    if (cleaned := erasure.cleaned_through(lake)) is not None:
        unread = {path.parent for path in archive.files(lake) if commit_of(path) > cleaned}
        crowded = [day for day in crowded if day not in unread]
    for day in crowded:
        with _trying_to(f"merge {day}"):
            # Check first: a merged file gets a new digest, which would hide the damage permanently.
            for path in _parts(day):
                damage.set_aside_if_damaged(lake, path, entries.get(name_in_lake(path)))
            if _is_crowded(day):
                _merge(lake, day, joiners[day.parent], entries)
    trash.empty(lake)


def _merge_samples(lake: Lake) -> None:
    """Each merge is small, because no samples can be written while it runs."""
    for day in lake.samples.glob("day=*/"):
        with _trying_to(f"merge {day}"):
            before = None
            while (
                (parts := _parts(day)) != before
                and len(small := samples.small_files(parts)) > 1
                and _can_exchange(lake)
            ):
                with lake.locked("samples"):
                    entries, before = manifest.read(lake), parts
                    for path in small:
                        damage.set_aside_if_damaged(lake, path, entries.get(name_in_lake(path)))
                    _merge(lake, day, partial(samples.merge, lake), entries)
    trash.empty(lake)


def _is_crowded(day: Path) -> bool:
    """Whether the day needs a merge. Each file slows a query down, so today's events are merged early too."""
    parts = _parts(day)
    return len(parts) > 1 if day.name < _name_of_day(0) else len(parts) > CROWD and parts[0].suffix == ".parquet"


def _merge(lake: Lake, day: Path, join: Joiner, entries: Entries) -> None:
    """Builds the merged folder in the trash and swaps it with the day atomically, so no crash duplicates a row."""
    # A file that the manifest does not list may be a copy, which a merge would hide from `verify`.
    if len(parts := [path for path in _parts(day) if name_in_lake(path) in entries]) < 2:
        return
    (draft := trash.new_name(lake)).mkdir()
    join(parts, draft)
    shutil.copymode(day, draft)
    replaced = [name_in_lake(path) for path in parts if not (draft / path.name).exists()]
    if not replaced:
        return
    commit = max(*map(commit_of, parts), *(entries[name].commit for name in replaced))
    merged = {
        name_in_lake(day / path.name): Entry.of(path, commit)
        for path in draft.iterdir()
        if day / path.name not in parts
    }
    for path in draft.iterdir():
        sync(path)
    with lake.locked("days"):
        for added in set(_parts(day)) - set(parts):
            (draft / added.name).hardlink_to(added)
        sync(draft)
        manifest.update(lake, {name: replace(entry, replaces=replaced) for name, entry in merged.items()})
        if exchange(draft, day):
            sync(day.parent)
            manifest.update(lake, merged)


def _join_events(family: str, parts: list[Path], folder: Path) -> None:
    parquet.concatenate(folder / f"merged-{uuid.uuid4().hex}.parquet", family, parts)


def _join_raw(parts: list[Path], folder: Path) -> None:
    """Merges raw files into one stream, in which each poll compresses to its difference from the previous poll.

    Order must be kept, so files are joined only if no other file comes between them. That can be a damaged file, or a
    file of another day if the clock was set back.
    """
    everything = archive.with_damaged(Lake(parts[0].parents[2]), on_damage=lambda _: None)
    for is_part, run in groupby(everything, key=set(parts).__contains__):
        if is_part and len(files := list(run)) == 1:
            (folder / files[0].name).hardlink_to(files[0])
        elif is_part:
            merged = archive.ArchiveFile(folder / f"{files[-1].name[:12]}-{uuid.uuid4().hex[:8]}.zst")
            for message in chain.from_iterable(map(archive.read, files)):
                merged.append(message)
            merged.close()


def exchange(one: Path, other: Path) -> bool:
    """Swaps two folders atomically. Returns False if the system cannot, as on NFS or outside Linux."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0


def _can_exchange(lake: Lake) -> bool:
    one, other = trash.new_name(lake), trash.new_name(lake)
    one.mkdir()
    other.mkdir()
    return exchange(one, other)


def _name_of_day(seconds_ago: float) -> str:
    return f"day={datetime.fromtimestamp(clock.now() - seconds_ago, UTC).date()}"


def _parts(day: Path) -> list[Path]:
    return sorted(path for path in day.iterdir() if path.suffix in (".parquet", ".zst"))
