"""Finds the node that samples were taken on."""

import re
from functools import lru_cache
from pathlib import PurePath

from jobtide.parsing.format import Snapshot

PLACEHOLDER = "{node}"


def node_of(snapshot: Snapshot, stated: str | None) -> str:
    """The user's choice comes first, then the name in the data, and then the name of the file."""
    chosen, path = snapshot.node, snapshot.origin
    if chosen and PLACEHOLDER in chosen:
        if not (found := _pattern(chosen).search(path)):
            raise ValueError(f"the path does not end in {chosen}, so the node is unknown")
        return found[1]
    if name := chosen or stated or (path != "-" and PurePath(path).name.partition(".")[0]):
        return name[:255]
    raise ValueError("the samples do not name their node: give it with --node, or with node in the source")


@lru_cache(maxsize=16)
def _pattern(text: str) -> re.Pattern[str]:
    before, _, after = (re.escape(part).replace(r"\*", "[^/]*") for part in text.partition(PLACEHOLDER))
    return re.compile(f"(?:^|/){before}([^/]+?){after}$")
