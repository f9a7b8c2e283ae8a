"""A catalog server's records: `/query.json`, `/query.text`, and one record as a `| key | value |` table."""

import re
from collections.abc import Iterator
from contextlib import suppress

from jobtide.reading import documents
from jobtide.reading.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.reading.observations import Observation, Rejected
from jobtide.workqueue.records import SCHEDULERS, Catalog, moment, read_manager

Fields = dict[str, object]
_CELLS = re.compile(r"[ \t]*\|[ \t]*(\w+)[ \t]*\|(.*)\|")
_PAIR = re.compile(r"([a-z_][a-z0-9_]*)[ \t]+(.*)")
_TYPES = rb"(?:wq_(?:master|manager|factory)|vine_(?:manager|factory)|catalog|chirp)"


def parse_json(snapshot: Snapshot) -> Iterator[Observation]:
    reply: list[Fields] | Fields = documents.decode(snapshot.text, list[Fields] | Fields)
    listed = isinstance(reply, list)
    yield from _catalog([(0, fields) for fields in (reply if isinstance(reply, list) else [reply])], listed)


def parse_text(snapshot: Snapshot) -> Iterator[Observation]:
    lines = [line.strip() for line in snapshot.text.split("\n")]
    tabled = any(_CELLS.fullmatch(line) for line in lines)
    records: list[tuple[int, Fields]] = []
    for number, line in enumerate(lines):
        if match := (_CELLS if tabled else _PAIR).fullmatch(line):
            fields = records[-1][1] if records else None
            # Records are parted by a blank line; but a saved copy may have lost it, or have one after every line.
            parted = not tabled and not lines[number - 1] and fields and "type" in fields and "port" in fields
            if fields is None or match[1] in fields or (parted and bool(lines[number - 3])):
                records.append((number, fields := {}))
            fields[match[1]] = match[2].strip()
    records = [(number, fields) for number, fields in records if len(fields) > 2]
    if not records and not snapshot.resumed:
        raise ValueError("no catalog record")
    yield from _catalog(records, listed=not tabled)


def _catalog(records: list[tuple[int, Fields]], listed: bool) -> Iterator[Observation]:
    catalog = Catalog([], None, None, listed)
    for line, fields in records:
        kind = str(fields.get("type", ""))
        try:
            if not kind:
                raise ValueError("the catalog record has no type: is it cut short?")
            if kind in SCHEDULERS:
                catalog.managers.append(read_manager(fields))
        except PARSE_ERRORS as error:
            catalog.whole = False
            yield Rejected(str(error), line, f"project {fields.get('project')}")
        with suppress(*PARSE_ERRORS):  # anyone may post anything
            catalog.heard_at = max(catalog.heard_at or 0, moment(fields, "lastheardfrom") or 0) or None
            if kind == "catalog":
                catalog.started_at = max(catalog.started_at or 0, moment(fields, "starttime") or 0)
    yield catalog


def _ends_whole(data: bytes) -> bool:
    return data.endswith(b"\n\n") or bool(
        re.search(rb"(\||\ntype \w+\r?\n)\s*\Z", data[-200:]) and b"starttime" in data
    )


JSON_FORMAT = Format(
    "catalog-json",
    "workqueue",
    re.compile(rb'"lastheardfrom"\s*:|"type"\s*:\s*"' + _TYPES + rb'"|\A\s*\[\s*\]\s*(?:\n|\Z)'),
    parse_json,
    Framing.JSON,
)
TEXT_FORMAT = Format(
    "catalog-text",
    "workqueue",
    re.compile(rb"^[ \t|]*(?:lastheardfrom[ \t|]+\d|type[ \t|]+" + _TYPES + rb"\b)", re.MULTILINE),
    parse_text,
    Framing.LISTING,
    ends_whole=_ends_whole,
)
