"""Each `ingest` into a lake, and the time zones of its clusters. The writer learns them from raw messages."""

from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from jobtide.lake.freshness import Freshness
from jobtide.lake.layout import Lake
from jobtide.model.forgotten import Forgotten
from jobtide_connectors.wire import Message

NAMED = 100  # files of one import


class Zone(msgspec.Struct, frozen=True):
    name: str
    is_stated: bool  # by --tz or a source's tz; otherwise it is the machine's or a `captured` line's
    is_unused: bool = False  # an import's times had their own offsets, so they do not show that the zone is right

    @property
    def label(self) -> str:
        return "in the data" if self.is_unused and not self.is_stated else self.name


Zones = dict[str, dict[str, Zone]]  # by cluster and source; the sources of an import are its formats


class Import(msgspec.Struct):
    id: str
    imported_at: int
    files: list[str] = []
    zones: Zones = {}
    messages: int = 0
    events: int | None = None  # on Kafka, the sink cannot tell which message an event came from


class Intake(msgspec.Struct):
    imports: dict[str, Import] = {}  # by id, oldest first
    live_zones: Zones = {}

    @classmethod
    def load(cls, lake: Lake) -> "Intake":
        found = cls()
        with suppress(FileNotFoundError, ValueError):  # a replay rebuilds it
            found = msgspec.json.decode(lake.imports.read_bytes(), type=cls)
        for name in undone_imports(lake):
            found.imports.pop(name, None)
        return found

    def save(self, lake: Lake, forgotten: Forgotten) -> None:
        for each in self.imports.values() if forgotten else ():
            each.files = list(map(forgotten.in_path, each.files))
        if (content := msgspec.json.encode(self)) != (lake.imports.exists() and lake.imports.read_bytes()):
            lake.replace(lake.imports, content, 0o600)

    def note(self, message: Message) -> bool:
        """Returns whether the message begins an import."""
        headers, zones, is_new = message.headers, self.live_zones, False
        if (name := headers.get("import_id")) and headers.get("chunk", "0") == "0":
            if is_new := name not in self.imports:
                at = headers.get("read_at", "").partition(".")[0][:11]
                self.imports[name] = Import(name, int(at) if at.isdecimal() else 0)
            found = self.imports[name]
            found.messages += 1
            if (origin := headers.get("origin")) and origin not in found.files and len(found.files) < NAMED:
                found.files.append(origin)
            zones = found.zones
        elif name or "digest" in headers:
            return False
        zone = Zone(headers.get("tz") or headers.get("local_tz", "UTC"), "tz" in headers, "has_offsets" in headers)
        if name:
            zones.setdefault(message.cluster, {})
        if headers.get("kind") in ("snapshot", "bytes"):
            of_cluster, source = zones.setdefault(message.cluster, {}), headers.get("source", "")
            if not (zone.is_unused and source in of_cluster):  # another file of the import may have shown the zone
                of_cluster[source] = zone
        return is_new

    def count(self, message: Message, events: int) -> None:
        if found := self.imports.get(message.headers.get("import_id", "")):
            found.events = (found.events or 0) + events

    @property
    def all_zones(self) -> list[Zones]:
        return [self.live_zones, *(each.zones for each in self.imports.values())]

    def zones_of(self, cluster: str) -> dict[str, list[Zone]]:
        """Returns the zones in which each source of the cluster has been read, the latest last."""
        found = defaultdict[str, list[Zone]](list)
        for zones in self.all_zones:
            for source, zone in zones.get(cluster, {}).items():
                found[source].append(zone)
        return dict(found)

    def imports_in(self, cluster: str, zone: str) -> list[str]:
        """Returns the ids of the imports for which this zone was stated or inherited, oldest first."""
        return [
            each.id
            for each in self.imports.values()
            if any(own.name == zone for own in each.zones.get(cluster, {}).values())
        ]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "id": each.id,
                "imported_at": datetime.fromtimestamp(each.imported_at, UTC),
                "files": each.files,
                "cluster": ",".join(sorted([name for name, zones in each.zones.items() if zones] or each.zones)),
                "zone": ",".join(sorted({zone.label for zones in each.zones.values() for zone in zones.values()})),
                "events": each.events,
            }
            for each in self.imports.values()
        ]


def clusters_in(lake: Lake, intake: Intake) -> set[str]:
    """A lake of an earlier release has only the freshness of its sources."""
    known = {name for zones in intake.all_zones for name, sources in zones.items() if sources}
    return known | Freshness.load(lake).delivered_at.keys()


def undone_imports(lake: Lake) -> set[str]:
    return {Path(name).stem for name in lake.names(["undone"])}
