"""Finds out what an import's data says of its own time zone, so that the lake records the zone that was really used."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from itertools import islice
from zoneinfo import ZoneInfo

from jobtide.core import snapshots
from jobtide.parsing.clock import Clock
from jobtide.parsing.format import Framing
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import Capture

SAMPLE = 1 << 14  # bytes
RECORDS = 5
HALF_YEAR = 182 * 86400


class OwnZones:
    def __init__(self) -> None:
        self._has_local_times: dict[tuple[str, str], bool] = {}  # by format and file

    def noted_in(self, capture: Capture) -> Capture:
        """Sets `has_offsets`, and `local_tz` if a `captured` line names the zone. Neither changes how it is read."""
        fmt = FORMATS.get(capture.format or "")
        if not fmt or capture.kind != "snapshot":
            return capture
        # A JSON document can only be read whole, so one stands for all files.
        is_json = fmt.framing is Framing.JSON
        key = fmt.name, "" if is_json else capture.origin
        with suppress(ValueError):  # it is rejected when it is read
            if key not in self._has_local_times:
                data = capture.data if is_json else capture.data[:SAMPLE]
                sample = snapshots.snapshot_of(capture.replace(tz=None, stamp=None, data=data), {})
                first = list(islice(snapshots.observe(sample, fmt), RECORDS))
                if any(seen.time for seen in first):
                    self._has_local_times[key] = sample.clock.assumed_local
                elif is_json or len(capture.data) > SAMPLE:
                    self._has_local_times[key] = True  # to try each snapshot would take too long
            if not self._has_local_times.get(key, True):
                return capture.replace(has_offsets=True)
            if capture.stamp and not capture.tz:
                return _with_stamped_zone(capture)
        return capture


def _with_stamped_zone(capture: Capture) -> Capture:
    clock = Clock(None, capture.local_tz, capture.stamp)
    if clock.offset_only:
        return capture.replace(has_offsets=True)
    if _offsets(clock.zone, clock.stamped_at) == _offsets(ZoneInfo(capture.local_tz), clock.stamped_at):
        return capture  # CET is also the name of this machine's zone in Paris
    return capture.replace(local_tz=str(clock.zone))


def _offsets(zone: tzinfo, at: float | None) -> list[object]:
    moments = (datetime.fromtimestamp((at or 0) + shift, UTC) for shift in (0, -HALF_YEAR))
    return [moment.astimezone(zone).utcoffset() for moment in moments]
