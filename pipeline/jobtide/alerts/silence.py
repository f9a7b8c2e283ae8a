"""Silences: periods in which the alerts that match a pattern are recorded, but not sent."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from jobtide.alerts.match import pseudonyms_of
from jobtide.alerts.rule import Rule
from jobtide.model.conditions import listed
from jobtide.model.forgotten import PERSON_COLUMNS

# What every alert keeps of its events, besides the fields that its rule groups by or shows.
KEPT_FIELDS = ("node", "nodes", "partition", "partitions", "user_name", "account", "source", "display_id")
COLUMNS = ["id", "status", "since", "until", "rule", "match", "reason"]
_PLURALS = {"node": "nodes", "partition": "partitions"}


class Silence(msgspec.Struct):
    id: str
    since: float
    until: float
    patterns: dict[str, list[str]]  # each field must match one of its patterns
    reason: str = ""

    def covers(self, fields: Mapping[str, Any], at: float) -> bool:
        return self.since <= at < self.until and all(
            any(fnmatchcase(value, pattern.casefold()) for value in _values(fields, name) for pattern in patterns)
            for name, patterns in self.patterns.items()
        )

    def under_pseudonyms(self, key: bytes, subjects: Collection[str] = ()) -> "Silence":
        """Replaces the logins in its patterns, and the same ones in its reason. `subjects` may have further logins."""
        stand_ins: dict[str, list[str]] = {}
        for login in (*subjects, *(each for name in PERSON_COLUMNS for each in self.patterns.get(name, ()))):
            with suppress(ValueError):  # a pattern
                stand_ins[login] = pseudonyms_of(login, key)
        patterns = dict(self.patterns)
        for name in patterns.keys() & {*PERSON_COLUMNS, "subject"}:
            patterns[name] = list(dict.fromkeys(new for old in patterns[name] for new in stand_ins.get(old, [old])))
        reason = self.reason
        for login, (hidden, *_) in stand_ins.items():
            reason = re.sub(rf"(?i)(?<!\w){re.escape(login)}(?!\w)", hidden, reason)
        return msgspec.structs.replace(self, patterns=patterns, reason=reason)

    def as_row(self, now: float) -> dict[str, Any]:
        patterns = {name: ",".join(values) for name, values in self.patterns.items()}
        return {
            "id": self.id,
            "status": "active" if self.since <= now else "planned",
            "since": datetime.fromtimestamp(int(self.since), UTC),
            "until": datetime.fromtimestamp(int(self.until), UTC),
            "rule": patterns.pop("rule", "*"),
            "match": " ".join(f"{name}={values}" for name, values in patterns.items()),
            "reason": self.reason,
        }


def described(rule: Rule, cluster: str, subject: Mapping[str, Any], of_event: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that silences match."""
    own = {"rule": rule.name, "severity": rule.severity, "cluster": cluster}
    return {**of_event, **subject, **own, "subject": " ".join(map(str, subject.values()))}


def covering(silences: Iterable[Silence], fields: Mapping[str, Any], *times: float) -> Silence | None:
    return next((each for each in silences for at in times if each.covers(fields, at)), None)


def _values(fields: Mapping[str, Any], name: str) -> list[str]:
    """`node` also means a job's nodes, and `partition` a node's partitions."""
    return [str(each).casefold() for each in listed(fields.get(name) or fields.get(_PLURALS.get(name, name)))]
