"""Options that several commands share."""

import tomllib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from jobtide.config.values import zone_name
from jobtide.lake.layout import Lake
from jobtide_connectors.errors import JobtideError, UsageError

if TYPE_CHECKING:
    from jobtide.config.basics import Basics
    from jobtide.config.settings import Config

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
OutputOption = Annotated[Output, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="From this time (UTC by default), or e.g. 2h ago.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")]
Zone = Annotated[str | None, typer.Option("--tz", metavar="ZONE", help="The zone of the given times; else UTC.")]
Cluster = Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster.")]

Accounts = Annotated[
    list[str] | None, typer.Option("--account", metavar="A,B", help="Only these accounts, and those below them.")
]


def names(given: list[str] | None) -> list[str]:
    """Returns the names in an option that may be repeated, and may hold several."""
    found = [name.strip() for each in given or () for name in each.split(",")]
    if "" in found:
        raise UsageError("a name in --account, --user or --partition is empty")
    return found


def typed(option: str, read: Callable[[str], T], value: str | None) -> T | None:
    try:
        return None if value is None else read(value)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def moment(text: str, tz: str | None = None) -> float:
    """Parses a date, a time, or a duration that counts back from now."""
    from jobtide.parsing.user_times import read_time

    return read_time(text, datetime.now(UTC), tz).timestamp()


def typed_zone(tz: str | None) -> str:
    return typed("--tz", zone_name, tz) or "UTC"


def typed_time(option: str, text: str | None, tz: str | None) -> datetime | None:
    seconds = typed(option, partial(moment, tz=typed("--tz", zone_name, tz)), text)
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def config_or_default(config: Path | None, lake: Path | None) -> Path | None:
    """Falls back to ./jobtide.toml only if neither --config nor --lake is given."""
    return config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() and not lake else None)


def config_to_read_by(config: Path | None, lake: Path | None) -> Path | None:
    """Commands that only read use ./lake if it exists, and otherwise the lake of ./jobtide.toml."""
    if not Path("lake").exists():
        return config_or_default(config, lake)
    warn_of_another_lake(config, lake)
    return config


def warn_of_another_lake(config: Path | None, lake: Path | None) -> None:
    """Call this before using ./lake by default, because the user may expect the lake of ./jobtide.toml."""
    with suppress(OSError, ValueError, TypeError):
        named = Path(tomllib.loads(DEFAULT_CONFIG.read_text(encoding="utf-8-sig")).get("lake", "lake"))
        if not (config or lake) and named.resolve() != Path("lake").resolve():
            typer.echo(f"jobtide: using ./lake; for the lake {str(named)!r}, add --config {DEFAULT_CONFIG}", err=True)


def settings_of(config: Path | None, lake: Path | None) -> "Config":
    from jobtide.config.settings import load_config

    return load_config(config_or_default(config, lake), lake)


def config_of(lake: Lake, config: Path | None) -> "Config":
    return settings_of(config_file_of(lake, config), lake.root)


def config_file_of(lake: Lake, config: Path | None) -> Path | None:
    """Returns the given config, or else ./jobtide.toml if it names this lake."""
    if not config and DEFAULT_CONFIG.exists() and basics(DEFAULT_CONFIG).lake.resolve() == lake.root.resolve():
        return DEFAULT_CONFIG
    return config


def basics(config: Path | None) -> "Basics":
    from jobtide.config.basics import Basics, load

    return load(Basics, config)


def lake_of(folder: Path | None, config: Path | None) -> Lake:
    from jobtide.lake import manifest

    if not folder and (config := config_to_read_by(config, folder)):
        folder = basics(config).lake
    lake = Lake(folder or Path("lake"))
    if not lake.root.is_dir():
        typer.echo(f"jobtide: there is no lake at {lake.root} yet, so every table is empty", err=True)
    elif not _is_lake(lake.root):
        typer.echo(f"jobtide: the folder {lake.root} is not a lake, so every table is empty", err=True)
    elif warning := manifest.warning(lake):
        typer.echo(f"jobtide: {warning}", err=True)
    return lake


def stored_names(users: list[str], lake: Path | None, config: Path | None) -> list[str]:
    """Returns the names under which the lake has these users: their pseudonyms, if the config has a key."""
    if not (users and (config := config_or_default(config, lake))):
        return users
    from jobtide.core.privacy import pseudonym
    from jobtide.model.forgotten import is_pseudonym

    settings = basics(config)
    return [
        name if is_pseudonym(name) or not (key := settings.pseudonym_key) else pseudonym(name, key) for name in users
    ]


def settings_to_write(config: Path | None, lake: Path | None) -> "Config":
    """If ./jobtide.toml names the same lake, its pseudonyms and mode apply even to a command that was not given it."""
    from jobtide.config.settings import load_config
    from jobtide.lake.forgotten import check_has_no_key

    settings = load_config(config, lake)
    if config:
        return settings
    warn_of_another_lake(config, lake)
    with suppress(UsageError):
        own, keys = config_of(Lake(settings.lake), None), ("lake_mode", "pseudonym_key_file", "pseudonym_key_env")
        settings = settings.model_copy(update={key: getattr(own, key) for key in keys})
    if not settings.pseudonym_key:
        check_has_no_key(Lake(settings.lake))
    return settings


def existing_lake(lake: Path | None, config: Path | None) -> Lake:
    found = Lake(settings_of(config, lake).lake)
    if not _is_lake(found.root):
        raise JobtideError(f"there is no lake at {found.root}")
    found.create()
    return found


def _is_lake(folder: Path) -> bool:
    return (folder / "lake.json").exists() or any(folder.glob("*_events"))
