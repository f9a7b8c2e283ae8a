"""Expands the paths given to `ingest` into a list of files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from jobtide.schedulers.registry import SCHEDULERS
from jobtide_connectors.rotation import originals


def list_files(paths: Sequence[Path], lake: Path) -> list[Path]:
    """Searches folders recursively. Skips hidden files, the lake itself, and a profiler report's auxiliary files."""
    files = []
    for path in paths:
        inside = sorted(path.rglob("*")) if path.is_dir() else None
        files += [path] if inside is None else _inputs(inside, path, lake)
    return _older_copies_first(list(dict.fromkeys(files)))


def _older_copies_first(files: list[Path]) -> list[Path]:
    """Moves a log's rotated copies before it, so that `messages.2` and `messages.1` come before `messages`."""
    given, copies = set(map(str, files)), defaultdict[str, list[Path]](list)
    for file in files:
        copies[next((name for name in originals(str(file)) if name in given), str(file))].append(file)
    return [file for original, own in copies.items() for file in sorted(own, key=partial(_place, original))]


def _place(original: str, file: Path) -> tuple[bool, int]:
    """Numbers count back from the newest copy, and dates count forward."""
    digits = re.sub(r"\D", "", str(file).removeprefix(original).removesuffix(".bz2"))
    return str(file) == original, int(digits or 0) * (1 if len(digits) > 5 else -1)


def _inputs(inside: list[Path], folder: Path, lake: Path) -> list[Path]:
    files = [file for file in inside if _is_input(file, folder, lake)]
    for scheduler in SCHEDULERS:
        files = scheduler.select_files(files)
    return files


def _is_input(file: Path, folder: Path, lake: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.is_file() and not hidden and not file.resolve().is_relative_to(lake.resolve())
