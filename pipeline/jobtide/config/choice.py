"""The one rule for which lake and config apply: the flag, then ./jobtide.toml, then ./lake.

Every question starts here, so it imports nothing that validates a config.
"""

import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from jobtide_connectors.errors import UsageError

DEFAULT_CONFIG = Path("jobtide.toml")
DEFAULT_LAKE = Path("lake")


class Choice(NamedTuple):
    file: Path | None
    lake: Path


def choose(config: Path | None, lake: Path | None) -> Choice:
    """Given only a lake, ./jobtide.toml applies if it names that lake, since its settings are not meant for another."""
    if config:
        return Choice(config, lake or _lake_named_in(config))
    if os.path.lexists(DEFAULT_CONFIG):
        named = _lake_named_in(DEFAULT_CONFIG)
        if not lake or lake.resolve() == named.resolve():
            return Choice(DEFAULT_CONFIG, lake or named)
    return Choice(None, lake or DEFAULT_LAKE)


def read_table(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; `jobtide init` writes a config") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def located(path: Path, folder: Path) -> Path:
    """Resolves a path that a config in this folder has."""
    return folder / os.path.expanduser(path)  # noqa: PTH111 - leaves an unknown ~user as it is


def _lake_named_in(config: Path) -> Path:
    named = read_table(config).get("lake", DEFAULT_LAKE)
    if not isinstance(named, str | Path) or "\0" in str(named):
        raise UsageError(f'{config}: lake: must be a path in quotes, such as "lake"')
    return located(Path(named), config.parent)
