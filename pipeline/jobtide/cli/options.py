"""Options that several commands share."""

from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from jobtide_connectors.errors import UsageError

if TYPE_CHECKING:
    from jobtide.lake.layout import Lake

T = TypeVar("T")
DEFAULT_CONFIG = Path("jobtide.toml")


class Output(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    jsonl = "jsonl"


LakeOption = Annotated[Path | None, typer.Option("--lake", metavar="DIR", help="The lake: ./lake, or the config's.")]
ConfigOption = Annotated[Path, typer.Option("--config", metavar="FILE", help="The config file.")]
OptionalConfig = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A config file.")]
OutputOption = Annotated[Output, typer.Option("--output", "-o", case_sensitive=False, help="How to print rows.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="From this time (UTC unless it says), or e.g. 2h ago.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")]


def typed(option: str, read: Callable[[str], T], value: str | None) -> T | None:
    try:
        return None if value is None else read(value)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def moment(text: str, tz: str | None = None) -> float:
    """A date, a date and time, or a duration that counts back from now."""
    from jobtide.reading.clock import Clock
    from jobtide.runtime.values import seconds

    text = text.strip()
    if text[-1:].islower() and len(text) < 12:
        return datetime.now(UTC).timestamp() - seconds(text.removesuffix(" ago"))
    midnight = " 00:00" if ":" not in text and not text.lstrip("@").replace(".", "", 1).isdigit() else ""
    return Clock(tz, "UTC", text + midnight).stamped_at or 0


def lake_of(folder: Path | None, config: Path | None) -> "Lake":
    from jobtide.lake.layout import Lake

    if config and not folder:
        from jobtide.runtime.config import load_config

        folder = load_config(config).lake
    lake = Lake(folder or Path("lake"))
    if not lake.root.is_dir():
        typer.echo(f"jobtide: there is no lake at {lake.root} yet, so every table is empty", err=True)
    return lake
