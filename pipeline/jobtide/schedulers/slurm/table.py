"""The rows of `sacct -P`, which escapes neither its delimiter nor newlines."""

import csv
import re
from collections.abc import Container, Iterator
from itertools import combinations_with_replacement, islice
from operator import itemgetter

from jobtide.model.observations import Rejected
from jobtide.parsing.limits import MAX_RECORD
from jobtide.schedulers.slurm.job import STATES, TIME_HINT

Row = dict[str, str]  # by column name in lower case
_DELIMITER = r' ?([^a-z0-9\s="]{1,64}+|\t) ?'
HEADER = rf'^ ?(?:"?[a-z][a-z0-9]*+"?{_DELIMITER})*"?jobid(?:raw)?"?(?:{_DELIMITER}"?[a-z]|[ \t\r]*$)'
_HEADER = re.compile(HEADER, re.IGNORECASE)
FREE_TEXT = {"jobname", "submitline", "workdir", "comment", "admincomment", "systemcomment", "constraints", "extra"}
FREE_TEXT |= {"stdout", "stderr", "stdin", "wckey", "container"}
_UNREAD_TEXT = FREE_TEXT - {"jobname"}
_TIMES = ("submit", "start", "end", "eligible")
_TIME = r"(?:\d[0-9T:+./ APMZ\d-]++|[\w ,-]{6,20} [\d:]{5,8}|None|Unknown|)"
_SHAPES = {
    "jobid": r"\d++(?:_\d++|_\[[^\]\n]*\]?|\+\d++|)(?:\.\S++|)",
    "jobidraw": r"\d++(?:\.\S++|)",
    "state": rf"(?i:{'|'.join(sorted(STATES))})(?: by \S++|\+|)",
    "exitcode": r"(?:\d+:\d+|)",
    "user": r"\S*",
    "partition": r"\S*",
    **dict.fromkeys(_TIMES, _TIME),
}
# The other columns that are read. sacct accepts the start of a name, so a list of columns may be written that way.
_PLAIN = (
    "account alloccpus allocgres allocnodes alloctres avediskread avediskwrite averss cluster consumedenergy cputime"
    " elapsed maxrss maxvmsize ncpus nnodes nodelist ntasks qos reqcpus reqgres reqmem reqtres reservation restarts"
    " sluid suspended systemcpu timelimit totalcpu uid usercpu"
)
_NAMES = sorted({*_SHAPES, *FREE_TEXT, *_PLAIN.split()} - {"jobidraw"})
_TITLE_LINES = 5
MAX_ROW_LINES = 1000
MAX_READINGS = 300
MAX_FAILURES = 50  # after this many failures in a row, lines are no longer joined to find a row


def full_names(names: str) -> list[str]:
    """Returns the columns in a list such as `JobID,part,tres`, in lower case and written out."""

    def full(name: str) -> str:
        longer = [known for known in _NAMES if known.startswith(name)]
        return "alloctres" if name == "tres" else longer[0] if len(longer) == 1 and len(name) > 3 else name

    return [full(name) for name in names.lower().split(",")]


