"""The one way in which the files of tables and of the archive come and go: all of a change, or none of it.

A change is a folder of drafts, laid out as the lake is. An empty draft removes its file. The change is first written
to a journal, which tells jobtide's readers what to leave out and lets the next process finish it. It needs only
renames of files, so it works on NFS and Lustre.

Other programs know no journal. While files are replaced, their folders hold a file that is not Parquet, so those
programs fail rather than count rows twice or not at all.
"""

import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from jobtide.lake import manifest
from jobtide.lake.layout import CHANGING, Lake, name_in_lake, sync
from jobtide.lake.manifest import Entry, Journal
from jobtide.model import rows
from jobtide_connectors.errors import JobtideError

SETTLE = 0.1  # seconds for other programs to finish listing a folder, before and after its files are replaced
GRACE = 600  # seconds for which a replaced file of `jobs` is kept
_OWN_NAME = re.compile(r"[0-9a-f]{8}\.(parquet|zst)")  # how the names that jobtide gives end
_NOTICE = b"jobtide is replacing files in this folder. Read it again; if this file stays, run `jobtide verify`.\n"


@contextmanager
def locked(lake: Lake) -> Iterator[None]:
    """Keeps other commits out, after finishing one that was interrupted."""
    with lake.locked("days"):
        if (journal := manifest.journal(lake)).folder:
            if lake.is_read_only():
                raise unfinished(lake)
            _finish(lake, journal)
        yield


def unfinished(lake: Lake) -> JobtideError:
    return JobtideError(f"the read-only lake {lake.root} has an unfinished commit: copy it with `cp -a`, and use that")


@contextmanager
def changing(lake: Lake, purpose: str) -> Iterator[Callable[[Path], Path]]:
    """Yields a function that names the draft of a file. A lock must keep out others with this purpose."""
    with locked(lake):
        folder = lake.scratch(f"{purpose} drafts")

    def draft_of(path: Path) -> Path:
        (draft := folder / name_in_lake(path)).parent.mkdir(parents=True, exist_ok=True)
        return draft

    yield draft_of
    if any(folder.glob("*/*/[!.]*")):
        sync_drafts(folder)
        apply(lake, folder)


def sync_drafts(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder, folder.parent, folder.parent.parent):
        sync(path)


def apply(lake: Lake, folder: Path, commit: int = 0) -> None:
    """Commits the drafts, which must be on disk. A file that replaces others takes over their commit number."""
    drafts = {name_in_lake(path): path for path in folder.glob("*/*/[!.]*")}
    # The raw file moves last: a state that catches up from it assumes that its events are in the lake.
    names = sorted(drafts, key=lambda name: (name.startswith("raw/"), name))
    added = {name: Entry.of(drafts[name], commit) for name in names if drafts[name].stat().st_size}
    with locked(lake):
        replaced = manifest.entries_of(lake, names).values()
        for entry in added.values():
            entry.commit = max([commit, *(each.commit for each in replaced)])
        removed = [name for name in names if name not in added]
        journal = Journal(uuid.uuid4().hex, str(folder.relative_to(lake.root)), added, removed)
        _write(lake, journal)
        _finish(lake, journal)


def listing(lake: Lake, tables: Iterable[str]) -> list[str]:
    """Returns the tables' files as one commit left them. It takes no lock."""
    tables = list(tables)
    while True:
        journal, names = manifest.journal(lake), set(lake.names(tables))
        # Files are removed only once all new ones are in place.
        is_done = all((lake.root / name).exists() for name in journal.added)
        if manifest.journal(lake) == journal:
            chosen = (name for name in (journal.added if is_done else journal.removed) if name.split("/")[0] in tables)
            return sorted(names - journal.names - _copies(lake, names) | set(chosen))


def _copies(lake: Lake, names: set[str]) -> set[str]:
    """Returns the files that someone has copied beside one of the lake's, and whose rows would count twice."""
    found = set[str]()
    for name in (name for name in names if not _OWN_NAME.search(name[-16:])):
        folder, size = name.rpartition("/")[0], manifest.size_of(lake, name)
        entries = manifest.of_month(lake, folder.partition("=")[2])
        digests = {
            entry.digest
            for other, entry in entries.items()
            if other.startswith(f"{folder}/") and other in names and entry.size == size
        }
        with suppress(OSError):
            if digests and name not in entries and manifest.digest_of(lake.root / name) in digests:
                found.add(name)
    return found


def located(lake: Lake, name: str) -> Path | None:
    """Returns where a file of a recent commit is now."""
    return next((path for path in (lake.root / name, kept(lake, name)) if path.exists()), None)


def drop_replaced(lake: Lake, grace: float = 0) -> None:
    for path in lake.replaced.glob("*.old"):
        with suppress(FileNotFoundError):
            if not grace or abs(time.time() - path.stat().st_ctime) > grace:
                path.unlink()


def _finish(lake: Lake, journal: Journal) -> None:
    """Every step can be repeated."""
    drafts, root = lake.root / journal.folder, lake.root
    folders = {(root / name).parent for name in journal.names}
    replacing = {(root / name).parent.parent for name in journal.removed} - {lake.raw}
    notices = [each / CHANGING for each in folders if each.parent in replacing]
    is_in_ledger = drafts.name.isdecimal() and drafts.exists()  # its files count, and one that is gone is reported
    if not is_in_ledger and not all((drafts / name).exists() or (root / name).exists() for name in journal.added):
        # The drafts were lost, as with `state/`, so the change is taken back.
        new = journal.added.keys() - manifest.entries_of(lake, journal.added).keys()
        journal = Journal(journal.id, removed=[name for name in new if "=" in name])
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    for notice in notices:
        lake.replace(notice, _NOTICE)
    time.sleep(SETTLE if notices else 0)
    for name in journal.added:
        with suppress(FileNotFoundError):
            shutil.copymode(root / name, drafts / name)
        with suppress(FileNotFoundError):
            (drafts / name).replace(root / name)
    began = time.monotonic()
    for folder in folders | {folder.parent for folder in folders} | {root}:
        sync(folder)
    for name in journal.removed:
        _remove(lake, name)
        began = time.monotonic()
    changes = journal.added | dict.fromkeys(journal.removed)
    manifest.update(lake, {name: entry for name, entry in changes.items() if "=" in name})  # not those of statements
    time.sleep(max(began + SETTLE - time.monotonic(), 0) if notices else 0)
    for notice in notices:
        notice.unlink()
    for folder in folders if journal.removed else ():
        sync(folder)
        with suppress(OSError):
            folder.rmdir()
    _write(lake, Journal(journal.id))
    shutil.rmtree(drafts, ignore_errors=True)
    drop_replaced(lake, GRACE)


def _remove(lake: Lake, name: str) -> None:
    with suppress(FileNotFoundError):
        if name.partition("/")[0] in rows.TABLES:
            lake.replaced.mkdir(exist_ok=True)
            (lake.root / name).replace(kept(lake, name))
        else:
            (lake.root / name).unlink()


def kept(lake: Lake, name: str) -> Path:
    return lake.replaced / f"{name.partition('/')[0]}-{name.rpartition('/')[2]}.old"


def _write(lake: Lake, journal: Journal) -> None:
    lake.manifest.mkdir(exist_ok=True)
    lake.replace(lake.manifest / "journal", msgspec.json.encode(journal))
    sync(lake.manifest)
