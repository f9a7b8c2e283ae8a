"""Takes forgotten people out of the raw archive.

Each file is read once to find what must change, and rewritten only if something must. A tailed file arrives in pieces
that are cut anywhere, so a record may reach back into the messages of earlier files.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
import zstandard

from jobtide.core.processor import Processor
from jobtide.erasure.redaction import Edit, Redactor
from jobtide.lake import archive, commits, damage, manifest
from jobtide.lake.layout import Lake, commit_of
from jobtide.model.forgotten import Forgotten
from jobtide.parsing.framing import Framer
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import Capture
from jobtide_connectors.wire import Message, SequenceHeader, plain, unpack

_TEXT_HEADERS = ("origin", "note")


class Piece(msgspec.Struct, array_like=True):
    """A message whose bytes are still in a framer's buffer."""

    key: str
    commit: int  # of the first file that has a part of it
    start: int  # where its value begins, counted from the start of the buffer
    size: int


class Stream(msgspec.Struct):
    framer: Framer = msgspec.field(default_factory=Framer)
    pieces: list[Piece] = []


class Position(msgspec.Struct):
    """How far the archive has been read, and what is unfinished there."""

    commit: int = 0
    streams: dict[str, Stream] = {}
    sequences: dict[str, int] = {}  # of each sender's last complete message
    chunks: dict[str, tuple[str, int, dict[int, bytes]]] = {}  # by sender: the key, the first commit and the parts


class Changes:
    """What must change in the files from `first_commit` on. Edits are kept on disk, as a day may have millions."""

    def __init__(self, spill: IO[bytes]) -> None:
        self.first_commit: int | None = None
        self.repeats = set[int]()  # the places, in the newest file, of messages that a replay would skip
        self.values: dict[str, bytes] = {}  # by key, for messages that change as a whole
        self._spill, self._edits = spill, defaultdict[str, list[tuple[int, int]]](list)

    def touch(self, commit: int) -> None:
        self.first_commit = min(commit, self.first_commit or commit)

    def add(self, key: str, commit: int, edits: list[Edit]) -> None:
        self.touch(commit)
        packed = zstandard.compress(msgspec.msgpack.encode(edits), 1)
        self._edits[key].append((self._spill.seek(0, 2), self._spill.write(packed)))

    def concern(self, key: str) -> bool:
        return key in self._edits

    def applied(self, key: str, value: bytes) -> bytes:
        result = bytearray(self.values.get(key, value))
        for offset, size in self._edits[key]:
            self._spill.seek(offset)
            for position, text in msgspec.msgpack.decode(zstandard.decompress(self._spill.read(size)), type=list[Edit]):
                result[position : position + len(text)] = text
        return bytes(result)


