"""Reads a log line by line, so that a bad line does not affect the others."""

from collections.abc import Callable, Iterable, Iterator

from jobtide.model.observations import Observation, Rejected
from jobtide.parsing.format import PARSE_ERRORS, Snapshot
from jobtide.parsing.limits import MAX_RECORD

_TITLE_LINES = 5


def each_line(
    snapshot: Snapshot, read: Callable[[str], Iterable[Observation]], *, is_record: Callable[[str], object]
) -> Iterator[Observation]:
    """Calls `read` for each line. Blank lines, comments and a title above the first record are skipped."""
    on_top = not snapshot.resumed
    for number, line in enumerate(snapshot.text.split("\n")):
        line = line.strip()
        if not line or line[0] == "#":
            continue
        on_top = on_top and number < _TITLE_LINES and not is_record(line)
        try:
            if len(line) > MAX_RECORD:
                raise ValueError("the line is longer than the limit of 1 MiB")
            yield from () if on_top else read(line)
        except PARSE_ERRORS as error:
            yield Rejected(str(error), number, line[:200])
