"""The JSON that LSF's commands print."""

import msgspec

from jobtide.parsing import documents
from jobtide.parsing.format import Snapshot

Record = dict[str, str]  # by field, in upper case


class _Reply(msgspec.Struct, rename="upper"):
    command: str
    records: list[dict[str, str | int | float | None]] = []


def records_of(snapshot: Snapshot) -> list[Record]:
    """An unknown value is the empty string."""
    reply: _Reply = documents.decode(snapshot.text, _Reply)
    return [
        {name.upper(): "" if value in (None, "-") else str(value).strip() for name, value in each.items()}
        for each in reply.records
    ]
