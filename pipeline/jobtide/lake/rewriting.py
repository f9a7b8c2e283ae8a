"""Replaces files of a lake with new versions: all of them or, if the process dies early, none.

The caller holds the upkeep lock. Upkeep begins by finishing a replacement that was interrupted.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jobtide.lake import damage, manifest
from jobtide.lake.layout import Lake, name_in_lake, sync
from jobtide.lake.manifest import Entries, Entry


def intact(lake: Lake, path: Path, entries: Entries) -> bool:
    """Call this before rewriting a file. The new version gets a new digest, which would hide any damage for good."""
    damage.set_aside_if_damaged(lake, path, entries.get(name_in_lake(path)))
    return path.exists()


@contextmanager
def rewriting(lake: Lake) -> Iterator[Callable[[Path], Path]]:
    """Yields a function that names the draft of a file. An empty draft removes the file."""
    finish(lake)
    drafts = lake.state / "rewriting"

    def draft_of(path: Path) -> Path:
        (draft := drafts / name_in_lake(path)).parent.mkdir(parents=True, exist_ok=True)
        return draft

    yield draft_of
    if drafts.exists():
        for path in (*drafts.rglob("*"), drafts):
            sync(path)
        drafts.rename(lake.state / "rewritten")
        sync(lake.state)
        finish(lake)


def finish(lake: Lake) -> None:
    """Goes day by day, so that a job that is being removed keeps its ending until the last."""
    shutil.rmtree(lake.state / "rewriting", ignore_errors=True)
    if not (ready := lake.state / "rewritten").exists():
        return
    with lake.locked("days"):
        entries = manifest.read(lake)
        for draft in sorted(ready.glob("*/*/*"), key=lambda path: (path.parent.name, path)):
            _replace(lake, draft, entries)
    shutil.rmtree(ready)
    sync(lake.state)


def _replace(lake: Lake, draft: Path, entries: Entries) -> None:
    target = lake.root / (name := name_in_lake(draft))
    if not draft.stat().st_size:
        manifest.update(lake, {name: None})
        target.unlink(missing_ok=True)
    elif target.exists():
        listed = {name: Entry.of(draft, entries[name].commit)} if name in entries else {}
        if listed:
            manifest.announce(lake, name, listed[name])
        shutil.copymode(target, draft)
        draft.replace(target)
        sync(target.parent)
        manifest.update(lake, listed)
