"""Finds the nodes that a filter means."""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from jobtide.parsing import host_lists


def matching(wanted: str, names: Iterable[str]) -> list[str]:
    """The filter is a host list such as gpu[01-03], a pattern such as gpu0*, or else a part of a name."""
    wanted, names, patterns = wanted.lower(), list(names), [wanted.lower()]
    with suppress(ValueError):
        patterns = list(host_lists.expand(wanted.replace(", ", ",")))
    exact = set(patterns)
    patterns = [each for each in patterns if re.search(r"[*?\[]", each)][:100]
    found = [
        name for name in names if name.lower() in exact or any(fnmatchcase(name.lower(), each) for each in patterns)
    ]
    return found or [name for name in names if wanted in name.lower()]


def natural_order(name: str) -> str:
    """Puts gpu9 before gpu10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
