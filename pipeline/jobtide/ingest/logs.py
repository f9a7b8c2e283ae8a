"""Takes the lines of nodes' logs out of the input of `ingest`. They are not archived, but their findings are."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.erasure.log_erasure import hider
from jobtide.ingest.delivery import publish_messages
from jobtide.ingest.rotated import RotatedLogs
from jobtide.lake import log_files, log_writer
from jobtide.lake.layout import Lake
from jobtide.lake.log_writer import LogWriter
from jobtide.lake.sql import quoted
from jobtide.logs import reader
from jobtide.logs.catalogue import Catalogue
from jobtide.logs.formats import for_core
from jobtide.logs.reader import Harvest, LogReader
from jobtide.logs.times import SECOND
from jobtide.parsing.format import Snapshot
from jobtide.service.counters import Counters
from jobtide.service.log_messages import packed
from jobtide.wording import counted
from jobtide_connectors.capture import Capture

EARLY = 10  # seconds after a boot in which two boots' lines may have the same uptime
_BOOT_TIME = """
SELECT arg_max(epoch_us(logged_at) - round(uptime_seconds * 1e6)::BIGINT, logged_at) AS booted_at
FROM log_lines SEMI JOIN undated USING (node, uptime_seconds, message) WHERE cluster = {cluster} AND node = {node}
"""
_Selected = tuple[pa.RecordBatch, Harvest, Capture, Snapshot]
_LEFT_OUT = {
    reader.OTHER_PROGRAM: "of programs that are not in log_programs",
    reader.NO_ENVELOPE: "without a time and a program",
    reader.REJECTED: "rejected",
}


class LogLoader:
    def __init__(self, config: Config, lake: Lake, counters: Counters, folder: Path, import_id: str | None) -> None:
        """`lake` is the one that the lines are meant for. In a dry run, the config names another."""
        self._config, self._lake, self._counters, self._import_id = config, lake, counters, import_id
        self._writer, self._counts = LogWriter(folder / "log lines", import_id), Counter[str]()
        self._reader: LogReader | None = None
        self._last: Capture | None = None  # the piece that the reader has read last
        self._thread = ThreadPoolExecutor(1)
        self._waiting: Iterator[Capture] = iter(())  # does the rest of the work on that piece
        self._reported = set[tuple[str, str]]()
        self._rotated = RotatedLogs(Lake(config.lake))
        self._boots: dict[tuple[str, float], int] = {}  # by node and uptime, for this import's undated lines

    def load(self, capture: Capture) -> Iterator[Capture]:
        """Yields what the core needs of the piece before it. Meanwhile another thread begins with this one."""
        if not capture.resumed:
            yield from self.end_of_log()
        is_first, self._last = not self._reader, capture.replace(data=b"")
        selected: Future[_Selected] = Future()
        try:
            snapshot = snapshots.snapshot_of(capture, {})
            own = self._reader = self._reader or self._reader_for(capture, snapshot)
            selected = self._thread.submit(lambda: (*own.select(capture, snapshot), capture, snapshot))
        except ValueError as error:
            selected.set_exception(error)
        earlier, self._waiting = self._waiting, self._finished(selected, capture, is_first=is_first)
        yield from earlier

    def _finished(self, selected: Future[_Selected], capture: Capture, *, is_first: bool) -> Iterator[Capture]:
        """The first piece of a file always gives something, so that `imports` lists it."""
        try:
            *_, snapshot = piece = selected.result()
            assert self._reader
            harvest = self._reader.take(*piece)
        except ValueError as error:
            harvest = Harvest(captures=[capture.replace(kind="rejected", note=str(error), stamp=None, data=b"")])
        else:
            if snapshot.clock.assumed_local:
                self._counters.notice(snapshots.local_zone_notice(capture))
        yield from self._take(harvest, capture)
        if is_first and not (harvest.findings or (self._reader and self._reader.has_undated)):
            yield for_core([], capture)

    def end_of_log(self) -> Iterator[Capture]:
        yield from self._waiting
        if self._reader and (last := self._last) and self._reader.has_undated:
            harvest = self._reader.finish(last, snapshots.stated_time(last) or 0, self._boot_time)
            for node, at, uptime in _with_uptime(harvest.lines):
                self._boots[node, uptime] = at - round(uptime * SECOND)
            yield from self._take(harvest, last)
            yield from [for_core([], last)] * (not harvest.findings)
        if self._reader and self._reader.seams and self._last:
            self._rotated.end(self._last, self._reader.memory, self._reader.seams)
        self._reader = None

    def finish(self) -> str | None:
        """Stores the lines, and returns a sentence about them if there were any."""
        self._thread.shutdown()
        if not self._counts.total():
            return None
        self._rotated.save()  # first, so that a second try numbers the lines as this one does
        if kafka := self._config.kafka:
            from jobtide.kafka.topics import log_topic

            files = map(log_writer.read, self._writer.staged())
            messages = (message for lines in files for message in packed(lines, self._import_id))
            asyncio.run(publish_messages(messages, kafka, log_topic(kafka.broker())))
            outcome = ", handed to Kafka"
        else:
            lake = Lake(self._config.lake)
            new = self._writer.commit(lake, partial(hider, lake, self._config.pseudonym_key))
            outcome = f", of which {new:,} are new" if lake.root == self._lake.root else ""
        left_out = ", ".join(
            f"{self._counts[name]:,} {words}" for name, words in _LEFT_OUT.items() if self._counts[name]
        )
        kept = f"{counted(self._counts.total(), 'log line')}: {self._counts[reader.KEPT]:,} kept{outcome}"
        return f"{kept}; left out: {left_out}" if left_out else kept

    @cached_property
    def _catalogue(self) -> Catalogue:
        return self._config.catalogue

    def _reader_for(self, first: Capture, snapshot: Snapshot) -> LogReader:
        began = reader.first_time(snapshot)
        return LogReader(self._catalogue, *(self._rotated.begin(first, began) if began else (reader.Memory(), None)))

    def _take(self, harvest: Harvest, like: Capture) -> Iterator[Capture]:
        self._counts += harvest.counts
        self._writer.add(harvest.lines, self._reader)
        for capture in harvest.captures:
            if capture.kind != "rejected" or (capture.origin, capture.note) not in self._reported:
                self._reported.add((capture.origin, capture.note))
                yield capture
        if harvest.findings:
            yield for_core(harvest.findings, like)

    def _boot_time(self, lines: pa.RecordBatch) -> int | None:
        """`dmesg` prints old lines again. They must get the time that they have had, whenever this copy was made."""
        lines = lines.filter(pc.greater(lines["uptime_seconds"], EARLY))
        keys = list(zip(lines["node"].to_pylist(), lines["uptime_seconds"].to_pylist(), strict=True))[::-1]
        if known := next((self._boots[key] for key in keys if key in self._boots), None):
            return known
        if not (keys and self._last and self._lake.names([log_files.TABLE])):
            return None
        from jobtide.lake.reader import Reader

        (lake := Reader(self._lake)).database.register(
            "undated", pa.table(lines.select(["node", "uptime_seconds", "message"]))
        )
        [row] = lake.fetch(_BOOT_TIME.format(cluster=quoted(self._last.cluster), node=quoted(keys[0][0])))
        return row["booted_at"] and int(row["booted_at"])


def _with_uptime(lines: pa.RecordBatch) -> Iterator[tuple[str, int, float]]:
    lines = lines.filter(pc.greater(lines["uptime_seconds"], EARLY))
    columns = lines["node"], lines["logged_at"].cast(pa.int64()), lines["uptime_seconds"]
    return zip(*(column.to_pylist() for column in columns), strict=True)
