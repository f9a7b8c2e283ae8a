"""A rule, as the engine applies it. Durations are in seconds."""

from dataclasses import dataclass
from functools import cached_property

from jobtide.alerts.match import Match
from jobtide.alerts.message import fields_of

SEVERITIES = ("info", "warning", "critical")


@dataclass(frozen=True)
class Rule:
    name: str
    severity: str
    message: str
    match: Match
    until: Match | None
    by: tuple[str, ...]
    merge: tuple[str, ...] | None
    count: int
    distinct: str | None
    sum: str | None
    within: float
    lasting: float
    absent: float
    wait: float
    resolve_after: float | None
    unless: tuple[str, ...]
    notice: bool = False
    share: float = 0
    among: Match | None = None  # None if there is no `share`

    @property
    def is_a_condition(self) -> bool:
        """Whether one match means that something is wrong until an `until` event."""
        return bool(self.until) and self.count == 1 and not (self.notice or self.absent or self.sum)

    @cached_property
    def shown(self) -> dict[str, bool]:
        return fields_of(self.message)

    @property
    def shape(self) -> str:
        """The settings that the rule's stored state depends on. All others may change while an alert is open."""
        return repr((self.by, self.merge, self.distinct, self.sum, bool(self.absent), bool(self.lasting)))
