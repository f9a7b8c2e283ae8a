"""Where LSF prints a job's command, which may be a whole script."""

import re
from collections.abc import Iterator

from jobtide.parsing import secrets
from jobtide.parsing.secrets import JSON_TEXT, Cover

_INSIDE = rb'[^"\n]*+(?:""[^"\n]*+)*+'
_PARTS = {b"text": rb'(?: *+"%b")' % _INSIDE, b"number": rb'(?: *+[^\s"]++)', b"secret": rb' ++"(%b)"?+' % _INSIDE}
# Each has the command before the job and the job's own, and runs on to the last text that is read: the project.
_FINISH = (
    rb'JOB_FINISH"%(text)b%(number)b{9}%(text)b{4}%(secret)b'
    rb"(?:(?:%(text)b| ++\d++(?!\.))*+ ++[\d.]++%(text)b%(secret)b(?:%(number)b*+%(text)b{2})?)?"
)
_NEW = (
    rb'JOB_NEW"%(text)b%(number)b++%(text)b%(number)b++%(text)b%(number)b++%(text)b{10}%(number)b%(text)b*?'
    rb'%(secret)b%(text)b%(secret)b(?! *+")(?: ++0%(text)b{2})?'
)
_RECORD = re.compile(
    rb'(?m)^[^"\n]{0,8}"(?:%b|%b|JOB_(?!NEW"|FINISH"|START"|STATUS")\w++")' % (_FINISH % _PARTS, _NEW % _PARTS)
)
# The other commands have no fixed place. Any text of several words may be one, except a request for resources.
_WORDS = re.compile(
    rb'(?:%b| *+"[^"\s]*+"(?!")| *+(?="[^"\n]*?(?:select|order|rusage)\[)%b)*+%b'
    % (_PARTS[b"number"], _PARTS[b"text"], _PARTS[b"secret"])
)

_OBJECT = re.compile(rb'\{(?:[^"{}\[]++|"%b"?)*+(?:\}|\Z)' % JSON_TEXT)
_MEMBER = re.compile(rb'"(?i:(command|job_name))"\s*+:\s*+"(%b)' % JSON_TEXT)
_INDEX = re.compile(rb"(?:\[\d+\])?\s*\Z")


def in_log(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    for record in _RECORD.finditer(data):
        yield from secrets.covers(record)
        end = record.end()
        is_past_project = not record.lastindex or end > record.end(record.lastindex) + 1
        while is_past_project and (found := _WORDS.match(data, end)):
            yield from secrets.covers(found)
            end = found.end()


def in_bjobs(data: bytes, heading: str, columns: str | None) -> Iterator[Cover]:
    """A job without a name is shown under its command line, so that name is hidden too."""
    for record in _OBJECT.finditer(data):
        members = {found[1].lower(): found for found in _MEMBER.finditer(data, *record.span())}
        command, name = members.get(b"command"), members.get(b"job_name")
        if command and b"bjobs".startswith(command[2]) and not name:
            continue  # the reply's own
        if not record[0].endswith(b"}"):
            if members:  # whether the name is the command line is not known yet
                start = min(found.start(2) for found in members.values())
                yield start, _MEMBER.sub(_without_value, record[0])[start - record.start() :]
        elif command:
            yield command.start(2), secrets.blanked(command[2])
            if name and name[2].strip() != b"-" and command[2].strip().startswith(name[2].strip().rstrip(b"*")):
                yield name.start(2), secrets.blanked(_INDEX.sub(b"", name[2]))


def _without_value(member: re.Match[bytes]) -> bytes:
    return member[0].removesuffix(member[2]) + secrets.blanked(member[2])
