"""Reads an import's local times in the zone that the lake or the config has for its cluster."""

from collections import defaultdict
from contextlib import suppress

from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.ingest.own_zone import OwnZones
from jobtide.ingest.stored import newest_time
from jobtide.lake.imports import Intake
from jobtide.logs.formats import SYSLOG
from jobtide.logs.reader import first_time
from jobtide.parsing.clock import Clock
from jobtide.wording import some
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import UsageError


class ClusterZones:
    def __init__(self, intake: Intake, config: Config, *, may_differ: bool) -> None:
        self._intake, self._config, self._may_differ = intake, config, may_differ
        self.are_usual = True  # everything so far is read in the one zone that its cluster has always had
        self._own = OwnZones()
        self._readings = defaultdict[str, set[str | None]](set)  # by cluster: zones, and None for times with offsets

    @property
    def are_mixed(self) -> bool:
        """Whether the import itself may have a job twice, as one of its files is read in a wrong zone."""
        return any(len(readings) > 1 for readings in self._readings.values())

    def follow(self, capture: Capture) -> Capture:
        """Raises UsageError if --tz, or else the config, gives other times than the zone that this format had."""
        by_source = self._intake.zones_of(capture.cluster)
        of_format = by_source.get(capture.format or "", [])
        of_cluster = [zone for zones in by_source.values() for zone in zones]
        stated = [zone.name for zone in of_format if zone.is_stated]
        if capture.source:  # a sample of a live source, which inherits no zone
            if (
                stated
                and (capture.tz or capture.local_tz) not in stated
                and (capture.tz or not _names_its_zone(capture))
            ):
                self._check_same_times(
                    capture, stated[-1], f"source {capture.source}" if capture.tz else "this machine"
                )
            return capture
        configured = {source.tz for source in self._config.source if source.cluster == capture.cluster and source.tz}
        # Lines have no ids by which the check for twins could find them, so the machine's zone binds them too.
        binding = [zone.name for zone in of_format] if capture.format == SYSLOG else stated
        if capture.tz and binding and capture.tz not in binding and not self._may_differ:
            self._check_same_times(capture, binding[-1], "--tz")
        elif not capture.tz and not _names_its_zone(capture):
            if stated and len(configured) == 1 and configured.isdisjoint(stated):
                self._check_same_times(capture.replace(tz=min(configured)), stated[-1], "the config")
            choices = stated[-1:] or sorted(configured or {zone.name for zone in of_cluster if zone.is_stated})
            if len(choices) == 1:
                capture = capture.replace(tz=choices[0])
            elif of_format:
                capture = capture.replace(
                    local_tz=([zone for zone in of_format if not zone.is_unused] or of_format)[-1].name
                )
        capture = self._own.noted_in(capture)
        self.are_usual &= {zone.name for zone in of_cluster} == {capture.tz or capture.local_tz}
        if capture.format not in (None, SYSLOG) and capture.kind == "snapshot" and not snapshots.is_telemetry(capture):
            self._readings[capture.cluster].add(None if capture.has_offsets else capture.tz or capture.local_tz)
        if capture.format:
            # Times with offsets and local times may be the same jobs, shifted. Only a stated zone is checked just once.
            is_mixed = len({zone.is_unused for zone in of_cluster}) > 1
            is_known = capture.has_offsets in {zone.is_unused for zone in of_format}
            self.are_usual &= is_known and (bool(capture.tz) or not is_mixed)
        return capture

    def _check_same_times(self, capture: Capture, usual: str, giver: str) -> None:
        if _some_time(capture) != _some_time(capture.replace(tz=usual)):
            earlier = some(self._intake.imports_in(capture.cluster, usual))
            zone = capture.tz or capture.local_tz
            raise UsageError(
                f"{capture.source or capture.origin}: the lake reads {capture.format} of the cluster {capture.cluster}"
                f" in {usual}, and not in {zone}, as {giver} says. If {usual} is right, give that as the zone. If it"
                f" was a slip, undo the imports that had it{earlier and ': '}{earlier}. If both are right, ingest a"
                " file with --tz and --force"
            )


def _some_time(capture: Capture) -> float | None:
    with suppress(ValueError):
        return first_time(snapshots.snapshot_of(capture, {})) if capture.format == SYSLOG else newest_time(capture)
    return None


def _names_its_zone(capture: Capture) -> bool:
    with suppress(ValueError):
        clock = Clock(None, capture.local_tz, capture.stamp)
        return bool(clock.zone) and not clock.assumed_local
    return False
