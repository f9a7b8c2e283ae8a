"""The requests of one poll. A plain poll is one command or URL; a preset may send follow-up requests.

A `Poll` does no input or output itself: it is given a function that runs a command or fetches a URL.
"""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple, Protocol

# In a command's environment, this is replaced by a new secret for each run. In the output, only that secret becomes
# RECORD_SEPARATOR, so text that a user wrote can never be mistaken for the end of a record.
SECRET_MARK = "{record_separator}"
RECORD_SEPARATOR = b"\x1e"
Authorise = Callable[[str], dict[str, str]]  # turns a token into the headers that carry it


class Run(Protocol):
    async def __call__(
        self, arguments: Sequence[str], env: Mapping[str, str] | None = None, *, only_lines_with: bytes = b""
    ) -> bytes:
        """Returns what the command printed. Raises JobtideError."""


class Get(Protocol):
    async def __call__(self, url: str, authorise: Authorise | None = None) -> bytes:
        """Returns the reply's body, or raises JobtideError. Without `authorise`, it sends a bearer token."""


class Span(NamedTuple):
    """A time range in Unix seconds. Both ends are included."""

    since: int
    until: int


class Answer(NamedTuple):
    data: bytes
    has_more: bool = False  # the same span has more records
    missed_since: float | None = None  # records from this time on may have arrived after their span was asked for
    lost_since: float | None = None  # the source has dropped records from this time on before they could be read


class Poll:
    windowed = False  # whether it asks for a span of time
    widest = inf  # the longest span that it may be asked for, in seconds
    lag = 0.0  # the share of an interval by which it runs later than other polls, after the first time

    async def poll(self, now: float, span: Span) -> Answer:
        """Runs one poll. Raises JobtideError, or TooMuch if a shorter span may help."""
        raise NotImplementedError

    def answered(self, at: float) -> None:
        """Is told the time at which a poll succeeded."""

    async def extras(self) -> dict[str, bytes]:
        """Runs after each successful poll, for data that seldom changes. Returns any such data, by format."""
        return {}

    def save(self) -> bytes | None:
        """Returns the state that must survive a restart. It is stored together with each answer."""
        return None

    def restore(self, saved: bytes) -> None:
        pass
