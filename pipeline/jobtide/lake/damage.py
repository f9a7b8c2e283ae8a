"""Detects damaged files in a lake, and moves them to `state/damaged`."""

import logging
import os
import uuid
from collections import deque
from pathlib import Path

from jobtide.lake import archive, commits, manifest, parquet
from jobtide.lake.layout import Lake, name_in_lake, sync
from jobtide.lake.manifest import Entry
from jobtide_connectors.errors import Damaged

log = logging.getLogger("jobtide")


def fault_of(path: Path, entry: Entry | None) -> str | None:
    """Reads the complete file. Returns what is wrong with it, or None if it is intact."""
    if not path.exists():
        return "it is a broken link"
    if entry and (size := path.stat().st_size) != entry.size:
        return f"it has {size:,} bytes, and was written with {entry.size:,}"
    try:
        if entry and entry.digest:
            return None if manifest.digest_of(path) == entry.digest else "its content is not what was written"
        deque(archive.read(path) if path.suffix == ".zst" else parquet.batches(path), maxlen=0)
    except PermissionError:
        raise
    except (Damaged, ValueError, OSError) as error:
        return f"it cannot be read: {error.__cause__ or error}"
    return None


def set_aside_suspects(lake: Lake) -> None:
    """Checks the files that the manifest does not list, or lists with another size. One bad file fails every query."""
    with commits.locked(lake):
        entries = manifest.read(lake)
        resized = manifest.lacking(lake, {name.partition("/")[0] for name in entries})
        suspects = [*(lake.root / name for name in resized), *manifest.unknown(lake, entries)]
    for path in suspects:
        if path.exists():
            set_aside_if_damaged(lake, path, entries.get(name_in_lake(path)))


def is_intact(lake: Lake, path: Path, entries: manifest.Entries) -> bool:
    """Call this before rewriting a file. The new version gets a new digest, which would hide any damage for good."""
    set_aside_if_damaged(lake, path, entries.get(name_in_lake(path)))
    return path.exists()


def set_aside_if_damaged(lake: Lake, path: Path, entry: Entry | None) -> None:
    """A readable file with the same number of events but another size was rewritten on purpose, so it is kept."""
    if not (fault := fault_of(path, entry)):
        return
    if entry and entry.rows and not fault_of(path, None):
        found = Entry.of(path, entry.commit)
        if found.rows == entry.rows and found.size != entry.size:
            log.warning("%s was rewritten by another program, and the new version is accepted", path)
            with commits.locked(lake):
                manifest.update(lake, {name_in_lake(path): found})
            return
    set_aside(lake, path, fault)


def set_aside(lake: Lake, path: Path, why: str) -> None:
    """Moves a damaged file away. It stays in the manifest, so that readers are warned until it is rebuilt."""
    with commits.locked(lake):
        # If the lake has a manifest, a file that it does not list was not written by jobtide.
        if (name := name_in_lake(path)) not in manifest.read(lake) and manifest.identity(lake) is None:
            lake.manifest.mkdir(exist_ok=True)
            manifest.update(lake, {name: Entry(os.lstat(path).st_size, 0)})
        target = move_away(lake, path, name)
    log.warning("%s is damaged, and was moved to %s: %s", path, target, why)


def move_away(lake: Lake, path: Path, name: str) -> Path:
    target = lake.damaged / name
    if target.exists():
        target = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}")
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    sync(path.parent)
    return target
