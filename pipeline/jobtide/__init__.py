"""Change-data-capture for HPC schedulers."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb

__all__ = ["connect"]


def connect(lake: str | PathLike[str] = "lake") -> "duckdb.DuckDBPyConnection":
    """A DuckDB connection with the lake's tables and views. It takes no lock, and sees events that land later."""
    from jobtide.lake import standing
    from jobtide.lake.layout import Lake

    return standing.connect(Lake(Path(lake).expanduser()))
