"""Merges the small files of a day. The caller holds the upkeep lock, and the writer may go on meanwhile."""

import uuid
from collections.abc import Callable
from itertools import chain, groupby
from pathlib import Path

from jobtide.lake import archive, damage, parquet
from jobtide.lake.layout import Lake, name_in_lake
from jobtide.lake.manifest import Entries

CROWD = 30  # today's files of a table are merged when there are more than this many


def crowded_days(lake: Lake, entries: Entries, today: str) -> dict[Path, list[Path]]:
    """Returns the files of each day that needs a merge. A file that the manifest does not list may be a copy."""
    names = sorted(name for name in entries if "_events/" in name or name.startswith("raw/"))
    days = {lake.root / day: [lake.root / name for name in files] for day, files in groupby(names, _day_of)}
    return {
        day: files
        for day, files in days.items()
        if (len(files) > 1 if day.name < today else len(files) > CROWD and day.parent != lake.raw)
    }


def merge(lake: Lake, day: Path, files: list[Path], entries: Entries, draft_of: Callable[[Path], Path]) -> None:
    files = [path for path in files if path.exists() and damage.is_intact(lake, path, entries)]
    for parts in _runs(lake, files) if day.parent == lake.raw else [files]:
        if len(parts) < 2:
            continue
        name = f"{parts[-1].name[:12]}-" if day.parent == lake.raw else "merged-"
        _join(parts, draft_of(day / f"{name}{uuid.uuid4().hex[:16]}{parts[0].suffix}"))
        for path in parts:
            draft_of(path).touch()


def _day_of(name: str) -> str:
    return name.rpartition("/")[0]


def _runs(lake: Lake, files: list[Path]) -> list[list[Path]]:
    """Raw files must keep their order, so they are joined only if no other file comes between them.

    That can be a damaged file, or a file of another day if the clock was set back.
    """
    everything = archive.with_damaged(lake, on_damage=lambda _: None)
    return [list(run) for is_part, run in groupby(everything, key=set(files).__contains__) if is_part]


def _join(parts: list[Path], target: Path) -> None:
    """In one raw stream, each poll compresses to its difference from the previous poll."""
    if parts[0].suffix == ".parquet":
        return parquet.concatenate(target, name_in_lake(parts[0]).partition("_events/")[0], parts)
    merged = archive.ArchiveFile(target)
    for message in chain.from_iterable(map(archive.read, parts)):
        merged.append(message)
    return merged.close()
