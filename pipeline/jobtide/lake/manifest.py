"""Lists the files that a lake should hold, so that a lost or damaged file is detected.

There is one JSON file for each month. They are outside `state/`, so readers can see them, and restoring an old state
does not revert them. The caller of any change must hold the lake's "days" lock.
"""

import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_64

from jobtide.lake.layout import Lake, commit_of, name_in_lake, sync
from jobtide.model.schemas import FAMILIES
from jobtide.wording import counted, some


class Entry(msgspec.Struct, omit_defaults=True):
    size: int
    commit: int  # the newest commit whose data the file may hold
    rows: int | None = None
    digest: str | None = None  # unknown for a file that an earlier release wrote
    replaces: list[str] = []  # set during a merge: either these files exist, or this one does
    becomes: "Entry | None" = None  # set while the file is added or replaced: either entry may be the right one

    @classmethod
    def of(cls, path: Path, commit: int, *, with_digest: bool = True) -> "Entry":
        return cls(path.stat().st_size, commit, rows_of(path), digest_of(path) if with_digest else None)


Entries = dict[str, Entry]  # by name in the lake
STAGED = "entries.json"  # in the staging folder of a commit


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


def of_staged(folder: Path) -> Entries:
    """Returns the entries that a commit wrote down before it moved any file. An earlier release wrote none."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode((folder / STAGED).read_bytes(), type=Entries)
    return {}


def unfinished(lake: Lake, entries: Entries) -> Entries:
    """Returns the entries of the files that an interrupted commit has moved into place, but not yet listed."""
    folders = (folder for folder in lake.staging.glob("[0-9]*") if int(folder.name) > last_commit(entries))
    return {
        name: entry for folder in folders for name, entry in of_staged(folder).items() if not (folder / name).exists()
    }


def last_commit(entries: Entries) -> int:
    return max((entry.commit for entry in entries.values()), default=0)


def months(lake: Lake) -> list[Path]:
    return sorted(lake.manifest.glob("*.json"))


def unreadable(lake: Lake) -> list[Path]:
    return [path for path in months(lake) if _decoded(path) is None]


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


def announce(lake: Lake, name: str, entry: Entry) -> None:
    """Records what a file is about to become. Until it has, its present entry, or the lack of one, stays valid."""
    present = _month(lake, lake.manifest / f"{_month_of(name)}.json").get(name, Entry(0, 0))
    update(lake, {name: msgspec.structs.replace(present, becomes=entry)})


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

    def look() -> Iterator[str]:
        for name, entry in read(lake).items():
            if name.startswith(prefixes) and size_of(lake, name) != entry.size:
                yield name

    # Check twice, because a merge may run between reading the manifest and checking the files.
    return sorted(set(first) & set(look())) if (first := list(look())) else []


def warning(lake: Lake) -> str | None:
    """Returns a warning to show with query results if event files are missing, or else None."""
    if not (names := lacking(lake, [f"{family}_events" for family in FAMILIES])):
        return None
    days = sorted({name.split("/")[1].removeprefix("day=") for name in names})
    return (
        f"results may be incomplete: the lake has lost {counted(len(names), 'file')} of events, from {some(days)}."
        " `jobtide verify` names them, and its --repair rebuilds them"
    )


def sample_warning(lake: Lake) -> str | None:
    if not (names := lacking(lake, [lake.samples.name])):
        return None
    return f"the lake has lost {counted(len(names), 'file')} of GPU samples: `jobtide verify` names them"


def size_of(lake: Lake, name: str) -> int | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.stat(f"{lake.root}/{name}").st_size  # noqa: PTH116 - Path would take most of the time
    return None


def _month_of(name: str) -> str:
    return name.split("/")[1].removeprefix("day=")[:7]


def _month(lake: Lake, path: Path) -> Entries:
    entries = _decoded(path) or {}
    for name, entry in [item for item in entries.items() if item[1].replaces]:
        for outdated in entry.replaces if size_of(lake, name) is not None else [name]:
            entries.pop(outdated, None)
        entry.replaces = []
    for name, entry in [item for item in entries.items() if item[1].becomes]:
        becomes, entry.becomes = entry.becomes, None
        if becomes and size_of(lake, name) == becomes.size:
            entries[name] = becomes
        elif not entry.size:
            del entries[name]
    return entries


def _decoded(path: Path) -> Entries | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Entries)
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
