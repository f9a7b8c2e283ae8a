"""The core and a lake in one process. State and events commit together."""

import logging
from pathlib import Path

from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.core.batches import next_batch
from jobtide.core.processor import Processor
from jobtide.gpus.samples import SampleWriter
from jobtide.lake import archive
from jobtide.lake.writer import STATE_AT, LakeWriter
from jobtide.model.events import Event
from jobtide.service.counters import Counters
from jobtide.wording import counted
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
        checkpoints = writer.saved_like(STATE)
        self._samples, self._checkpoints = SampleWriter(writer.lake), list(checkpoints)
        self._processor = Processor(
            *checkpoints.values(), notify=counters.notice, take_samples=self._samples.add, read=read
        )
        self.listed = self._processor.listed
        self._processor.forget(writer.forgotten)
        if (reached := writer.number(STATE_AT)) < writer.committed:
            self._catch_up_with_archive(reached)

    def _catch_up_with_archive(self, reached: int) -> None:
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
            self._writer.dirty = True

    def feed(self, message: Message) -> None:
        digest = message.headers.get("digest")
        if digest and self._writer.knows(digest):
            message = _skipped(message)
        message = plain(message)
        self._writer.add_raw(message)
        found, rejects = self._processor.stream(message), self._counters.found["source.rejected"]
        while events := next_batch(found, self._key):
            self._land(events)
        self._writer.note_input(message, rejected=self._counters.found["source.rejected"] > rejects)

    def _land(self, events: list[Event]) -> list[Event]:
        """Stores the events, and returns those that are new to the lake."""
        self._counters.count(events)
        self._counters.landed += len(new := self._writer.add_events(events))
        return new

    def commit(self) -> None:
        self._counters.samples += self._samples.flush()
        if self._writer.dirty:
            data, is_full = self._processor.checkpoint()
            state: dict[str, bytes | int | None] = dict.fromkeys(self._checkpoints if is_full else ())  # outdated
            self._checkpoints = [STATE] if is_full else [*self._checkpoints, f"{STATE}+{len(self._checkpoints):06}"]
            state[self._checkpoints[-1]], state[STATE_AT] = data, self._writer.committed + 1
            self._writer.commit(**state)


def _skipped(message: Message) -> Message:
    """Returns an empty message with the same sequence number, so that the sender's sequence has no gap."""
    kept = {name: message.headers[name] for name in ("sender", "sequence", "read_at")}
    return Message(kept | {"cluster": message.cluster, "kind": "idle"}, b"")
