"""Lists the files that match a pattern, and their rotated copies."""

import glob
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from math import inf
from pathlib import Path

import msgspec

from jobtide_connectors.rotation import Signature, originals, unrotated

Files = dict[str, Signature]  # by path, oldest first
MAX_RESCANS = 4  # of a folder that keeps changing


class Listing(msgspec.Struct):
    pattern: str
    # By unrotated name, the mtime of the newest copy that existed before tailing began. Such copies are not read.
    history: dict[str, int] | None = None

    @classmethod
    def read(cls, path: Path, pattern: str) -> "Listing":
        """Returns a new listing unless the file has one for this pattern."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            if (saved := msgspec.msgpack.decode(path.read_bytes(), type=cls)).pattern == pattern:
                return saved
        return cls(pattern)

    def write(self, path: Path) -> None:
        if self == self.read(path, self.pattern):
            return
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with (draft := path.with_name(f"{path.name}-new")).open("wb") as file:
            file.write(msgspec.msgpack.encode(self))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    def take(self, followed: Mapping[str, Signature]) -> Files:
        """Lists the files. A rotation during a scan can hide one, so a change counts only when two scans agree."""
        files = self._scan(followed)
        for _ in range(MAX_RESCANS if files != followed else 0):
            before, files = files, self._scan(followed)
            if _inodes(before) == _inodes(files):
                break
        # If their mtimes are equal, the rotated copy comes before the file that was truncated.
        return dict(sorted(files.items(), key=lambda item: (item[1].modified_ns, unrotated(item[0]), -len(item[0]))))

    def _scan(self, followed: Mapping[str, Signature]) -> Files:
        folder, name = str(Path(self.pattern).parent), Path(self.pattern).name
        folders = glob.glob(f"{folder}/", recursive=True)  # noqa: PTH207 - Path.glob takes no absolute pattern
        matched = set(glob.glob(self.pattern, recursive=True))  # noqa: PTH207
        families, inodes = set(map(unrotated, followed)), set(_inodes(followed).values())
        others = {path for path in _entries(folders) - matched if _is_copy(path, name) or unrotated(path) in families}
        files, copies = dict(_signatures(matched)), {}
        for path, signature in _signatures(others):
            if signature.inode in inodes or path in followed:
                files[path] = signature
            elif _is_copy(path, name):
                copies[path] = signature
        if self.history is None:
            newest = max((each.modified_ns for each in followed.values()), default=inf)
            by_age = sorted((each.modified_ns, path) for path, each in copies.items())
            self.history = {unrotated(path): at for at, path in by_age if at < newest}
        new = {path: each for path, each in copies.items() if each.modified_ns > self.history.get(unrotated(path), -1)}
        return files | new


@lru_cache(maxsize=1 << 17)
def _is_copy(path: str, pattern: str) -> bool:
    names = (Path(original).name for original in originals(path))
    return any(fnmatchcase(name, pattern) and name.startswith(".") <= pattern.startswith(".") for name in names)


def _entries(folders: list[str]) -> set[str]:
    found = set[str]()
    for folder in folders:
        with suppress(OSError):
            found.update(map(str, Path(folder).iterdir()))
    return found


def _signatures(paths: set[str]) -> Iterator[tuple[str, Signature]]:
    for path in paths:
        with suppress(OSError):
            if stat.S_ISREG((status := Path(path).stat()).st_mode):
                yield path, Signature.of(status)


def _inodes(files: Mapping[str, Signature]) -> dict[str, int]:
    return {path: signature.inode for path, signature in files.items()}
