"""Maps a period of time to horizontal positions on the page."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

_STEPS = [*(1, 2, 5, 10, 30), *(60 * n for n in (1, 2, 5, 10, 30, 60, 120, 180, 360, 720))]
_STEPS += [86400 * n for n in (1, 2, 7, 14, 30, 61, 91, 182, 365)]
_TICKS = 8


@dataclass(frozen=True)
class Window:
    since: datetime
    until: datetime
    zone: tzinfo = UTC

    @property
    def seconds(self) -> float:
        return (self.until - self.since).total_seconds()

    def moment(self, share: float) -> datetime:
        return self.since + (self.until - self.since) * share

    def percent(self, moment: datetime) -> float:
        return min(max((moment - self.since).total_seconds() / self.seconds, 0), 1) * 100

    def place(self, began: datetime, ended: datetime | None) -> str:
        """Returns the CSS that positions a bar from `began` to `ended`."""
        left = self.percent(began)
        return f"left:{left:.3f}%;width:{self.percent(ended or self.until) - left:.3f}%"

    def ticks(self) -> list[tuple[float, str]]:
        """Returns the axis ticks at round times, each as a position in percent and a label."""
        step = next((step for step in _STEPS if step * _TICKS >= self.seconds), self.seconds / _TICKS)
        first, last = (each.astimezone(self.zone).replace(tzinfo=UTC).timestamp() for each in (self.since, self.until))
        on_wall = (
            datetime.fromtimestamp(n * step, UTC) for n in range(math.ceil(first / step), math.ceil(last / step))
        )
        # The round trip moves a time that the clocks skipped.
        moments = dict.fromkeys(each.replace(tzinfo=self.zone).astimezone(UTC) for each in on_wall)
        return [(self.percent(at), _label(at.astimezone(self.zone), step)) for at in moments]

    def frame(self) -> dict[str, object]:
        """Returns what a chart needs to draw this period's axis."""
        ticks = [(self.moment(percent / 100), label) for percent, label in self.ticks()]
        return {"range": [self.since, self.until], "ticks": ticks, "zone": str(self.zone)}


def _label(moment: datetime, step: float) -> str:
    if step < 60:
        return f"{moment:%H:%M:%S}"
    if step >= 30 * 86400:
        return f"{moment:%Y-%m-%d}"
    return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment:%-d %b}"
