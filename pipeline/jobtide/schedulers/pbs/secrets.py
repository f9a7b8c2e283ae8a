"""Where PBS prints a job's environment and arguments."""

import re
from collections.abc import Iterator

from jobtide.parsing import secrets
from jobtide.parsing.secrets import JSON_TEXT, Cover

ARGUMENTS = ("Submit_arguments", "submit_args", "job_arguments", "argument_list")
ATTRIBUTES = ("Variable_List", *ARGUMENTS)

_ATTRIBUTE = rb"[ \t]++[\w.]++ ++= "
_MORE_TEXT = rb"\n(?!%b|(?:\xef\xbb\xbf)?[ \t]{0,16}Job ++Id:|\Z).*+" % _ATTRIBUTE
_SECRET = re.compile(rb"\n[ \t]++(?i:%b) ++= (.*+(?:%b)*+)" % ("|".join(ATTRIBUTES).encode(), _MORE_TEXT))
# Newlines are not escaped, so a line of a variable may look like an attribute. What follows it then does not.
_STRAY = re.compile(
    rb"(?:\n%b.*+(?:\n(?:\t| {8}).*+)*+)++(?=\n.*?\S)((?:%b)++)" % (_ATTRIBUTE, _MORE_TEXT),
)
_VALID_OBJECT = re.compile(
    rb'\s*+:\s*+\{((?:\s*+"%b"\s*+:\s*+(?:"%b"|[\w.+-]++),?)*+\s*+)\}\s*+[,}]' % (JSON_TEXT, JSON_TEXT)
)
_ANY_VALUE = re.compile(secrets.JSON_VALUE)
_OPENING_LINE = re.compile(rb'([ \t]*+)"Variable_List":[ \t]*+\{(?=\r?\n)')


def in_text(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    data = b"\n" + data  # so that the first line is like any other
    for found in _SECRET.finditer(data):
        rest: re.Match[bytes] | None = found
        while rest:
            yield rest.start(1) - 1, secrets.crossed_out(rest[1])
            rest = _STRAY.match(data, rest.end())


def _environments(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    """Some releases escape nothing, so only the indentation shows where the object ends."""
    for place in secrets.places(key := b'"Variable_List"', data):
        if valid := _VALID_OBJECT.match(data, place + len(key)):
            yield from secrets.covers(valid, secrets.blanked)
        elif opening := _OPENING_LINE.match(data, data.rfind(b"\n", max(place - 100, 0), place) + 1):
            end = data.find(b"\n%b}" % opening[1], opening.end())
            yield opening.end(), secrets.blanked(data[opening.end() : end if end >= 0 else len(data)])
        elif value := _ANY_VALUE.match(data, place + len(key)):
            yield from secrets.covers(value, secrets.blanked)


IN_JSON = secrets.all_of(_environments, secrets.json_values(*ARGUMENTS))
