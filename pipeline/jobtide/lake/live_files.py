"""Lets a connection that stays open read the last commit's files of `jobs`, even while a flush replaces them."""

from datetime import datetime
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem

from jobtide.lake import commits
from jobtide.lake.layout import Lake


class LiveFiles(AbstractFileSystem):  # type: ignore[misc]
    """DuckDB asks it for `jobtide://TABLE/*` at each query."""

    protocol, cachable = "jobtide", False

    def __init__(self, lake: Lake) -> None:
        super().__init__()
        self._lake = Lake(lake.root.absolute())

    def glob(self, path: str, **_: object) -> list[str]:
        return commits.listing(self._lake, [self._strip_protocol(path).partition("/")[0]])

    def info(self, path: str, **_: object) -> dict[str, Any]:
        with self._open(path) as file:
            return {"name": path, "type": "file", "size": file.seek(0, 2)}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0)  # a file's name is never used again

    def _open(self, path: str, *_: object, **__: object) -> BinaryIO:
        name: str = self._strip_protocol(path)
        try:
            return (self._lake.root / name).open("rb")
        except FileNotFoundError:
            return commits.kept(self._lake, name).open("rb")
