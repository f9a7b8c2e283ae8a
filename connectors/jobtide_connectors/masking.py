"""How a connector keeps text out of the spool. It knows no format, so it is handed a function that overwrites it."""

from typing import NamedTuple, Protocol

from jobtide_connectors.capture import Capture

FILLERS = b"xX "  # what a masked byte may become


class Masked(NamedTuple):
    # Every byte of a stream keeps its place. The last ones may be missing, and must then be offered again with more.
    capture: Capture
    memo: bytes = b""  # what the next bytes of the stream need to know of these; it holds nothing that was masked
    refusal: str = ""  # what to report if the missing bytes are never followed by more


class Mask(Protocol):
    def __call__(self, capture: Capture, memo: bytes = b"", *, may_wait: bool = False) -> Masked:
        """Takes a whole snapshot, or the next bytes of a stream. Bytes are left out only if they `may_wait`."""


def unmasked(capture: Capture, memo: bytes = b"", *, may_wait: bool = False) -> Masked:
    return Masked(capture)


def agree(masked: bytes, original: bytes) -> bool:
    """Returns whether the two may be the same text, as far as the shorter one goes."""
    if original.startswith(masked):
        return True
    return all(kept == byte or kept in FILLERS for kept, byte in zip(masked, original, strict=False))
