"""Finding and decoding the JSON documents in saved text."""

import re
from typing import Any, TypeVar

import msgspec
import stringzilla

T = TypeVar("T")
START = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*(\{\s*["}]|\[\s*[{\]])', re.MULTILINE)
_CLOSER = {b"{": b"}", b"[": b"]"}


def end_of_first(data: bytes | bytearray, searched: int) -> int | None:
    """Returns the offset at which the first document ends, which is not before `searched`.

    Only the layout is used, so that a truncated document does not affect the others.
    """
    line_end = data.find(b"\n")
    if line_end < 0:
        return None
    opener = bytes(data[:1])
    wrapped = data[line_end + 1 : line_end + 2] in (b" ", b"\t", b"{", b'"', b"") and (
        data[max(0, line_end - 4) : line_end].rstrip().endswith((b",", b"[", b"{"))
    )
    if not wrapped and (line_end > 80 or data[:line_end].strip() != opener):
        return line_end + 1
    # The pattern would stop at every line, so it starts at the first one that it could match.
    start = max(line_end, searched)
    unindented = [at for char in (opener, _CLOSER[opener]) if (at := stringzilla.find(data, b"\n" + char, start)) >= 0]
    closed = re.compile(rb"\n(?:%s|(?=%s\s*\n))" % (re.escape(_CLOSER[opener]), re.escape(opener)))
    return found.end() if (found := closed.search(data, min(unindented, default=len(data)))) else None


def is_whole(data: bytes) -> bool:
    try:
        decode(data.decode(errors="replace"), msgspec.Raw)
    except ValueError:
        return False
    return True


def decode(text: str, shape: type[T] | Any) -> T:
    try:
        document: T = msgspec.json.decode(text, type=shape)
    except RecursionError:
        raise ValueError("the JSON is nested deeper than the limit of about 1,000 levels") from None
    except msgspec.DecodeError as error:
        raise ValueError(f"unreadable JSON: {error}") from None
    return document
