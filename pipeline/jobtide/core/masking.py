"""Keeps environments, command lines and unrecognised input out of raw messages. It runs where they are read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from jobtide.core import snapshots
from jobtide.model.observations import Rejected
from jobtide.parsing.format import HEAD, Format, Framing, detect, table_with, unmarked
from jobtide.parsing.framing import LOOKAHEAD, captured_lines
from jobtide.parsing.limits import MAX_RECORD
from jobtide.parsing.secrets import Cover, crossed_out
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import Capture
from jobtide_connectors.masking import Masked

CONTEXT = 4096  # bytes before a cut, in which the key of a secret is looked for
_STUCK = "the last record cannot be read. It holds a command line, so it is not stored until more lines follow"
_QUOTATION = re.compile(r"""(?<!\w)(['"]).*\1""")


class _Memo(msgspec.Struct, omit_defaults=True):
    format: str = ""  # of the text since the last `captured` line, once it is known
    heading: str = ""
    context: bytes = b""  # the last bytes that were passed on


def mask(capture: Capture, memo: bytes = b"", *, may_wait: bool = False) -> Masked:
    """This is the `Mask` that connectors are handed."""
    if capture.kind != "bytes":
        return Masked(without_secrets(withheld(capture) or capture))
    if memo:
        return _mask_stream(capture, msgspec.msgpack.decode(memo, type=_Memo), may_wait)
    text = capture.data.lstrip(b"\0")
    if not text.strip():
        return Masked(capture)
    if not any(captured_lines(text)) and (refused := withheld(capture.replace(kind="snapshot", data=text))):
        if may_wait:  # it may be just a title so far
            return Masked(capture.replace(data=b""), refusal=refused.note if b"\n" in text else "")
        if len(text) > HEAD and not capture.format:
            return Masked(capture.replace(data=crossed_out(capture.data)))
    return _mask_stream(capture, _Memo(), may_wait)


def without_secrets(snapshot: Capture) -> Capture:
    covers = covers_of(snapshot)
    return snapshot.replace(data=covered(snapshot.data, covers)) if covers else snapshot


def covers_of(snapshot: Capture) -> list[Cover]:
    fmt = FORMATS.get(snapshot.format or "") or _detected(snapshot.data, snapshot)
    return _covers(snapshot.data, [fmt] if fmt else list(FORMATS.values()), snapshot.heading, snapshot.columns)


def withheld(snapshot: Capture) -> Capture | None:
    """If nothing in the snapshot is recognised, returns one that has the same effect without its text."""
    if snapshot.kind != "snapshot":
        return None
    with suppress(ValueError):  # a bad format or time is rejected when it is read
        fmt = snapshots.format_of(snapshot)
        # What is polled in a given format is the scheduler's, however damaged it is.
        is_known = fmt and (snapshot.stamp or snapshot.timed or fmt.signature.search(unmarked(snapshot.data[:HEAD])))
        if fmt and is_known and not _is_opaque(snapshot, fmt):
            return None
        first = None
        for each in snapshots.observe(snapshots.snapshot_of(snapshot, {}), fmt):
            if not isinstance(each, Rejected):
                return None
            first = first or each
        if first:
            return snapshot.replace(note=_QUOTATION.sub("its text", first.reason), data=b"\n" * first.line)
        if fmt and snapshot.data.strip():  # its parser takes it for a title
            return snapshot.replace(data=b"", resumed=True, scope=None)
    return None


def _is_opaque(snapshot: Capture, fmt: Format) -> bool:
    """Returns whether any part of it may be a secret."""
    if snapshots.has_old_line_ends(snapshot.data):
        return True
    return bool(fmt.is_opaque and not (snapshot.heading or snapshot.columns) and fmt.is_opaque(unmarked(snapshot.data)))


def _mask_stream(capture: Capture, memo: _Memo, may_wait: bool) -> Masked:
    """The new bytes are searched together with the last ones before them, as a cut may be inside a record."""
    data, done = memo.context + capture.data, len(memo.context)
    *earlier, (start, text, fmt) = _sections(data, capture, FORMATS.get(memo.format))
    covers, heading = list[Cover](), memo.heading
    for place, section, its_format in (*earlier, (start, text, fmt)):
        found = _covers(section, _possible(its_format, capture), heading, capture.columns)
        covers += [(place + offset, cover) for offset, cover in found]
        if its_format and its_format.check_columns:
            heading = its_format.heading(section[: section.rfind(b"\n") + 1], heading) or heading
    has_secrets = any(each.secrets for each in _possible(fmt, capture))
    end = max(start + _settled(text, found, fmt), done) if may_wait and has_secrets else len(data)
    data = covered(data, covers)
    context = data[max(_context_start(data, end, covers, fmt), start) : end] if has_secrets else _last_line(data)
    memo = _Memo(fmt.name if fmt else "", heading, context)
    is_stuck = end < len(data) and data.endswith(b"\n") and fmt is not None and fmt.framing is Framing.LOG
    return Masked(capture.replace(data=data[done:end]), msgspec.msgpack.encode(memo), _STUCK if is_stuck else "")


def _sections(data: bytes, capture: Capture, fmt: Format | None) -> Iterator[tuple[int, bytes, Format | None]]:
    """Yields each stretch between `captured` lines, with its position and its format. `fmt` is that of the first."""
    start, given = 0, FORMATS.get(capture.format or "")
    for above, below in (*captured_lines(data), (len(data), len(data))):
        fmt = given or fmt or _detected(data[start : min(above, start + HEAD)], capture)
        if fmt and fmt.resumes and fmt.resumes(data[below : below + LOOKAHEAD]):
            continue  # a user wrote that line
        yield start, data[start:above], fmt
        start, fmt = below, None


def _detected(data: bytes, capture: Capture) -> Format | None:
    return detect(data.lstrip(b"\0"), FORMATS.values()) or table_with(capture.columns, FORMATS.values())


def _possible(fmt: Format | None, capture: Capture) -> list[Format]:
    """A secret may come before the signature. Each JSON document of a stream may be another reply of its scheduler."""
    if fmt is None:
        return list(FORMATS.values())
    if fmt.framing is Framing.JSON and not capture.format:
        return [each for each in FORMATS.values() if (each.scheduler, each.framing) == (fmt.scheduler, fmt.framing)]
    return [fmt]


def _covers(data: bytes, formats: list[Format], heading: str, columns: str | None) -> list[Cover]:
    finders = dict.fromkeys(fmt.secrets for fmt in formats if fmt.secrets)
    if not finders:
        return []
    data = data[: snapshots.prompt_start(data)]
    # A copy from a web page has no-break spaces.
    data = data.replace(b"\xc2\xa0", b"  ") if b"\xc2" in data else data
    return [cover for find in finders for cover in find(data, heading, columns)]


def covered(data: bytes, covers: list[Cover]) -> bytes:
    pieces, done, view = list[Any](), 0, memoryview(data)
    for start, cover in sorted(covers):
        if cover and start + len(cover) > done:
            pieces += view[done:start], cover[max(done - start, 0) :]
            done = start + len(cover)
    return b"".join([*pieces, view[done:]]) if pieces else data


def _settled(text: bytes, covers: list[Cover], fmt: Format | None) -> int:
    """Returns how much of the text is masked in the same way whatever follows it."""
    end = snapshots.prompt_start(text)
    is_by_line = fmt is not None and fmt.framing is Framing.LOG
    edge = min(text.rfind(b"\n") + 2, end) if is_by_line else end
    return min((start for start, cover in covers if start + len(cover) >= edge), default=end)


def _context_start(data: bytes, end: int, covers: list[Cover], fmt: Format | None) -> int:
    start = max(end - CONTEXT, 0)
    start = min([start, *(place for place, cover in covers if place + len(cover) >= start)])
    line = data.rfind(b"\n", 0, start) + 1
    if fmt and fmt.framing is Framing.JSON:  # one line may be a whole document
        line = max(line, start - 100)
    return max(line, end - MAX_RECORD)


def _last_line(data: bytes) -> bytes:
    """It may be the beginning of a `captured` line."""
    return data[-200:].rpartition(b"\n")[2]
