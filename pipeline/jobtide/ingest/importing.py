"""One `ingest`: it reads the files, checks them against the lake if they might not fit, and delivers them."""

import secrets
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from jobtide.config.settings import Config
from jobtide.ingest.clusters import ClustersByFile
from jobtide.ingest.delivery import deliver
from jobtide.ingest.logs import LogLoader
from jobtide.ingest.reading_ahead import ReadingAhead
from jobtide.ingest.samples import SampleLoader
from jobtide.ingest.scan import Sorter
from jobtide.ingest.zones import ClusterZones
from jobtide.lake import rules
from jobtide.lake.imports import Intake, clusters_in
from jobtide.lake.layout import EXPIRED_USE, Lake
from jobtide.service.counters import Counters
from jobtide.service.tuning import expect_snapshots
from jobtide_connectors.capture import MIB, Capture
from jobtide_connectors.errors import UsageError

if TYPE_CHECKING:
    from rich.progress import Progress

    from jobtide.ingest.survey import Survey

DEFAULT = "default"


class Importing(ExitStack):
    def __init__(self, config: Config, progress: "Progress", *, is_dry: bool, is_forced: bool) -> None:
        super().__init__()
        self._config, self._lake, self._progress = config, Lake(config.lake), progress
        self._is_dry, self._is_forced = is_dry, is_forced
        self.counters = Counters(unlogged=("source.gap", "source.recovered"))
        self._is_handed_over = not is_dry and (bool(config.kafka) or self._lake.is_locked("processor"))
        self._import_id = secrets.token_hex(4)
        self._surveyed: Survey | None = None
        self._intake = Intake.load(self._lake)
        self._in_lake = clusters_in(self._lake, self._intake)
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=None if is_dry else self._lake.state)))

    def read(self, files: list[Path], template: Capture, cluster: str | None) -> None:
        configured = sorted({source.cluster for source in self._config.source})
        if not cluster and len(configured) > 1:
            raise UsageError(f"the config has several clusters ({', '.join(configured)}): choose one with --cluster")
        is_guessed = not (cluster or configured or DEFAULT in self._in_lake)
        usual = configured or (sorted(self._in_lake) if len(self._in_lake) == 1 else [DEFAULT])
        template = template.replace(cluster=cluster or usual[0], import_id=self._import_id)
        if template.cluster not in self._in_lake and not self._is_forced:
            _check_spelling(template.cluster, {*self._in_lake, *configured})
        divided = ClustersByFile(cluster, self._in_lake, is_guessed=is_guessed)
        zones = ClusterZones(self._intake, self._config, may_differ=self._is_forced)
        destination = self._survey().config if self._is_dry else self._config
        self.samples = SampleLoader(destination, self.counters, template.import_id)
        self.logs = LogLoader(destination, self._lake, self.counters, self._folder, template.import_id)
        self.sorter = self.enter_context(
            closing(Sorter(template, self._folder, divided, self.samples, self.logs, zones))
        )
        size = sum(file.stat().st_size for file in files if file.is_file())
        self._ahead, task = self._start_helpers(0), self._progress.add_task("reading", total=size or None)

        def advance(amount: int) -> None:
            self._progress.advance(task, amount)
            if self.sorter.size > MIB // 2:  # nodes' logs leave little for the helpers
                self._ahead.expect(size)

        for file in files:
            self.sorter.add(file, advance)
            expect_snapshots(self.sorter.largest)
        self.sorter.finish()
        self._ahead.expect(self.sorter.size)  # only now is the size of compressed files and of standard input known
        self._is_routine = zones.are_usual and divided.separate == {template.cluster}
        self._is_mixed = zones.are_mixed and not self._is_forced

    def survey(self) -> "Survey":
        """Processes the input in a scratch lake. If this process will not do that again, its rejects are counted."""
        survey, is_only_reading = self._survey(), self._is_dry or self._is_handed_over
        counters = self.counters if is_only_reading else Counters(is_quiet=True)
        with self._ahead:
            survey.take(self._captures("checking"), counters, self._ahead)
        self._ahead = self._start_helpers(0 if is_only_reading else self.sorter.size)
        return survey

    def check(self) -> "Survey | None":
        """Raises UsageError if the input would be billed twice. Input for the lake's one cluster and zone cannot be."""
        is_doubtful = not self._is_routine and bool(self._lake.names(["job_events", EXPIRED_USE]))
        may_repeat = (is_doubtful or bool(self._config.kafka)) and not self._is_forced
        if not (may_repeat or self._is_mixed or self._is_dry or self._is_handed_over):
            return None
        survey = self.survey()
        if may_repeat and (twins := survey.twins()):
            raise UsageError(
                f"nothing is stored, as it would be billed twice: {twins}. Give the --cluster and --tz that it has"
                " there, or undo the other import (see `jobtide imports`), or add --force if they are other jobs"
            )
        if self._is_mixed and (twins := survey.own_twins()):
            raise UsageError(
                f"nothing is stored, as it would be billed twice: {twins}. Give the zone of their local times as --tz,"
                " or ingest files of different zones one by one, or add --force if they are other jobs"
            )
        self._surveyed = survey
        return survey

    def deliver(self) -> str | None:
        """Returns a name for the receiver of the input, or None if it was processed here."""
        if self._config.has_key or not self._config.kafka:  # on Kafka, the workers apply the key
            rules.record(self._lake, self._config.pseudonym_key)
        counters = Counters(is_quiet=True) if self._is_handed_over else self.counters
        has_config = self._config.file is not None
        receiver = deliver(
            self._captures("comparing"), self._config, counters, has_config=has_config, ahead=self._ahead
        )
        if self._config.kafka and self._surveyed:
            self._surveyed.note_as_sent(self._import_id)
        return receiver

    def _captures(self, description: str) -> Iterable[Capture]:
        return self._progress.track(iter(self.sorter), total=len(self.sorter), description=description)

    def _start_helpers(self, size: int) -> ReadingAhead:
        ahead = self.enter_context(ReadingAhead(self.sorter.spill, self.sorter.entries))
        ahead.expect(size)
        return ahead

    def _survey(self) -> "Survey":
        from jobtide.ingest.survey import Survey  # most imports need no DuckDB

        return Survey(self._config, self._folder / "lake")


def _check_spelling(cluster: str, known: set[str]) -> None:
    for name in sorted(known - {cluster}):
        if name.lower() == cluster.lower():
            raise UsageError(
                f"the cluster is called {name}, not {cluster}. If there are two, use `ingest --force` once"
            )
