"""Reads the options that commands and the functions of the same names share."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from jobtide.config.choice import choose
from jobtide.config.values import zone_name
from jobtide.lake.layout import Lake
from jobtide_connectors.errors import UsageError

if TYPE_CHECKING:
    from jobtide.config.basics import Basics

T = TypeVar("T")


def names(given: Sequence[str] | None) -> list[str]:
    """Returns the names in an option that may be repeated, and may hold several."""
    found = [name.strip() for each in ([given] if isinstance(given, str) else given or ()) for name in each.split(",")]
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


def config_file_of(lake: Lake, config: Path | None) -> Path | None:
    return choose(config, lake.root).file


def basics(config: Path | None) -> "Basics":
    from jobtide.config.basics import Basics, load

    return load(Basics, config)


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
