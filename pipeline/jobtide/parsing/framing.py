"""Splits a stream of bytes into snapshots. The result does not depend on how the stream was chunked."""

import re
from collections.abc import Iterator, Mapping

import msgspec
import stringzilla  # several times as fast as the methods of bytes

from jobtide.parsing import documents
from jobtide.parsing.format import HEAD, Format, Framing, detect, table_with, unmarked
from jobtide.parsing.limits import MAX_RECORD
from jobtide.parsing.secrets import places
from jobtide_connectors.capture import MAX_SNAPSHOT, MIB, TOO_LARGE, Capture

Formats = Mapping[str, Format]
LOOKAHEAD = 2048  # more than a job comment can hold
_HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?[ \t#]*captured(?: at| on)?:?(?:[ \t]|\xc2\xa0)++([^\n]{0,80}\d[^\n]{0,40})(\n|\Z)", re.I
)
# Matches a page title, or the command above its output, that is about a single job or node.
_ONE_ENTITY = re.compile(rb"\bjob(?:id)?[ =#:]{1,3}\d|\b(?:show nodes?|pbsnodes)[ =]+\w", re.I)
_ANYTHING = re.compile(rb"\S")
_PROMPT = re.compile(rb"\s*+([^\n]{0,200}[$#>%](?: [^\n]*+)?|```)?\s*+")


def captured_lines(data: bytes) -> Iterator[tuple[int, int]]:
    """Yields where each complete line that looks like a header begins and ends."""
    for word in sorted([*places(b"aptured", data), *places(b"APTURED", data)]):
        start = data.rfind(b"\n", max(word - 40, 0), word) + 1
        if word - start < 40 and (header := _HEADER.match(data[start : start + 200])) and header[2]:
            yield start, start + header.end()


