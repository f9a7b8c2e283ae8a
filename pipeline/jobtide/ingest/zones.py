"""Reads an import's local times in the zone that the lake or the config has for its cluster."""

from contextlib import suppress

from jobtide.config.settings import Config
from jobtide.ingest.stored import newest_time
from jobtide.lake.imports import Intake
from jobtide.parsing.clock import Clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import UsageError


class ClusterZones:
    def __init__(self, intake: Intake, config: Config, *, may_differ: bool) -> None:
        self._intake, self._config, self._may_differ = intake, config, may_differ
        self.are_usual = True  # everything so far is read in the one zone that its cluster has always had

    def follow(self, capture: Capture) -> Capture:
        """Raises UsageError if --tz would give other times than the zone that was stated for this format before."""
        by_source = self._intake.zones_of(capture.cluster)
        of_format = by_source.get(capture.format or "", [])
        of_cluster = [zone for zones in by_source.values() for zone in zones]
        stated = [zone.name for zone in of_format if zone.is_stated]
        if capture.tz and stated and capture.tz not in stated and not self._may_differ:
            _check_same_times(capture, stated[-1])
        elif not capture.tz and not _names_its_zone(capture):
            configured = {
                source.tz for source in self._config.source if source.cluster == capture.cluster and source.tz
            }
            choices = stated[-1:] or sorted(configured or {zone.name for zone in of_cluster if zone.is_stated})
            if len(choices) == 1:
                capture = capture.replace(tz=choices[0])
            elif of_format:
                capture = capture.replace(local_tz=of_format[-1].name)
        self.are_usual &= {zone.name for zone in of_cluster} == {capture.tz or capture.local_tz}
        return capture


def _names_its_zone(capture: Capture) -> bool:
    with suppress(ValueError):
        clock = Clock(None, capture.local_tz, capture.stamp)
        return bool(clock.zone) and not clock.assumed_local
    return False


def _check_same_times(capture: Capture, usual: str) -> None:
    if newest_time(capture) != newest_time(capture.replace(tz=usual)):
        raise UsageError(
            f"{capture.origin}: the lake reads {capture.format} of the cluster {capture.cluster} in {usual}, and not in"
            f" {capture.tz}. Leave out --tz; or undo the imports that had the wrong zone (see `jobtide imports`);"
            " or add --force if this input does have another zone"
        )
