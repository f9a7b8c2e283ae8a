"""Expands the paths given to `ingest` into a list of files."""

from collections.abc import Sequence
from pathlib import Path

from jobtide.schedulers.registry import SCHEDULERS


def list_files(paths: Sequence[Path], lake: Path) -> list[Path]:
    """Searches folders recursively. Skips hidden files, the lake itself, and a profiler report's auxiliary files."""
    files = []
    for path in paths:
        inside = sorted(path.rglob("*")) if path.is_dir() else None
        files += [path] if inside is None else _inputs(inside, path, lake)
    return list(dict.fromkeys(files))


def _inputs(inside: list[Path], folder: Path, lake: Path) -> list[Path]:
    files = [file for file in inside if _is_input(file, folder, lake)]
    for scheduler in SCHEDULERS:
        files = scheduler.select_files(files)
    return files


def _is_input(file: Path, folder: Path, lake: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.is_file() and not hidden and not file.resolve().is_relative_to(lake.resolve())