class Framer(msgspec.Struct):
    buffer: bytearray = msgspec.field(default_factory=bytearray)
    line: int = 1  # the line number of the buffer's first byte
    searched: int = 0  # no header starts before this
    format: str | None = None
    stamp: str | None = None
    heading: str = ""
    spelling: bytes = b""  # how this stream's headers spell the word "captured"
    partial: bool = False
    resumed: bool = False  # something was passed on since the last header
    discarding: bool = False  # until the next header
    refused: int = 0  # bytes rejected since the last snapshot
    reached: int = 0  # the offset after the last byte received, if captures have offsets

    @property
    def is_hopeless(self) -> bool:
        """Returns whether the stream has exceeded a limit and has no `captured` lines at which to resume."""
        return (self.discarding and self.stamp is None) or self.refused > MAX_SNAPSHOT

    def feed(self, capture: Capture, formats: Formats) -> Iterator[Capture]:
        """Takes a capture of the kind `bytes`, `idle` or `end`, and yields snapshots and rejections."""
        if capture.offset is not None:
            # A connector whose positions were restored from a backup sends some bytes again.
            seen = max(self.reached - capture.offset, 0)
            self.reached = max(self.reached, capture.offset + len(capture.data))
            capture = capture.replace(data=capture.data[seen:], line=capture.line + capture.data.count(b"\n", 0, seen))
        if not self.buffer and capture.data:
            self.line = capture.line
        self.buffer += capture.data
        if self.buffer.startswith(b"\0") and self.stamp is None:
            # If a log is truncated while open, its writer continues at the old offset and leaves NUL bytes before it.
            hole = len(self.buffer) - len(self.buffer.lstrip(b"\0"))
            yield from self._refuse(hole, "NUL bytes stand where part of the file is lost", capture)
        while header := self._next_header(capture, formats):
            start, end, stamp = header
            if self.stamp or self.resumed or not self._is_title(start, capture, formats):
                yield from self._drain(start, capture.replace(kind="end"), formats)
            else:
                self._note_title(self._take(start))
            self._take(end - start)
            self.stamp, self.resumed, self.discarding = stamp, False, False
        # A possible header that is not yet confirmed is kept out of the snapshot before it.
        yield from self._drain(len(self.buffer) if capture.kind != "bytes" else self.searched, capture, formats)
        yield from self._enforce_limits(capture, formats)

    def _next_header(self, capture: Capture, formats: Formats) -> tuple[int, int, str] | None:
        buffer = self.buffer
        last = len(buffer) if capture.kind == "end" else stringzilla.rfind(buffer, b"\n", self.searched) + 1
        while self.searched < last and (word := self._find_word(last)) >= 0:
            start = buffer.rfind(b"\n", max(word - 40, 0), word) + 1
            if word - start < 40 and (header := _HEADER.match(buffer[start : start + 200])):
                end = start + header.end()
                fmt = self._detect(start, capture, formats)
                if fmt and fmt.resumes and capture.kind == "bytes" and len(buffer) < end + LOOKAHEAD:
                    self.searched = start
                    return None
                # If a record continues below this line, it is not a header: a user wrote it in a job comment.
                if not (fmt and fmt.resumes and fmt.resumes(bytes(buffer[end : end + LOOKAHEAD]))):
                    self.spelling = bytes(buffer[word : word + 7])
                    return start, end, " ".join(header[1].decode(errors="replace").split())
            self.searched = word + 1
        self.searched = max(self.searched, last)
        return None

    def _find_word(self, last: int) -> int:
        found = -1
        for spelling in [self.spelling] if self.spelling else [b"aptured", b"APTURED"]:
            if (index := stringzilla.find(self.buffer, spelling, self.searched, last)) >= 0:
                found = last = index
        return found

    def _detect(self, size: int, capture: Capture, formats: Formats) -> Format | None:
        if capture.format:
            return formats.get(capture.format)
        known = formats.get(self.format or "")
        if known and known.framing is Framing.LOG and self.resumed:
            return known
        return detect(self.buffer, formats.values(), size) or known or table_with(capture.columns, formats.values())

    def _is_title(self, size: int, capture: Capture, formats: Formats) -> bool:
        return size < 4096 and not detect(self.buffer, formats.values(), size)

    def _note_title(self, title: bytes) -> None:
        self.partial = self.partial or bool(_ONE_ENTITY.search(title[:4096]))

    def _drain(self, size: int, capture: Capture, formats: Formats) -> Iterator[Capture]:
        """Yields the complete snapshots in the first `size` bytes. At the end of the stream, it yields all of them."""
        if self.discarding:
            self._take(size)
            return
        fmt = self._detect(size, capture, formats)
        # The file may begin with an empty queue, for which some commands print nothing.
        is_blank = not fmt and capture.kind == "end" and not _ANYTHING.search(self.buffer, 0, size)
        # The few formats that allow that are tried first, as a file may begin with thousands of empty polls.
        may_follow = is_blank and detect(self.buffer, [each for each in formats.values() if each.is_empty_when_saved])
        if may_follow and (later := detect(self.buffer, formats.values())) and later.is_empty_when_saved:
            self.format = (fmt := later).name
        if fmt and fmt.framing is Framing.JSON:
            yield from self._drain_documents(size, capture, formats)
        elif capture.kind == "end":
            if not self.resumed or _ANYTHING.search(self.buffer, 0, size):
                yield self._snapshot(size, capture, fmt)
            else:
                self._take(size)
        elif fmt and fmt.framing is Framing.LOG:
            if size := fmt.complete_size(bytes(self.buffer[:size]), self.heading, capture.kind == "idle"):
                yield self._snapshot(size, capture, fmt)
        elif capture.kind == "idle" and fmt and fmt.is_complete(bytes(self.buffer[-MAX_RECORD:])):
            yield self._snapshot(size, capture, fmt)
        elif capture.kind == "idle" and not fmt and not self.stamp and b"\n" in self.buffer:
            yield from self._reject_unknown(capture)

    def _reject_unknown(self, capture: Capture) -> Iterator[Capture]:
        """Reports an idle file of unknown format once. Its text is kept, because it may be just a title so far."""
        if self.format is None and _ANYTHING.search(self.buffer):
            self.format = ""
            yield capture.replace(kind="snapshot", line=self.line, data=bytes(self.buffer[:4096]))

    def _drain_documents(self, size: int, capture: Capture, formats: Formats) -> Iterator[Capture]:
        while size > 0:
            # Earlier calls found no end before this.
            searched = len(self.buffer) - len(capture.data) - 4 * LOOKAHEAD if capture.data else 0
            start = documents.START.search(self.buffer, 0, size)
            if (start and start.start(1)) or (not start and capture.kind == "end"):
                cut = start.start(1) if start else size
                between = unmarked(bytes(self.buffer[:cut]))
                is_title = start is not None and not self.resumed
                if is_title or (self.resumed and _PROMPT.fullmatch(between)):
                    self._note_title(self._take(cut))
                    size -= cut
                    continue
            elif not start:
                return
            elif not 0 < (cut := documents.end_of_first(self.buffer, searched) or 0) <= size:
                cut = size
                if capture.kind == "bytes" or (capture.kind == "idle" and not documents.is_whole(bytes(self.buffer))):
                    return
            yield self._snapshot(cut, capture, self._detect(cut, capture, formats)).replace(resumed=False)
            size -= cut
        if capture.kind == "end" and not self.resumed:
            yield self._snapshot(0, capture, self._detect(0, capture, formats))

    def _snapshot(self, size: int, capture: Capture, fmt: Format | None) -> Capture:
        line, heading, resumed = self.line, self.heading, self.resumed
        # Counting lines takes long, and is needless if nothing is left: any later capture brings its own line number.
        data = self._take(size, count_lines=capture.kind == "bytes" or size < len(self.buffer))
        self.resumed, self.refused = True, 0
        if fmt:
            self.format, self.heading = fmt.name, fmt.heading(unmarked(data), heading) or heading
            head = unmarked(data[:4096])
            if not resumed and fmt.framing is Framing.LISTING and (first := fmt.signature.search(head)):
                self._note_title(head[: first.start()])
        return capture.replace(
            kind="snapshot",
            format=capture.format or (fmt.name if fmt else None),
            scope=capture.scope or ("partial" if self.partial else None),
            stamp=self.stamp,
            line=line,
            heading=heading,
            resumed=resumed,
            data=data,
        )

    def _enforce_limits(self, capture: Capture, formats: Formats) -> Iterator[Capture]:
        if len(self.buffer) <= MAX_RECORD:
            return
        fmt = self._detect(HEAD, capture, formats)
        if self.discarding:
            self._take(len(self.buffer))
        elif fmt is None:
            yield self._snapshot(4096, capture, None)
            self._discard()
        elif fmt.framing is Framing.LOG:
            note = f"a record is longer than the limit of {MAX_RECORD // MIB} MiB"
            yield from self._refuse(len(self.buffer), note, capture)
        elif len(self.buffer) > MAX_SNAPSHOT:
            yield capture.replace(kind="rejected", line=self.line, note=TOO_LARGE, data=b"")
            self._discard()

    def _refuse(self, size: int, note: str, capture: Capture) -> Iterator[Capture]:
        """Drops `size` bytes. Consecutive rejected bytes are reported only once."""
        line, data = self.line, self._take(size)
        if not self.refused:
            yield capture.replace(kind="rejected", line=line, note=note, data=data[:200].strip(b"\0"))
        self.refused += size

    def _discard(self) -> None:
        self.line += self.buffer.count(b"\n")
        self.buffer, self.searched, self.discarding, self.resumed = bytearray(), 0, True, True

    def _take(self, size: int, *, count_lines: bool = True) -> bytes:
        with memoryview(self.buffer) as view:
            data = bytes(view[:size])
        del self.buffer[:size]
        self.line += stringzilla.count(data, b"\n") if count_lines else 0
        self.searched = max(self.searched - size, 0)
        return data
