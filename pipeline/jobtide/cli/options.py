"""Options that several commands share."""

from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from jobtide.config.choice import DEFAULT_CONFIG, choose
from jobtide.config.values import zone_name
from jobtide.lake.layout import Lake
from jobtide_connectors.errors import JobtideError, UsageError

if TYPE_CHECKING:
    from jobtide.config.basics import Basics
    from jobtide.config.settings import Config

T = TypeVar("T")


class Output(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    jsonl = "jsonl"


LakeOption = Annotated[
    Path | None, typer.Option("--lake", metavar="DIR", help="The lake; else the config's, or ./lake.")
]
OptionalConfig = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The config file; else ./jobtide.toml.")
]
OutputOption = Annotated[Output, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="From this time (UTC by default), or e.g. 2h ago.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")]
Period = Annotated[str | None, typer.Option(metavar="NAME", help="Such as March 2025, 2025-Q1 or last month.")]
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


def typed_period(
    period: str | None, since: str | None, until: str | None, tz: str | None
) -> tuple[datetime | None, datetime | None]:
    from jobtide.parsing.user_times import read_period

    if period is not None and (since or until):
        raise UsageError("give either --period, or --since and --until")
    whole = typed("--period", partial(read_period, now=datetime.now(UTC), tz=typed_zone(tz)), period)
    return whole or (typed_time("--since", since, tz), typed_time("--until", until, tz))


def settings_of(config: Path | None, lake: Path | None) -> "Config":
    from jobtide.config.settings import chosen_config

    return chosen_config(config, lake)


def required_settings(config: Path | None, lake: Path | None) -> "Config":
    """For a command that can do nothing without a config."""
    if (settings := settings_of(config, lake)).file:
        return settings
    if DEFAULT_CONFIG.exists():
        raise UsageError(f"{DEFAULT_CONFIG} names another lake: to use it for {lake}, add --config {DEFAULT_CONFIG}")
    raise UsageError(f"there is no {DEFAULT_CONFIG} here: give --config, or write one with `jobtide init`")


def settings_to_write(config: Path | None, lake: Path | None) -> "Config":
    """Refuses settings that break the lake's rules. It creates nothing."""
    from jobtide.lake import rules

    settings = settings_of(config, lake)
    if settings.has_key or not settings.kafka:  # on Kafka, the workers apply the key
        rules.check(Lake(settings.lake), settings.pseudonym_key)
    return settings


def config_of(lake: Lake, config: Path | None) -> "Config":
    return settings_of(config, lake.root)


def config_file_of(lake: Lake, config: Path | None) -> Path | None:
    return choose(config, lake.root).file


def basics(config: Path | None) -> "Basics":
    from jobtide.config.basics import Basics, load

    return load(Basics, config)


def lake_of(folder: Path | None, config: Path | None) -> Lake:
    from jobtide.lake import manifest

    if not folder:
        file, folder = choose(config, None)
        if config or (file and not folder.is_dir()):
            basics(file)  # a misspelt or misplaced `lake` would mean another lake
    lake = Lake(folder)
    if not lake.root.is_dir():
        typer.echo(f"jobtide: there is no lake at {lake.root} yet, so every table is empty", err=True)
    elif not lake.exists():
        typer.echo(f"jobtide: the folder {lake.root} is not a lake, so every table is empty", err=True)
    elif warning := manifest.warning(lake):
        typer.echo(f"jobtide: {warning}", err=True)
    return lake


def stored_names(users: list[str], lake: Path | None, config: Path | None) -> list[str]:
    """Returns the names under which the lake has these users: their pseudonyms, if the config has a key."""
    if not (users and (config := choose(config, lake).file)):
        return users
    from jobtide.core.privacy import pseudonym
    from jobtide.model.forgotten import is_pseudonym

    settings = basics(config)
    return [
        name if is_pseudonym(name) or not (key := settings.pseudonym_key) else pseudonym(name, key) for name in users
    ]


def existing_lake(lake: Path | None, config: Path | None) -> Lake:
    found = Lake(settings_of(config, lake).lake)
    if not found.exists():
        raise JobtideError(f"there is no lake at {found.root}")
    found.check_version()
    if not found.is_read_only():
        found.create()
    return found
