"""`jobtide undo`: makes a lake what it would be if one import had never run."""

import tempfile
from collections.abc import Iterator
from typing import Any

from jobtide.config.settings import Config
from jobtide.gpus import samples
from jobtide.ingest import in_transit
from jobtide.ingest.revision import Revision
from jobtide.ingest.without_import import WithoutImport
from jobtide.lake import log_writer
from jobtide.lake.imports import Intake
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide.wording import some
from jobtide_connectors.errors import JobtideError, UsageError
from jobtide_connectors.wire import Message


class Undo(Revision):
    def __init__(self, import_id: str, config: Config) -> None:
        if not (found := Intake.load(Lake(config.lake)).imports.get(import_id)):
            raise UsageError(f"the lake {config.lake} has no import {import_id!r}: `jobtide imports` lists them")
        super().__init__(config, import_id, found.zones)
        self.record = found
        self._lake.create()
        spill = tempfile.TemporaryFile(dir=self._lake.state)  # noqa: SIM115 - it is closed with this stack
        self._without = WithoutImport(import_id, self.enter_context(spill))

    def totals(self) -> list[dict[str, Any]]:
        tables = {"GPU samples": samples, "log lines": log_writer}
        counts = {name: table.count_only_from(self._lake, self.record.id) for name, table in tables.items()}
        return super().totals() + [{"of": name, "change": -count} for name, count in counts.items() if count]

    def notes(self) -> Iterator[str]:
        """Says what stays that the user may expect to go."""
        intake, record = Intake.load(self._lake), self.record
        if others := some(sorted(self._without.inheritors)):
            yield f"what a later import had too stays, until that is also undone: {others}"
        for cluster, zone in {(name, each.name) for name, zones in record.zones.items() for each in zones.values()}:
            if (alike := intake.imports_in(cluster, zone))[1:] and alike[0] == record.id:
                yield f"this import gave {cluster} the zone {zone}. If that was wrong, also undo {some(alike[1:])}"

    def _revised(self, message: Message) -> Message | None:
        return self._without(message)

    def _check_archive(self) -> None:
        if len(self._without.removed) < self.record.messages:
            raise JobtideError(
                f"the import {self.record.id} is no longer whole in the raw archive, because of keep_raw"
            )

    def _finish(self, writer: LakeWriter) -> None:
        """GPU samples and log lines go in commits of their own, which do no harm if they are repeated."""
        log_writer.take_back(self._lake, self.record.id)
        samples.take_back(self._lake, self.record.id)
        in_transit.withdraw(self._lake, self.record.id)
        writer.forget_ids(self._without.orphans)
        del writer.intake.imports[self.record.id]
        for cluster, sources in self.record.zones.items():
            for source in sources.keys() - writer.intake.zones_of(cluster).keys():
                writer.freshness.forget(cluster, source)
