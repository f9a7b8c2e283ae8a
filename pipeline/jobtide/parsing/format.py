"""What a format is to the rest of jobtide, and what its parser is given."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from jobtide.model.observations import Observation
from jobtide.parsing.clock import Clock

HEAD = 1 << 18  # bytes in which a format must show itself
_GLANCE = 1 << 13
# What parsing hostile input may raise. All of it means "rejected".
PARSE_ERRORS = (ValueError, OverflowError, RecursionError)


@dataclass
class Snapshot:
    data: bytes  # with Unix line ends
    clock: Clock
    at: float | None  # when the content was true; None for an undated file
    captured_at: float
    heading: str = ""
    resumed: bool = False
    listed: Mapping[str, int] = field(default_factory=dict)  # the last listing: each job's mark

    @cached_property
    def known(self) -> dict[int, str]:
        """The job that each mark stands for."""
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
    signature: re.Pattern[bytes]  # of all formats, the one that matches earliest is taken
    parse: Callable[[Snapshot], Iterator[Observation]]  # may raise ValueError, rejecting the rest of the snapshot
    framing: Framing
    is_complete: Callable[[bytes], bool] = lambda data: data.endswith(b"\n")  # LISTING: may it close when idle?
    resumes: Callable[[bytes], bool] | None = None  # LISTING: does this text start in the middle of a record?
    complete_size: Callable[[bytes, str, bool], int] = complete_lines  # LOG: how many bytes are whole records
    # LOG: what the next records need of these bytes and of the heading before them, such as a header row.
    heading: Callable[[bytes, str], str | None] = lambda data, heading: None
    may_be_empty: bool = False  # a command that succeeds and prints nothing lists no jobs
    dated_by_file: bool = False  # the same content, saved again later, is news


def detect(data: bytes | bytearray, formats: Collection[Format], size: int = HEAD) -> Format | None:
    """The format of the first `size` bytes."""
    # Most show themselves at once, and ruling each of the others out of the whole head takes milliseconds.
    found, end = _earliest(data, formats, min(size, _GLANCE))
    return found if size <= _GLANCE or end < _GLANCE // 4 else _earliest(data, formats, min(size, HEAD))[0]


def _earliest(data: bytes | bytearray, formats: Collection[Format], size: int) -> tuple[Format | None, int]:
    """With where its signature ends."""
    found, end = None, size
    for candidate in formats:
        if match := candidate.signature.search(data, 0, size):
            # Only a match that starts earlier can win now.
            found, (size, end) = candidate, match.span()
    return found, end
