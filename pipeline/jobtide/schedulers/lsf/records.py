"""Reads a record of `lsb.acct` or `lsb.events`. Its fields go by position, and a list has its length in front."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from jobtide.model.observations import Notice, Observation
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Snapshot
from jobtide.parsing.lines import each_line
from jobtide.schedulers.lsf import job
from jobtide.schedulers.lsf.requests import Slots

START = r'"[A-Z_0-9]+" +"\d+\.\d+" +\d+ '
DONE, EXIT = 0x40, 0x20
_START = re.compile(START)
_FIELD = re.compile(r'"([^"]*+(?:""[^"]*+)*+)"|(\S++)')
_REQUEST = re.compile(r"(?:select|order|rusage)\[")
# These change nothing that is billed, or another record follows them that has the change.
_HARMLESS = re.compile(
    r"JOB_(?:ACCEPT(?:ACK)?|ARRAY_ELEMENT|ATTA_DATA|ATTR_SET|CHKPNT|CHUNK|CLEAN|EXCEPTION|EXECUTE|EXT_MSG|FANOUT_INFO"
    r"|FINISH2|FORCE|FORWARD|MOVE|MSG(?:_ACK)?|PENDING_REASONS|PROV\w+|RESIZE_(?:CANCEL|NOTIFY_(?:START|ACCEPT))"
    r"|RUN_RUSAGE|SIGACT|SIGNAL|START_ACCEPT|STARTLIMIT|STATUS2)"
)
_UNREAD = "a kind of record about jobs is not read, so only lsb.acct shows what it changed"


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

    def numbers(self) -> list[int]:
        """Reads up to the count in front of the next list."""
        found = []
        while len(self._fields) > 1 and self._fields[-2][1]:
            found.append(self.number())
        return found

    def rest(self) -> "Rest":
        return Rest(self._fields[::-1])

    def _next(self, *, is_quoted: bool) -> str:
        if not self._fields:
            raise ValueError("the record is cut short")
        text, number = self._fields.pop()
        if bool(number) == is_quoted:
            raise ValueError(f"expected a {'string' if is_quoted else 'number'}: is a field missing?")
        return number or text.replace('""', '"')


class Rest:
    """The last fields of a record. Their positions differ between releases, so they are found by their types."""

    def __init__(self, fields: list[tuple[str, str]]) -> None:
        self._fields = fields
        self.values = [number or text.replace('""', '"') for text, number in fields]

    def find(self, types: str) -> tuple[str, ...] | None:
        """`types` is a pattern of s for a string, d for a whole number and f for a real. Its groups are returned."""
        found = re.search(types, self._types)
        return found and tuple(self.values[found.start(number)] for number in range(1, len(found.groups()) + 1))

    def after(self, types: str) -> list[str]:
        found = re.search(types, self._types)
        return self.values[found.end() :] if found else []

    def request(self) -> str | None:
        return next((text for text in self.values if "[" in text and _REQUEST.search(text)), None)

    def allocated(self, tasks: Slots) -> Slots:
        """Returns the largest list of slots on the job's hosts."""
        largest = tasks
        for found in re.finditer("d(s+)", self._types):
            count, first = int(self.values[found.start()]), found.start(1)
            items = self.values[first : first + count] if 0 < count <= len(found[1]) else []
            if items and all(item.rpartition("*")[2] in tasks for item in items):
                largest = max(largest, job.slots_by_host(items), key=Slots.total)
        return largest

    @cached_property
    def _types(self) -> str:
        return "".join(
            [("d" if number.lstrip("-").isdecimal() else "f") if number else "s" for _, number in self._fields]
        )


Readers = Mapping[str, Callable[[Fields], Iterable[Observation]]]


def parse(readers: Readers, snapshot: Snapshot) -> Iterator[Observation]:
    """Gives each record to the reader for its type, from its time on."""

    def read(line: str) -> Iterable[Observation]:
        if not _START.match(line):
            raise ValueError("expected a record's type, version and time")
        kind = line[1 : line.index('"', 1)]
        if kind in readers:
            return readers[kind](Fields(line).skip(2))
        is_unknown = kind.startswith(("JOB_", "TASK_")) and not _HARMLESS.fullmatch(kind)
        return [Notice(_UNREAD, kind[:40])] if is_unknown else []

    return each_line(snapshot, read, is_record=_START.match)