class ArchiveEraser:
    def __init__(self, lake: Lake, forgotten: Forgotten, position: Position) -> None:
        self._lake, self._forgotten, self._position = lake, forgotten, position
        self._redactor = Redactor(forgotten)
        self._buffers = {name: bytearray(stream.framer.buffer) for name, stream in position.streams.items()}

    def run(self) -> Iterator[Path]:
        """Yields each file once it is clean. The position may be saved at that moment."""
        with commits.locked(self._lake):  # so that no commit is halfway in
            files, entries = archive.files(self._lake), manifest.read(self._lake)
        for path in [path for path in files if commit_of(path) > self._position.commit]:
            with tempfile.TemporaryFile(dir=self._lake.state) as spill:
                changes = Changes(spill)
                messages = archive.read(path) if damage.is_intact(self._lake, path, entries) else ()
                for place, message in enumerate(messages):
                    self._read(message, place, commit_of(path), changes)
                if (first := changes.first_commit) is not None:
                    group = [each for each in files if first <= commit_of(each) <= commit_of(path) and each.exists()]
                    self._rewrite(group, changes)
            self._position.commit = commit_of(path)
            yield path

    def _read(self, message: Message, place: int, commit: int, changes: Changes) -> None:
        position, key = self._position, _key(message)
        try:
            header = SequenceHeader.of(message)
        except ValueError:
            return self._read_foreign(message, commit, changes)
        if header.sequence <= position.sequences.get(sender := f"{header.sender}/{message.cluster}", 0):
            changes.repeats.add(place)
            return changes.touch(commit)
        collecting, first, parts = position.chunks.pop(sender, (key, commit, {}))
        if collecting != key:  # it will never be complete, so it can be neither read nor cleaned
            changes.add(collecting, first, [])
            first, parts = commit, {}
        parts[header.chunk] = message.value
        if len(parts) < header.chunks:
            position.chunks[sender] = key, first, parts
            return None
        position.sequences[sender] = header.sequence
        whole = Message(message.headers, b"".join(part for _, part in sorted(parts.items())))
        if self._headers(whole) != whole.headers:
            changes.add(key, first, [])
        with suppress(ValueError):
            return self._read_capture(unpack(whole), key, first, changes)
        return self._read_foreign(whole, first, changes)

    def _read_foreign(self, message: Message, commit: int, changes: Changes) -> None:
        if (value := self._redactor.in_text(message.value)) != message.value:
            changes.add(_key(message), commit, [(0, value)])

    def _read_capture(self, capture: Capture, key: str, commit: int, changes: Changes) -> None:
        if capture.kind in ("bytes", "idle", "end"):
            self._frame(capture, key, commit, changes)
        elif capture.kind == "snapshot" and (edits := self._redactor.edits(capture)):
            changes.add(key, commit, edits)
        elif capture.kind == "state":
            (processor := Processor(capture.data)).forget(self._forgotten)
            changes.values[key] = processor.save()
            changes.add(key, commit, [])
        elif capture.kind == "rejected" and self._redactor.in_text(capture.data) != capture.data:
            changes.add(key, commit, [(0, b"x" * len(capture.data))])

    def _frame(self, capture: Capture, key: str, commit: int, changes: Changes) -> None:
        name = f"{capture.cluster}/{capture.stream}"
        stream, buffer = self._position.streams.setdefault(name, Stream()), self._buffers.setdefault(name, bytearray())
        framer, done, edits = stream.framer, 0, list[Edit]()
        repeated = capture.data[: max(framer.reached - capture.offset, 0)] if capture.offset is not None else b""
        if repeated.strip(b"x\n"):  # a replay only counts its lines
            changes.add(key, commit, [(0, b"\n".join(b"x" * len(line) for line in repeated.split(b"\n")))])
        if new := capture.data[len(repeated) :]:
            stream.pieces.append(Piece(key, commit, len(buffer) - len(repeated), len(capture.data)))
            buffer += new

        def skip_to(end: int) -> None:
            """What the framer drops, such as a title or a shell's prompt, may name the person too."""
            if (text := self._redactor.in_text(bytes(buffer[done:end]))) != buffer[done:end]:
                edits.append((done, text))

        for found in framer.feed(capture, FORMATS):
            start = (end := len(buffer) - len(framer.buffer)) - len(found.data)
            if found.kind == "snapshot" and start >= done:
                skip_to(start)
                edits += [(start + at, text) for at, text in self._redactor.edits(found)]
                done = end
        skip_to(taken := len(buffer) - len(framer.buffer))
        _distribute(edits, stream.pieces, changes)
        del buffer[:taken]
        for piece in stream.pieces:
            piece.start -= taken
        stream.pieces = [piece for piece in stream.pieces if piece.start + piece.size > 0]
        if capture.kind == "end":
            del self._position.streams[name], self._buffers[name]

    def _headers(self, message: Message) -> dict[str, str]:
        texts = {name: text for name in _TEXT_HEADERS if (text := message.headers.get(name))}
        return message.headers | {name: self._forgotten.in_path(text) for name, text in texts.items()}

    def _rewrite(self, group: list[Path], changes: Changes) -> None:
        collected = defaultdict[str, dict[str, bytes]](dict)  # chunks, by key and number
        with commits.changing(self._lake, "upkeep") as draft_of:
            for path in group:
                draft = archive.ArchiveFile(draft_of(path))
                for place, message in enumerate(archive.read(path)):
                    if path == group[-1] and place in changes.repeats:
                        continue
                    if not changes.concern(key := _key(message)):
                        draft.append(message)
                        continue
                    (parts := collected[key])[message.headers.get("chunk", "0")] = message.value
                    if str(len(parts)) == message.headers.get("chunks", "1"):
                        headers = {name: text for name, text in self._headers(message).items() if "chunk" not in name}
                        whole = plain(Message(headers, b"".join(parts[n] for n in sorted(collected.pop(key), key=int))))
                        draft.append(Message(whole.headers, changes.applied(key, whole.value)))
                draft.close()


def _key(message: Message) -> str:
    """Identifies a message wherever a merge has put it."""
    sender = message.headers.get("sender") or hash(message.value)
    return f"{sender}/{message.cluster}/{message.headers.get('sequence')}"


def _distribute(edits: list[Edit], pieces: list[Piece], changes: Changes) -> None:
    """Turns edits of a framer's buffer into edits of the messages that filled it."""
    first = 0
    for piece in pieces if edits else ():
        last = piece.start + piece.size
        inside = [(max(at, first), at, text) for at, text in edits if at < last and at + len(text) > first]
        if inside:
            own = [(start - piece.start, text[start - at : last - at]) for start, at, text in inside]
            changes.add(piece.key, piece.commit, own)
        first = last
