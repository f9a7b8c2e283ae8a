"""The description of an input format, and the snapshot that its parser receives."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TypeVarTuple

from jobtide.model.observations import Observation, Rejected
from jobtide.parsing.clock import Clock
from jobtide.parsing.secrets import Finder

BOM = b"\xef\xbb\xbf"
HEAD = 1 << 18  # a format's signature must appear within this many bytes
_SHORT_HEAD = 1 << 13
# The errors that parsing bad input may raise. Each of them means that the input is rejected.
PARSE_ERRORS = (ValueError, OverflowError, RecursionError)
Arguments = TypeVarTuple("Arguments")


@dataclass
class Snapshot:
    data: bytes  # with Unix line ends, and no byte-order marks
    clock: Clock
    at: float | None  # when the content was true; None for an undated file
    captured_at: float
    heading: str = ""
    resumed: bool = False
    listed: Mapping[str, int] = field(default_factory=dict)  # each job's fingerprint in the last listing
    columns: str | None = None  # as the user names them, for a table without a header row
    origin: str = ""  # the file that it was read from
    node: str | None = None  # of GPU samples, as the user names it
    gpu_resource: str | None = None  # what the site calls a GPU, under a scheduler that leaves that to it

    @property
    def as_of(self) -> float:
        """Returns when the content was true or, for an undated file, when it was last written."""
        return self.at or self.captured_at

    @cached_property
    def known(self) -> dict[int, str]:
        """Maps each fingerprint to its job id."""
        return dict(zip(self.listed.values(), self.listed, strict=True))

    @cached_property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Framing(Enum):
    LISTING = "runs to the next `captured` line"
    JSON = "one document after another"
    LOG = "records that stand alone, passed on as they come"


def complete_lines(data: bytes, heading: str, idle: bool) -> int:
    return data.rfind(b"\n") + 1


@dataclass(frozen=True)
class Format:
    name: str
    scheduler: str
    signature: re.Pattern[bytes]  # the format whose signature matches earliest is chosen
    parse: Callable[[Snapshot], Iterator[Observation]]  # may raise ValueError, rejecting the rest of the snapshot
    framing: Framing
    is_complete: Callable[[bytes], bool] = lambda data: data.endswith(b"\n")  # LISTING: is an idle snapshot complete?
    resumes: Callable[[bytes], bool] | None = None  # LISTING: does this text start in the middle of a record?
    complete_size: Callable[[bytes, str, bool], int] = complete_lines  # LOG: the bytes of complete records
    # LOG: extracts what later records need, such as a header row, from these bytes and the previous heading.
    heading: Callable[[bytes, str], str | None] = lambda data, heading: None
    may_be_empty: bool = False  # a command that succeeds and prints nothing lists no jobs
    is_empty_when_saved: bool = False  # so does nothing under a `captured` line, although it may hide a failure
    dated_by_file: bool = False  # the same content counts as an update if it is saved again later
    # Quickly finds the clusters that the records name. It may find too many, as users' text can imitate a name.
    clusters: Callable[[Snapshot], set[str]] | None = None
    # For a table that may lack its header row: raises ValueError unless it can be read with these columns.
    check_columns: Callable[[str], None] | None = None
    # Where each job's record is in the received bytes, unless it is a line of a log or an object in a JSON list.
    records: Callable[[bytes, Snapshot], list[tuple[int, int]]] | None = None
    secrets: Finder | None = None  # finds environments and command lines, which are overwritten before they are stored
    # Whether a table without given columns may hold secrets in places that `secrets` cannot know.
    is_opaque: Callable[[bytes], bool] | None = None


@dataclass(frozen=True)
class UnreadOutput:
    """An ordinary output of a scheduler that lacks something that jobtide needs."""

    signature: bytes  # a pattern, in which ^ matches at each line
    name: str
    instead: str  # what to run or read instead


def or_rejected(
    read: Callable[[*Arguments], Iterable[Observation]], *args: *Arguments, line: int = 0, text: str = ""
) -> Iterator[Observation]:
    """Reads one record. An error becomes a rejection, so that a bad record does not affect the others."""
    try:
        yield from read(*args)
    except PARSE_ERRORS as error:
        yield Rejected(str(error), line, text)


def unmarked(data: bytes) -> bytes:
    """Drops byte-order marks, which begin any line at which two files were joined.

    Received bytes keep theirs until they are detected or parsed, because tail offsets and erasure count them.
    """
    return data.removeprefix(BOM).replace(b"\n" + BOM, b"\n") if BOM[0] in data else data


def detect(data: bytes | bytearray, formats: Collection[Format], size: int = HEAD) -> Format | None:
    """Returns the format of the first `size` bytes."""
    # Most signatures match near the start, and searching the whole head for all the others takes milliseconds.
    found, end = _earliest(data, formats, min(size, _SHORT_HEAD))
    return found if size <= _SHORT_HEAD or end < _SHORT_HEAD // 4 else _earliest(data, formats, min(size, HEAD))[0]


def table_with(columns: str | None, formats: Iterable[Format]) -> Format | None:
    """Returns the format of a table that has no header row, and these columns."""
    for fmt in formats:
        with suppress(ValueError):
            if columns and fmt.check_columns:
                fmt.check_columns(columns)
                return fmt
    return None


def _earliest(data: bytes | bytearray, formats: Collection[Format], size: int) -> tuple[Format | None, int]:
    """Returns the format whose signature matches first, and the offset at which that match ends."""
    head = unmarked(bytes(data[:size]))
    found, end = None, size
    for candidate in formats:
        if match := candidate.signature.search(head, 0, size):
            # Only a match that starts earlier can win now.
            found, (size, end) = candidate, match.span()
    return found, end
