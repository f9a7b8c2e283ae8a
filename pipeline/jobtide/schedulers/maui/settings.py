"""Tracks a scheduler's parameters and compile-time limits, and reports when a limit is exceeded."""

import re
from typing import ClassVar, Self

from msgspec.structs import replace

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import Observation

REMINDER = 3600  # seconds between events for one limit; Maui logs a full table at every scheduling pass
_OF_USER = re.compile(r"USERCFG\[(?!DEFAULT\])(.+)\]")
_LISTS_USERS = re.compile(r"ADMIN\d|ADMINCFG|\bSRUSERLIST|\b(?:USERS|USERLIST|MANAGERS|OWNER|\w*USERLIST)=")


class Copy(Observation):
    """One file of settings."""

    kind: str  # parameter or limit
    values: dict[str, str]
    at: float
    appended: bool = False  # these are only the lines added since the file was last read

    def without(self, forgotten: Forgotten) -> Self:
        return replace(self, values=_without(self.values, forgotten))


class Overflow(Observation):
    limit: str
    at: float
    what: str

    @property
    def time(self) -> float:
        return self.at


def joined(name: str, earlier: str | None, value: str) -> str:
    """Lines such as `USERCFG[ana] ...` are concatenated. For any other parameter, the last line wins."""
    return f"{earlier} {value}" if earlier and ("CFG[" in name or name == "INCLUDE") else value


def _without(parameters: dict[str, str], forgotten: Forgotten) -> dict[str, str]:
    return {
        forgotten.in_text(name) if _OF_USER.fullmatch(name) else name: (
            forgotten.in_text(value) if _LISTS_USERS.search(f"{name} {value}") else value
        )
        for name, value in parameters.items()
    }


class Settings(Tracker):
    key: ClassVar = "settings"
    follows: ClassVar = (Copy, Overflow)

    parameters: dict[str, str] = {}
    limits: dict[str, str] = {}
    dated: dict[str, float] = {}  # the time of the newest copy of each limit; the key "" is for the parameters
    overflows: dict[str, int] = {}  # the period in which each limit was last reported as exceeded
    revision: int = 0

    def observe(self, observation: Copy | Overflow, context: Context) -> None:
        if isinstance(observation, Overflow):
            self._overflow(observation, context)
        elif observation.kind == "limit":
            self._limits(observation, context)
        elif observation.at >= self.dated.get("", 0):
            self._parameters(observation, context)

    def forget(self, forgotten: Forgotten) -> None:
        self.parameters = _without(self.parameters, forgotten)

    def _parameters(self, copy: Copy, context: Context) -> None:
        old, new = self.parameters, copy.values
        if copy.appended:
            new = old | {name: joined(name, old.get(name), value) for name, value in new.items()}
        for name in old | new:
            if old.get(name) != new.get(name):
                self._emit("changed" if old else "seen", copy, name, old.get(name), new.get(name), context)
        self.parameters, self.dated[""] = new, copy.at

    def _limits(self, copy: Copy, context: Context) -> None:
        """The limits are spread over several headers, so a limit that one file lacks has not been removed."""
        for name, value in copy.values.items():
            if copy.at >= self.dated.get(name, 0):
                if (old := self.limits.get(name)) != value:
                    self._emit("seen" if old is None else "changed", copy, name, old, value, context)
                self.limits[name], self.dated[name] = value, copy.at

    def _emit(self, change: str, copy: Copy, name: str, old: str | None, new: str | None, context: Context) -> None:
        self.revision += 1
        user, personal = _OF_USER.fullmatch(name), bool(_LISTS_USERS.search(f"{name} {old} {new}"))
        # Ids, entities and summaries are not pseudonymised.
        label = "USERCFG" if user else name
        values = f"= {new}" if change == "seen" else f"{old or 'unset'} -> {new or 'unset'}"
        columns = {"kind": copy.kind, "name": name, "old_value": old, "value": new, "revision": self.revision}
        context.emit(
            f"config.{change}",
            (context.cluster, "config", label, self.revision, not personal and new),
            f"{context.cluster}/{label}",
            copy.at,
            f"{copy.kind} {label} {change if personal else values}",
            columns | {"user_name": user[1] if user else None, "lists_users": personal},
        )

    def _overflow(self, overflow: Overflow, context: Context) -> None:
        name, period = overflow.limit, int(overflow.at // REMINDER)
        if self.overflows.get(name) != period:
            self.overflows[name] = period
            columns = {"kind": "limit", "name": name, "value": self.limits.get(name), "revision": 0}
            context.emit(
                "config.exceeded",
                (context.cluster, "exceeded", name, period),
                f"{context.cluster}/{name}",
                overflow.at,
                f"limit {name} exceeded: {overflow.what}",
                columns | {"lists_users": False},
            )
