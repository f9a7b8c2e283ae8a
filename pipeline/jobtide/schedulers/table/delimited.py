"""Splits CSV into rows, as databases and spreadsheets save it. A quoted cell may span lines."""

import csv
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from jobtide.model.rows import column_name
from jobtide.parsing.secrets import Cover, crossed_out

MAX_ROW_LINES = 1000
_DELIMITERS = ",;\t|"
TIMES = ("submitted_at", "started_at", "ended_at", "run_seconds")
_CELL = r'(?:[^\n]{{0,8000}}[,;\t|])? *"?(?:{})"? *(?:[,;\t|]|\r?$)'  # anywhere in the line
HEADER = "^(?=" + _CELL.format("job[_ ]id") + ")" + _CELL.format("|".join(TIMES).replace("_", "[_ ]"))
_HEADER = re.compile(HEADER, re.IGNORECASE)
_SECRET = re.compile(r"command|cmd|script|submit_?line|(?:^|_)(?:args?|argv|arguments|env|environ(?:ment)?)(?:$|_)")


class Header(NamedTuple):
    line: str
    delimiter: str
    columns: tuple[str, ...]


class Row(NamedTuple):
    line: int
    lines: int
    header: Header | None  # None above the first one
    cells: list[str] | None  # None for the header row itself


@lru_cache(maxsize=16)
def header_in(line: str) -> Header | None:
    line = line.removeprefix("\ufeff").rstrip("\r")
    if not _HEADER.match(line):
        return None
    delimiter = max(_DELIMITERS, key=line.count)
    columns = tuple(map(column_name, line.split(delimiter)))
    return Header(line, delimiter, columns) if "job_id" in columns and set(TIMES) & set(columns) else None


def named(columns: str | None, lines: list[str]) -> Header | None:
    """Returns the header of a table that has none, with the delimiter of its first lines."""
    return header_in(columns.replace(",", max(_DELIMITERS, key="".join(lines[:20]).count))) if columns else None


def rows(lines: list[str], header: Header | None) -> Iterator[Row]:
    index = 0
    while index < len(lines):
        line, used = lines[index], 1
        lowered = line.lower()
        if ("job_id" in lowered or "job id" in lowered) and (found := header_in(line)):
            header, cells = found, None
        elif header and '"' in line:
            cells, used = _quoted(lines, index, header)
        else:
            cells = line.split(header.delimiter) if header else [line]
        yield Row(index, used, header, cells)
        index += used


def heading(data: bytes, heading: str) -> str | None:
    if not _possible_headers(data):
        return None
    found = rows(data.decode(errors="replace").replace("\r\n", "\n").split("\n"), header_in(heading))
    return next((row.header.line for row in reversed(list(found)) if row.header), None)


def complete_size(data: bytes, heading: str, idle: bool) -> int:
    """Leaves out a last row whose quoted cell is still open. A quote that stays open for very long is a stray one."""
    whole = end = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, end)
    for _ in range(MAX_ROW_LINES):
        if quotes % 2 == 0:
            return whole if idle else end
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return whole


def spans(data: bytes, heading: str, columns: str | None) -> Iterator[tuple[int, int, Row]]:
    """Yields each row with its place in the bytes, as they were received."""
    lines = data.decode("latin-1").replace("\xef\xbb\xbf", "   ").split("\n")
    start = 0
    for row in rows(lines, header_in(heading) or named(columns, lines)):
        end = min(start + sum(len(line) + 1 for line in lines[row.line : row.line + row.lines]), len(data))
        if row.header and row.cells and data[start:end].strip():
            yield start, end, row
        start = end


def secrets(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    """Covers the columns whose names say that they hold command lines or environments."""
    headers = filter(None, (header_in(heading), header_in(columns or ""), *_possible_headers(data)))
    if not any(_SECRET.search(name) for header in headers for name in header.columns):
        return
    for start, end, row in spans(data, heading, columns):
        assert row.header
        names, mark = row.header.columns, re.escape(row.header.delimiter).encode()
        cells = list(
            re.finditer(rb'(?:\A|%b)( *"(?:[^"]|"")*+"?(?=%b|\s*\Z)|[^%b]*)' % (mark, mark, mark), data[start:end])
        )
        first = next((place for place, name in enumerate(names) if _SECRET.search(name)), len(cells))
        for place, cell in enumerate(cells[first:], first):
            # In a row with too many cells, any of those after the first secret may be a part of it.
            if len(cells) > len(names) or _SECRET.search(names[place]):
                yield start + cell.start(1), crossed_out(cell[1])


def _possible_headers(data: bytes) -> list[Header]:
    """Some may be inside a quoted cell."""
    lowered = data.lower()
    if b"job_id" not in lowered and b"job id" not in lowered:
        return []
    lines = (
        line.decode(errors="replace") for line in data.split(b"\n") if len(line) < 16384 and b"job" in line.lower()
    )
    return list(filter(None, map(header_in, lines)))


def _quoted(lines: list[str], index: int, header: Header) -> tuple[list[str], int]:
    """If the quotes do not make a whole row, this line alone is taken, so that no other row is lost."""
    following = (lines[place] + "\n" for place in range(index, min(index + MAX_ROW_LINES, len(lines))))
    reader = csv.reader(following, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return lines[index].split(header.delimiter), 1
    if reader.line_num > 1 and len(cells) != len(header.columns):
        return lines[index].split(header.delimiter), 1
    return cells, reader.line_num
