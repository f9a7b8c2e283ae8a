"""What one poll asks. A plain poll is one command or URL; a scheduler's preset may ask more, going by the answers.

A dialogue does no input or output of its own: it is given the means to run a command or to fetch a URL.
"""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple, Protocol

# In a command's environment, this becomes a secret of that one run. Where the command prints the secret, its output has
# RECORD_SEPARATOR, and nowhere else: so nothing that a user wrote can pass for the end of a record.
SECRET_MARK = "{record_separator}"
RECORD_SEPARATOR = b"\x1e"
Authorise = Callable[[str], dict[str, str]]  # a token to the headers that carry it


class Run(Protocol):
    async def __call__(
        self, arguments: Sequence[str], env: Mapping[str, str] | None = None, *, only_lines_with: bytes = b""
    ) -> bytes:
        """What the command printed. Raises JobtideError."""


class Get(Protocol):
    async def __call__(self, url: str, authorise: Authorise | None = None) -> bytes:
        """The reply's body. The token is sent as a bearer token unless `authorise` says how. Raises JobtideError."""


class Span(NamedTuple):
    """Unix seconds. Both ends belong to it."""

    since: int
    until: int


class Answer(NamedTuple):
    data: bytes
    has_more: bool = False  # of the same span
    missed_since: float | None = None  # records from this time on may have arrived after their span was asked for


class Poll:
    windowed = False  # whether it asks for a span of time
    widest = inf  # seconds that such a span may have

    async def poll(self, now: float, span: Span) -> Answer:
        """Raises JobtideError, and TooMuch where a narrower span may help."""
        raise NotImplementedError

    def save(self) -> bytes | None:
        """What must outlast a restart. It is stored together with each answer."""
        return None

    def restore(self, saved: bytes) -> None:
        pass
