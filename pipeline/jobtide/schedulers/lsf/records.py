"""Reads a record of `lsb.acct` or `lsb.events`. Its fields go by position, and a list has its length in front."""

import re

from jobtide.parsing.clock import checked_time

START = r'"[A-Z_0-9]+" +"\d+\.\d+" +\d+ '
DONE, EXIT = 0x40, 0x20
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


def effective_request(rest: list[str]) -> str | None:
    """Its position differs between releases."""
    return next((text for text in rest if "[" in text and _REQUEST.search(text)), None)
