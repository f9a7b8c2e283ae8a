"""Change-data-capture for HPC schedulers."""

import logging
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb

    from jobtide.analysis.result import Result
    from jobtide.api import at, job, report

__all__ = ["Result", "at", "connect", "job", "report"]


def __getattr__(name: str) -> object:
    """These load DuckDB, which most commands do not need."""
    if name not in __all__:
        raise AttributeError(f"module 'jobtide' has no attribute {name!r}")
    return getattr(import_module("jobtide.api"), name)


def connect(
    lake: str | PathLike[str] | None = None, *, config: str | PathLike[str] | None = None
) -> "duckdb.DuckDBPyConnection":
    """A DuckDB connection with the lake's tables and views. It takes no lock, and sees events that land later.

    The lake is chosen as for a command: `lake`, or else that of `config` or ./jobtide.toml, or else ./lake.
    """
    from jobtide.config.choice import choose
    from jobtide.lake import manifest
    from jobtide.lake.layout import Lake
    from jobtide.lake.reader import open_lake

    folder = Lake(Path(lake).expanduser() if lake else choose(Path(config).expanduser() if config else None, None).lake)
    if not folder.root.is_dir():
        raise FileNotFoundError(f"there is no lake at {folder.root}")
    if warning := manifest.warning(folder):
        logging.getLogger("jobtide").warning("%s", warning)
    return open_lake(folder, live=True)
