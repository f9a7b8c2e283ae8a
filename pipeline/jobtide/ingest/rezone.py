"""`jobtide rezone`: makes a lake what it would be if a source had always had the zone that the config now gives it."""

import secrets

from jobtide.config.settings import Config
from jobtide.ingest.revision import Revision
from jobtide.lake.imports import Zone
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.sql import quoted
from jobtide.lake.writer import LakeWriter
from jobtide.wording import some
from jobtide_connectors.errors import JobtideError, UsageError
from jobtide_connectors.spool import Spool
from jobtide_connectors.wire import Message


class Rezone(Revision):
    def __init__(self, name: str, config: Config) -> None:
        source = next((each for each in config.source if each.name == name), None)
        if not source:
            raise UsageError(f"the config has no source {name!r}, only {some([each.name for each in config.source])}")
        if not source.tz:
            raise UsageError(f"give the source {name} its `tz` in the config first")
        super().__init__(config, f"rezone-{secrets.token_hex(4)}", [source.cluster])
        self._cluster, self.zone = source.cluster, source.tz
        self._sources = {part.name for part in source.expanded() if part.tz == source.tz}  # a preset fixes some zones
        self.enter_context(self._lake.lock("connector"))  # or it would go on in the old zone
        if self._lake.spool.exists() and Spool(self._lake.spool, config.spool_size).rows():
            raise JobtideError("the spool still holds input: run jobtide once more with the old tz, and stop it")

    def _revised(self, message: Message) -> Message:
        headers = message.headers
        is_its_own = message.cluster == self._cluster and headers.get("source") in self._sources
        if not is_its_own or "digest" in headers or headers.get("tz") == self.zone:
            return message
        return Message(headers | {"tz": self.zone}, message.value)

    def _check_archive(self) -> None:
        def first_in(lake: Lake) -> float:
            own = f"cluster = {quoted(self._cluster)} AND source IN ({', '.join(map(quoted, self._sources))})"
            [row] = Reader(lake).fetch(f"SELECT epoch(min(observed_at)) AS at FROM job_events WHERE {own}")
            return float(row["at"] or "inf")

        if first_in(self._lake) < first_in(self._before.writer.lake):
            raise JobtideError("the raw archive no longer has all of that source's input, because of keep_raw")

    def _finish(self, writer: LakeWriter) -> None:
        zones = writer.intake.live_zones.setdefault(self._cluster, {})
        zones |= dict.fromkeys(self._sources & zones.keys(), Zone(self.zone, is_stated=True))
