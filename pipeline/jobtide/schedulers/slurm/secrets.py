"""Where Slurm prints a job's command line, script and environment. The path of its program stays."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

from jobtide.model.observations import Rejected
from jobtide.parsing import secrets
from jobtide.parsing.limits import MAX_RECORD
from jobtide.parsing.secrets import Cover, crossed_out
from jobtide.schedulers.slurm.table import FREE_TEXT, HEADER, Row, Table

IN_JSON = secrets.all_of(
    secrets.json_values("submit_line", "script", "batch_script", "environment", "argv"),
    secrets.after(b'"command"', rb'\s*+:\s*+"[^"\\\s]*+(?=[\\ ])(%b)' % secrets.JSON_TEXT, secrets.blanked),
)
IN_CONTROLLER_LOG = secrets.after(b"debug3: ", rb" *+(?:script|argv|environment)=(.*+)")

_NEXT_JOB = rb"\n[ \t]*+JobId=\d++ ++\w++="
_KEYS = {
    b" Command=": re.compile(rb"\S*+ ++(?!WorkDir=|SubmitLine=)"),
    b" SubmitLine=": re.compile(b""),
}
_END_ON_ONE_LINE = re.compile(rb" (?:SubmitLine|WorkDir)=|%b|\Z" % _NEXT_JOB)
_END_OF_LINES = re.compile(rb"\n ++(?:SubmitLine|WorkDir|UserId|JobState)=|%b|\Z" % _NEXT_JOB)
_ABOVE_THE_COMMAND = re.compile(rb" SubmitTime=| Contiguous=")
_SCRIPT = re.compile(rb"\r?\n((?s:.*?))\s*?(?:%b|\n\Z|\Z)" % _NEXT_JOB)
_COLUMN = "submitline"
_HEADER = re.compile(HEADER.encode(), re.IGNORECASE | re.MULTILINE)
_UNNAMED = Table("JobID|State", "|")
# A name such as `srun test` has no option and no file. A pipe that a space follows is the shell's.
_ARGUMENTS = rb"(?=[^|\n]*?[-=./])([^|\r\n]*+(?:\| [^|\r\n]*+)*+)"


def in_job_text(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    """A name or a comment may imitate a key, which must not hide what Slurm prints after it."""
    for key, kept in _KEYS.items():
        for place in secrets.places(key, data):
            if (found := kept.match(data, place + len(key))) and _is_command_next(data, place):
                end = (_END_OF_LINES if _starts_line(data, place) else _END_ON_ONE_LINE).search(data, found.end())
                assert end
                if not _ABOVE_THE_COMMAND.search(text := data[found.end() : end.start()]):
                    yield found.end(), crossed_out(text)
    for place in secrets.places(key := b"  BatchScript=", data):  # up to 17.02, with -dd
        if (found := _SCRIPT.match(data, place + len(key))) and b" TresPer" not in found[1]:
            yield from () if _ABOVE_THE_COMMAND.search(found[1]) else secrets.covers(found)


def _is_command_next(data: bytes, place: int) -> bool:
    """Someone may have kept only a few lines of each record, and then any line may be the command."""
    first = max(data.rfind(b"\nJobId=", max(place - MAX_RECORD, 0), place), place - MAX_RECORD, 0)
    if (above := data.rfind(b"MinCPUsNode=", first, place)) >= 0:
        return data.find(b" WorkDir=", above, place) < 0
    last = data.find(b"\nJobId=", place)
    return _starts_line(data, place) and data.find(b"MinCPUsNode=", place, last if last >= 0 else None) < 0


def _starts_line(data: bytes, place: int) -> bool:
    return data[max(place - 40, 0) : place].rstrip(b" \t").endswith(b"\n")


def _in_its_column(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    """Rows are found as the parser finds them, because a command line may hold the delimiter and newlines."""
    is_named = "submitl" in f"{heading},{columns}".lower()
    is_named = is_named or any(any(secrets.places(word, data)) for word in (b"ubmitLine", b"ubmitline", b"UBMITLINE"))
    first_line = data[: data.find(b"\n") + 1 or None]
    is_wider = bool(columns and not heading and first_line.count(b"|") > columns.count(","))
    if not (is_named or is_wider):
        return
    received = data.decode("latin-1").split("\n")  # one character for each byte
    starts = [0, *accumulate(len(line) + 1 for line in received)]
    lines = [line.removeprefix("\xef\xbb\xbf").removesuffix("\r") for line in received]
    table, index = Table.headed(heading.encode().decode("latin-1")), 0
    if table is None and columns:
        table, index = Table.named(columns, lines, may_have_title=False)
    while index < len(lines):
        if headed := Table.headed(lines[index]):
            table, index = headed, index + 1
        if table is None:
            index += 1
            continue
        rows = _records(table, lines, index)
        index = table.reached
        for (first, row), (after, _) in pairwise([*rows, (index, None)]):
            record = data[starts[first] : starts[after]]
            if _COLUMN in table.columns:
                yield from _in_record(table, row, record, starts[first])
            elif is_wider and not row:  # more lines cannot complete it
                yield from _in_record(table, row, record.rstrip(b"\r\n"), starts[first])


def _above_the_header(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    """Any cell of such rows may be a command line. Ids and states stay, so that the parser still reports the rows."""
    header = None if heading or columns else _HEADER.search(data)
    if header and b"|" in (above := data[: header.start()]):
        for cell in re.finditer(rb"[^|\r\n]+", above):
            if not _UNNAMED.is_shaped(cell[0].decode("latin-1")):
                yield cell.start(), crossed_out(cell[0])


def _cells_crossed_out(text: bytes) -> bytes:
    return b"|".join(map(crossed_out, text.split(b"|")))


# A row that has lost cells, or columns that are named wrongly, put a command line where no header says it is.
_SUBMITTERS = [before + name for before in (b"|", b"/") for name in (b"sbatch ", b"srun ", b"salloc ")]
in_sacct = secrets.all_of(
    _in_its_column, _above_the_header, *(secrets.after(word, _ARGUMENTS, _cells_crossed_out) for word in _SUBMITTERS)
)


def _records(table: Table, lines: list[str], start: int) -> list[tuple[int, Row | None]]:
    """Returns each row with its first line. None is a rejected one, with the rejected lines that may continue it."""
    records = list[tuple[int, Row | None]]()
    for line, row in table.rows(lines, start):
        if not isinstance(row, Rejected):
            records.append((line, row))
        elif not records or records[-1][1] or _has_id(table, lines[line].split(table.delimiter)):
            records.append((line, None))
    return records


def _has_id(table: Table, cells: list[str]) -> bool:
    ids = (cell.strip(' "') for name, cell in zip(table.columns, cells, strict=False) if name.startswith("jobid"))
    return any(text and table.is_shaped(text) for text in ids)


def _in_record(table: Table, row: Row | None, record: bytes, start: int) -> Iterator[Cover]:
    """The delimiters stay, so that the row is read as before. A rejected one may yet be completed by more lines."""
    mark = table.delimiter.encode("latin-1")
    cells = (record.rstrip(b"\r\n") if row else record).split(mark)
    hidden = _of_row(table, row, len(cells)) if row else _of_rejected(table, cells)
    if hidden:
        first, last = min(hidden), max(hidden) if row else len(cells) - 1
        for index in hidden:
            # If neighbours became equal, a row that can be read in several ways might seem to have only one.
            cells[index] = crossed_out(cells[index]) if row or index % 2 else crossed_out(cells[index]).upper()
        yield start + sum(map(len, cells[:first])) + first * len(mark), mark.join(cells[first : last + 1])


def _of_row(table: Table, row: Row, count: int) -> set[int]:
    """Returns the cells to hide. A part of the command line may have been taken for other text that is not read."""
    if count == len(table.columns):
        return {table.columns.index(_COLUMN)}
    hidden, first = set[int](), 0
    for name in table.columns:
        width = row[name].count(table.delimiter) + 1
        if name == _COLUMN or (width > 1 and name in FREE_TEXT and name not in ("jobname", "wckey")):
            hidden.update(range(first, min(first + width, count)))
        first += width
    return hidden


def _of_rejected(table: Table, cells: list[bytes]) -> set[int]:
    """Returns the cells that may be of the command line. Ids, states and times stay, so that it is still rejected."""
    texts = [cell.decode("latin-1").strip(' "\t\r\n') for cell in cells]
    shaped = {index for index, text in enumerate(texts) if text and table.is_shaped(text)}
    is_row = _has_id(table, texts) or len(shaped) > 1  # or else it is the rest of one
    first = [*table.columns, _COLUMN].index(_COLUMN) if is_row else 0  # or else after the named columns
    return set(range(first, len(cells))) - shaped
