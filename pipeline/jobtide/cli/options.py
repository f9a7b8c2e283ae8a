"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jobtide.config.choice import DEFAULT_CONFIG, choose
from jobtide.config.given import basics
from jobtide.lake.layout import Lake
from jobtide_connectors.errors import JobtideError, UsageError

if TYPE_CHECKING:
    from jobtide.config.settings import Config


class Output(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    jsonl = "jsonl"


class Form(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    jsonl = "jsonl"
    html = "html"


LakeOption = Annotated[
    Path | None, typer.Option("--lake", metavar="DIR", help="The lake; else the config's, or ./lake.")
]
OptionalConfig = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The config file; else ./jobtide.toml.")
]
OutputOption = Annotated[Output, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")]
FormOption = Annotated[Form, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="From this time (UTC by default), or e.g. 2h ago.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")]
Period = Annotated[str | None, typer.Option(metavar="NAME", help="Such as March 2025, 2025-Q1 or last month.")]
Zone = Annotated[str | None, typer.Option("--tz", metavar="ZONE", help="The zone of the given times; else UTC.")]
Cluster = Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster.")]

Accounts = Annotated[
    list[str] | None, typer.Option("--account", metavar="A,B", help="Only these accounts, and those below them.")
]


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


def existing_lake(lake: Path | None, config: Path | None) -> Lake:
    found = Lake(settings_of(config, lake).lake)
    if not found.exists():
        raise JobtideError(f"there is no lake at {found.root}")
    found.check_version()
    if not found.is_read_only():
        found.create()
    return found