class Table:
    def __init__(self, header: str, delimiter: str) -> None:
        self.header, self.delimiter = header, delimiter
        self.columns = [name.strip('" \t').lower() for name in header.split(delimiter)]
        self._blank = dict.fromkeys(self.columns, "")  # filling a copy is faster than growing a new dict
        self._unfit = f"the row does not fit the {len(self.columns)} columns of the header"
        self._free = [index for index, name in enumerate(self.columns) if name in FREE_TEXT]
        self._shapes = [
            (p, re.compile(_SHAPES[name]).fullmatch) for p, name in enumerate(self.columns) if name in _SHAPES
        ]
        # One match checks all shapes at once. A single column is taken twice, so that the result is still a tuple.
        shaped = [index for index, _ in self._shapes] * (2 if len(self._shapes) == 1 else 1)
        self._shaped = itemgetter(*shaped or [0])
        self._all_fit = re.compile("\n".join(_SHAPES[self.columns[index]] for index in shaped)).fullmatch
        # These delimiters come from a spreadsheet, which quotes.
        self._quoted = delimiter in (",", ";", "\t") or '"' in header
        self.reached = 0  # the first line that `rows` has left unread

    @classmethod
    def headed(cls, line: str) -> "Table | None":
        line = line.removeprefix("\ufeff")  # a tailed log is measured as it was received
        match = _HEADER.match(line) if len(line) < 16384 else None
        table = cls(line.strip(" "), match[1] or match[2] or "|") if match else None
        return table if table and {"jobid", "jobidraw"} & set(table.columns) else None

    @classmethod
    def named(cls, names: str, lines: list[str], *, may_have_title: bool) -> tuple["Table", int]:
        """Returns a table of these columns with the delimiter that fits the lines, and the line at which it starts."""
        columns = full_names(names)
        # `sacct -p` ends each row with the delimiter.
        tables = [cls(mark.join(columns) + last, mark) for mark in "|,;\t" for last in ("", mark)]
        table = max(tables, key=lambda each: each._fitting(lines[:50]))
        top = lines[:_TITLE_LINES] if may_have_title else []
        return table, next((index for index, line in enumerate(top) if line.count(table.delimiter) > 1), 0)

    def _fitting(self, lines: list[str]) -> int:
        """Counts the lines that are whole rows, with nothing in any column that has no name."""
        return sum(bool((row := self.whole_row(line)) and not row.get("")) for line in lines)

    def is_shaped(self, cell: str) -> bool:
        """Returns whether the cell fits a column of ids, states or times."""
        return any(fits(cell) for index, fits in self._shapes if self.columns[index] not in ("user", "partition"))

    def whole_row(self, line: str) -> Row | None:
        """Returns the row if this line is exactly one row."""
        cells = self._cells(line)
        return self._row(cells) if len(cells) == len(self.columns) else None

    def rows(self, lines: list[str], start: int, skipped: Container[str] = ()) -> Iterator[tuple[int, Row | Rejected]]:
        """Yields each row with its line number, up to the next header. It may leave out the `skipped` clusters."""
        cluster = self.columns.index("cluster") if "cluster" in self.columns else None
        index, failures, blanks = start, 0, 0
        held: tuple[int, Row] | None = None  # its last cell may continue on the next line
        open_ended = self.columns[-1] in FREE_TEXT
        # A line with this many delimiters is a damaged row. A long delimiter is chosen to be absent from names.
        max_delimiters = len(self.columns) - 1 if len(self.delimiter) > 8 else 2
        while index < len(lines):
            line, used = lines[index], 1
            is_whole = len(cells := self._cells(line)) == len(self.columns)
            if skipped and is_whole and cluster is not None and cells[cluster] in skipped:
                index, failures = index + 1, 0
                continue
            found: Row | str | None = self._row(cells) if is_whole else None
            # With such a long delimiter, a header that uses another delimiter can only be part of a name.
            if found is None and Table.headed(line) and (len(self.delimiter) <= 8 or self.delimiter in line):
                break
            if found is None and line.strip(f' \t"{self.delimiter}'):
                found, used = self._join(lines, index) if failures < MAX_FAILURES else (self._unfit, 1)
                failures = failures + 1 if isinstance(found, str) else 0
            elif found:
                failures = 0
            if held and open_ended and not isinstance(found, dict) and line.count(self.delimiter) < max_delimiters:
                # Empty lines are part of the text only if more of it follows.
                if line.strip():
                    held[1][self.columns[-1]] += "\n" * (blanks + 1) + line
                blanks = 0 if line.strip() else blanks + 1
            elif found is not None:
                if held:
                    yield held
                held, blanks = (index, found) if isinstance(found, dict) else None, 0
                if isinstance(found, str):
                    yield index, Rejected(found, index, line[:200])
            index += used
        if held:
            yield held
        self.reached = index

    def _join(self, lines: list[str], first: int) -> tuple[Row | str, int]:
        """Reads a row with delimiters or newlines in its text. Returns the row or an error, and the lines used."""
        needed, count, size, tries = len(self.columns) - 1, 0, 0, 0
        why = self._unfit
        cells = [cell.strip(" \t") for cell in self._cells(lines[first])]
        why += f": {self._misfit(cells)}" if len(cells) == len(self.columns) else ""
        fixed = cells[: self._free[0] + 1 if self._free else 0]
        can_span = self._free and (len(fixed) > self._free[0] or self._quoted)
        if self._misfit(fixed[:-1]):
            return why, 1
        for last in range(first, min(first + MAX_ROW_LINES if can_span else first + 1, len(lines))):
            count, size = count + lines[last].count(self.delimiter), size + len(lines[last])
            if size > MAX_RECORD:
                return "the row is longer than the limit of 1 MiB", 1
            if tries > 3 or (last > first and count > needed and self.whole_row(lines[last])):
                break
            if count >= needed:
                tries += 1
                readings = self._readings(self._cells("\n".join(lines[first : last + 1])))
                if len(readings) == 1:
                    return readings[0], last - first + 1
                if readings:
                    return "the row holds the delimiter in its text, and can be read in several ways", last - first + 1
        return why, 1

    def _readings(self, cells: list[str]) -> list[Row]:
        """Returns the different ways to assign the surplus cells to free-text columns."""
        surplus = len(cells) - len(self.columns)
        if not 0 <= surplus <= 500:
            return []
        ways = list(islice(combinations_with_replacement(self._free, surplus), MAX_READINGS + 1))
        if len(ways) > MAX_READINGS or surplus > 20:
            ways = [(index,) * surplus for index in self._free]
        readings: dict[tuple[str, ...], Row] = {}
        for way in ways:
            merged = list(cells)
            for index in sorted(set(way)):
                span = slice(index, index + way.count(index) + 1)
                merged[span] = [self.delimiter.join(merged[span])]
            if row := self._row(merged):
                readings.setdefault(tuple(cell for name, cell in row.items() if name not in _UNREAD_TEXT), row)
        return list(readings.values())

    def _cells(self, text: str) -> list[str]:
        if self._quoted and '"' in text and len(self.delimiter) == 1:
            try:
                return next(csv.reader([text], delimiter=self.delimiter))
            except csv.Error:
                return []
        return text.split(self.delimiter)

    def _row(self, cells: list[str]) -> Row | None:
        text = "".join(cells)
        if " " in text or "\t" in text:
            cells = [cell.strip(" \t") for cell in cells]
        if not self._all_fit("\n".join(self._shaped(cells))) and self._misfit(cells):
            return None
        row = self._blank.copy()
        row.update(zip(self.columns, cells))  # noqa: B905 - the callers have compared the lengths
        return row

    def _misfit(self, cells: list[str]) -> str | None:
        """Describes the first cell whose value is not valid for its column."""
        for index, fits in self._shapes:
            if index < len(cells) and not fits(cells[index]):
                return f"{cells[index][:40]!r} is no {self.columns[index]}" + (
                    f"; {TIME_HINT}" if self.columns[index] in _TIMES else ""
                )
        return None
