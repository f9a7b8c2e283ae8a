"""Reads a record of `lsb.acct` or `lsb.events`. Its fields go by position, and a list has its length in front."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from jobtide.model.observations import JobReport, Observation
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Snapshot
from jobtide.parsing.lines import each_line

START = r'"[A-Z_0-9]+" +"\d+\.\d+" +\d+ '
DONE, EXIT = 0x40, 0x20
_START = re.compile(START)
_FIELD = re.compile(r'"([^"]*+(?:""[^"]*+)*+)"|(\S++)')
_REQUEST = re.compile(r"(?:select|order|rusage)\[")


class Fields:
    def __init__(self, line: str) -> None:
        self._fields: list[tuple[str, str]] = _FIELD.findall(line)  # each is a string, or else a number
        self._fields.reverse()

    def skip(self, count: int) -> "Fields":
        if not 0 <= count <= len(self._fields):
            raise ValueError("the record is cut short")
        del self._fields[len(self._fields) - count :]
        return self

    def text(self) -> str:
        return self._next(is_quoted=True)

    def real(self) -> float:
        return float(self._next(is_quoted=False))

    def number(self) -> int:
        return int(self._next(is_quoted=False))

    def time(self) -> int | None:
        return checked_time(self.number()) or None

    def texts(self) -> list[str]:
        count = self._next(is_quoted=False)
        if len(count) > 1 and count[0] == "0" and count.isdecimal():  # some records have no space after an empty list
            self._fields.append(("", count[1:]))
            return []
        return [self.text() for _ in range(int(count))]

    def rest(self) -> list[str]:
        return [number or text.replace('""', '"') for text, number in reversed(self._fields)]

    def _next(self, *, is_quoted: bool) -> str:
        if not self._fields:
            raise ValueError("the record is cut short")
        text, number = self._fields.pop()
        if bool(number) == is_quoted:
            raise ValueError(f"expected a {'string' if is_quoted else 'number'}: is a field missing?")
        return number or text.replace('""', '"')


def parse(readers: Mapping[str, Callable[[Fields], Iterator[JobReport]]], snapshot: Snapshot) -> Iterator[Observation]:
    """Gives each record to the reader for its type, from its time on. Other types are skipped."""

    def read(line: str) -> Iterable[JobReport]:
        if not _START.match(line):
            raise ValueError("expected a record's type, version and time")
        reader = readers.get(line[1 : line.index('"', 1)])
        return reader(Fields(line).skip(2)) if reader else ()

    return each_line(snapshot, read, is_record=_START.match)


def effective_request(rest: list[str]) -> str | None:
    """Its position differs between releases."""
    return next((text for text in rest if "[" in text and _REQUEST.search(text)), None)
