"""Finds where each record of a snapshot begins and ends, so that one person's records can be redacted."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from jobtide.parsing import documents
from jobtide.parsing.format import Format, Framing, Snapshot

Span = tuple[int, int]


def matching(pattern: bytes) -> Callable[[bytes, Snapshot], list[Span]]:
    """Each match is a record. In the pattern, ^ matches at each line."""
    return lambda data, snapshot: [found.span() for found in re.finditer(pattern, data, re.MULTILINE)]


def starting_with(pattern: bytes) -> Callable[[bytes, Snapshot], list[Span]]:
    """A record runs from a line that begins like this to the next such line."""
    return matching(rb"^%s.*+(?:\n(?!%s).*+)*+\n?" % (pattern, pattern))


def spans(data: bytes, snapshot: Snapshot, fmt: Format) -> list[Span]:
    """`data` is the snapshot as it was received. The result is empty if the records cannot be told apart."""
    if fmt.records:
        return fmt.records(data, snapshot)
    if fmt.framing is Framing.LOG:
        return matching(rb"^.+\n?")(data, snapshot)
    return _objects(data) if fmt.framing is Framing.JSON else []


def _objects(data: bytes) -> list[Span]:
    """Returns the objects in the document's main list."""
    position = start.start(1) if (start := documents.START.search(data, 0, 4096)) else 0
    try:
        members: Any = msgspec.json.decode(data[position:], type=dict[str, msgspec.Raw] | list[msgspec.Raw])
        if isinstance(members, dict):
            lists = [each for each in members.values() if re.match(rb"\[\s*\{", each)]
            members = msgspec.json.decode(max(lists, key=len), type=list[msgspec.Raw])
    except (ValueError, RecursionError):
        return []
    found = []
    for member in members:
        start_at = data.index(member, position)
        found.append((start_at, position := start_at + len(member)))
    return found
