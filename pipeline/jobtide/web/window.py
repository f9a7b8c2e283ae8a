"""Maps a period of time to horizontal positions on the page."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

_STEPS = [*(1, 2, 5, 10, 30), *(60 * n for n in (1, 2, 5, 10, 30, 60, 120, 180, 360, 720))]
_STEPS += [86400 * n for n in (1, 2, 7, 14, 30, 61, 91, 182, 365)]
_TICKS = 8


@dataclass(frozen=True)
class Window:
    since: datetime
    until: datetime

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
        numbers = range(math.ceil(self.since.timestamp() / step), math.ceil(self.until.timestamp() / step))
        moments = [datetime.fromtimestamp(number * step, UTC) for number in numbers]
        return [(self.percent(moment), moment.strftime(_layout(moment, step))) for moment in moments]


def _layout(moment: datetime, step: float) -> str:
    if step < 60:
        return "%H:%M:%S"
    if step >= 30 * 86400:
        return "%Y-%m-%d"
    return "%H:%M" if moment.hour or moment.minute else "%-d %b"
