"""Makes a lake what it would be if some of its raw messages had been different, or had never come.

The archive of their clusters is replayed twice, as it is and as revised. Only what differs between the two is changed
in the lake, so the rest keeps its ids, also where the archive is no longer whole. The change is one commit.
"""

import asyncio
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from jobtide.billing import expired_use
from jobtide.config.settings import Config
from jobtide.core.state import Amendment
from jobtide.ingest.difference import Difference
from jobtide.ingest.replay import Replica
from jobtide.lake import archive, billing_tables, commits, forgotten, manifest, parquet, statements
from jobtide.lake.layout import EXPIRED_USE, UNDONE, Busy, Lake, commit_of, name_in_lake
from jobtide.lake.writer import LakeWriter
from jobtide.runtime.erasure import erase_from_ledger
from jobtide.runtime.pipeline import Pipeline
from jobtide.service.counters import Counters
from jobtide.service.upkeep import run_upkeep
from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError, UsageError
from jobtide_connectors.wire import Message

PATIENCE = 120  # seconds for the lake's writer to make way
JOBS_AT_ONCE = 5000  # in one amendment
Track = Callable[[list[Path]], Iterable[Path]]


class Revision(ExitStack, ABC):
    def __init__(self, config: Config, name: str, clusters: Iterable[str]) -> None:
        """`name` becomes that of its file in the table `undone`."""
        super().__init__()
        self._config, self._lake, self._name = config, Lake(config.lake), name
        # By cluster. It only grows, because on Kafka a second try must correct what the first one sent.
        self._differing = {cluster: set[str]() for cluster in clusters}
        self._read_through = 0  # the last commit whose raw file was replayed
        self._holding: set[str] = set()  # the names of the raw files that change

    @abstractmethod
    def _revised(self, message: Message) -> Message | None:
        """Returns the same object for a message that stays as it is. It may be given a message twice."""

    @abstractmethod
    def _check_archive(self) -> None:
        """Raises JobtideError if the replays have not met all that is to be revised."""

    @abstractmethod
    def _finish(self, writer: LakeWriter) -> None:
        """Changes what the replays do not cover, just before the commit."""

    def prepare(self, track: Track) -> None:
        """Does most of the work. It changes nothing, and a running pipeline goes on meanwhile."""
        lake = self._lake
        self.enter_context(lake.lock("eraser"))  # the replays must forget the same people as the lake
        self.enter_context(lake.lock("statement closer"))
        self.callback(shutil.rmtree, scratch := lake.scratch("undo"), ignore_errors=True)
        self._before, self._after = self._replica(scratch / "before"), self._replica(scratch / "after")
        with lake.locked("upkeep"):
            self._replay_new_files(track)
        self._difference = Difference(self._before.writer, self._after.writer)

    def totals(self) -> list[dict[str, Any]]:
        return self._difference.totals()

    def apply(self) -> None:
        lake = self._lake
        with lake.locked("pause"), self._writer() as writer:
            if bool(self._config.kafka) != bool(writer.saved_like("offsets/")) and not writer.saved_like("processor"):
                raise UsageError("give the --config with which this lake is written")
            erase_from_ledger(writer)
            pipeline = None if self._config.kafka else Pipeline(writer, self._config, Counters())
            (pipeline or writer).commit()
            if pipeline:
                pipeline.change_state(self._amendments())
            elif self._config.kafka:
                from jobtide.kafka.undo import amend_workers

                asyncio.run(amend_workers(self._config.kafka, writer, list(self._differing), self._amendments))
            with lake.locked("upkeep"), lake.locked("samples"), lake.locked("logs"):
                self._change(writer)
                self._finish(writer)
                (pipeline or writer).commit()
            if writer.restore_tables():
                writer.commit()
            commits.drop_replaced(lake, commits.GRACE)
            run_upkeep(lake, *self._config.retention)

    def _change(self, writer: LakeWriter) -> None:
        difference, job_ids = self._difference, {cluster: sorted(ids) for cluster, ids in self._differing.items()}
        if self._lake.names([EXPIRED_USE]):  # what remains of these jobs comes back, and expires again
            expired_use.cancel(self._lake, difference.attempts_before(job_ids), self._draft(writer, EXPIRED_USE))
        event_ids, run_keys = difference.apply(writer, job_ids)
        self._rewrite_archive(writer)
        self._note_removed(writer, event_ids, run_keys)
        for name, later in self._after.writer.intake.imports.items():
            if name in writer.intake.imports and (own := writer.intake.imports[name]).events is not None:
                own.events += (later.events or 0) - (self._before.writer.intake.imports[name].events or 0)

    def _note_removed(self, writer: LakeWriter, event_ids: list[str], run_keys: list[str]) -> None:
        """Iceberg and statements keep what the lake no longer has, unless this file names it."""
        last = max(statements.months(self._lake), default=None)
        rows = [
            *({"event_id": each} for each in event_ids),
            *({"run_key": each, "last_statement": last} for each in run_keys),
        ]
        table = pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in UNDONE))
        parquet.write(self._draft(writer, "undone"), table)

    def _draft(self, writer: LakeWriter, table: str) -> Path:
        return writer.draft_of(billing_tables.name_for_today(table, self._name))

    def _replica(self, folder: Path) -> Replica:
        (lake := Lake(folder)).create()
        forgotten.write(lake, forgotten.read(self._lake))
        return Replica(self.enter_context(LakeWriter(lake)), self._config.pseudonym_key)

    def _replay_new_files(self, track: Track) -> None:
        """Upkeep may have merged files that were read with new ones. The processors drop the repeats."""
        with commits.locked(self._lake):
            files = [path for path in archive.files(self._lake) if commit_of(path) > self._read_through]
            if manifest.lacking(self._lake, ["raw"]):
                raise JobtideError("the raw archive lacks files: run `jobtide verify` first")
        for path in track(files):
            for message in archive.read(path):
                if message.cluster not in self._differing:
                    continue
                other = self._revised(message)
                if other is not message:
                    self._holding.add(path.name[:12])
                for replica, each in ((self._before, message), (self._after, other)):
                    if each:
                        replica.writer.intake.note(each)
                        replica.writer.intake.count(each, replica.feed(each))
            self._read_through = commit_of(path)
        for replica in (self._before, self._after):
            replica.writer.commit()
        self._check_archive()

    def _writer(self) -> LakeWriter:
        """A running pipeline stops when it sees the lock `pauser`, and starts again once `pause` is free."""
        deadline = time.monotonic() + PATIENCE
        with self._lake.locked("pauser"):
            while True:
                try:
                    return LakeWriter(self._lake)
                except Busy:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)

    def _amendments(self) -> list[Capture]:
        """Brings the replays up to date, and returns what makes the state of the first that of the second."""
        with self._lake.locked("upkeep"):
            self._replay_new_files(iter)
        before, after, captures = self._before.writer.shelf, self._after.writer.shelf, []
        for cluster, job_ids in self._differing.items():
            template = Capture(kind="undo", cluster=cluster, read_at=clock.now())
            captures.append(template.replace(data=self._before.processor.amendment(cluster, self._after.processor)))
            job_ids.update(before.differences(after, f"{cluster}/"))
            remaining = iter(sorted(job_ids))
            while jobs := {each: after.get(f"{cluster}/{each}") for each in islice(remaining, JOBS_AT_ONCE)}:
                captures.append(template.replace(data=msgspec.msgpack.encode(Amendment(jobs=jobs))))
        return captures

    def _rewrite_archive(self, writer: LakeWriter) -> None:
        """A merged file has the number of its last part, so the first at or after a number holds that commit."""
        files = archive.files(self._lake)
        for path in {next(each for each in files if each.name[:12] >= number) for number in self._holding}:
            target = archive.ArchiveFile(writer.draft_of(name_in_lake(path)))
            for message in filter(None, map(self._revised, archive.read(path))):
                target.append(message)
            target.close()
