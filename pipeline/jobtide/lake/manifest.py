"""Lists the files that a lake should hold, so that a lost or damaged file is detected.

There is one JSON file for each month. They are outside `state/`, so readers can see them, and restoring an old state
does not revert them. The caller of any change must be inside `commits.locked`.
"""

import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_64

from jobtide import migrations
from jobtide.lake.layout import ENTRIES, ERASED_MATCHES, EXPIRED_USE, TABLES, Lake, commit_of, name_in_lake, sync
from jobtide.wording import counted, some


class Entry(msgspec.Struct, omit_defaults=True):
    size: int
    commit: int  # the newest commit whose data the file may hold
    rows: int | None = None
    digest: str | None = None  # unknown for a file that an earlier release wrote

    @classmethod
    def of(cls, path: Path, commit: int, *, with_digest: bool = True) -> "Entry":
        return cls(path.stat().st_size, commit, rows_of(path), digest_of(path) if with_digest else None)


Entries = dict[str, Entry]  # by name in the lake


class Journal(msgspec.Struct):
    """The commit that is under way, if any. Each commit has another id, so a reader can tell that one has passed."""

    id: str = ""
    folder: str = ""  # of its drafts, within the lake
    added: Entries = {}
    removed: list[str] = []

    @property
    def names(self) -> set[str]:
        return {*self.added, *self.removed}


def journal(lake: Lake) -> Journal:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return msgspec.json.decode((lake.manifest / "journal").read_bytes(), type=Journal)
    return Journal()


def digest_of(path: Path) -> str:
    digest = xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def read(lake: Lake) -> Entries:
    return {name: entry for path in months(lake) for name, entry in _month(lake, path).items()}


def of_month(lake: Lake, day: str) -> Entries:
    return _month(lake, lake.manifest / f"{day[:7]}.json")


def entries_of(lake: Lake, names: Iterable[str]) -> Entries:
    wanted = set(names)
    found = (of_month(lake, month) for month in set(map(_month_of, wanted)))
    return {name: entry for entries in found for name, entry in entries.items() if name in wanted}


def last_commit(entries: Entries) -> int:
    return max((entry.commit for entry in entries.values()), default=0)


def months(lake: Lake) -> list[Path]:
    return sorted(lake.manifest.glob("*.json"))


def unreadable(lake: Lake) -> list[Path]:
    return [path for path in months(lake) if _decoded(lake, path) is None]


def identity(lake: Lake) -> str | None:
    """Returns the lake's id, which its backups share."""
    path = lake.manifest / "id"
    return path.read_text(errors="replace") if path.exists() else None


def update(lake: Lake, changes: Mapping[str, Entry | None]) -> None:
    """Adds or replaces entries. A value of None removes the entry."""
    by_month = defaultdict[str, dict[str, Entry | None]](dict)
    for name, entry in changes.items():
        by_month[_month_of(name)][name] = entry
    for month, part in by_month.items():
        path = lake.manifest / f"{month}.json"
        if entries := {name: entry for name, entry in (_month(lake, path) | part).items() if entry}:
            lake.replace(path, msgspec.json.encode(entries))
        else:
            path.unlink(missing_ok=True)
    if by_month:
        sync(lake.manifest)


def adopt(lake: Lake, commit: int) -> None:
    """Adds existing files to the manifest: in a new lake, a lake of an earlier release, or a month with no manifest.

    Also adds the files of an interrupted last commit, if its staging folder is gone.
    """
    lake.manifest.mkdir(exist_ok=True)
    entries, is_new = read(lake), identity(lake) is None
    listed = set() if is_new else set(map(_month_of, entries))
    newest = last_commit(entries)
    found = (
        path
        for path in unknown(lake, entries)
        if _month_of(name_in_lake(path)) not in listed or newest < commit_of(path) <= commit
    )
    update(lake, {name_in_lake(path): Entry.of(path, commit, with_digest=False) for path in found if path.exists()})
    for path in unreadable(lake):
        path.unlink()
    if is_new:
        lake.replace(lake.manifest / "id", uuid.uuid4().hex.encode())
        sync(lake.manifest)
        sync(lake.root)


def unknown(lake: Lake, entries: Entries) -> list[Path]:
    return [path for path in lake.all_files() if name_in_lake(path) not in entries]


def lacking(lake: Lake, tables: Iterable[str]) -> list[str]:
    """Returns the files of these tables that are missing or have the wrong size. It takes no lock."""
    prefixes = tuple(f"{table}/" for table in tables)

    def look() -> set[str]:
        wrong = {
            name
            for name, entry in read(lake).items()
            if name.startswith(prefixes) and size_of(lake, name) != entry.size
        }
        return wrong and wrong - journal(lake).names

    # Check twice, because a commit may end between reading the manifest and checking the files.
    return sorted(first & look()) if (first := look()) else []


def warning(lake: Lake) -> str | None:
    """Returns a warning to show with query results if files are missing, or else None."""
    if not (names := lacking(lake, set(TABLES) - {table.name for table in lake.unarchived})):
        return None
    if lasting := [name for name in names if name.startswith((ENTRIES, ERASED_MATCHES, EXPIRED_USE))]:
        return f"bills may be wrong: the lake has lost {some(lasting)}, which only a backup can restore"
    days = sorted({name.split("/")[1].partition("=")[2] for name in names})
    return (
        f"results may be incomplete: the lake has lost {counted(len(names), 'file')} of events or jobs,"
        f" from {some(days)}. `jobtide verify` names them, and its --repair rebuilds them"
    )


def sample_warning(lake: Lake) -> str | None:
    return _loss_of(lake, lake.samples, "GPU samples")


def log_warning(lake: Lake) -> str | None:
    return _loss_of(lake, lake.log_lines, "log lines")


def _loss_of(lake: Lake, table: Path, what: str) -> str | None:
    if not (names := lacking(lake, [table.name])):
        return None
    return f"the lake has lost {counted(len(names), 'file')} of {what}: `jobtide verify` names them"


def size_of(lake: Lake, name: str) -> int | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.stat(f"{lake.root}/{name}").st_size  # noqa: PTH116 - Path would take most of the time
    return None


def _month_of(name: str) -> str:
    return name.split("/")[1].partition("=")[2][:7]


def _month(lake: Lake, path: Path) -> Entries:
    return _decoded(lake, path) or {}


def _decoded(lake: Lake, path: Path) -> Entries | None:
    try:
        if b'"replaces"' in (text := path.read_bytes()) or b'"becomes"' in text:
            return msgspec.convert(migrations.manifest_entries(msgspec.json.decode(text), lake.root), Entries)
        return msgspec.json.decode(text, type=Entries)
    except FileNotFoundError:
        return {}
    except ValueError:
        return None


def rows_of(path: Path) -> int | None:
    if path.suffix == ".parquet":
        import pyarrow.parquet as pq  # imported late, because readers do not need it

        with suppress(ValueError, OSError):
            return int(pq.read_metadata(path).num_rows)
    return None
