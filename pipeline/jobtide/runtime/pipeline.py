"""The core and a lake in one process. State and events commit together."""

import logging
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.core.batches import next_batch
from jobtide.core.cluster import Ports
from jobtide.core.privacy import pseudonymise
from jobtide.core.processor import Processor
from jobtide.gpus.samples import SampleWriter
from jobtide.lake import archive, job_history, rules
from jobtide.lake.writer import RECALL, STATE_AT, Folder, LakeWriter
from jobtide.model.events import Event
from jobtide.model.rows import Row
from jobtide.service.counters import Counters
from jobtide.service.upkeep import tend_tables
from jobtide.wording import counted
from jobtide_connectors.capture import Capture
from jobtide_connectors.wire import Message, plain

STATE = "processor"  # ledger key of the full checkpoint; incremental checkpoints add a number to it
CATCH_UP = 512 << 20  # the maximum bytes of the newest raw files that are replayed at start to update the state
log = logging.getLogger("jobtide")


class Pipeline:
    def __init__(
        self, writer: LakeWriter, config: Config, counters: Counters, read: snapshots.Read = snapshots.read
    ) -> None:
        self._writer, self._config, self._counters = writer, config, counters
        self._key = config.pseudonym_key
        rules.record(writer.lake, self._key)
        checkpoints = writer.saved_like(STATE)
        self._samples, self._checkpoints = SampleWriter(writer.lake), list(checkpoints)
        self._rows: list[Row] = []
        self._recalled: dict[str, None] = {}  # for the next commit
        ports = Ports(counters.notice, self._samples.add, self._rows.append, writer.shelf, read)
        self._processor = Processor(*checkpoints.values(), ports=ports)
        self.listed = self._processor.listed
        self._processor.forget(writer.forgotten)
        is_behind = (reached := writer.number(STATE_AT)) < writer.committed and self._catch_up_with_archive(reached)
        if is_behind or writer.saved(RECALL):
            self._recall()

    def _recall(self) -> None:
        """The lake may have jobs that the state has never had, or has lost."""
        for rows in job_history.by_job(self._writer.lake):
            self._processor.recall(rows)
            self._land_rows()
        self._writer.dirty, self._recalled = True, {RECALL: None}

    def _catch_up_with_archive(self, reached: int) -> bool:
        """Replays the archive into an old or empty state, which would otherwise emit events that the lake has."""
        lake, room, files = self._writer.lake, CATCH_UP, list[Path]()
        for path in reversed(archive.with_damaged(lake, log.warning, after=reached)):
            if room > 0:
                files.append(path)
                room -= path.stat().st_size
        if files:
            log.warning("the state is older than the lake, and catches up from %s", counted(len(files), "raw file"))
        for message in archive.read_on(reversed(files), log.warning):
            rejects = sum(event["type"] == "source.rejected" for event in self._processor.stream(message))
            self._writer.note_input(message, rejected=bool(rejects))
            self._rows.clear()
        return bool(files)

    def feed(self, message: Message) -> None:
        digest = message.headers.get("digest")
        if digest and self._writer.knows(digest):
            # Its headers stay, because it takes the first one's place if that is undone.
            message = Message(message.headers | {"is_repeat": "True", "encoding": "none"}, b"")
        message = plain(message)
        self._writer.add_raw(message)
        found, rejects = self._processor.stream(message), self._counters.found["source.rejected"]
        landed = self._counters.landed
        while events := next_batch(found, self._key):
            self._land(events)
            self._land_rows()
        self._land_rows()
        self._writer.note_input(message, rejected=self._counters.found["source.rejected"] > rejects)
        self._writer.intake.count(message, self._counters.landed - landed)

    def change_state(self, captures: Iterable[Capture]) -> None:
        """Gives the processor captures that are no input, and so are not archived."""
        for capture in captures:
            self._processor.handle(capture)
        self._writer.dirty = True

    def land_jobs(self, events: dict[Folder, pa.Table], rows: pa.Table, job_ids: set[str]) -> None:
        """Stores those of the events and rows that are of these jobs."""
        wanted = pa.array(job_ids, pa.string())
        for folder, table in events.items():
            self._counters.landed += self._writer.add_tabulated(folder, table.filter(pc.is_in(table["job_id"], wanted)))
        self._writer.tables.add(rows.filter(pc.is_in(rows["job_id"], wanted)))

    def _land_rows(self) -> None:
        self._writer.add_rows(pseudonymise(self._rows, self._key))
        self._rows.clear()

    def _land(self, events: list[Event]) -> list[Event]:
        """Stores the events, and returns those that are new to the lake."""
        self._counters.count(events)
        self._counters.landed += len(new := self._writer.add_events(events))
        return new

    def tend_tables(self) -> None:
        if self._config.keep_events or self._config.keep_jobs:
            self._processor.shelve()
            self.commit()
        tend_tables(self._writer, self._config)

    def commit(self) -> None:
        self._counters.samples += self._samples.flush()
        if self._writer.dirty:
            data, is_full = self._processor.checkpoint()
            state: dict[str, bytes | int | None] = dict.fromkeys(self._checkpoints if is_full else ())  # outdated
            self._checkpoints = [STATE] if is_full else [*self._checkpoints, f"{STATE}+{len(self._checkpoints):06}"]
            state[self._checkpoints[-1]], state[STATE_AT] = data, self._writer.committed + 1
            self._writer.commit(**state, **self._recalled)
            self._recalled = {}
