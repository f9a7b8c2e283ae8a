"""Finds environments and command lines in received bytes. They often hold tokens, and no parser reads them.

A cover is as long as what it hides and keeps its line ends, so no offset or line number changes. The bytes may stop
anywhere, and a cover that reaches their end means that more of the secret may follow.
"""

import re
from collections.abc import Callable, Iterator

import stringzilla

Cover = tuple[int, bytes]  # a position, and the bytes that overwrite those at it
Finder = Callable[[bytes, str, str | None], Iterator[Cover]]  # is also given a table's heading and columns

_CROSSED_OUT = bytes(byte if byte in b'\0\t\n\r "' else ord("x") for byte in range(256))
_BLANK = bytes(byte if byte in b"\0\n\r" else ord(" ") for byte in range(256))
JSON_TEXT = rb'(?:[^"\\\n]++|\\.?)*+'  # between the quotes of a string
# After a key: what a string holds, or a list or an object that has none inside it.
JSON_VALUE = rb'\s*+:\s*+(?:"(%b)|[\[{]((?:"%b"?|[^"\[\]{}\w]++|[\w.]++)*+))' % (JSON_TEXT, JSON_TEXT)


def crossed_out(text: bytes) -> bytes:
    """White space and quotes stay, as the layout of a text format depends on them."""
    return text.translate(_CROSSED_OUT)


def blanked(text: bytes) -> bytes:
    """Spaces leave JSON valid, both in a string and between brackets."""
    return text.translate(_BLANK)


def places(word: bytes, data: bytes) -> Iterator[int]:
    """Yields where the word is, several times as fast as a pattern would."""
    place = -1
    while (place := stringzilla.find(data, word, place + 1)) >= 0:
        yield place


def covers(found: re.Match[bytes], hide: Callable[[bytes], bytes] = crossed_out) -> Iterator[Cover]:
    """Each group of the match is a secret."""
    for number, text in enumerate(found.groups(), 1):
        if text is not None:
            yield found.start(number), hide(text)


def matches(pattern: bytes, hide: Callable[[bytes], bytes] = crossed_out) -> Finder:
    def find(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
        for found in re.finditer(pattern, data):
            yield from covers(found, hide)

    return find


def after(word: bytes, pattern: bytes, hide: Callable[[bytes], bytes] = crossed_out) -> Finder:
    """Like `matches`, for large inputs: the pattern is tried only where the word ends."""

    def find(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
        match = re.compile(pattern).match
        for place in places(word, data):
            if found := match(data, place + len(word)):
                yield from covers(found, hide)

    return find


def json_values(*keys: str) -> Finder:
    return all_of(*(after(f'"{key}"'.encode(), JSON_VALUE, blanked) for key in keys))


def all_of(*finders: Finder) -> Finder:
    return lambda data, heading, columns: (cover for find in finders for cover in find(data, heading, columns))
