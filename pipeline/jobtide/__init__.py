"""Change-data-capture for HPC schedulers."""

import logging
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb

__all__ = ["connect"]


def connect(lake: str | PathLike[str] = "lake") -> "duckdb.DuckDBPyConnection":
    """A DuckDB connection with the lake's tables and views. It takes no lock, and sees events that land later."""
    from jobtide.lake import manifest
    from jobtide.lake.layout import Lake
    from jobtide.lake.reader import open_lake

    if not (folder := Lake(Path(lake).expanduser())).root.is_dir():
        raise FileNotFoundError(f"there is no lake at {folder.root}")
    if warning := manifest.warning(folder):
        logging.getLogger("jobtide").warning("%s", warning)
    return open_lake(folder, live=True)
