"""Parses catalog records: `/query.json` or `*_status -l`, `/query.text`, and one record's web page or its text."""

import re
from collections.abc import Iterator
from contextlib import suppress

from jobtide.model.observations import Observation, Rejected
from jobtide.parsing import documents, secrets
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.tables import read_page
from jobtide.schedulers.workqueue.records import SCHEDULERS, Catalog, moment, read_manager

Fields = dict[str, object]
_CELLS = re.compile(r"[ \t]*\|[ \t]*(\w+)[ \t]*\|(.*)\|")
_PAIR = re.compile(r"([a-z_][a-z0-9_]*)[ \t]+(.*)")
_TYPES = rb"(?:wq_(?:master|manager|factory)|vine_(?:manager|factory)|catalog|chirp)"


def parse_json(snapshot: Snapshot) -> Iterator[Observation]:
    reply: list[Fields] | Fields = documents.decode(snapshot.text, list[Fields] | Fields)
    records = reply if isinstance(reply, list) else [reply]
    yield from _catalog([(0, fields) for fields in records], listed=isinstance(reply, list))


def parse_text(snapshot: Snapshot) -> Iterator[Observation]:
    lines = [line.strip() for line in snapshot.text.split("\n")]
    tabled = any(_CELLS.fullmatch(line) for line in lines)
    records: list[tuple[int, Fields]] = []
    for number, line in enumerate(lines):
        if match := (_CELLS if tabled else _PAIR).fullmatch(line):
            fields = records[-1][1] if records else None
            # A blank line separates records, but a saved copy may have lost it or have one after every line.
            separated = not tabled and not lines[number - 1] and fields and "type" in fields and "port" in fields
            if fields is None or match[1] in fields or (separated and bool(lines[number - 3])):
                records.append((number, fields := {}))
            fields[match[1]] = match[2].strip()
    records = [(number, fields) for number, fields in records if len(fields) > 2]
    if not records and not snapshot.resumed:
        raise ValueError("no catalog record")
    yield from _catalog(records, listed=not tabled)


def parse_html(snapshot: Snapshot) -> Iterator[Observation]:
    tables: list[Fields] = [{row[0]: row[1] for row in rows if len(row) == 2} for rows in read_page(snapshot.text)[1]]
    if not (any(tables) or snapshot.resumed):
        raise ValueError("no catalog record")
    yield from _catalog([(0, fields) for fields in tables if fields], listed=False)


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
        with suppress(*PARSE_ERRORS):  # anyone can post any record to a catalog
            catalog.heard_at = max(catalog.heard_at or 0, moment(fields, "lastheardfrom") or 0) or None
            if kind == "catalog":
                catalog.started_at = max(catalog.started_at or 0, moment(fields, "starttime") or 0)
    schedulers = {SCHEDULERS.get(str(fields.get("type"))) for _, fields in records}
    catalog.only = schedulers.pop() if len(schedulers) == 1 else None
    yield catalog


def _is_complete(data: bytes) -> bool:
    return data.endswith(b"\n\n") or bool(
        re.search(rb"(\||\ntype \w+\r?\n)\s*\Z", data[-200:]) and b"starttime" in data
    )


JSON_FORMAT = Format(
    "catalog-json",
    "workqueue",
    re.compile(rb'"lastheardfrom"\s*:|"type"\s*:\s*"' + _TYPES + rb'"|\A\s*\[\s*\]\s*(?:\n|\Z)'),
    parse_json,
    Framing.JSON,
    secrets=secrets.after(b'command"', secrets.JSON_VALUE, secrets.blanked),  # in lists of tasks and of workers
)
TEXT_FORMAT = Format(
    "catalog-text",
    "workqueue",
    re.compile(rb"^[ \t|]*(?:lastheardfrom[ \t|]+\d|type[ \t|]+" + _TYPES + rb"\b)", re.MULTILINE),
    parse_text,
    Framing.LISTING,
    is_complete=_is_complete,
)
HTML_FORMAT = Format(
    "catalog-html",
    "workqueue",
    re.compile(rb"<td[^<>]{0,80}>\s*<b>\s*lastheardfrom\s*</b>", re.IGNORECASE),
    parse_html,
    Framing.LISTING,
    is_complete=lambda data: b"</table>" in data[-1000:].lower(),
)
