"""Stands between a connector and the spool, and takes nodes' logs out of what passes.

Their lines go to a spool of their own, so that a storm delays no event. Only the findings and the schedulers' own
lines go on to the core.
"""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from math import inf

import msgspec

from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.logs.catalogue import Catalogue
from jobtide.logs.formats import SIGNATURE, SYSLOG, Finding, for_core
from jobtide.logs.reader import LogReader, Memory
from jobtide.model.faults import Settled
from jobtide.parsing.format import detect
from jobtide.parsing.framing import Framer
from jobtide.runtime.log_delivery import open_log_spool
from jobtide.schedulers.registry import FORMATS
from jobtide.service.counters import Counters
from jobtide.service.log_messages import packed
from jobtide_connectors.capture import Capture
from jobtide_connectors.rotation import unrotated
from jobtide_connectors.spool import Outlet, Positions, Spool

SETTLE_EVERY = 60  # seconds, for a log that never pauses
REPORT_EVERY = 3600  # seconds between two rejections for the same reason
_FRAMER, _MEMORY = "log framer:", "log memory:"  # how their positions' names begin


class LogIntake:
    def __init__(self, source: str, config: Config, spool: Outlet, counters: Counters) -> None:
        self._source, self._config, self._spool, self._counters = source, config, spool, counters
        self.positions, self._saved = spool.positions, spool.positions(source)
        streams = (
            (name.removeprefix(_FRAMER), value) for name, value in self._saved.items() if name.startswith(_FRAMER)
        )
        self._framers = {stream: msgspec.msgpack.decode(value, type=Framer) for stream, value in streams}
        self._other_streams, self._readers = set[str](), dict[str, LogReader]()
        self._settled_at, self._reported_at = time.monotonic(), dict[str, float]()

    def is_full(self) -> bool:
        return self._spool.is_full() or (bool(self._readers) and self._lines.is_full())

    def put(self, captures: Sequence[Capture], source: str = "", positions: Positions | None = None) -> None:
        """The lines are spooled before the position. After a crash they come again, and the lake drops them."""
        passed, reached = list[Capture](), dict(positions or {})
        for capture in captures:
            passed += self._take(capture, reached) if self._is_log(capture) else [capture]
        self._spool.put(passed, self._source, reached)

    @cached_property
    def _lines(self) -> Spool:
        return open_log_spool(self._config)

    def _is_log(self, capture: Capture) -> bool:
        if capture.kind == "snapshot":
            return is_node_log(capture)
        if capture.kind == "end":
            self._other_streams.discard(capture.stream)
        is_new = capture.stream not in self._framers and capture.stream not in self._other_streams
        if capture.kind == "bytes" and is_new and capture.data.strip():
            # In the middle of a stream, a user's text could pass for a log.
            is_credible = capture.format or capture.offset == 0 or SIGNATURE.match(capture.data.lstrip())
            if is_credible and is_node_log(capture):
                self._framers[capture.stream] = Framer()
            else:
                self._other_streams.add(capture.stream)
        return capture.kind in ("bytes", "idle", "end") and capture.stream in self._framers

    def _take(self, capture: Capture, reached: dict[str, bytes | None]) -> Iterator[Capture]:
        if capture.kind == "snapshot":
            yield from self._read(capture, LogReader(self._catalogue, Memory()), is_whole=True)
            return
        # A file goes on where its rotated copy ends, so they share a memory.
        framer, name = self._framers[capture.stream], _MEMORY + unrotated(capture.origin)
        for piece in framer.feed(capture, FORMATS):
            if piece.kind == "snapshot" and piece.format == SYSLOG:
                yield from self._read(piece, reader := self._reader(name))
                reached[name] = msgspec.msgpack.encode(reader.memory)
            else:
                yield piece
        reached[_FRAMER + capture.stream] = None if capture.kind == "end" else msgspec.msgpack.encode(framer)
        if capture.kind == "end":
            del self._framers[capture.stream]
            self._readers.pop(name, None)
            reached[name] = None
        elif capture.kind == "idle":
            yield for_core(self._settled(), capture)

    def _reader(self, name: str) -> LogReader:
        if name not in self._readers:
            saved = self._saved.pop(name, None)
            self._readers[name] = LogReader(
                self._catalogue, msgspec.msgpack.decode(saved, type=Memory) if saved else Memory()
            )
        return self._readers[name]

    @cached_property
    def _catalogue(self) -> Catalogue:
        return self._config.catalogue

    def _read(self, piece: Capture, reader: LogReader, *, is_whole: bool = False) -> Iterator[Capture]:
        try:
            harvest = reader.read(piece, snapshot := snapshots.snapshot_of(piece, {}))
        except ValueError as error:
            yield from self._unless_reported(piece.replace(kind="rejected", note=str(error), data=b""))
            return
        self._lines.put_messages(list(packed(harvest.lines)))
        self._counters.log_lines.update(harvest.counts)
        if snapshot.clock.assumed_local:
            self._counters.notice(snapshots.local_zone_notice(piece))
        for capture in harvest.captures:
            yield from self._unless_reported(capture) if capture.kind == "rejected" else [capture]
        is_due = is_whole or time.monotonic() > self._settled_at + SETTLE_EVERY
        if findings := harvest.findings + (self._settled() if is_due else []):
            yield for_core(findings, piece)

    def _settled(self) -> list[Finding]:
        self._settled_at = time.monotonic()
        return [Settled()]

    def _unless_reported(self, rejection: Capture) -> Iterator[Capture]:
        if time.monotonic() > self._reported_at.get(rejection.note, -inf) + REPORT_EVERY:
            self._reported_at[rejection.note] = time.monotonic()
            yield rejection


def is_node_log(capture: Capture) -> bool:
    detected = None if capture.format else detect(capture.data.lstrip(b"\0"), FORMATS.values())
    return (detected.name if detected else capture.format) == SYSLOG
